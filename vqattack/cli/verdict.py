"""An audit's verdict, briefly."""

from rich.console import Console

from vqattack.audit import findings
from vqattack.audit.grid import GIVEAWAYS
from vqattack.audit.results import Audit
from vqattack.audit.verdict import Verdict
from vqattack.cli.terminal import figure, printable, results, table
from vqattack.config.presets import format_eps


def _line(text: str = "") -> None:
    file = results()
    console = Console(file=file, highlight=False, markup=False, emoji=False)
    console.print(printable(text), soft_wrap=not file.isatty())


def _show_verdict(verdict: Verdict) -> None:
    _line(f"{verdict.label}: {verdict.word.upper()}. {findings.headline(verdict)}")
    rows = [
        (best.attacker, "not tested")
        if best.untested
        else (
            best.attacker,
            *(findings.in_units(score, verdict) for score in (best.clean, best.attacked)),
            findings.in_units(best.gain, verdict, "+"),
            figure(best.share, ".0%"),
            "" if best.eps is None else format_eps(best.eps),
            "" if best.psnr is None else f"{best.psnr:.1f} dB",
        )
        for best in verdict.attackers
    ]
    table(("attacker", "clean", "attacked", "gain", "of range", "budget", "PSNR"), rows, numbers=6)
    for text in filter(None, [findings.outscoring(verdict), *(c.text for c in verdict.checks)]):
        _line(text)
    _line()


def _show_rates(audit: Audit) -> None:
    from vqattack.audit.bd_rate import best_settings  # SciPy is slow to import.

    metrics = list(dict.fromkeys(each.metric for each in audit.bd_rates))
    best = [
        [each for each in rates if each.defence is None]
        for rates in best_settings(audit.bd_rates, metrics[0])
    ]
    _line(f"BD-rate of each pre-filter at its best for {metrics[0]}; negative is a faked saving")
    rows = [(r[0].attack, r[0].encoder, *(figure(each.rate, "+.1%") for each in r)) for r in best]
    table(("pre-filter", "encoder", *metrics), rows, numbers=len(metrics))
    for each in (each for rates in best for each in rates if each.refusals):
        _line(f"{each.attack}, {each.encoder}, {each.metric}: no number where {each.refusals}.")
    if set(GIVEAWAYS) <= set(metrics):
        _line("A cheat gives itself away where vmaf-neg and psnr disagree with the saving.")
    _line()


def show_audit(audit: Audit, protocol: str) -> None:
    if audit.bd_rates:
        _show_rates(audit)
    for verdict in () if protocol == "codec" and audit.bd_rates else audit.verdicts:
        _show_verdict(verdict)
    for cost in audit.defence_costs:
        _line(f"On clean clips, {cost.defence} changes {cost.metric} by {cost.shift:+.3g}.")
    if audit.objections is not None:
        _line("Gate passed, for the attackers tested." if audit.passed else "Gate not passed.")
        for objection in audit.objections:
            _line(f"  {objection}")
    _line(findings.CAVEAT)
