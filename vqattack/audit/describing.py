"""Loading an audit's metrics and attacks, to learn what they are."""

import secrets
from pathlib import Path

from vqattack.audit.grid import Grid, Target
from vqattack.audit.tasks import Facts, MetricFacts
from vqattack.config.identity import Behaviour, code_identity
from vqattack.config.presets import Preset
from vqattack.config.settings import Settings, source_of
from vqattack.config.threat import UNDECLARED, threat_model
from vqattack.errors import NoGradientError, WeightsError
from vqattack.metrics.loading import load_metric
from vqattack.metrics.names import parse_metric
from vqattack.models.cache import Models
from vqattack.pipeline import behaviour
from vqattack.pipeline.attacker import Attacker
from vqattack.system.serial import digest


def describe(grid: Grid, models: Models) -> Facts:
    facts = Facts(checkpoints=grid.runtime.checkpoints(map(source_of, grid.metrics.values())))
    for target in grid.targets:
        facts.targets[target] = _metric_facts(grid, target, models)
        for name, attack in grid.attacks.items():
            if isinstance(attack, Path):
                facts.threat_models[name, target] = UNDECLARED
            else:
                _describe_attack(grid, facts, name, attack, target, models)
    return facts


def _metric_facts(grid: Grid, target: Target, models: Models) -> MetricFacts:
    spec, defence = grid.metrics[target.metric], grid.defence_of(target)
    metric, probed = load_metric(spec, models, defence), behaviour.of_metric(spec, models, defence)
    # An object has no lasting name, so nothing shows that it is the same as last time.
    names = metric.identity.stored()[0] or secrets.token_hex()
    weights = grid.runtime.checkpoints([source_of(spec)])
    what = [names, weights, metric.lower_is_better, defence and code_identity(defence)]
    return MetricFacts(
        Behaviour(digest([what, probed.checksum]), probed.probes),
        metric.lower_is_better,
        metric.needs_reference,
        parse_metric(spec).command is not None,
        metric.sample is not None,
        metric.frames_together,
    )


def _describe_attack(
    grid: Grid, facts: Facts, name: str, preset: Preset, target: Target, models: Models
) -> None:
    settings, method = grid.settings(preset, target), preset.method
    try:
        attacker = Attacker(settings, models)
    except (NoGradientError, WeightsError) as error:
        if isinstance(error, WeightsError) and not grid.is_automatic:
            raise
        facts.untried[name, target] = error.message
        facts.threat_models[name, target] = threat_model(settings.preset.method)
        return
    metric = load_metric(grid.metrics[target.metric], models)
    facts.threat_models[name, target] = attacker.threat_model(metric)
    facts.checkpoints |= attacker.checkpoints
    own = models.once(
        lambda: Settings(preset, grid.seed, grid.runtime).identity(), "identity", preset
    )
    parts = [
        Behaviour(digest([own, attacker.checkpoints]), []),
        behaviour.of_attack(settings.preset, models, settings.defence),
        *[facts.targets[target].behaviour] * method.knows_defence,
    ]
    facts.attacks[name, target] = Behaviour.joined(parts)
