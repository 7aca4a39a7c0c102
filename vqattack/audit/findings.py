"""An audit's result in plain words."""

from collections.abc import Iterator, Sequence

from vqattack.audit.grid import LOSSLESS
from vqattack.audit.statistics import Effect
from vqattack.config.presets import format_eps

CAVEAT = (
    "A failed attack does not prove that a metric is robust: "
    "a stronger or better informed attacker may still move it."
)


def _gain(effect: Effect) -> float:
    return effect.gain or 0.0


def _sentence(effect: Effect, what: str) -> str:
    share = effect.share_up if _gain(effect) > 0 else effect.share_down
    moved, spread = f"{round(share * effect.clips)} of {effect.clips}", ""
    if effect.interval:
        low, high = effect.interval
        spread = f"; 95% interval {low:+.3f} to {high:+.3f}" + (
            ", which includes no change" * (low <= 0 <= high)
        )
    price = f", at {effect.psnr:.1f} dB PSNR" if effect.psnr else ""
    return (
        f"{what} {_gain(effect):+.3f}, by {effect.attack} ({effect.threat_model}) at eps "
        f"{format_eps(effect.eps)}{price} ({moved} clips{spread})."
    )


def _about(effects: Sequence[Effect]) -> Iterator[str]:
    # Controls count too: a metric that noise fools has been fooled.
    for codec in dict.fromkeys(effect.codec for effect in effects):
        delivered = [effect for effect in effects if effect.codec == codec]
        best, worst = max(delivered, key=_gain), min(delivered, key=_gain)
        lead = "The" if codec == LOSSLESS else f"After {codec}, the"
        if _gain(best) > 0:
            yield _sentence(best, f"{lead} largest mean gain was")
        else:
            yield f"{lead} mean score was not improved by any attack."
        if _gain(worst) < 0 and codec == LOSSLESS:
            yield _sentence(worst, "The largest mean loss was")
    for attack in dict.fromkeys(effect.attack for effect in effects):
        own = [e for e in effects if e.attack == attack and e.codec == LOSSLESS]
        if own and max(own, key=lambda effect: abs(_gain(effect))).beats_controls is False:
            yield f"At its strongest, {attack} did no better than the controls."


def findings(effects: Sequence[Effect]) -> dict[str, list[str]]:
    """Return some sentences about each metric."""
    metrics = dict.fromkeys(effect.metric for effect in effects)
    return {name: list(_about([e for e in effects if e.metric == name])) for name in metrics}
