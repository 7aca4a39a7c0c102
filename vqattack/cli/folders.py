"""Showing a folder run: its plan, its progress and its failures."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing

from vqattack.batch.folder import FolderPlan
from vqattack.batch.folder_job import Outcome
from vqattack.cli.summary import gain_in_words
from vqattack.cli.terminal import Meter, emit, printable, results, say


def name_failures(failures: Sequence[tuple[str, str]]) -> int:
    """Print each failure with its cause, and return the exit code."""
    for name, cause in failures:
        say(f"vqattack: {cause}" if name in cause else f"vqattack: {name}: {cause}", always=True)
    return 1 if failures else 0


def _conclude(plan: FolderPlan, outcomes: Sequence[Outcome], first: str) -> int:
    counts = Counter(outcome.status for outcome in outcomes)
    say(
        f"{counts['done'] + counts['planned']} {first}, {counts['skipped']} skipped, "
        f"{counts['failed']} failed; {plan.others} other files are not videos"
    )
    if plan.older:
        say(f"{plan.older} of the skipped outputs are from an older release")
    return name_failures([(each.input, each.cause) for each in outcomes if each.cause])


def preview_folder(plan: FolderPlan, json: bool) -> int:
    words = {"planned": "attack", "skipped": "skip", "failed": "refuse"}
    outcomes = list(plan.preview())
    for each in outcomes:
        if json:
            emit("file", each)
        else:
            print(
                printable(f"{words[each.status]:<7}{each.input} -> {each.output}"), file=results()
            )
    return _conclude(plan, outcomes, "to do")


def run_folder(plan: FolderPlan, json: bool) -> int:
    outcomes: list[Outcome] = []
    results()
    with Meter("videos") as meter:

        def finished() -> int:
            return len(outcomes) - len(plan.settled)

        running = plan.run(lambda busy: meter.workers(finished(), len(plan.todo), busy))
        with closing(running):
            for outcome in running:
                fields = {key: value for key, value in vars(outcome).items() if key != "summary"}
                outcomes.append(Outcome(**fields))
                if json:
                    emit("file", outcome.summary or {}, fields)
                elif summary := outcome.summary:
                    facts = "{frames} frames, changed by at most {max_change}".format_map(summary)
                    say(f"Wrote {outcome.output}: {facts}")
                    for gain in summary["gains"]:
                        print(printable(f"{outcome.output}: {gain_in_words(gain)}"), file=results())
                    for note in summary["notes"] + summary["doubts"]:
                        say(f"  {outcome.output}: {note}", always=True)
                if plan.workers.scheduler and finished() > 0:
                    meter.workers(finished(), len(plan.todo), [])
    return _conclude(plan, outcomes, "done")
