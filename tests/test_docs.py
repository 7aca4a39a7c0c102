"""Every example in the README and the docs runs, unless it says what else it needs."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

from tests.conftest import ROOT, SHARED
from tests.media import write_video
from vqattack import Attack, Summary, Surrogate
from vqattack.audit.rows import Row
from vqattack.config.presets import Gradient, built_in
from vqattack.config.recipe import Recipe

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [(kind, code) for kind, code in blocks if "# needs" not in code]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda p: p.name)
def test_examples(page, tmp_path):
    text = "".join(code for _, code in examples(page))
    if "vsfa" in text and not SHARED.is_dir():
        pytest.skip("needs VSFA's weights from ../shared")
    if "ffmpeg " in text and not shutil.which("ffmpeg"):
        pytest.skip("needs the ffmpeg command")
    for folder in ("videos", "clips", "bin"):
        (tmp_path / folder).mkdir()
    for name in (
        "in.mp4",
        "clean.mp4",
        "clips/a.mp4",
        "clips/b.mp4",
        "videos/a.mp4",
        "videos/b.mkv",
    ):
        write_video(tmp_path / name, 2, audio="aac")
    write_video(tmp_path / "in.yuv", 2, codec="rawvideo")
    Attack("noise").file(tmp_path / "clean.mp4", tmp_path / "attacked.mp4")
    (player := tmp_path / "bin/ffplay").write_text(
        "#!/bin/sh\nexec ffmpeg -v error -i - -f null -\n"
    )
    player.chmod(0o755)
    path = os.pathsep.join(
        [str(player.parent), str(Path(sys.executable).parent), os.environ["PATH"]]
    )

    for kind, code in examples(page):
        if named := re.match(r"# (\S+\.(py|toml))\n", code):
            (tmp_path / named[1]).write_text(code)
            continue
        command = {"sh": ["bash", "-euo", "pipefail", "-c"], "python": [sys.executable, "-c"]}[kind]
        done = subprocess.run(
            [*command, code],
            cwd=tmp_path,
            env=os.environ | {"PATH": path},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, f"{code}\n{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("presets.md", [*built_in(), *(f.name for f in (*fields(Gradient), *fields(Surrogate)))]),
        ("training.md", [field.name for field in fields(Recipe)]),
        ("usage.md", [field.name for field in fields(Summary)]),
        ("audit.md", [field.name for field in fields(Row)]),
    ],
)
def test_every_key_and_field_is_documented(page, names):
    text = (ROOT / "docs" / page).read_text()
    assert [name for name in names if f"`{name}`" not in text] == []
