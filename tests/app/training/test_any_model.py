"""Several inputs and outputs, a model's own losses and one channel, from training to export."""

from contextlib import nullcontext

import any_models
import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from runs import class_folders, curves, difference, saved, train

import tapewright
from tapewright import Config, UsageError
from tapewright.assembly.network.model import build_network, choose_normalization, refuse_last_activation
from tapewright.commands.bench.flops import training_flops
from tapewright.models.catalog import build_model
from tapewright.models.errors import ModelError
from tapewright.models.weights.loading import load_arrays
from tapewright.tasks import Classification, find_task

CODE = any_models.__file__
LUMA = [0.299, 0.587, 0.114]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """The settings that read them, their pixels and their labels."""
    root = tmp_path_factory.mktemp("photos")
    files = sorted(class_folders(root, (("blue", 4), ("red", 4)), (4, 4)).rglob("*.jpg"))
    for file in files:
        Image.open(file).save(file.with_suffix(".png"))
        file.unlink()
    pixels = np.stack([Image.open(file.with_suffix(".png")) for file in files])
    return {"train_data": root, "val_data": root, "image_size": 4, "batch_size": 8}, pixels, np.repeat([0, 1], 4)


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(1, keepdims=True)


def cross_entropy(logits, labels):
    return -np.log(softmax(logits)[np.arange(len(labels)), labels]).mean()


def task_of(**settings):
    config = Config(**{"train_data": "synthetic", "image_size": 4, "precision": "float32", **settings})
    return find_task(config.task)(config, ("a", "b"))


@pytest.mark.slow
def test_classification_scores_the_first_output_and_adds_the_other_losses(tmp_path, photos):
    settings, pixels, labels = photos
    own = {"model": any_models.with_heads, "channels": 1, "normalize": "0.4/0.2", "task_option": "aux_weight=0.25"}
    result = train(tmp_path, **settings, **own, learning_rate=0, train_for=1)

    model = any_models.with_heads((4, 4, 1), 2)
    model.set_weights(saved(tmp_path).groups["model"])
    found = {name: value.numpy() for name, value in model((pixels @ LUMA / 255 - 0.4)[..., None] / 0.2).items()}
    main, penalty = cross_entropy(found["logits"], labels), 0.1 * np.square(found["hidden"]).sum() / 8
    row = curves(tmp_path)[0]
    assert row["loss"] + row["penalty"] == pytest.approx(main + 0.25 * cross_entropy(found["aux"], labels) + penalty)
    assert tapewright.evaluate(model_dir=tmp_path).loss == pytest.approx(result.val["loss"], rel=1e-5)
    assert result.val["loss"] == pytest.approx(main + penalty)

    wanted = softmax(found["logits"])
    lines = tapewright.predict(model_dir=tmp_path, input=settings["train_data"], scores="all").predictions
    np.testing.assert_allclose([list(line["probabilities"].values()) for line in lines], wanted, atol=1e-5)
    exported = keras.saving.load_model(tapewright.export(model_dir=tmp_path, format="keras").output)
    np.testing.assert_allclose(exported(pixels)["probabilities"], wanted, atol=1e-5)


def test_a_users_task_gives_every_input_and_gets_every_output(tmp_path, photos):
    settings, pixels, labels = photos
    settings = settings | {"model": f"{CODE}:with_inputs", "task": f"{CODE}:Both", "train_for": 2, "accum_steps": 2}
    whole, paused = tmp_path / "whole", tmp_path / "paused"
    train(whole, **settings)
    train(paused, stop_after=1, **settings)
    train(paused, **settings)
    assert difference(whole, paused) == 0

    model = any_models.with_inputs((4, 4, 3), 2)
    model.set_weights(saved(whole).groups["model"])
    size, logits = (value.numpy() for value in model({"images": pixels / 255, "means": pixels.mean((1, 2)) / 255}))
    run = {"model_dir": whole, "trust_code": True}
    assert tapewright.evaluate(**run).loss == pytest.approx(cross_entropy(logits, labels) + np.mean(size**2), rel=1e-5)
    lines = tapewright.predict(**run, input=settings["train_data"]).predictions
    np.testing.assert_allclose([line["outputs_1"] for line in lines], logits, atol=1e-5)
    served = tf.saved_model.load(tapewright.export(**run).output).signatures["serving_default"](images=pixels)
    np.testing.assert_allclose(served["outputs_0"], size, atol=1e-5)
    assert training_flops(model, (4, 4)) == 2 * 2 * 51 * 3


