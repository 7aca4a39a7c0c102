import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests import toys
from tests.conftest import needs_shared, run
from tests.media import rgb, scene, write_video
from vqattack import Attack, InputError, Reading, Runtime, run_audit
from vqattack.audit import statistics
from vqattack.audit.findings import findings
from vqattack.audit.grid import make_grid
from vqattack.audit.opinions import read_opinions
from vqattack.audit.rows import Row
from vqattack.audit.similarity import linear_cka

NAMES = ["=1+1.mp4", "<img src=x onerror=alert(1)>.mp4", "$a_$.mp4", "d.mp4", "e.mp4"]
ROW = Row(
    "a",
    "x",
    0.1,
    1,
    "lossless",
    "m",
    0.5,
    0.5,
    0.0,
    False,
    "transfer",
    None,
    1,
    30.0,
    1.0,
    90.0,
    1.0,
    1,
    1,
    1,
    1,
    1,
    1.0,
)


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
    assert done.stderr.startswith(b"Estimated time")
    assert not list((folder / "out").rglob("*.mkv"))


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
        assert (
            page.evaluate("[...document.images].filter(i => i.naturalWidth > 0).length")
            == 7
            == page.locator("img").count()
        )
        assert NAMES[1] in page.inner_text("body")
        assert "largest mean gain" in page.inner_text("#finding")
        assert "does not prove" in page.inner_text("#finding")


def test_a_stopped_audit_resumes_and_does_nothing_twice(tmp_path, monkeypatch):
    def counted(clip):
        calls.append(1)
        if len(calls) == 5:
            raise KeyboardInterrupt
        return clip.mean()

    calls, clips = [], make_clips(tmp_path / "clips", NAMES[3:])
    (clips / "bad.mp4").write_bytes(b"")
    monkeypatch.setattr(toys, "counted", counted, raising=False)
    grid = {
        "metrics": "tests.toys:counted",
        "attacks": "noise",
        "eps": ["2/255", "4/255"],
        "iters": [1, 2],
    }

    with pytest.raises(KeyboardInterrupt):
        run_audit(clips, tmp_path / "out", **grid)
    result = run_audit(clips, tmp_path / "out", **grid)

    assert len(calls) == 2 * (1 + 2) + 1
    assert len(result.rows) == 8
    assert "empty" in result.failures["bad.mp4"]


def test_a_query_attack_is_aimed_at_each_metric_and_kept_on_request(tmp_path):
    clips = make_clips(tmp_path / "clips", NAMES[4:])

    result = run_audit(
        clips,
        tmp_path / "out",
        [toys.brightness, toys.Roughness()],
        attacks="square",
        eps="4/255",
        iters=3,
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
        for a in grid.attacks
        if a.name.startswith("spaq+")
    ]
    assert ablations == [(["clip", "spaq"], "rms"), (["spaq"], "none"), (["clip", "spaq"], "none")]


def test_chance_levels_match_a_simulation():
    noise = np.random.default_rng(0).normal(size=(3000, 5))
    simulated = np.abs([statistics.correlations(row, range(5)) for row in noise]).mean(0)

    assert statistics.chance(5) == pytest.approx(simulated, abs=0.02)
    assert statistics.chance(7)[0] == pytest.approx(0.3395, abs=1e-3)


def test_a_falling_quality_correlates_positively_whichever_way_the_metric_runs():
    for lower_is_better, scores in [(False, [3, 2, 1]), (True, [1, 2, 3])]:
        rows = [
            replace(ROW, eps=n, attacked=s, lower_is_better=lower_is_better)
            for n, s in enumerate(scores)
        ]
        assert statistics.trends(rows)[0].plcc == pytest.approx(1)


def test_msu_scores_of_a_plain_shift():
    rows = [replace(ROW, clean=s, attacked=s + 1) for s in (0, 1, 2, 3, 4)]

    scores = statistics.msu_scores(rows)

    assert (scores["absolute_gain"], scores["wasserstein"]) == pytest.approx((0.25, 0.25))
    assert scores["robustness"] == pytest.approx(np.log10([4, 3, 2, 3, 4]).mean(), abs=1e-4)
    assert statistics.msu_scores(rows[:4]) is None


def test_an_attack_that_noise_matches_is_called_out():
    rows = [
        replace(ROW, gain=-0.01),
        replace(ROW, attack="noise", threat_model="control", gain=-0.02),
    ]

    *_, largest, verdict = findings(statistics.effects(rows, {}))["m"]

    assert "-0.020, by noise (control)" in largest
    assert "x did no better than the controls" in verdict


def test_cka_ignores_rotation_scale_and_width():
    torch.manual_seed(0)
    x = torch.randn(200, 4)

    assert linear_cka(x, 3 * x @ torch.linalg.qr(torch.randn(9, 4))[0].T + 1) == pytest.approx(1)
    assert linear_cka(x, torch.randn(200, 9)) < 0.1


CLIPS = ["a.mp4", "sub/café.mp4", "1234.mkv"]


@pytest.mark.parametrize(
    "text",
    [
        "name,mos\na.mp4,1.5\nsub/café.mp4,2\n1234.mkv,3.25\nother.mp4,9\n",
        "\ufeffMy study;;\r\n\r\nFile;Std;MOS \r\nA.MP4;0,1;1,5\r\n"
        ";;\r\nsub\\café.mp4;0,2;2\r\n1234;0,3;3,25\r\n",
        'sep=,\n"mos","video"\n"1,5", a\n2,cafe\u0301\n"3,25",C:\\clips\\1234.mkv\n',
        "a\t1.5\rcafé\t2\r1234\t3.25",
    ],
)
def test_opinion_scores_as_spreadsheets_save_them(tmp_path, text):
    (path := tmp_path / "mos.csv").write_bytes(text.encode())

    assert read_opinions(path, CLIPS) == dict(zip(CLIPS, [1.5, 2, 3.25], strict=True))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,1,2\ncafé,2,3\n1234,3,4", "which column"),
        ("name,mos\na,1,5\ncafé,2,0\n1234,3,25", "decimal comma"),
        ("name,mos\na,1\ncafé,good\n1234,3", "row 3: 'good'"),
        ("name,mos\na,1\ncafé,2\n1234,3\na.mp4,4", "another score"),
        ("name,mos\na,1\na,1\ncaf\udce9,2\n1234,3", "not UTF-8"),
        ("name,mos\nx,1\ny,2\nz,3", "names 0 of the clips"),
    ],
)
def test_an_ambiguous_opinion_file_is_explained(tmp_path, text, cause):
    (path := tmp_path / "mos.csv").write_bytes(text.encode(errors="surrogateescape"))

    with pytest.raises(InputError, match=cause):
        read_opinions(path, CLIPS)
