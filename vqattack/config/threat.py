"""What an attacker has, worked out from the models in use."""

from vqattack.config.presets import Preset
from vqattack.models.table import MODELS, TARGET_BACKBONE, rows_behind

_SAME_MODEL = {"pyiqa:topiq_nr-spaq": "spaq", "pyiqa:nima": "nima", "pyiqa:paq2piq": "paq2piq"}
_WEAKEST_FIRST = ("control", "transfer", "shared backbone", "query", "white box")


def _identity(name: str) -> str:
    name = name.removeprefix("lower:")
    return _SAME_MODEL.get(name, name)


def threat_model(preset: Preset, metric: str | None = None) -> str:
    """Label an attack on `metric`, or with none, on the target that it knows best."""
    if metric is None:
        targets = [name for name, row in MODELS.items() if row.family == "head"]
        targets += [s.name for s in preset.surrogates if s.objective == "score" and not s.built_in]
        targets += filter(None, [preset.steer])
        return max((threat_model(preset, name) for name in targets), key=_WEAKEST_FIRST.index)
    if preset.attack in ("noise", "sharpen"):
        return "control"
    target = _identity(metric)
    surrogates = {_identity(surrogate.name) for surrogate in preset.surrogates}
    if target in surrogates:
        return "white box"
    if preset.steer and target == _identity(preset.steer):
        return "query"
    weights = {row for name in surrogates for row in rows_behind(name)}
    return (
        "shared backbone" if TARGET_BACKBONE in weights & set(rows_behind(target)) else "transfer"
    )