@pytest.mark.parametrize(("extra", "message"), [("label", "from labels"), ("age", "needs 'age'")])
def test_inputs_that_need_more_than_an_image_are_not_made_up(extra, message):
    class Needy(any_models.Both):
        _several_inputs = True

        def prepare(self, batch, seed, training):
            return [self.normalise(batch["image"]), 2 * batch[extra]], {}

    with pytest.raises(UsageError, match=f"{message}.*model_inputs"):
        tf.function(Needy(Config()).model_inputs, autograph=False)(tf.zeros([2, 4, 4, 3], tf.uint8))


@pytest.mark.parametrize(
    ("model", "task", "message"),
    [
        ("with_inputs", "classification", r"takes 2 inputs \(means, images\).*`prepare`"),
        ("with_heads", "orientation", "gives 3 outputs, and --task=orientation scores one"),
        ("with_heads", "calibration", "gives 3 outputs"),
    ],
)
def test_a_built_in_task_says_what_it_cannot_feed_or_score(model, task, message):
    with pytest.raises(UsageError, match=message):
        build_network(task_of(model=f"{CODE}:{model}", task=task))


@pytest.mark.parametrize("name", ["with_heads", "Subclassed"])
def test_all_outputs_are_float32_and_in_order_under_mixed_precision(name):
    model = build_network(task_of(model=f"{CODE}:{name}", precision="mixed_bfloat16"))
    outputs = model(np.ones((1, 4, 4, 3), "float32"))
    assert {value.dtype for value in tf.nest.flatten(outputs)} == {tf.float32} and len(model.losses) == 1
    assert list(outputs) == ["logits", "aux", "hidden"] if name == "with_heads" else len(outputs) == 2


@pytest.mark.parametrize(
    ("kind", "mean", "deviation"), [("none", 0, 1), ("caffe", 114.7993, 1), ("per_image", None, None)]
)
def test_one_channel_is_the_normalised_brightness(photos, kind, mean, deviation):
    grey = (photos[1] @ LUMA)[..., None]
    mean = grey.mean((1, 2), keepdims=True) if mean is None else mean
    expected = (grey - mean) / (deviation or grey.std((1, 2), keepdims=True))
    task = Classification(Config(channels=1, normalize=kind))
    np.testing.assert_allclose(task.normalise(tf.constant(photos[1])), expected, atol=1e-3)


@pytest.mark.parametrize("name", ["small_cnn", "keras:MobileNetV3Small"])
def test_rgb_weights_give_the_same_answer_for_a_grey_image_in_one_channel(name):
    colour, grey = (build_model(name, (32, 32, channels), 2, portable=True) for channels in (3, 1))
    load_arrays(grey, colour.get_weights(), "RGB")
    images = np.random.default_rng(0).uniform(0, 255, (4, 32, 32, 1)).astype("float32")
    keras.utils.set_random_seed(0)
    np.testing.assert_allclose(grey(images, training=True), colour(images.repeat(3, 3), training=True), atol=1e-2)
    if name == "small_cnn":
        with pytest.raises(ModelError, match="Pass --channels=1"):
            load_arrays(colour, grey.get_weights(), "grey")


def test_a_one_channel_model_that_scales_its_pixels_is_found_out():
    model = keras.Sequential([keras.Input((4, 4, 1)), keras.layers.Rescaling(1 / 255), keras.layers.Conv2D(2, 4)])
    assert choose_normalization(model, Config(model="nets.py:grey", image_size=4, channels=1), None) == "none"


@pytest.mark.parametrize("weight", [0.4, 0])
def test_probabilities_beside_the_logits_are_refused_as_an_auxiliary_head(weight):
    images = keras.Input((4, 4, 3))
    logits = keras.layers.Dense(2)(keras.layers.Flatten()(images))
    model = keras.Model(images, {"logits": logits, "probabilities": keras.layers.Softmax()(logits)})
    with pytest.raises(UsageError, match=r"Auxiliary head 1.* ends in a softmax") if weight else nullcontext():
        refuse_last_activation(model, task_of(task_option={"aux_weight": weight}))


@pytest.mark.parametrize("last", ["sigmoid", None])
def test_a_subclassed_model_is_judged_by_what_it_computes(last):
    class Net(keras.Model):
        def __init__(self, several):
            super().__init__()
            self.head, self.hidden = keras.layers.Dense(2, last), keras.layers.Dense(5, "relu")  # Not in order.
            self.several = several

        def call(self, images):
            features = self.hidden(keras.ops.mean(images, (1, 2)))
            return [self.head(features), features] if self.several else self.head(features)

    for several in (False, True):
        keras.utils.set_random_seed(0)
        images = keras.Input((4, 4, 3))
        with pytest.raises(UsageError, match="ends in a sigmoid") if last else nullcontext():
            refuse_last_activation(keras.Model(images, Net(several)(images)), task_of())
