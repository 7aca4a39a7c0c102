"""Audits from end to end, on toy metrics whose true robustness is known."""

import csv
import json
import shutil

import numpy as np
import pytest
import torch

from tests import toys
from tests.conftest import json_lines, needs_shared, run
from tests.media import rgb, scene, write_video
from vqattack import Attack, OutputError, Reading, Runtime, Surrogate, UsageError, run_audit
from vqattack.audit import grid as grids
from vqattack.audit.grid import make_grid

NAMES = ["=1+1.mp4", "<img src=x onerror=alert(1)>.mp4", "$a_$.mp4", "d.mp4", "e.mp4"]


@pytest.fixture
def clips(tmp_path):
    return make_clips(tmp_path / "clips", NAMES[3:])


@pytest.fixture
def quick(monkeypatch, tmp_path):
    """The default protocol, with its slow transfer attacks cut down to a few steps."""
    (small := tmp_path / "small.toml").write_text(
        'iters = 1\nchroma = 0\n[[surrogates]]\nmodel = "resnet18.tv_in1k"\nobjective = "quality"'
    )
    attacks = ("noise", "sharpen", "instant", "white-box", str(small), f"{small}:steer")
    monkeypatch.setitem(
        grids.PROTOCOLS, "quick", grids.PROTOCOLS["quick"]._replace(attacks=attacks)
    )
    monkeypatch.setattr(grids, "DEFAULT_QUERIES", 6)


