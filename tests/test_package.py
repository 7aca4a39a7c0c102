import os
import subprocess
import sys

from tests.conftest import ROOT


def test_an_installed_wheel_runs_a_built_in_preset(clip, tmp_path):
    site = tmp_path / "site"
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-deps",
        "--target",
        site,
        ROOT,
    ]
    subprocess.run(install, check=True)
    there = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}, "check": True}
    where = "from vqattack.config.presets import built_in; print(built_in()['fast'])"

    found = subprocess.run([sys.executable, "-c", where], capture_output=True, text=True, **there)
    subprocess.run([site / "bin/vqattack", clip, "-o", "out.mp4", "--preset", "instant"], **there)

    assert found.stdout.startswith(str(site))
    assert (site / "vqattack/py.typed").exists()
    assert (site / "vqattack/audit/templates/report.html").exists()
    assert (tmp_path / "out.mp4").exists()


def test_the_device_check_needs_only_torch_and_timm():
    absent = ["av", "open_clip", "pyiqa", "pydantic", "platformdirs", "rich", "typer", "psutil"]
    script = f"import sys; sys.modules.update(dict.fromkeys({absent}))\n"
    script += "from vqattack.check.__main__ import main; main()"

    done = subprocess.run(
        [sys.executable, "-c", script, "--size", "96x64", "--frames", "1", "--device", "cpu"],
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stderr
    assert done.stdout.count("cosine 1.0000") == 2
