import re
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from tf1_checkpoints import Slim, save

from tapewright.models.catalog import build_model
from tapewright.models.errors import ModelError
from tapewright.models.pretrained import model_for, resolve, tf1_checkpoint
from tapewright.models.weights.tf1_names import rename

RNG = np.random.default_rng(0)
SHAPES = {
    "net/c1/W": (3, 3, 3, 4),
    "net/c1/b": (1, 4),
    "net/fc/W": (2, 2, 4, 5),
    "net/fc/b": (5,),
    "net/out/W": (5, 2),
    "net/out/b": (2,),
}
OLD = {name: RNG.normal(size=shape).astype("float32") for name, shape in SHAPES.items()}
SLOTS = {f"{name}/{slot}": 0 * OLD[name] for name in OLD for slot in ("Adam", "Adam_1", "Momentum")}
SLOTS |= {"global_step": np.int64(7), "train/beta1_power": np.float32(0.5)}
RULES = {"^net/": "", "/W$": "/kernel", "/b$": "/bias"}


def own_model(outputs=2):
    convolution, hidden = layers.Conv2D(4, 3, activation="relu", name="c1"), layers.Dense(5, name="fc")
    return keras.Sequential(
        [keras.Input((4, 4, 3)), convolution, layers.Flatten(), hidden, layers.Dense(outputs, name="out")]
    )


def load(path, model, rules=RULES):
    return " ".join(resolve(str(path), "", rules).load_into(model))


@pytest.mark.parametrize(
    ("name", "network", "scale", "classes"),
    [("resnet50_v2_slim", "resnet_v2_50", True, 1000), ("mobilenet_v1_slim", "mobilenet_v1", False, 1001)],
)
def test_slims_checkpoints_compute_what_slim_does(tmp_path, name, network, scale, classes):
    # One even side and one odd, because SAME pads them differently; large values, so that ReLU6 is not ReLU.
    slim, images = Slim(scale), RNG.uniform(-4, 4, (2, 64, 35, 3)).astype("float32")
    expected = getattr(slim, network)(images, 1001)[:, -classes:]
    first = next(iter(slim.variables))
    slots = {f"{first}/{slot}": slim.variables[first] + 1 for slot in ("RMSProp_1", "ExponentialMovingAverage")}
    prefix = save(tmp_path / "published.ckpt", slim.variables | slots, single_file=not scale)
    model = build_model(model_for(str(tmp_path)), images.shape[1:], classes, portable=True)
    notes = load(prefix, model, None)
    np.testing.assert_allclose(model(images), expected, atol=1e-5 * np.abs(expected).max())
    assert model.name == name and f"Loaded {len(model.weights)} of" in notes and "Passed over 2 " in notes
    assert ("background" in notes, "scales were set to 1" in notes) == (classes == 1000, not scale)
    with pytest.raises(ModelError, match=f"Pass --model={name}"):
        load(prefix, own_model(), None)
    with pytest.raises(ModelError, match=r"nothing for \S+/beta"):
        load(prefix, model, {".*/beta$": None})


def test_a_map_loads_any_other_network(tmp_path, caplog):
    model, images = own_model(), RNG.normal(size=(3, 4, 4, 3)).astype("float32")
    notes = load(save(tmp_path / "model.ckpt", OLD | SLOTS), model)
    hidden = tf.nn.relu(tf.nn.conv2d(images, OLD["net/c1/W"], 1, "VALID") + OLD["net/c1/b"])
    hidden = tf.nn.conv2d(hidden, OLD["net/fc/W"], 1, "VALID")[:, 0, 0] + OLD["net/fc/b"]
    np.testing.assert_allclose(model(images), hidden @ OLD["net/out/W"] + OLD["net/out/b"], rtol=1e-4)
    assert "Loaded 6 of 6" in notes and "Passed over 20 " in notes and not caplog.messages


@pytest.mark.parametrize(
    ("rules", "has_variable", "bias"),
    [
        ({}, True, 1),
        ({"/ExponentialMovingAverage$": ""}, True, 2),
        ({"/bias/ExponentialMovingAverage$": None}, True, 1),
        ({}, False, 2),
    ],
)
def test_moving_averages_are_loaded_if_asked_for_or_if_they_are_all_there_is(tmp_path, rules, has_variable, bias):
    model = keras.Sequential([keras.Input([1]), layers.BatchNormalization(name="bn"), layers.Dense(1, name="out")])
    old = {"out/kernel": [[5.0]], "bn/beta": [6.0], "out/bias/ExponentialMovingAverage": [2.0]}
    old |= {
        "bn/moments/Squeeze/ExponentialMovingAverage": [3.0],
        "bn/moments/Squeeze_1/ExponentialMovingAverage": [4.0],
    }
    prefix = save(tmp_path / "model.ckpt", old | ({"out/bias": [1.0]} if has_variable else {}))
    with pytest.raises(ModelError, match="Its shape is that of bn/moments/Squeeze/"):
        load(prefix, model, rules)
    by_hand = {"moments/Squeeze/ExponentialMovingAverage": "moving_mean", "moments/Squeeze_1/.*": "moving_variance"}
    load(prefix, model, by_hand | rules)
    assert [weight.item() for weight in model.get_weights()] == [1, 6, 3, 4, 5, bias]


