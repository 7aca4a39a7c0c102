"""Our tuned networks equal the libraries' own, and weights are found and loaded strictly."""

import hashlib
import http.server
import threading
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import timm
import torch
import torchvision
from torch.nn import functional as F

from tests.conftest import new_run, run
from tests.media import scene
from vqattack import Attack, Reading, Runtime, WeightsError, load_preset
from vqattack.check import baseline
from vqattack.models import table, weights
from vqattack.models.cache import Models
from vqattack.models.networks import load_network
from vqattack.models.state import read_state


def frames(width=150, height=101):
    return (
        torch.stack([torch.from_numpy(f) for f in scene(2, width, height)]).permute(0, 3, 1, 2)
        / 255
    )


def assert_close(ours, theirs):
    assert theirs.abs().max() > 0
    assert (ours.flatten() - theirs.flatten()).norm() <= 1e-4 * theirs.norm()


@pytest.fixture(scope="module")
def plain_surrogates():
    import open_clip

    resnet = timm.create_model("resnet50").eval()
    resnet.load_state_dict(read_state(weights.locate("resnet50.a1_in1k", {})))
    path = str(weights.locate("clip", {}).path)
    return baseline.surrogates(
        resnet, open_clip.create_model("ViT-B-32-quickgelu", path).visual.eval()
    )


@pytest.mark.parametrize(
    ("size", "dtype", "agreement"),
    [
        ((150, 101), torch.float32, 0.9999),
        ((240, 320), torch.float32, 0.9999),
        ((96, 64), torch.float16, 0.98),
        ((96, 64), torch.bfloat16, 0.9),
    ],
)
def test_tuned_gradients_are_the_baselines(plain_surrogates, size, dtype, agreement):
    models, clean = Models(Runtime("cpu")), frames(*size)
    models.dtype = dtype
    noise = torch.randn(clean.shape, generator=torch.Generator().manual_seed(0)).sign()
    moved = (clean + noise * 4 / 255).requires_grad_()

    for objective, network in zip(
        load_preset().method.objectives(new_run(*size, models)), plain_surrogates, strict=True
    ):
        loss, gradient = objective.gradient(moved.detach(), objective.reference(clean))
        wanted_loss = baseline.cross_layer(network(moved), network(clean).detach())
        (wanted,) = torch.autograd.grad(wanted_loss * len(clean), moved)

        assert float(loss) == pytest.approx(wanted_loss.item(), abs=1e-4 + (1 - agreement) / 10)
        assert F.cosine_similarity(gradient.flatten() * 1e4, wanted.flatten() * 1e4, 0) > agreement
        assert float(gradient.norm() / wanted.norm()) == pytest.approx(1, abs=10 * (1 - agreement))


def test_deep_stages_have_the_right_gradient_with_and_without_onednn():
    network = timm.create_model("resnet18").eval()
    network.load_state_dict(read_state(weights.locate("resnet18.tv_in1k", {})))
    rgb = frames().requires_grad_()
    (wanted,) = torch.autograd.grad(baseline.cut(network, 4)(rgb).square().sum(), rgb)
    trunk = load_network("resnet18.tv_in1k", ["layer4"], {})

    for enabled in (True, False):
        with torch.backends.mkldnn.flags(enabled):
            (gradient,) = torch.autograd.grad(trunk(rgb).square().sum(), rgb)
        assert (gradient - wanted).norm() < 0.01 * wanted.norm()


def _randomised(network):
    """Give batch norms statistics of their own, or folding them would prove nothing."""
    for norm in network.modules():
        if isinstance(norm, torch.nn.modules.batchnorm._BatchNorm):
            for tensor, low, high in [
                (norm.weight, 0.5, 1.0),
                (norm.bias, -0.2, 0.2),
                (norm.running_mean, -0.2, 0.2),
                (norm.running_var, 0.7, 1.4),
            ]:
                tensor.data.uniform_(low, high)
    return network.eval()


