"""Training a filter from start to file, resumably, and testing it on footage held back."""

import io
import json
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from safetensors.torch import save

from vqattack.attacks.delivery import upright_levels
from vqattack.attacks.gradient.objectives import Objective
from vqattack.config.presets import load_preset
from vqattack.config.recipe import Recipe
from vqattack.config.settings import VERSION, Settings
from vqattack.errors import NoGradientError
from vqattack.metrics.names import is_built_in
from vqattack.metrics.results import Gain
from vqattack.models import filter_file
from vqattack.models.imports import Spec
from vqattack.pipeline import behaviour
from vqattack.pipeline.attacker import Attacker
from vqattack.pipeline.filter import run_filter
from vqattack.pipeline.summary import HeldBack, Training
from vqattack.pipeline.training.material import LARGEST, Material, gather
from vqattack.pipeline.training.trainer import Trainer
from vqattack.system.files import owner_key, real_path, write_whole
from vqattack.system.hardware import own_state, seeded
from vqattack.system.progress import OnProgress, Progress
from vqattack.system.serial import digest
from vqattack.transforms.loading import load_transform
from vqattack.video.clips import ClipFormat
from vqattack.video.job import Job, OpenJob
from vqattack.video.options import Reading
from vqattack.video.read.source import Source
from vqattack.video.traits import Traits

DEFAULT_SECONDS, MOST_DEFAULT_STEPS = 180, 4000
_TIMED_STEPS, _SAVING_SECONDS = 12, 10
_CROP, _TEXTURE = 160, 0.05


def train_filter(
    videos: Sequence[Path],
    target: Path,
    settings: Settings,
    recipe: Recipe,
    metrics: Sequence[Spec],
    reading: Reading,
    progress: OnProgress,
) -> Training:
    started, attacker = time.perf_counter(), Attacker(settings)
    method: Any = attacker.method
    models, run = attacker.models, attacker.start(ClipFormat(Traits.of_rgb(_CROP, _CROP, 8)))
    with own_state(models.device), seeded(settings.seed, models.device):
        objectives = method.objectives(run)
        # A user's metric may resize its frames or compare them, so it gets them whole, in pairs.
        own = not all(map(is_built_in, method.models))
        compares = any(getattr(each, "needs_reference", False) for each in objectives)
        recipe = replace(
            recipe,
            crop=recipe.crop or (None if own else _CROP),
            texture=_TEXTURE * (not compares) if recipe.texture is None else recipe.texture,
        )
        material = gather(
            videos, reading, 2 if any(not o.separable and o.batch > 1 for o in objectives) else 1
        )
        survive, soften = getattr(method, "survive", None), getattr(method, "soften", 0)
        codec = survive and load_transform(survive, models)
        trainer = Trainer(objectives, material, recipe, codec, soften, models.device)
        code = behaviour.of_attack(settings.preset, models, settings.defence)
        files = [
            (str(real_path(path)), path.exists() and path.stat().st_mtime_ns) for path in videos
        ]
        key = digest(
            [settings.identity(), attacker.checkpoints, code, recipe, files, reading, VERSION]
        )
        state = real_path(target).with_name(f".vqattack-{owner_key(target)}.training")
        steps = _train(trainer, run.random, recipe.steps, settings.seed, state, key, progress)
    record = _record(attacker, replace(recipe, steps=steps))
    weights = {name: value.cpu() for name, value in trainer.network.state_dict().items()}
    write_whole(target, save(weights, {filter_file.KEY: json.dumps(record)}))
    state.unlink(missing_ok=True)
    filtered = Attacker(replace(settings, preset=load_preset(target.resolve())), models)
    tested = [*metrics] or [s.model for s in getattr(method, "surrogates", ()) if s.is_metric]
    held = list(_test(filtered, material, tested, objectives))
    return Training(str(target), record["threat_model"], steps, time.perf_counter() - started, held)


