"""The closing summary of one video, for people."""

import sys
from collections.abc import Mapping
from typing import Any

from rich.filesize import decimal

from vqattack.cli.terminal import figure, printable, results, say
from vqattack.config.presets import format_eps
from vqattack.pipeline.summary import Summary


def gain_in_words(gain: Mapping[str, Any]) -> str:
    before, after = figure(gain["clean"]), figure(gain["attacked"])
    change = figure(gain["gain"], "+.4f")
    return f"{gain['metric']} {before} -> {after}, gain {change} ({gain['threat_model']})"


def show_summary(summary: Summary, *, quiet: bool) -> None:
    s, gains = summary, [gain_in_words(vars(gain)) for gain in summary.gains]
    for line in gains if quiet else ():  # They were asked for, so they are results.
        print(printable(line), file=sys.stderr if s.output == "-" else results())
    queries = "" if s.queries is None else f", {s.queries} queries"
    budget = "within budget" if s.within_budget else "over budget, since the output is lossy"
    lines = [
        (
            "attack",
            f"{s.preset} at eps {format_eps(s.eps)}; threat model: {s.threat_model}{queries}",
        ),
        ("change", f"at most {s.max_change} levels ({budget})"),
        ("price", f"PSNR {s.psnr:.1f} dB, flicker {figure(s.flicker, '.2f')}"),
        *(("cosine", f"{value:.3f} {name}") for name, value in s.cosines.items()),
        *(("score", line) for line in gains),
        ("speed", f"{s.fps:.3g} frames/s, {s.seconds:.1f} s on {s.device}"),
        *dict.fromkeys(("weights", weights["file"]) for weights in s.checkpoints.values()),
    ]
    name = "standard output" if s.output == "-" else s.output
    kind = "lossless" if s.lossless else "lossy"
    shape = f"{s.frames} frames, {s.width}x{s.height}"
    say(f"Wrote {name}: {shape}, {kind} {s.encoder}, {decimal(s.bytes)}")
    for label, text in lines:
        say(f"  {label:<8}{text}")
    if s.lossless and s.output != "-":
        say("For a small .mp4 that phones and browsers play, add --crf 20 --pix-fmt yuv420p")