@pytest.fixture(scope="module")
def pyiqa_models(tmp_path_factory):
    """pyiqa's own modules on seeded weights, saved as pyiqa publishes them."""
    from pyiqa.archs import nima_arch, paq2piq_arch, topiq_arch

    folder, create, resnet18 = (
        tmp_path_factory.mktemp("weights"),
        timm.create_model,
        torchvision.models.resnet18,
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(timm, "create_model", lambda *a, **k: create(*a, **k | {"pretrained": False}))
        patch.setattr(torchvision.models, "resnet18", lambda **_: resnet18())
        torch.manual_seed(0)
        modules = {
            "spaq": topiq_arch.CFANet("resnet50", use_ref=False, pretrained=False),
            "nima": nima_arch.NIMA("inception_resnet_v2", pretrained=False),
            "paq2piq": paq2piq_arch.PAQ2PIQ(pretrained=False),
        }
    for name, module in modules.items():
        state = _randomised(module).state_dict()
        torch.save(
            state if name == "paq2piq" else {"params": state},
            folder / table.MODELS[name].source.filename,
        )
    return folder, modules


@pytest.mark.parametrize(
    ("name", "tap", "layer"),
    [
        *(("spaq", stage, f"semantic_model.{stage}") for stage in table.STAGES),
        ("spaq", "score", ""),
        ("nima", "pool", "global_pool"),
        ("nima", "classifier", "classifier"),
        ("nima", "score", ""),
        ("paq2piq", "body", "body"),
        ("paq2piq", "roi_pool", "roi_pool"),
        ("paq2piq", "score", ""),
    ],
)
def test_each_tap_is_that_layer_of_pyiqas_module(pyiqa_models, monkeypatch, name, tap, layer):
    (folder, modules), outputs = pyiqa_models, []
    monkeypatch.setenv("VQATTACK_WEIGHTS", str(folder))
    hook = (
        modules[name]
        .get_submodule(layer)
        .register_forward_hook(lambda *call: outputs.append(call[2].clone()))
    )
    with torch.no_grad(), hook:
        modules[name](frames())

    assert_close(load_network(name, [tap], {})(frames()), outputs[0])


@pytest.mark.parametrize("preset", ["ensemble", "pgd-spaq", "pgd-nima", "pgd-paq2piq", "ioi"])
def test_the_papers_presets_run_on_pyiqas_files(pyiqa_models, monkeypatch, clip, tmp_path, preset):
    monkeypatch.setenv("VQATTACK_WEIGHTS", str(pyiqa_models[0]))
    attack = Attack(load_preset(preset).with_keys(iters=2))

    summary = attack.file(clip, tmp_path / "out.mp4", reading=Reading(frames=1))

    assert 3 < summary.max_change <= 12  # More than the flat start alone.
    # On seeded weights NIMA's features barely depend on the frame; `pgd-nima` shows its gradient.
    assert {k for k, v in summary.cosines.items() if v > 1 - 1e-7} <= {"nima pool"}
    assert summary.checkpoints.keys() == {s.name for s in attack.settings.preset.surrogates}
    if preset.startswith("pgd"):
        module = pyiqa_models[1][preset.removeprefix("pgd-")]
        assert module(attack.frames(frames(64, 48))).sum() > module(frames(64, 48)).sum()


def test_the_authors_spaq_checkpoint_is_not_normalised(tmp_path):
    torch.manual_seed(0)
    network = _randomised(torchvision.models.resnet50(num_classes=1))
    state = {f"backbone.{key}": value for key, value in network.state_dict().items()}
    torch.save({"state_dict": state}, path := tmp_path / "BL_release.pt")
    stem = torch.nn.Sequential(*list(network.children())[:5])

    assert_close(load_network("spaq", ["layer1"], {"spaq": path})(frames()), stem(frames()))
    assert_close(load_network("spaq", ["score"], {"spaq": path})(frames()), network(frames()))


def test_the_wrong_file_is_refused(pyiqa_models):
    path = pyiqa_models[0] / table.MODELS["paq2piq"].source.filename

    with pytest.raises(WeightsError, match="is not a checkpoint of spaq: it lacks"):
        load_network("spaq", ["layer1"], {"spaq": path})


class _Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_checkpoint_cannot_run_code(tmp_path):
    torch.save({"params": _Payload(tmp_path / "ran")}, tmp_path / "bad.pth")

    with pytest.raises(WeightsError, match="not a plain file of tensors"):
        load_network("nima", ["pool"], {"nima": tmp_path / "bad.pth"})
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def server(tmp_path, monkeypatch):
    """An empty cache, and a loopback server of the files in a folder."""
    (served := tmp_path / "served").mkdir()
    monkeypatch.delenv("VQATTACK_WEIGHTS", raising=False)
    monkeypatch.setattr(weights, "_own_cache", lambda: tmp_path / "cache")
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as listening:
        threading.Thread(target=listening.serve_forever, daemon=True).start()
        yield served, f"http://127.0.0.1:{listening.server_port}"
        listening.shutdown()


def test_a_head_is_downloaded_once_and_only_if_its_checksum_is_right(server, monkeypatch, tmp_path):
    served, address = server
    source = table.WebFile(f"{address}/VSFA.pt", hashlib.sha256(b"right").hexdigest())
    monkeypatch.setitem(table.MODELS, "vsfa", replace(table.MODELS["vsfa"], source=source))

    (served / "VSFA.pt").write_bytes(b"wrong")
    with pytest.raises(WeightsError, match="checksum"):
        weights.locate("vsfa", {})
    assert not (tmp_path / "cache" / "VSFA.pt").exists()

    (served / "VSFA.pt").write_bytes(b"right")
    weights.locate("vsfa", {})
    (served / "VSFA.pt").unlink()
    assert weights.locate("vsfa", {}).path.read_bytes() == b"right"


def test_missing_weights_fail_before_any_work_and_say_what_to_do(
    server, monkeypatch, clip, tmp_path
):
    monkeypatch.setenv("HF_ENDPOINT", server[1])
    monkeypatch.setenv("VQATTACK_WEIGHTS", str(tmp_path / "weights"))
    for variable in ("HF_HUB_CACHE", "TORCH_HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(tmp_path / "cache"))

    done = run(clip, "-o", tmp_path / "out.mp4", "--preset", "spaq+clip", code=1)

    (line,) = done.stderr.decode().splitlines()
    assert f"{tmp_path}/weights/cfanet_nr_spaq_res50-a7f799ac.pth" in line
    assert "huggingface.co/chaofengc/IQA-PyTorch-Weights" in line
    assert "--preset resnet+clip" in line
    assert not (tmp_path / "out.mp4").exists()
