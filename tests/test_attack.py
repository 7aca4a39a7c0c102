"""The optimiser, its windows, and the other attacks behind the same interface."""

import shutil
import sys

import numpy as np
import pytest
import torch

from tests import toys
from tests.conftest import new_run, run, toy_attack
from tests.media import rgb, scene, write_video
from vqattack import Attack, Encoding, MetricError, Runtime, Surrogate, load_preset, score
from vqattack.attacks.budget import Budget
from vqattack.attacks.gradient.objectives import Cosine
from vqattack.attacks.gradient.temporal import add_temporal_gradient
from vqattack.attacks.method import Run
from vqattack.attacks.windows import Window
from vqattack.config.threat import by_name, threat_model
from vqattack.models.cache import Models
from vqattack.pipeline.demo import landscape
from vqattack.planes import Layout

FRAMES = np.stack(list(scene(12, 64, 48)))


def delta_of(attack, frames=FRAMES):
    return attack.frames(frames).astype(float) - frames


def flickers(delta):
    return np.sqrt((np.diff(delta, axis=0) ** 2).mean((1, 2, 3)))


def test_the_default_attack_moves_both_surrogates_further_than_noise(tmp_path):
    source = write_video(tmp_path / "in.mp4", 3, (240, 136))
    Attack("noise").file(source, tmp_path / "noise.mp4")

    summary = Attack().file(source, tmp_path / "out.mp4")

    clean, noisy, attacked = (
        torch.from_numpy(rgb(tmp_path / name)[:1]).permute(0, 3, 1, 2) / 255
        for name in ("in.mp4", "noise.mp4", "out.mp4")
    )
    for cosine in load_preset().method.cosines(new_run(240, 136)):
        reported = summary.cosines[cosine.label]
        assert reported == pytest.approx(float(cosine.between(clean, attacked)), abs=1e-3)
        assert reported < cosine.between(clean, noisy)
    assert summary.cosines["clip embedding"] < 0.5


def test_the_temporal_gradient_is_that_of_eq_5():
    chain = torch.randn(5, 3, 6, 7, generator=torch.Generator().manual_seed(0))
    delta, gradient = chain[1:].clone().requires_grad_(), torch.zeros(4, 3, 6, 7)
    torch.cat([chain[:1], delta]).diff(dim=0).flatten(1).norm(dim=1).sum().backward()

    add_temporal_gradient(gradient, chain[1:], chain[:1], 2.0)

    assert torch.allclose(gradient, 2 * delta.grad, atol=1e-6)


def test_the_temporal_loss_calms_flicker_and_as_printed_stifles_the_attack():
    none, rms, printed = (
        delta_of(toy_attack(temporal=kind, iters=10)) for kind in ("none", "rms", "printed")
    )

    assert flickers(rms).mean() < 0.8 * flickers(none).mean()
    assert flickers(printed).mean() < 0.8 * flickers(none).mean()
    assert printed.std() < 0.7 * rms.std()


def test_flicker_at_a_boundary_is_like_that_inside_a_window():
    frames = np.stack([landscape(2 * time, 160, 90) for time in range(12)])

    steps = flickers(delta_of(Attack(window=4), frames))

    assert steps[3::4].mean() <= 1.15 * np.delete(steps, [3, 7]).mean()


@pytest.mark.parametrize("combine", ["turns", "sum", "weighted"])
def test_each_way_of_combining_moves_every_surrogate(combine):
    both = [Surrogate("tests.toys:redness", "score"), Surrogate("tests.toys:Roughness", "score")]
    clean = torch.from_numpy(FRAMES[:2]).permute(0, 3, 1, 2) / 255

    attacked = toy_attack(surrogates=both, combine=combine, start="zero", iters=8).frames(clean)

    assert toys.redness(attacked) > toys.redness(clean) + 0.005
    assert toys.Roughness()(attacked[:1]) < 0.8 * toys.Roughness()(clean[:1])


