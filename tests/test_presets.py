import shutil

import numpy as np
import pytest

from tests.conftest import toy_attack
from tests.media import scene
from vqattack import Attack, UsageError, load_preset
from vqattack.config.presets import built_in, parse_eps

SURROGATE = '\n[[surrogates]]\nmodel = "clip"\n'


@pytest.mark.parametrize("name", built_in())
def test_a_preset_is_the_same_as_windows_saves_it(tmp_path, name):
    saved = tmp_path / f"{name}.toml"
    saved.write_bytes(b"\xef\xbb\xbf" + built_in()[name].read_bytes().replace(b"\n", b"\r\n"))
    for weights in built_in()[name].parent.glob(f"{name}.safetensors"):
        shutil.copy(weights, tmp_path)

    assert load_preset(saved).describe() | {"file": 0} == load_preset(name).describe() | {"file": 0}
    assert load_preset(name).description


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("itres = 3" + SURROGATE, "unknown key 'itres'; did you mean 'iters'"),
        (SURROGATE + 'tapp = "x"', "did you mean 'tap'"),
        (SURROGATE + "iters = 3", "above the first"),
        ('step = "adma"' + SURROGATE, "did you mean 'adam'"),
        ('iters = "ten"' + SURROGATE, "iters must be a whole number"),
        ("iters = 0" + SURROGATE, "iters must lie between"),
        ("iters = true" + SURROGATE, "iters must be a whole number"),
        ("rate = nan" + SURROGATE, "rate must lie between"),
        ("eps = 10" + SURROGATE, "write 10/255"),
        ("eps = 10/255" + SURROGATE, "line 1"),
        ("version = 2" + SURROGATE, "version"),
        ('[[surrogates]]\nmodel = "spaq"\ntap = "layer5"', "unknown tap of spaq"),
        ('[[surrogates]]\nmodel = "spac"', "did you mean 'spaq'"),
        ('[[surrogates]]\ntap = "layer1"', "'model' is missing"),
        ("[[surrogates]]\nmodel = 3", "model must be text"),
        ('[[surrogates]]\nmodel = "vsfa"', "objective"),
        ("", "needs at least one"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, cause):
    (path := tmp_path / "mine.toml").write_text(text)

    with pytest.raises(UsageError, match=f"mine.toml: .*{cause}"):
        load_preset(path)


@pytest.mark.parametrize(
    ("text", "eps"),
    [("10/255", 10 / 255), (" 2 / 255 ", 2 / 255), ("0.04", 0.04), (0, 0), ("255/255", 1)],
)
def test_budgets(text, eps):
    assert parse_eps(text) == eps


@pytest.mark.parametrize(
    "text", ["1", "10", "-1/255", "1/0", "nan", "inf", "ten", "300/255", "0,04"]
)
def test_bad_budgets(text):
    with pytest.raises(UsageError):
        parse_eps(text)


def test_a_flag_beats_the_preset_even_with_the_default_value():
    assert load_preset("inflate").iters != 10
    assert Attack("inflate", iters=10).settings.preset.iters == 10


def test_an_encoder_speed_is_not_an_attack():
    with pytest.raises(UsageError, match="encoder option preset=veryslow"):
        load_preset("veryslow")


@pytest.mark.parametrize(
    ("name", "change"),
    [("noise", {"iters": 3}), ("resnet+clip", {"goal": "lower"}), ("instant", {"hide": 0.5})],
)
def test_a_change_without_effect_is_refused(name, change):
    with pytest.raises(UsageError, match="has no effect"):
        Attack(name, **change)


def test_a_whole_number_is_as_good_as_a_decimal_one():
    frames = np.stack(list(scene(2, 32, 24)))
    keys = {"momentum": 0, "rate": 1, "temporal_weight": 2, "hide": 1, "chroma": 1}

    whole, decimal = (toy_attack(**{k: kind(v) for k, v in keys.items()}) for kind in (int, float))

    assert np.array_equal(whole.frames(frames), decimal.frames(frames))
