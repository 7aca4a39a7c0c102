import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from tests.media import write_video
from vqattack import Attack, Preset, Runtime, Surrogate
from vqattack.attacks.budget import Budget
from vqattack.attacks.method import Run
from vqattack.models.cache import Models
from vqattack.planes import Layout

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
COMMAND = [sys.executable, "-m", "vqattack"]
TOY_PRESET = '[[surrogates]]\nmodel = "tests.toys:Features"\n'

needs_shared = pytest.mark.skipif(
    not SHARED.is_dir(), reason="needs the clips and the authors' weights in ../shared"
)

os.environ["PYTHONPATH"] = str(ROOT)
if SHARED.is_dir():
    os.environ["VQATTACK_WEIGHTS"] = str(SHARED / "weights")


def run(*args, code=0, **options):
    done = subprocess.run([*COMMAND, *map(str, args)], capture_output=True, timeout=300, **options)
    assert b"Traceback" not in done.stderr, done.stderr.decode()
    assert done.returncode == code, done.stderr.decode()
    return done


def start(*args, **options):
    def heed_ctrl_c():  # A shell's background jobs inherit it as ignored.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    command = [*COMMAND, *map(str, args)]
    return subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=heed_ctrl_c, **options)


def json_lines(data):
    return [json.loads(line) for line in data.splitlines()]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def toy_attack(**changes):
    """The gradient attack on one convolution: all of the loop, in a few milliseconds."""
    return Attack(Preset(surrogates=[Surrogate("tests.toys:Features")], iters=4), **changes)


def new_run(width, height, models=None):
    models = models or Models(Runtime("cpu", "full"))
    return Run(
        Budget(Layout(width, height, "rgb"), 10 / 255, models.device), models, torch.Generator()
    )


@pytest.fixture
def clip(tmp_path):
    return write_video(tmp_path / "clip.mp4")


@pytest.fixture
def toy_preset(tmp_path):
    path = tmp_path / "toy.toml"
    path.write_text(TOY_PRESET)
    return path
