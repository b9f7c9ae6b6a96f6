"""One command gives one model, whatever the devices and the accumulation."""

import json
import shutil
from pathlib import Path

import pytest
from generated_networks import SMALL_VIT
from runs import curves, difference, train

import tapewright
from tapewright import UsageError

FIXTURE = Path(__file__).parents[2] / "fixtures" / "run_format_1"
NETWORK = """
import keras
from keras import layers
from tapewright.models.networks.blocks import drop_path

def build(shape, outputs):
    images = keras.Input(shape)
    x = layers.BatchNormalization()(layers.Conv2D(4, 3, 2, use_bias=False)(images))
    x += drop_path(layers.BatchNormalization()(layers.Conv2D(4, 1, activation="tanh")(x)), 0.3, "drop_path")
    return keras.Model(images, layers.Dense(outputs)(layers.Dropout(0.2)(layers.Flatten()(x))))
"""
CONTRAST = """
import tensorflow as tf
from tapewright.engine import Terms
from tapewright.tasks import Classification

class Contrast(Classification):
    def score(self, outputs, targets):
        alike = tf.cast(targets["label"][:, None] == targets["label"], tf.float32)
        terms = super().score(outputs, targets)
        apart = -tf.reduce_mean(alike * tf.nn.log_softmax(0.1 * outputs @ tf.transpose(outputs)), 1)
        return Terms(terms.loss + apart, metrics=terms.metrics)
"""
PLAIN = {"image_size": 8, "train_for": 3, "optimizer": "momentum", "learning_rate": 0.05, "val_fraction": 0}


def resolved(folder):
    return json.loads((folder / "config.json").read_text())["resolved"]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    root = tmp_path_factory.mktemp("whole")
    (root / "net.py").write_text(NETWORK)
    settings = PLAIN | {"model": f"{root}/net.py:build", "batch_size": 128, "mixup": 0.4, "cutmix": 1}
    settings |= {"augment": "crop", "ema_decay": 0.9, "label_smoothing": 0.1, "balance": "sample"}
    train(root / "run", **settings)
    return root / "run", settings


@pytest.mark.parametrize(
    ("devices", "accum", "xla"),
    [
        pytest.param(1, 4, "off", marks=pytest.mark.slow),
        pytest.param(2, 2, "off", marks=pytest.mark.slow),
        pytest.param(4, 1, "off", marks=pytest.mark.slow),
        pytest.param(1, 1, "on", marks=pytest.mark.slow),
        (2, 2, "on"),
        pytest.param(4, 1, "on", marks=pytest.mark.slow),
    ],
)
def test_batch_norm_dropout_stochastic_depth_and_mixing_ignore_the_cut(whole, devices, accum, xla, tmp_path, capsys):
    train(tmp_path, devices=f"cpu:{devices}", accum_steps=accum, xla=xla, **whole[1])
    assert f"{devices} device(s) × {accum} accumulation step(s)" in capsys.readouterr().err
    assert resolved(tmp_path)["norm_size"] == 32 and difference(tmp_path, whole[0]) < 2e-5


def test_other_groups_give_another_model_and_a_part_size_caps_them(whole, tmp_path):
    train(tmp_path / "groups", norm_size=16, **whole[1])
    train(tmp_path / "parts", part_size=16, **whole[1])
    assert difference(tmp_path / "groups", tmp_path / "parts") < 2e-5
    assert difference(tmp_path / "groups", whole[0]) > 1e-3
    with pytest.raises(UsageError, match="--part_size=8 would split batch norm's groups of 16"):
        train(tmp_path / "both", norm_size=16, part_size=8, **whole[1])
    with pytest.raises(UsageError, match=r"groups of 24\. Use --norm_size=16 or --norm_size=32"):
        train(tmp_path / "odd", norm_size=24, **whole[1])


@pytest.mark.slow
def test_a_model_without_batch_norm_is_cut_as_asked_and_mixes_alike(tmp_path, capsys):
    settings = PLAIN | SMALL_VIT | {"batch_size": 8, "mixup": 0.4, "stochastic_depth": 0.3}
    train(tmp_path / "whole", **settings)
    train(tmp_path / "cut", devices="cpu:2", accum_steps=2, **settings)
    assert "2 device(s) × 2 accumulation step(s) × parts of 2\n" in capsys.readouterr().err
    assert difference(tmp_path / "whole", tmp_path / "cut") < 2e-5


@pytest.mark.slow
@pytest.mark.idle_devices
def test_idle_devices_are_named_with_the_batch_that_would_use_them(tmp_path, capsys):
    settings = PLAIN | {"batch_size": 32, "val_fraction": 0.05}
    one, four = (train(tmp_path / devices, devices=devices, **settings) for devices in ("cpu", "cpu:4"))
    said = "3 of 4 devices are idle in training: a batch of 32 is 1 group(s) of 32, and no cut splits a group. "
    assert f"{said}--batch_size=128 would use them all." in capsys.readouterr().err
    assert difference(tmp_path / "cpu", tmp_path / "cpu:4") == 0 and four.val == pytest.approx(one.val, abs=1e-5)


@pytest.mark.slow
def test_a_tasks_loss_that_compares_examples_sees_the_whole_batch_in_validation_too(tmp_path, capsys):
    (tmp_path / "task.py").write_text(CONTRAST)
    settings = PLAIN | {"task": f"{tmp_path}/task.py:Contrast", "norm_size": 4, "val_fraction": 0.02}
    train(tmp_path / "whole", **settings)
    train(tmp_path / "cut", devices="cpu:2", accum_steps=2, **settings)
    assert "The loss compares examples" in capsys.readouterr().err
    assert difference(tmp_path / "whole", tmp_path / "cut") < 2e-5
    assert curves(tmp_path / "cut")[-1] == pytest.approx(curves(tmp_path / "whole")[-1], abs=1e-4)


def test_a_run_without_a_norm_size_goes_on_with_its_part_size(tmp_path):
    folder = shutil.copytree(FIXTURE / "run", tmp_path / "run")
    config = json.loads((folder / "config.json").read_text())
    config["resolved"]["part_size"] = 4
    (folder / "config.json").write_text(json.dumps(config))
    tapewright.train(model_dir=folder, train_data=FIXTURE / "shapes.npz", stop_after=1, devices="cpu:2")
    tapewright.train(model_dir=folder, accum_steps=1, devices="cpu")
    assert (resolved(folder)["norm_size"], resolved(folder)["part_size"]) == (4, 8)


def test_a_recipes_groups_give_way_to_another_batch(tmp_path):
    for batch, group in ((128, 64), (48, 24)):
        train(tmp_path / str(batch), recipe="vgg_bn", classes="", **PLAIN | {"batch_size": batch, "train_for": 1})
        assert resolved(tmp_path / str(batch))["norm_size"] == group