def test_the_weighted_sum_learns_its_weights():
    both = [Surrogate("tests.toys:Features"), Surrogate("resnet18.tv_in1k", tap="layer1")]

    summed, weighted = (
        delta_of(toy_attack(surrogates=both, combine=way), FRAMES[:2])
        for way in ("sum", "weighted")
    )

    assert weighted.std() > 3
    assert not np.array_equal(weighted, summed)


@pytest.mark.parametrize(
    ("count", "window", "overlap"), [(12, 4, 2), (9, 4, 3), (2, 5, 3), (7, 3, 1)]
)
def test_windows_slide_and_carry_their_change(count, window, overlap):
    def spy(frames):
        seen.append((255 * frames.detach()).round().byte().permute(0, 2, 3, 1).numpy())
        return frames.mean()

    seen, frames = (
        [],
        np.arange(count, dtype=np.uint8)[:, None, None, None] * 20
        + np.zeros((8, 8, 3), np.uint8)
        + 9,
    )
    keys = {"step": "sign", "rate": 0.1, "start": "zero", "temporal": "none", "iters": 1}

    attacked = toy_attack(
        surrogates=[Surrogate(spy, "score")], window=window, overlap=overlap, **keys
    ).frames(frames)

    starts = range(0, max(count - overlap, 1), window - overlap)
    visits = [sum(start <= n < start + window for start in starts) for n in range(count)]
    assert [(each[0, 0, 0, 0] - 9) // 20 for each in seen] == list(starts)
    assert (attacked - frames)[:, 0, 0, 0].tolist() == visits  # One level at each visit.


def test_running_out_of_memory_shrinks_the_batch_and_changes_nothing():
    def cramped(frames):
        if len(frames) > 2:
            raise torch.OutOfMemoryError
        return toys.Features()(frames)

    clean = torch.rand(7, 3, 8, 8)
    roomy, tight = Cosine("", toys.Features(), 8), Cosine("", cramped, 8)

    wanted, got = (each.gradient(clean**2, each.reference(clean))[1] for each in (roomy, tight))

    assert tight.batch <= 2
    with pytest.raises(torch.OutOfMemoryError):  # Half of a clip is another objective.
        Cosine("", cramped, 8, separable=False).reference(clean)
    assert torch.allclose(got, wanted, atol=1e-7)


@pytest.mark.parametrize("name", ["resnet+clip", "inflate", "instant"])
def test_the_loop_never_reads_a_value_back_from_the_device(name, monkeypatch):
    """Meta tensors have no values, so anything that would make a GPU wait raises."""
    # Fused Adam runs on them too, though it does not list them among its devices.
    monkeypatch.setattr(
        sys.modules[torch.optim.Adam.__module__], "_device_dtype_check_for_fused", id
    )
    models, preset = Models(Runtime("cpu")), load_preset(name).with_keys(iters=1, warm_up=0)
    models.device, models.dtype = torch.device("meta"), torch.float16
    layout = Layout(64, 48, "yuv", subsampling=(2, 2), full_range=False)
    budget = Budget(layout, preset.eps, models.device)
    sizes = [(48, 64), (24, 32), (24, 32)]
    planes = [torch.empty(2, *size, dtype=torch.uint8, device="meta") for size in sizes]
    changes = preset.method.perturb(
        Run(budget, models, torch.Generator()), [Window(0, planes, budget)] * 2
    )

    changed = [window.with_change(delta) for window, delta in changes]

    assert [plane.shape for plane in changed[1]] == [plane.shape for plane in planes]


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_compiling_the_step_changes_only_the_rounding(tmp_path):
    source = write_video(tmp_path / "in.mp4", 3)
    (preset := tmp_path / "p.toml").write_text(
        'window = 1\niters = 2\n[[surrogates]]\nmodel = "resnet18.tv_in1k"\n'
    )
    Attack(preset).file(source, tmp_path / "eager.mp4")

    done = run(source, "-o", tmp_path / "compiled.mp4", "--preset", preset, "--compile")

    assert b"does not work here" not in done.stderr
    eager, compiled = (
        rgb(tmp_path / f"{n}.mp4") - rgb(source).astype(int) for n in ("eager", "compiled")
    )
    assert eager.std() > 2
    assert (eager == compiled).mean() > 0.95


def test_a_step_whose_direction_is_steered_is_not_frozen_into_a_graph():
    preset = load_preset("inflate").changed(shift=0)

    assert preset.method.is_one_graph
    assert not preset.changed(steer="vsfa").method.is_one_graph


def test_windows_shrink_as_frames_grow():
    sizes, method = [(960, 540), (1920, 1080), (3840, 2160), (7680, 4320)], load_preset().method
    assert [method.window(new_run(*size)) for size in sizes] == [6, 2, 1, 1]


@pytest.mark.parametrize("name", ["inflate", "fast", "noise"])
def test_the_seed_decides_the_output(name):
    first, again, other = (
        delta_of(Attack(load_preset(name).with_keys(shift=4, warm_up=2), seed=seed), FRAMES[:5])
        for seed in (1, 1, 2)
    )

    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(("goal", "sign"), [("raise", 1), ("lower", -1)])
@pytest.mark.parametrize("metric", ["tests.toys:redness", "tests.toys:Roughness", "pyiqa:ssim"])
def test_any_differentiable_metric_can_be_the_surrogate(clip, tmp_path, metric, goal, sign):
    attack = toy_attack(surrogates=[Surrogate(metric, "score")], goal=goal, temporal="none")

    (gain,) = attack.file(clip, tmp_path / "out.mp4", metrics=metric).gains

    assert gain.threat_model == "white box"
    if (metric, goal) == ("pyiqa:ssim", "raise"):  # Nothing beats the original.
        assert gain.attacked > 0.97
    else:
        assert sign * gain.gain > 0.005


def test_a_surrogate_without_a_gradient_is_refused():
    with pytest.raises(MetricError, match="no gradient"):
        toy_attack(surrogates=[Surrogate("tests.toys:constant", "score")]).frames(FRAMES)


def test_hiding_spares_flat_regions():
    frames = FRAMES[:2].copy()
    frames[:, :, :32] = 128

    delta = np.abs(delta_of(Attack("inflate", hide=1.0), frames))

    assert delta[:, :, :16].max() == 0
    assert delta[:, :, 40:].mean() > 4


def test_surviving_shows_the_surrogate_what_the_encoder_leaves(clip, tmp_path):
    def spy(frames):
        seen.append(255 * frames.detach().permute(0, 2, 3, 1).numpy())
        return frames.mean()

    seen = []
    attack = toy_attack(
        surrogates=[Surrogate(spy, "score")], start="zero", survive="libx264:crf=45"
    )

    summary = attack.file(clip, tmp_path / "out.mp4")

    assert summary.lossless
    assert summary.within_budget
    Attack("noise", eps=0).file(
        clip, tmp_path / "coded.mkv", encoding=Encoding.parse("libx264:crf=45:threads=1")
    )
    halfway = (rgb(tmp_path / "coded.mkv") + rgb(clip)) / 2
    assert np.abs(seen[0] - halfway).mean() < 1.5 < np.abs(seen[0] - rgb(clip)).mean()


@pytest.mark.parametrize("name", ["inflate", "square", "attackvqa"])
def test_queries_are_capped_for_the_whole_video_and_help(tmp_path, monkeypatch, name):
    calls, source = [], write_video(tmp_path / "in.mp4", 5, (128, 112))
    monkeypatch.setattr(
        toys, "counted", lambda c: calls.append(1) or toys.brightness(c), raising=False
    )
    options = {"steer": "tests.toys:counted", "window": 2}

    summaries = [
        Attack(name, queries=cap, **options).file(source, tmp_path / f"{cap}.mp4")
        for cap in (1, 24)
    ]

    assert [summary.queries for summary in summaries] == [1, 24]
    assert len(calls) == 25
    assert summaries[1].threat_model == "query"
    one, many = (score(tmp_path / f"{cap}.mp4", toys.brightness)[0].score for cap in (1, 24))
    assert many > one


def test_square_starts_as_vertical_stripes():
    grey = np.full((2, 20, 30, 3), 128, np.uint8)

    delta = delta_of(Attack("square", iters=1, steer="tests.toys:brightness"), grey)

    assert set(delta.flat) == {-10, 10}
    assert (delta == delta[:1, :1]).all()


def test_attackvqa_leaves_what_its_cells_do_not_cover():
    grey = np.full((1, 60, 120, 3), 128, np.uint8)

    delta = delta_of(Attack("attackvqa", steer="tests.toys:brightness"), grey)

    assert not delta[:, 56:].any()
    assert not delta[:, :, 112:].any()
    assert delta.mean() > 0


def test_ioi_hides_in_texture_and_survives_a_flat_frame():
    frames = FRAMES[:2].copy()
    frames[0], frames[1, :, :32] = 128, 128

    delta = delta_of(Attack("ioi", surrogates=[Surrogate("tests.toys:Roughness", "score")]), frames)

    assert not delta[0].any()
    assert not delta[1, :, :30].any()
    assert delta[1, :, 34:].any()


def test_sharpening_sharpens():
    assert (
        np.abs(np.diff(Attack("sharpen").frames(FRAMES).astype(int), axis=2)).mean()
        > np.abs(np.diff(FRAMES.astype(int), axis=2)).mean() * 1.2
    )


def test_a_refitted_direction_can_replace_the_shipped_one(tmp_path):
    video, path = write_video(tmp_path / "in.mp4", 32), tmp_path / "mine.safetensors"
    assert b"from 3 crops" in run("fit", video, "-o", path, "--model", "resnet18.tv_in1k").stderr
    (preset := tmp_path / "mine.toml").write_text(
        '[[surrogates]]\nmodel = "resnet18.tv_in1k"\nobjective = "quality"\n'
        'directions = "mine.safetensors"'
    )
    shipped = Surrogate("resnet18.tv_in1k", "quality")

    mine, usual = delta_of(Attack(preset)), delta_of(Attack(preset, surrogates=[shipped]))

    assert 0.1 < np.corrcoef(mine.flat, usual.flat)[0, 1] < 0.99


@pytest.mark.parametrize(
    ("name", "changes", "metric", "label"),
    [
        ("resnet+clip", {}, "vsfa", "transfer"),
        ("inflate", {}, None, "transfer"),
        ("deflate", {}, "tivqa", "transfer"),
        ("fast", {}, None, "transfer"),
        ("inflate", {"steer": "vsfa"}, "vsfa", "query"),
        ("inflate", {"steer": "vsfa"}, "mdtvsfa", "transfer"),
        ("vsfa-white-box", {}, "vsfa", "white box"),
        ("vsfa-white-box", {}, "mdtvsfa", "shared backbone"),
        ("vsfa-white-box", {}, "pyiqa:niqe", "transfer"),
        ("resnet+clip", {"surrogates": ["resnet50.tv_in1k"]}, None, "shared backbone"),
        ("pgd-nima", {}, "pyiqa:nima", "white box"),
        ("noise", {}, "vsfa", "control"),
        ("instant", {}, None, "transfer"),
        ("vmaf-boost", {}, "vmaf", "white box"),
        ("vmaf-boost", {}, "vsfa", "transfer"),
        ("resnet+clip", {"surrogates": ["timm:resnet50.tv_in1k"]}, "vsfa", "shared backbone"),
    ],
)
def test_threat_models_follow_from_the_models_in_use(name, changes, metric, label):
    assert (
        threat_model(load_preset(name).changed(**changes).method, metric and by_name(metric))
        == label
    )
