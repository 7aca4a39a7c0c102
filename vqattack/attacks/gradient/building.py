"""From surrogates to objectives, with their networks loaded."""

from collections.abc import Callable

from torch import Tensor

from vqattack.attacks.gradient.objectives import (
    Cosine,
    Direction,
    Objective,
    Score,
    cosine_and_slope,
)
from vqattack.attacks.gradient.surrogates import Guided, Surrogate
from vqattack.attacks.method import Goal, Run, frames_within
from vqattack.metrics.names import numbered
from vqattack.models.directions import load_direction
from vqattack.models.imports import Spec, name_of
from vqattack.models.pooling import Pooled, means
from vqattack.system.hardware import seeded

# Pixels in one pass through a network: a CPU is fastest when its cache holds them.
_BATCH_PIXELS, _CUDA_BATCH_PIXELS = 960 * 540, 8 * 1920 * 1080
_RESIZING_BATCH, _WHOLE_WINDOW = 16, 1 << 20
_FIRST_UNSCORED_SEED = 1 << 48


def build_objectives(run: Run, settings: Guided) -> list[Objective]:
    objectives = [_objective(run, settings, each) for each in settings.surrogates]
    labels = numbered([surrogate.label for surrogate in settings.surrogates])
    for objective, surrogate, label in zip(objectives, settings.surrogates, labels, strict=True):
        objective.label, objective.weight = label, surrogate.weight
    return objectives


def metric_objective(run: Run, spec: Spec, goal: Goal, *, smooth: bool) -> Score:
    metric, device = run.metric(spec), run.budget.device
    differentiable = metric.differentiable(run.rate, smooth=smooth)

    def score(*clips: Tensor) -> Tensor:
        # Fresh randomness at every step, and never that with which results are scored.
        with seeded(_FIRST_UNSCORED_SEED + run.below(1 << 48), device):
            return differentiable(*clips)

    batch = _batch(run) if metric.takes_batches else metric.frames_together or _WHOLE_WINDOW
    objective = Score(name_of(spec), score, batch, separable=metric.takes_batches)
    objective.sign = 1 if (goal == "raise") != metric.lower_is_better else -1
    objective.needs_reference = metric.needs_reference
    return objective


def _batch(run: Run) -> int:
    pixels = _CUDA_BATCH_PIXELS if run.budget.device.type == "cuda" else _BATCH_PIXELS
    return frames_within(pixels, run.budget.layout, _WHOLE_WINDOW)


def _objective(run: Run, settings: Guided, surrogate: Surrogate) -> Objective:
    if surrogate.is_metric:
        return metric_objective(run, surrogate.model, settings.goal, smooth=settings.smooth_relu)
    models, sign = run.models, 1 if settings.goal == "raise" else -1
    batch = _RESIZING_BATCH if surrogate.name in ("clip", "nima") else _batch(run)
    parts = (surrogate.label, _network(run, surrogate, settings.smooth_relu), batch)
    if surrogate.objective == "cosine":
        cosine = Cosine(*parts)
        cosine.kernel = models.compiled(cosine_and_slope)
        return cosine
    if surrogate.objective == "score":
        score = Score(*parts)
        score.sign = sign
        return score
    assert surrogate.row is not None
    away, spread = load_direction(
        surrogate.directions_file, surrogate.row.name, _in_order(surrogate), surrogate.degradations
    )
    direction, wanted = Direction(*parts), sign * away.to(models.device)
    direction.direction = wanted.where(wanted > 0, surrogate.suppress * wanted)
    direction.spread = spread.to(models.device)
    return direction


def _in_order(surrogate: Surrogate) -> list[str]:
    return sorted(set(surrogate.taps), key=lambda tap: (len(tap), tap))


def _network(run: Run, surrogate: Surrogate, smooth: bool) -> Callable[..., Tensor]:
    models, row, taps = run.models, surrogate.row, _in_order(surrogate)
    if row is None:
        model = models.user_model(surrogate.model)

        def features(rgb: Tensor) -> Tensor:
            with seeded(0, rgb.device):  # Clean and attacked features must be drawn alike.
                return model(rgb, rate=run.rate).float()

        return models.once(lambda: features, "features", model, run.rate)
    network = models.network(row.name, *(taps if row.family == "timm" else taps[-1:]))
    # An image model's own score has slopes too uneven for float16's range.
    network = models.for_gradients(network, smooth=smooth, narrow=surrogate.objective != "score")
    if surrogate.objective == "quality":
        network = models.once(lambda: Pooled(network, taps, means), "means", network, *taps)
    return models.compiled(network)
