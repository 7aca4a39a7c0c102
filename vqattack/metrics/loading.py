"""From a metric's spec to the metric."""

from functools import partial

from vqattack.metrics.base import Metric
from vqattack.metrics.callables import FromCallable
from vqattack.metrics.defended import Defended
from vqattack.metrics.fidelity import Psnr, Ssim, VmafMetric
from vqattack.metrics.learned import Learned
from vqattack.metrics.names import LEARNED, VMAF_MODELS, MetricName, parse_metric
from vqattack.metrics.programs import Command, Server
from vqattack.models.cache import Models
from vqattack.models.identity import Identity
from vqattack.models.imports import Spec, name_of
from vqattack.transforms.loading import load_transform

_BUILT_IN = {
    **dict.fromkeys(LEARNED, Learned),
    **dict.fromkeys(VMAF_MODELS, VmafMetric),
    "psnr": Psnr,
    "ssim": Ssim,
}


def load_metric(spec: Spec, models: Models, defence: Spec | None = None) -> Metric:
    """Return a metric, which is built once however often it is asked for."""
    metric = models.once(partial(_declared, parse_metric(spec), models), "metric", spec)
    if defence is None:
        return metric
    return models.once(lambda: Defended(metric, load_transform(defence, models)), spec, defence)


def _declared(name: MetricName, models: Models) -> Metric:
    metric = _build(name, models)
    metric.lower_is_better |= name.lower_is_better
    metric.identity = metric.identity.sharing(map(Identity.of, name.shares))
    return metric


def _build(name: MetricName, models: Models) -> Metric:
    source = name.source
    if (words := name.command) is not None:
        return (Command if name_of(source).startswith("cmd:") else Server)(name_of(source), words)
    if isinstance(source, str) and source in _BUILT_IN:
        return _BUILT_IN[source](source, models)
    return FromCallable(models.user_model(source))