def _train(
    trainer: Trainer,
    random: torch.Generator,
    steps: int | None,
    seed: int,
    path: Path,
    key: str,
    progress: OnProgress,
) -> int:
    """Take the steps that are left, saving the state now and then. Return how many there are."""
    done, device = 0, trainer.network.first.device
    with suppress(OSError, RuntimeError):
        if (saved := torch.load(path, map_location=device, weights_only=True))["key"] == key:
            trainer.restore(saved["state"])
            done, steps, trainer.had_gradient = saved["done"], saved["steps"], True
    marks = [saved_at := time.perf_counter()]
    while steps is None or done < steps:
        own_seed = int(digest([seed, done])[:15], 16)  # So that a resumed run takes the same steps.
        random.manual_seed(own_seed)
        with seeded(own_seed, device):
            trainer.step(done, steps or MOST_DEFAULT_STEPS)
        done, now = done + 1, time.perf_counter()
        if steps is None:
            marks.append(now)
            if done == _TIMED_STEPS:  # The first steps also set up kernels.
                pace = (now - marks[2]) / (done - 2)
                steps = min(max(round(DEFAULT_SECONDS / pace), 10 * done), MOST_DEFAULT_STEPS)
        if not trainer.had_gradient and done in (_TIMED_STEPS, steps):
            raise NoGradientError("the objective has no gradient: it is zero everywhere")
        if steps and now - saved_at > _SAVING_SECONDS:
            state = {"key": key, "done": done, "steps": steps, "state": trainer.state()}
            torch.save(state, file := io.BytesIO())
            write_whole(path, file.getvalue())
            saved_at = now
        progress(Progress(done, steps))
    return steps


def _record(attacker: Attacker, recipe: Recipe) -> dict[str, Any]:
    method, described = attacker.method, attacker.settings.describe()
    for surrogate in described["preset"].get("surrogates", ()):
        surrogate["directions"] = surrogate.get("directions") and Path(surrogate["directions"]).name
    return {
        "format": filter_file.FORMAT,
        "version": VERSION,
        "eps": attacker.preset.eps,
        "objective": described.pop("preset"),
        "recipe": asdict(recipe),
        "threat_model": attacker.threat_model(),
        "learned_from": [attacker.identify(each).stored() for each in method.models],
        "metrics": [each.stored() for each in method.known_metrics(attacker.identify)],
        "checkpoints": attacker.checkpoints,
        **described,
    }


def _test(
    attacker: Attacker, material: Material, metrics: Sequence[Spec], objectives: Sequence[Objective]
) -> Iterator[HeldBack]:
    """Filter the footage that was held back into files, and measure those."""
    for name, form, frames in material.held:
        with TemporaryDirectory(prefix="vqattack-") as folder:
            clean, attacked = Path(folder, "clean.mkv"), Path(folder, "attacked.mkv")
            form.write(clean, frames)
            with closing(OpenJob(Job(clean, attacked), None)) as opened:
                summary = run_filter(opened, attacker, metrics)
            gains = summary.gains or list(_objective_gains(clean, attacked, objectives, attacker))
        yield HeldBack(name, summary.frames, summary.psnr, gains)


def _objective_gains(
    clean: Path, attacked: Path, objectives: Sequence[Objective], attacker: Attacker
) -> Iterator[Gain]:
    """With no metric to ask, return how far the surrogates' own losses fell on the first frame."""
    device, frames = attacker.models.device, []
    for path in (clean, attacked):
        with Source(path) as video:
            levels = upright_levels(ClipFormat(video.traits), [video.first.picture.planes], device)
        frames.append(levels[..., : LARGEST[0], : LARGEST[1]] / 255)
    for objective in objectives:
        with own_state(device):
            reference = objective.reference(frames[0])
            before, after = (float(objective.gradient(rgb, reference)[0]) for rgb in frames)
        yield Gain(f"loss of {objective.label}", before, after, before - after, True, "white box")
