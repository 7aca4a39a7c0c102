"""The attacks that a preset can name."""

from vqattack.attack import baselines, controls
from vqattack.attack.steer import steered_attack
from vqattack.attack.windows import Attack

ATTACKS: dict[str, Attack] = {
    "gradient": steered_attack,
    "square": baselines.square,
    "attackvqa": baselines.attackvqa,
    "ioi": baselines.ioi,
    "noise": controls.noise,
    "sharpen": controls.sharpen,
}
