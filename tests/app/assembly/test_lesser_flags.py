"""Flags that no larger test happens to pass."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from runs import TINY

import tapewright
from tapewright import Config
from tapewright.assembly.job import prepare_job
from tapewright.assembly.network.model import set_statistics_momentum
from tapewright.data import synthetic
from tapewright.data.pipeline.order import DRAWS
from tapewright.tasks import DenseDetection, Detection

pytestmark = pytest.mark.usefixtures("no_report", "no_near_copies")


@pytest.mark.parametrize(("per", "expected"), [("step", 0.5), ("part", 0.125)])
def test_bn_momentum_replaces_the_models_for_a_step_or_a_part(per, expected):
    norm = keras.layers.BatchNormalization(momentum=0.99)
    model = keras.Sequential([keras.Input((2,)), norm])
    set_statistics_momentum(model, Config(bn_momentum=0.5, bn_momentum_per=per, batch_size=12, norm_size=4))
    assert norm.momentum == pytest.approx(expected)


@pytest.mark.parametrize("kind", [Detection, DenseDetection])
@pytest.mark.parametrize("regions", [True, False])
def test_without_ignore_regions_an_ignored_box_becomes_background(kind, regions):
    task = kind(Config(image_size=32, augment="none", ignore_regions=regions))
    transform = task.transform(synthetic.boxed_shapes((32, 32), "val"), training=True)
    notes = {"boxes": [[0.2, 0.2, 0.8, 0.8]], "box_labels": [0], "ignored": [True]}
    notes = {name: tf.constant(value) for name, value in notes.items()}
    example = transform(tf.zeros([32, 32, 3], tf.uint8), notes, tf.fill([DRAWS], 0.5))
    assert np.count_nonzero(example["valid"]) == regions


def test_val_root_is_searched_for_the_validation_images_alone(tmp_path):
    settings = {"data_root": tmp_path / "here", "val_root": tmp_path / "there"}
    for split, root in zip(("train", "val"), list(settings.values()), strict=True):
        root.mkdir()
        for name in "ab":
            Image.effect_noise((8, 8), 64).save(root / f"{name}.png")
        settings[f"{split}_data"] = tmp_path / f"{split}.txt"
        settings[f"{split}_data"].write_text("a.png cat\nb.png dog\n")
    data = prepare_job(Config(**settings)).data
    assert [data.train.where(0), data.val.where(0)] == [str(tmp_path / root / "a.png") for root in ("here", "there")]


def test_the_sweep_begins_at_min_lr(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = {name: value for name, value in TINY.items() if name != "train_for"}
    assert tapewright.find_lr(min_lr=3e-4, sweep_steps=30, **settings).rates[0] == pytest.approx(3e-4)
