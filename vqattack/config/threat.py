"""What an attacker has, worked out from the models in use."""

from collections.abc import Callable

from vqattack.attacks.method import Method
from vqattack.metrics.names import LEARNED
from vqattack.models.identity import Identity
from vqattack.models.imports import Spec, name_of

CONTROL, TRANSFER, SHARED, QUERY, WHITE_BOX = WEAKEST_FIRST = (
    "control",
    "transfer",
    "shared backbone",
    "query",
    "white box",
)
UNDECLARED = "undeclared"

Identify = Callable[[Spec], Identity]


def by_name(spec: Spec) -> Identity:
    """Identify a model without loading it, which is enough for the built-in ones."""
    return Identity.of(name_of(spec))


def threat_model(
    method: Method, target: Identity | None = None, identify: Identify = by_name
) -> str:
    """Label an attack on a metric, or with none, on the metric that it knows best."""
    if method.threat_model:
        return method.threat_model
    known = [*map(identify, method.models), *method.learned_from]
    queried = [] if method.queried is None else [identify(method.queried)]
    if not known and not queried:
        return UNDECLARED
    if target is None:
        targets = [*map(Identity.of, LEARNED), *queried, *method.known_metrics(identify)]
        labels = (threat_model(method, each, identify) for each in targets)
        return max(labels, key=WEAKEST_FIRST.index)
    if any(map(target.is_same, known)):
        return WHITE_BOX
    if any(map(target.is_same, queried)):
        return QUERY
    return SHARED if any(map(target.shares_with, known)) else TRANSFER
