"""What 0.1.0 stored still opens, and its finished work is not done again."""

import csv
import json
import shutil

import pytest

from tests.conftest import ROOT, json_lines, run
from vqattack import Attack, run_audit


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/stored/0.1.0", tmp_path / "stored"))
    return tmp_path / "stored"


def statuses(*args, code=0):
    return [line["status"] for line in json_lines(run(*args, "--json", code=code).stdout)]


@pytest.mark.parametrize("preset", ["directed.toml", "idle_keys.toml"])
def test_presets_and_direction_files(stored, preset):
    assert Attack(preset).file("clips/a.mp4", "out.mp4").max_change >= 4


def test_a_finished_folder_is_not_done_again(stored):
    done = run("clips", "-o", "inflated", "--preset", "inflate")

    assert b"0 done, 1 skipped, 0 failed" in done.stderr
    assert b"1 of the skipped outputs are from an older release" in done.stderr
    assert statuses("clips", "-o", "inflated", "--preset", "inflate", "--iters", 3, code=1) == [
        "failed"
    ]


def test_a_folder_scored_by_a_users_metric_stands_until_that_changes(stored):
    command = ("clips", "-o", "scored", "--preset", "idle_keys.toml", "--metric", "mine:contrast")
    assert statuses(*command) == ["skipped"]

    (stored / "helper.py").write_text("POWER = 2.0\n")

    assert statuses(*command, code=1) == ["failed"]


def test_a_lossless_output_over_budget_counts_as_made_otherwise(stored):
    command = ("tagged", "-o", "over_budget", "--preset", "noise", "-f", "y4m")

    assert statuses(*command, code=1) == ["failed"]
    assert statuses(*command, "-y") == ["done"]


def test_an_audit_keeps_what_was_right_and_mends_the_rest(stored):
    with (stored / "audit/scores.csv").open() as file:
        old = {row["codec"]: row for row in csv.DictReader(file)}
    record = json.loads((stored / "audit/audit.json").read_text())
    journal = (stored / "audit/cells.jsonl").read_text()

    audit = run_audit(
        "clips", "audit", "psnr", attacks="noise", eps="4/255", codecs="libx264:crf=37"
    )

    lossless, coded = audit.rows
    assert lossless.attacked == float(old["lossless"]["attacked"])
    assert float(old["libx264:crf=37"]["clean"]) == float("inf") > 40 > coded.clean
    assert (stored / "audit/scores.csv").read_text().startswith(",".join(old["lossless"]))
    assert (stored / "audit/cells.jsonl").read_text().startswith(journal)
    new = json.loads((stored / "audit/audit.json").read_text())
    assert new.keys() >= record.keys()
    assert new["effects"][0].keys() >= record["effects"][0].keys()


def test_an_audits_sound_cells_are_not_attacked_again(stored):
    with (stored / "audit/scores.csv").open() as file:
        seconds = float(next(csv.DictReader(file))["seconds"])

    (row,) = run_audit("clips", "audit", "psnr", attacks="noise", eps="4/255").rows

    assert row.seconds == seconds
