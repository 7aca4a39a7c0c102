"""The closing summary of one video, for people."""

from typing import TYPE_CHECKING

from vqattack.cli.terminal import figure, say
from vqattack.config.presets import format_eps

if TYPE_CHECKING:
    from vqattack.pipeline.summary import Summary


def show_summary(summary: "Summary") -> None:
    s = summary
    queries = "" if s.queries is None else f", {s.queries} queries"
    budget = "within budget" if s.within_budget else "over budget as delivered"
    lines = [
        (
            "attack",
            f"{s.preset} at eps {format_eps(s.eps)}; threat model: {s.threat_model}{queries}",
        ),
        ("change", f"at most {s.max_change} levels ({budget})"),
        ("price", f"PSNR {s.psnr:.1f} dB, flicker {figure(s.flicker, '.2f')}"),
        *(("cosine", f"{value:.3f} {name}") for name, value in s.cosines.items()),
        *(
            (
                "score",
                f"{g.metric} {g.clean:.4f} -> {g.attacked:.4f}, "
                f"gain {g.gain:+.4f} ({g.threat_model})",
            )
            for g in s.gains
        ),
        ("speed", f"{s.fps:.3g} frames/s, {s.seconds:.1f} s on {s.device}"),
        *dict.fromkeys(("weights", weights["file"]) for weights in s.checkpoints.values()),
    ]
    name = "standard output" if s.output == "-" else s.output
    kind = "lossless" if s.lossless else "lossy"
    say(f"Wrote {name}: {s.frames} frames, {s.width}x{s.height}, {kind} {s.encoder}")
    for label, text in lines:
        say(f"  {label:<8}{text}")
