"""The attacks that a preset can name."""

from vqattack.attacks import baselines, controls
from vqattack.attacks.steer import steered_attack
from vqattack.attacks.windows import Attack

ATTACKS: dict[str, Attack] = {
    "gradient": steered_attack,
    "square": baselines.square,
    "attackvqa": baselines.attackvqa,
    "ioi": baselines.ioi,
    "noise": controls.noise,
    "sharpen": controls.sharpen,
}