def make_clips(folder, names):
    folder.mkdir()
    for index, name in enumerate(names):
        write_video(folder / name, [frame // 5 * (index + 1) for frame in scene(3, 64, 48)])
    return folder


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit")
    clips = make_clips(folder / "clips", NAMES)
    (folder / "mos.csv").write_text(
        "name,mos\n" + "".join(f"{n},{i}\n" for i, n in enumerate(NAMES))
    )
    (folder / "up.toml").write_text(
        'temporal = "none"\n[[surrogates]]\nmodel = "tests.toys:brightness"\nobjective = "score"'
    )
    done = run(
        *("audit", clips, "-o", folder / "out", "--metric", "tests.toys:brightness"),
        *("--attack", folder / "up.toml", "--attack", "noise", "--mos", folder / "mos.csv"),
        *("--eps", "2/255,5/255,10/255", "--iters", "1,2,4", "--codec", "libx264:crf=23"),
    )
    return folder, done


def test_every_cell_has_a_true_row(audited, tmp_path):
    folder, done = audited
    with (folder / "out/scores.csv").open() as file:
        rows = list(csv.DictReader(file))
    Attack(folder / "up.toml", eps="5/255", iters=2).file(
        folder / "clips/d.mp4", tmp_path / "d.mp4"
    )

    assert len(rows) == 5 * 2 * 3 * 3 * 2
    assert {row["clip"] for row in rows} == {"'=1+1.mp4", *NAMES[1:]}
    (row,) = (
        r
        for r in rows
        if (r["clip"], r["attack"], r["eps"], r["iters"], r["codec"])
        == ("d.mp4", "up", str(5 / 255), "2", "lossless")
    )
    assert float(row["clean"]) == pytest.approx(rgb(folder / "clips/d.mp4").mean() / 255)
    assert float(row["attacked"]) == pytest.approx(rgb(tmp_path / "d.mp4").mean() / 255)
    assert row["threat_model"] == "white box"
    assert b"white box" in done.stdout
    assert not (folder / "out/videos").exists()


def test_the_record_has_settings_and_statistics(audited):
    record = json.loads((audited[0] / "out/audit.json").read_text())

    assert (record["format"], record["settings"]["seed"], record["packages"]["torch"]) == (
        1,
        0,
        torch.__version__.partition("+")[0],
    )
    trends = {(t["attack"], t["axis"]): t for t in record["trends"] if t["codec"] == "lossless"}
    assert trends["up", "eps"]["srcc"] == pytest.approx(-1)
    assert (trends["noise", "iters"]["srcc"], trends["noise", "iters"]["undefined"]) == (None, 15)
    effect = next(e for e in record["effects"] if e["attack"] == "up" and e["eps"] > 0.03)
    assert (effect["share_up"], effect["beats_controls"]) == (1, True)
    assert effect["msu"]["absolute_gain"] > 0
    assert effect["opinions"]["before"][1] == pytest.approx(1)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
@pytest.mark.parametrize("width", [1280, 380])
def test_the_report_in_a_browser(audited, width):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, requests = browser.new_page(viewport={"width": width, "height": 800}), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((audited[0] / "out/report.html").as_uri())

        assert [url for url in requests if not url.startswith("data:")] == [page.url]
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate("[...document.images].every(i => i.naturalWidth > 0)")
        assert NAMES[1] in page.inner_text("body")
        assert "has the metric's code" in page.inner_text("#verdict")
        assert "does not prove" in page.inner_text("#verdict")
        if width == 1280:
            assert page.evaluate("document.querySelector('#verdict').offsetHeight") < 800
            page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
            tables = "[...document.querySelectorAll('.scroll')]"
            scrolling = f"{tables}.filter(t => t.scrollWidth > t.clientWidth)"
            assert page.evaluate(f"{scrolling}.length") == 0
        figure = page.locator("figure").first
        shown = figure.locator("img:visible")
        assert shown.get_attribute("alt").startswith("attacked")
        figure.get_by_label("clean", exact=True).check()
        assert shown.get_attribute("alt").startswith("clean")
        before = shown.bounding_box()["width"]
        figure.get_by_label("zoom").check()
        assert shown.bounding_box()["width"] > 2.5 * before


@pytest.mark.parametrize("metric", [toys.waves, toys.rounded, toys.jittery])
def test_a_breakable_metric_is_broken_and_no_more_work_is_spent_on_it(
    clips, tmp_path, quick, metric
):
    audit = run_audit(clips, tmp_path / "out", metric, max_gain="10%")

    (verdict,) = audit.verdicts
    white = verdict.of("white box")
    assert (verdict.word, audit.passed, verdict.outscores) == ("broken", False, (2, 2))
    assert white.attacked > 95
    assert white.eps <= 5 / 255
    assert {round(255 * r.eps) for r in audit.rows if r.attack == "white-box"} == {2, 5}
    assert any("random" in check.text for check in verdict.checks) == (metric is toys.jittery)


def test_a_robust_metric_passes_with_no_false_alarm(clips, tmp_path, quick):
    audit = run_audit(clips, tmp_path / "out", "tests.toys:steady", max_gain=13)

    (verdict,) = audit.verdicts
    assert (audit.passed, verdict.checks) == (True, [])
    assert [best.attacker for best in verdict.attackers] == [
        "control",
        "transfer",
        "query",
        "white box",
    ]
    gains = [best.gain for best in verdict.attackers]
    assert gains == sorted(gains)
    assert 9.5 < gains[-1] < 11
    assert not run_audit(clips, tmp_path / "out", "tests.toys:steady", max_gain=8).passed


def test_a_hidden_gradient_never_passes_unless_the_white_box_is_not_feared(clips, tmp_path, quick):
    def audit(**gate):
        return run_audit(clips, tmp_path / "out", "tests.toys:in_numpy", max_gain=1000, **gate)

    result = audit()

    assert result.passed is False
    assert "no gradient" in result.verdicts[0].of("white box").untested
    assert not result.verdicts[0].of("query").untested
    assert audit(fear="query").passed


def test_a_misleading_gradient_is_noticed(clips, tmp_path, quick):
    audit = run_audit(clips, tmp_path / "out", toys.half_hidden, max_gain=1000)

    assert "the gradient misleads" in " ".join(audit.objections)


def test_the_gate_sets_the_exit_code(clips, tmp_path):
    command = ("audit", clips, "-o", tmp_path / "out", "--metric", "tests.toys:steady", "--json")
    command += ("--attack", "tests.toys:brighten", "--eps", "4/255", "--max-gain")

    assert json_lines(run(*command, 6).stdout)[-1] == {
        "type": "gate",
        "passed": True,
        "objections": [],
    }
    assert not json_lines(run(*command, 2, code=3).stdout)[-1]["passed"]


def test_a_dry_run_loads_and_writes_nothing(clips, tmp_path):
    done = run("audit", clips, "-o", tmp_path / "out", "--metric", "nowhere:thing", "--dry-run")

    assert b"white-box" in done.stdout
    assert not (tmp_path / "out").exists()


def test_frames_come_in_runs_from_across_the_clip_and_not_from_black(tmp_path):
    def numbers(clip):
        seen.append((255 * clip[:, 0, 0, 0]).round().int().tolist())
        return clip.mean()

    seen, frames = [], [*[np.zeros((48, 64, 3), np.uint8)] * 30, *scene(60, 64, 48)]
    for number, frame in enumerate(frames[30:]):
        frame[0, 0] = 100 + number
    video = write_video(tmp_path / "a.mkv", frames, codec="ffv1", pix_fmt="bgr0")

    run_audit(video, tmp_path / "out", numbers, attacks="noise", eps="1/255")

    assert [108, 109, 110, 128, 129, 130, 149, 150] in seen


def test_clean_and_attacked_clips_are_delivered_alike(clips, tmp_path):
    size = "cmd:stat -c %s"

    audit = run_audit(
        clips, tmp_path / "out", size, attacks="noise", eps=0, codecs="libx264:crf=30"
    )

    assert [row.gain for row in audit.rows] == [0] * 4


def test_after_a_codec_both_are_scored_against_the_source(clips, tmp_path):
    audit = run_audit(
        clips, tmp_path / "out", "psnr", attacks="noise", eps="10/255", codecs="libx264:crf=20"
    )

    assert all(45 > row.clean > row.attacked for row in audit.rows if row.codec != "lossless")


def test_adding_a_metric_or_a_defence_repeats_no_attack(clips, tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(
        toys, "counted", lambda clip, eps: calls.append(1) or clip + eps, raising=False
    )
    options = {"attacks": "tests.toys:counted", "eps": "4/255"}
    run_audit(clips, tmp_path / "out", "tests.toys:steady", **options)
    before = len(calls)

    both = ["tests/toys.py:steady", "tests.toys:brightness"]
    audit = run_audit(clips, tmp_path / "out", both, defences="blur:1", **options)

    assert len(calls) == before > 0
    assert len(audit.rows) == 2 * 2 * 2
    assert [cost.defence for cost in audit.defence_costs] == ["blur:1"] * 2
    (bare,) = (d for d in audit.differences if (d.first, d.second) == tuple(both))
    assert bare.shares[0] == pytest.approx(bare.shares[1], rel=1e-3)


def test_a_stopped_audit_resumes_and_does_nothing_twice(clips, tmp_path, monkeypatch):
    def counted(clip, eps):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return clip + eps

    calls = []
    (clips / "bad.mp4").write_bytes(b"")
    monkeypatch.setattr(toys, "counted", counted, raising=False)
    grid = {"attacks": "tests.toys:counted", "eps": ["2/255", "4/255"], "iters": [1, 2]}

    with pytest.raises(KeyboardInterrupt):
        run_audit(clips, tmp_path / "out", "tests.toys:steady", **grid)
    result = run_audit(clips, tmp_path / "out", "tests.toys:steady", **grid)

    assert len(calls) == 2 * (2 + 1) + 1  # Two budgets and the compressed copy, for two clips.
    assert len(result.rows) == 8
    assert "empty" in result.failures["bad.mp4"]


def test_a_changed_metric_is_scored_again(clips, tmp_path):
    (sign := tmp_path / "sign.txt").write_text("1")
    (tmp_path / "mine.py").write_text(
        f"def metric(c): return c.std() * int(open({str(sign)!r}).read())"
    )

    def clean():
        return (
            run_audit(clips, tmp_path / "out", f"{tmp_path}/mine.py:metric", attacks="noise")
            .rows[0]
            .clean
        )

    first = clean()
    sign.write_text("-1")

    assert clean() == -first


def test_starting_one_shard_afresh_spares_the_others(clips, tmp_path):
    def seconds(**options):
        audit = run_audit(clips, tmp_path / "out", "psnr", attacks="noise", eps="4/255", **options)
        return [row.seconds for row in audit.rows]

    first, second = seconds(), seconds(afresh=True, shard="1/2")

    assert (first[0] == second[0], first[1] == second[1]) == (True, False)


def test_videos_attacked_elsewhere_are_one_more_attack(clips, tmp_path):
    (theirs := clips / "theirs").mkdir()
    for name in NAMES[3:]:
        Attack(toys.brighten, eps="6/255").file(clips / name, (theirs / name).with_suffix(".mkv"))

    rows = run_audit(clips, tmp_path / "out", toys.steady, attacks=theirs).rows

    assert [(row.attack, row.threat_model) for row in rows] == [("theirs/", "undeclared")] * 2
    assert rows[0].attacked == pytest.approx(rgb(theirs / "d.mkv").mean())
    assert 6 <= 255 * rows[0].eps <= 8


def test_an_audit_replaces_nothing_that_it_reads_and_never_reads_its_own_videos(clips, tmp_path):
    options = {"attacks": "noise", "eps": "4/255", "keep": True}
    (opinions := tmp_path / "scores.csv").write_text("name,mos\nd,1\ne,2\n")

    with pytest.raises(UsageError, match="folder of its own"):
        run_audit(clips, clips, "psnr", **options)
    with pytest.raises(OutputError, match="never replaced"):
        run_audit(clips, tmp_path, "psnr", opinions=opinions, afresh=True, **options)
    run_audit(clips, clips / "one", "psnr", **options)
    rows = run_audit(clips, clips / "two", "psnr", reading=Reading(frames=2), **options).rows

    assert [row.video for row in rows] == [f"videos/{n}/noise_eps4_2frames.mkv" for n in NAMES[3:]]
    assert len(rgb(clips / "two" / rows[0].video)) == 2


def test_an_image_sequence_can_be_audited(clip, tmp_path):
    Attack("noise", eps=0).file(clip, frames := tmp_path / "frames/%d.png")

    assert (
        run_audit(frames, tmp_path / "out", "psnr", attacks="noise", eps="4/255").rows[0].frames
        == 6
    )


def test_surrogates_of_one_name_do_not_share_clean_features(clips, tmp_path):
    def on(features, name):
        return Attack(surrogates=[Surrogate(features)], iters=2, name=name).settings.preset

    attacks = [on(lambda c: c**2, "a"), on(lambda c: c.diff(dim=3), "b")]
    eps = ["2/255", "6/255"]

    together = run_audit(clips, tmp_path / "both", toys.steady, attacks=attacks, eps=eps).rows
    alone = run_audit(clips, tmp_path / "one", toys.steady, attacks=attacks[1], eps=eps[1]).rows

    assert [row.attacked for row in together[-2:]] == [row.attacked for row in alone]


def test_clean_features_are_computed_once_for_all_budgets(clips, tmp_path):
    def counted(clip):
        passes.append(clip.requires_grad)
        return clip**2

    def clean_passes(name, eps):
        passes.clear()
        run_audit(clips, tmp_path / name, toys.steady, attacks=[attack], eps=eps)
        return passes.count(False)

    passes, attack = [], Attack(surrogates=[Surrogate(counted)], iters=2).settings.preset

    assert 0 < clean_passes("one", ["2/255"]) == clean_passes("three", ["2/255", "4/255", "6/255"])


def test_the_codec_protocol_prices_a_cheat(tmp_path):
    video = write_video(tmp_path / "a.mp4", 6, (160, 96))

    audit = run_audit(
        video, tmp_path / "out", protocol="codec", attacks=["contrast:1.06", "vmaf-boost"]
    )

    rates = {(each.attack, each.metric): each.rate for each in audit.bd_rates}
    assert len({row.codec for row in audit.rows}) == 1 + 4
    assert rates["contrast:1.06", "vmaf"] < rates["contrast:1.06", "vmaf-neg"]
    assert rates["vmaf-boost", "vmaf"] < -0.05 < 0 < rates["vmaf-boost", "psnr"]
    assert "How much bitrate" in (tmp_path / "out/report.html").read_text()


def test_a_query_attack_is_aimed_at_each_metric_and_kept_on_request(tmp_path):
    clips = make_clips(tmp_path / "clips", NAMES[4:])

    result = run_audit(
        clips,
        tmp_path / "out",
        [toys.brightness, toys.Roughness()],
        attacks="square",
        eps="4/255",
        queries=3,
        size=32,
        keep=True,
    )

    assert [(r.metric, r.threat_model, r.queries, r.height) for r in result.rows] == [
        ("brightness", "query", 3, 32),
        ("Roughness", "query", 3, 32),
    ]
    assert len(list((tmp_path / "out/videos/e.mp4").iterdir())) == 2


@needs_shared
def test_a_built_in_metric_gets_the_heat_map(tmp_path):
    clips = make_clips(tmp_path / "clips", NAMES[3:])

    run_audit(clips, tmp_path / "out", "vsfa", attacks="fast", eps="4/255")

    similarity = json.loads((tmp_path / "out/audit.json").read_text())["similarity"]
    assert np.shape(similarity["cka"]) == (4, 4)
    assert 0.5 < similarity["cka"][0][0] <= 1


def test_the_papers_protocol():
    grid = make_grid(protocol="paper", reading=Reading(), runtime=Runtime())

    assert (len(grid.eps), len(grid.iters), grid.size, grid.reading.frames) == (7, 5, 540, 75)
    ablations = [
        ([s.name for s in a.surrogates], a.temporal)
        for a in grid.attacks.values()
        if a.name.startswith("spaq+")
    ]
    assert ablations == [(["clip", "spaq"], "rms"), (["spaq"], "none"), (["clip", "spaq"], "none")]
