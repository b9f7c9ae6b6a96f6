"""The recipe for small images, and the settings that it is made of."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import toy
from runs import TINY, difference, saved

import tapewright
from tapewright import Config, UsageError
from tapewright.assembly.inputs.batch import fitted_batch_size
from tapewright.assembly.inputs.streams import training_stream, transform_of
from tapewright.assembly.job import make_step, open_job, prepare_job
from tapewright.assembly.network.model import update_rule
from tapewright.assembly.network.weight_groups import choose_groups, with_groups
from tapewright.config.recipes import RECIPES
from tapewright.data.pipeline.order import DRAWS
from tapewright.engine import Schedule, SetupError

pytestmark = pytest.mark.usefixtures("no_report", "no_near_copies")
BRIEF = {"recipe": "cifar10", "image_size": 9, "batch_size": 16, "norm_size": 8, "train_for": 2, "val_fraction": 0.01}
OF_RECIPE = list(RECIPES["cifar10"].settings["weight_group"])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    tapewright.train(model_dir=(folder := tmp_path_factory.mktemp("run")), **BRIEF)
    return folder


@pytest.mark.slow
def test_it_resumes_bit_for_bit(run, tmp_path):
    assert tapewright.train(model_dir=tmp_path, stop_after=1, **BRIEF).step == 1
    tapewright.train(model_dir=tmp_path)
    assert difference(run, tmp_path) == 0


@pytest.mark.slow
def test_another_cut_on_the_host_gives_the_same_model(run, tmp_path):
    tapewright.train(model_dir=tmp_path, devices="cpu:2", cache="none", **BRIEF)
    assert difference(run, tmp_path) < 1e-3  # The biases' rate is 106.


@pytest.mark.slow
@pytest.mark.parametrize("name", ["model", "model.keras", "model.onnx", "model.tflite"])
def test_six_views_export(run, tmp_path, name):
    pytest.importorskip({"model.onnx": "tf2onnx", "model.tflite": "ai_edge_litert"}.get(name, "keras"))
    assert tapewright.export(model_dir=run, output=tmp_path / name, tta="flip_shift").max_difference < 1e-4


def test_evaluate_takes_six_views(run):
    plain, six = (tapewright.evaluate(model_dir=run, tta=tta).loss for tta in ("none", "flip_shift"))
    assert plain != six and six == pytest.approx(plain, rel=0.5)


def test_the_stem_is_fitted_and_stays_and_a_halved_batch_is_one_group(run):
    job, replicas = open_job(Config(recipe="cifar10", image_size=9, val_fraction=0.01))
    stream = training_stream(job.task, job.data.train, 1)
    assert (job.config.batch_size, make_step(job, replicas, stream, Schedule()).group) == (125, 125)
    assert (stream.side, stream.transform.reflect, bool(stream._alternate)) == ("resident", 2, True)
    kernel = replicas.network.model.get_layer("whiten").kernel.numpy()
    np.testing.assert_array_equal(kernel[..., :12], -kernel[..., 12:])
    assert any(np.array_equal(kernel, weight) for weight in saved(run).evaluated_weights)


@pytest.mark.parametrize(
    ("examples", "settings", "size"),
    [(40_000, {}, 2000), (12_000, {}, 500), (100, {"part_size": 250}, 250), (100, {"batch_size": 1000}, 1000)],
)
def test_the_batch_follows_the_data_unless_it_is_given(examples, settings, size):
    assert fitted_batch_size(Config(recipe="cifar10", **settings), examples, ()) == size


@pytest.mark.parametrize(
    ("settings", "patterns"),
    [
        ({"weight_group": "block3=0.5"}, ["block3", *OF_RECIPE]),
        ({"model": "small_cnn", "weight_group": "head=2"}, ["head"]),
        ({"optimizer": "adam"}, []),
        ({"task": "regression"}, []),
    ],
)
def test_the_recipes_groups_yield_to_the_users_choices(settings, patterns):
    assert list(choose_groups(Config(recipe="cifar10", **settings))) == patterns


def test_each_group_moves_by_its_own_rule():
    keras.utils.set_random_seed(0)
    dense = [keras.layers.Dense(8, "tanh", name="body"), keras.layers.Dense(toy.CLASSES, name="head")]
    model = keras.Sequential([keras.Input([toy.FEATURES]), *dense])
    dense[0].bias.assign(np.ones(8))
    groups = ["head/kernel=10", "body/bias=optimizer:nesterov,momentum:0.5,rate:2,weight_decay:0.5"]
    config, start, (x, y) = Config(optimizer="sgd", weight_group=groups), model.get_weights(), toy.batches(1)
    replicas = toy.make_replicas(model, rule=with_groups(update_rule(model, config), model, config), flat=True)
    toy.make_step(replicas, (x, y)).run(1)
    moves = zip(start, toy.gradients(start, x[0], y[0]), (1, 0.9, 1, 1), (0.1, 0.3, 1.0, 0.1), strict=True)
    expected = [kept * weight - rate * gradient for weight, gradient, kept, rate in moves]
    assert toy.distance(toy.values(replicas.first.model), expected) < 1e-6


@pytest.mark.parametrize(
    ("group", "message"),
    [
        ("head=fast", "for 'head': give a factor on the rate"),
        ("head=rate:-1", "for 'head': give a number of at least 0"),
        ("kernel=beta:1", "adam has no option 'beta'"),
        ("absent=2", "'absent' matches no trainable weight"),
        ("(=2", "not a regular expression"),
    ],
)
def test_a_wrong_group_is_explained(group, message):
    with pytest.raises((UsageError, SetupError), match=message):
        open_job(Config(**TINY, weight_group=group))


@pytest.mark.slow
def test_a_resumed_run_keeps_its_halved_batch_and_learns(tmp_path):
    tapewright.train(recipe="cifar10", model_dir=tmp_path, image_size=12, train_for=60, stop_after=30, eval_every=0)
    assert tapewright.train(model_dir=tmp_path).val["accuracy"] > 0.7


def test_max_shift_bounds_how_far_a_crop_moves():
    job = prepare_job(Config(train_data="synthetic", image_size=16, augment="crop", mirror="off", max_shift=1))
    transform = transform_of(job.task, job.data.train, training=True)
    pixels = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
    reflected = np.pad(pixels, [(1, 1), (1, 1), (0, 0)], "reflect")
    for draw, corner in ((0.0, 0), (0.5, 1), (0.99, 2)):
        image = transform(tf.constant(pixels), {}, tf.fill([DRAWS], draw))["image"]
        np.testing.assert_array_equal(image, reflected[corner : corner + 16, corner : corner + 16])