@pytest.mark.parametrize(
    ("name", "rules", "path"),
    [
        ("w", {"(.*)": r"c1/\1", "/w$": "/kernel"}, "c1/kernel"),
        ("weights:0", {"^": "c1/"}, "c1/kernel"),
        ("c1/kernel", {"c1": "c2", "c2": "c3"}, "c2/kernel"),
    ],
)
def test_rules_apply_in_order_until_one_gives_a_path(name, rules, path):
    assert rename(name, [rules], {"c1/kernel", "c2/kernel"}) == path


def test_what_is_not_loaded_is_named(tmp_path):
    model = own_model(outputs=3)
    before = model.get_weights()
    prefix = save(tmp_path / "model.ckpt", OLD | {"net/extra/W": np.zeros((7, 7), "float32")})
    notes = load(prefix, model, {"^net/fc/.*": None, **RULES})
    assert "Loaded 2 of 6" in notes and "The head (out) was reset" in notes
    assert re.search(r"nothing for \S*fc/kernel, \S*fc/bias.*no place for net/extra/W \(as extra/kernel\)", notes, re.S)
    for new, old in zip(model.get_weights(), [OLD["net/c1/W"], OLD["net/c1/b"][0], *before[2:]], strict=True):
        np.testing.assert_array_equal(new, old)


@pytest.mark.parametrize(
    ("changes", "rules", "message"),
    [
        ({"net/fc/b": np.zeros(6, "float32")}, RULES, r"fc/bias has shape \(5,\) and net/fc/b has \(6,\)"),
        ({}, None, r"No name in .*net/c1/W.*c1/kernel.*--init_map"),
        ({}, {"^net/": "", "/W$": "/kernel"}, r"nothing for \S*c1/bias.*shape is that of net/c1/b \(as c1/b\)"),
        ({"c1/kernel": OLD["net/c1/W"]}, RULES, "Both c1/kernel and net/c1/W"),
        ({}, {"(": ""}, "not a valid replacement"),
        ({}, {"net": r"\1"}, "invalid group"),
        ({}, {"net/(.*)": "$1"}, "write a group as"),
        ({}, {"net": 1}, "must be text"),
    ],
)
def test_nothing_is_loaded_if_something_does_not_fit(tmp_path, changes, rules, message):
    model = own_model()
    before = model.get_weights()
    with pytest.raises(ModelError, match=message):
        load(save(tmp_path / "model.ckpt", OLD | changes), model, rules)
    assert all(map(np.array_equal, before, model.get_weights()))


def test_a_checkpoint_is_found_by_any_of_its_names(tmp_path):
    for step in (9, 10, 11):
        save(tmp_path / "old" / f"model.ckpt-{step}", OLD)
    folder = (tmp_path / "old").rename(tmp_path / "run [1]*")
    (folder / "model.ckpt-10.meta").touch()
    wanted = folder / "model.ckpt-10"
    assert tf1_checkpoint(str(folder)) == folder / "model.ckpt-11"
    for ending in ("", ".index", ".meta", ".data-00000-of-00001"):
        assert tf1_checkpoint(f"{wanted}{ending}") == wanted
    for stale in ("/home/gone/run/", r"C:\\Users\\gone\\", "./models/", ""):
        (folder / "checkpoint").write_text(f'model_checkpoint_path: "{stale}model.ckpt-10"\n')
        assert tf1_checkpoint(str(folder)) == tf1_checkpoint(str(folder / "checkpoint")) == wanted
    assert "Loaded 6 of 6" in load(folder, own_model())
    assert tf1_checkpoint(str(tmp_path)) is tf1_checkpoint(str(folder / "model.h5")) is None
    assert save(tmp_path / "exported" / "variables" / "variables", OLD) == tf1_checkpoint(str(tmp_path / "exported"))


@pytest.mark.parametrize(
    ("damage", "given", "message"),
    [
        (lambda data: data.unlink(), ".", "all of its .data files"),
        (lambda data: data.write_bytes(data.read_bytes()[:50]), "a-1", "cannot be read"),
        (lambda data: Path("a-1.index").write_text("version https://git-lfs"), "a-1", "cannot be read"),
        (lambda data: Path("a-1.index").unlink(), "a-1.data-00000-of-00001", r"a-1\.index is not beside it"),
        (lambda data: save(Path("a-10"), OLD), "a", "latest of that name is a-10"),
        (lambda data: (save(Path("a-2"), OLD), Path("checkpoint").write_text("?")), ".", "several checkpoints"),
        (lambda data: save(Path("b-2"), OLD), ".", r"several checkpoints \(a-1, b-2\)"),
        (
            lambda data: Path("a-1.index").rename("checkpoint").write_text('model_checkpoint_path: "/gone/x"'),
            ".",
            "/gone/x",
        ),
    ],
)
def test_an_incomplete_checkpoint_is_explained(tmp_path, monkeypatch, damage, given, message):
    monkeypatch.chdir(tmp_path)
    damage(Path(f"{save(Path('a-1'), OLD)}.data-00000-of-00001"))
    with pytest.raises(ModelError, match=message):
        load(given, own_model())
