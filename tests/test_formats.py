"""Users keep records for years. If one of these fails, their finished work would be redone."""

from pathlib import Path

from vqattack import Attack, Reading, Runtime
from vqattack.audit.grid import make_grid
from vqattack.batch.folder import FolderJob


def test_a_folders_fingerprint_is_stable():
    assert (
        FolderJob(Path(), Attack("noise", eps="4/255").settings).fingerprint()
        == "882deb9909ad681958d139de"
    )


def test_an_audits_keys_are_stable():
    grid = make_grid(
        attacks=["noise"], eps=["4/255"], metrics=["ssim"], reading=Reading(), runtime=Runtime()
    )

    assert grid.keys() == ("36473faac324d0ad1b378085", ["2c834fa363a57b4a2a122631"])
