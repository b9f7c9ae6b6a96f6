import re

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from runs import TINY_MODEL, class_folders, curves, saved
from trained_runs import OWN_CODE
from whole_batch import gradients_both_ways

import tapewright
from tapewright import Config, UsageError
from tapewright.assembly.inputs.batch import split_of
from tapewright.assembly.job import open_job, prepare_job
from tapewright.assembly.network.model import build_network
from tapewright.config.recipes import RECIPES
from tapewright.engine import Split, UpdateRule, open_hardware
from tapewright.engine.network.network import Network
from tapewright.engine.step.layout import Layout
from tapewright.engine.step.part import Part
from tapewright.engine.step.part_setup import PartSetup

pytestmark = pytest.mark.usefixtures("no_report", "no_near_copies")
QUICK = {"eval_every": 0, "log_every": 10, "batch_size": 32}
SMALL = QUICK | {"model": "small_cnn", "init_from": None, "image_size": 16, "train_for": 80}
# Each on its own schedule and optimizer, with a network and images that a test can afford.
LEARNS = {
    "probe": (SMALL | {"model": TINY_MODEL, "train_for": 300, "l2": 1e-4, "learning_rate": 0.02}, "accuracy", 0.4),
    "finetune": (SMALL | {"min_crop_area": 0.8}, "accuracy", 0.6),
    "imagenet": (SMALL | {"min_crop_area": 0.8, "warmup": 20, "learning_rate": 0.02}, "accuracy", 0.5),
    "cifar10": (SMALL, "accuracy", 0.6),  # test_cifar10_recipe.py has its own network.
    "finegrained": (SMALL | {"batch_size": 64, "train_for": 50, "learning_rate": 0.02}, "accuracy", 0.6),
    "vgg_bn": (SMALL, "accuracy", 0.6),
    "segment": (SMALL | {"image_size": 32, "batch_size": 8, "train_for": 150}, "miou", 0.8),
    "faceboxes": (QUICK | {"image_size": 128, "batch_size": 8, "train_for": 80}, "ap50", 0.3),
    "calibration48": (QUICK | {"image_size": 12, "train_for": 150}, "iou_after", 0.7),
    "orientation": (SMALL | {"train_for": 60}, "angle_error", 20),
}
MUST_LEARN = ("finetune", "faceboxes")


def slow_unless(is_quick, *values):
    return pytest.param(*values, marks=() if is_quick else pytest.mark.slow)


@pytest.fixture
def detector(tmp_path_factory):
    file = tmp_path_factory.mktemp("code") / "own.py"
    file.write_text(OWN_CODE)
    return f"{file}:detector"


def test_every_recipe_is_tried():
    assert {*LEARNS, "quickstart", "detect", "distil"} == set(RECIPES)  # The last two learn in tests of their own.


@pytest.mark.parametrize("recipe", [name for name in LEARNS if name not in MUST_LEARN])
def test_each_recipe_takes_two_steps(recipe, tmp_path):
    settings, metric, _ = LEARNS[recipe]
    brief = {"train_for": 2, "val_fraction": 0.02} | ({"model": TINY_MODEL} if "model" in settings else {})
    result = tapewright.train(recipe=recipe, model_dir=tmp_path, **settings | brief)
    assert (result.step, result.skipped_steps) == (2, 0) and np.isfinite(result.val[metric])
    assert (tmp_path / "findings.json").exists()


@pytest.mark.parametrize("recipe", [slow_unless(name in MUST_LEARN, name) for name in LEARNS])
def test_each_recipe_learns_on_generated_data(recipe, tmp_path):
    settings, metric, bound = LEARNS[recipe]
    value = tapewright.train(recipe=recipe, model_dir=tmp_path, **settings).val[metric]
    assert value < bound if metric == "angle_error" else value > bound
    assert (tmp_path / "findings.json").exists()


@pytest.mark.parametrize(
    ("recipe", "parameters"),
    [
        pytest.param("vgg_bn", 128_774_530 + 3 * 4097, marks=pytest.mark.slow),
        pytest.param("finegrained", 23_519_360 + 5 * 2049, marks=pytest.mark.slow),
        ("orientation", 3_209_026),
    ],
)
def test_the_large_recipes_trace_with_their_own_networks(recipe, parameters):
    job = prepare_job(Config(recipe=recipe, normalize="unit", precision="float32"))
    model = build_network(job.task)
    spec = {"image": tf.TensorSpec([2, *job.config.size, 3], tf.uint8), "label": tf.TensorSpec([2], tf.int32)}
    network = Network(model)
    layout = Layout(network, UpdateRule(), flat=False)
    part = Part(PartSetup(network, layout, job.task, spec, spec, Split(2), 2, xla=False), flat=False)
    assert sum(gradient.shape.num_elements() for gradient in part.buffers.structure.gradients) == parameters


def test_xla_takes_every_operation_of_faceboxes():
    """Up to XLA's own form of the program. Machine code for it would take a minute and a half."""
    model = build_network(prepare_job(Config(task="detection", image_size=64, precision="mixed_bfloat16")).task)

    @tf.function(jit_compile=True, autograph=False)
    def gradients(images):
        with tf.GradientTape() as tape:
            outputs = model(images, training=True)
        return tape.gradient(outputs, model.trainable_variables)

    assert re.search(r"bf16\S* convolution", gradients.experimental_get_compiler_ir(tf.zeros([2, 64, 64, 3]))("hlo"))


def test_finegrained_restates_the_batch_norm_momentum_per_step():
    job, replicas = open_job(Config(recipe="finegrained", model=TINY_MODEL, init_from=None, image_size=8))
    assert split_of(job.config, open_hardware("cpu:2")) == Split(384, 2, 6)
    assert replicas.network.model.layers[-1].get_layer("norm").momentum == pytest.approx(0.8**12)


def test_the_detectors_gradient_on_unequal_parts_is_the_whole_batchs(detector):
    boxes = np.tile(np.float32([[0.1, 0.1, 0.4, 0.4], [0.5, 0.5, 0.9, 0.9], [0.1, 0.6, 0.35, 0.85]]), (4, 1, 1))
    batch = {
        "image": np.random.default_rng(0).integers(0, 256, (4, 128, 128, 3), np.uint8),
        "boxes": boxes,
        "box_labels": np.zeros((4, 3), np.int32),
        "ignored": np.zeros((4, 3), bool),
        "valid": np.arange(3) < np.array([[3], [0], [1], [2]]),
    }
    settings = {"image_size": 128, "batch_size": 4, "model": detector, "optimizer": "sgd", "l2": 0, "accum_steps": 2}
    job, replicas = open_job(Config(recipe="faceboxes", devices="cpu:2", **settings))
    for found, expected in gradients_both_ways(job.task, replicas, batch):
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "task", [slow_unless(name == "detection", name) for name in ("detection", "calibration", "orientation")]
)
def test_every_task_trains_on_the_tuned_path(task, detector, tmp_path):
    tuned = {"devices": "cpu:2", "accum_steps": 2, "precision": "mixed_bfloat16", "xla": "on", "batch_size": 8}
    tuned["norm_size"] = 2
    small = {"image_size": 128, "model": detector} if task == "detection" else {"image_size": 12, "model": TINY_MODEL}
    result = tapewright.train(task=task, model_dir=tmp_path, train_for=2, val_fraction=0.02, **tuned, **small)
    assert (result.skipped_steps, saved(tmp_path).step) == (0, 2)
    assert np.isfinite([curves(tmp_path)[0]["loss"], result.val["loss"]]).all()


@pytest.mark.parametrize("task", ["calibration", "orientation"])
@pytest.mark.parametrize("flag", [{"augment": "flip"}, {"mixup": 0.2}])
def test_what_would_change_the_label_is_refused(task, flag, tmp_path):
    with pytest.raises(UsageError, match=f"--{next(iter(flag))}"):
        tapewright.train(task=task, model_dir=tmp_path, **flag)


def test_calibration_windows_follow_the_worked_example(tmp_path):
    for name in "ab":
        Image.new("RGB", (400, 500), ord(name)).save(tmp_path / f"{name}.jpg", comment=name)
    (tmp_path / "AFLW_ann.txt").write_text("a.jpg 100 100 200 200\na.jpg 5 5 23 90\nb.jpg 10 20 30 40\n")
    settings = {"recipe": "calibration48", "train_data": tmp_path / "AFLW_ann.txt"}
    windows = prepare_job(Config(**settings, val_fraction=0)).data.train
    assert windows.labels.tolist() == [*range(45)] * 2
    np.testing.assert_allclose(
        windows.boxes.corners[0] * [500, 400, 500, 400], [140.96, 140.96, 381.93, 381.93], atol=0.01
    )
    data = prepare_job(Config(**settings, val_fraction=0.5)).data
    assert not set(data.train.image_ids) & set(data.val.image_ids)


def test_ready_patches_of_one_photograph_stay_on_one_side(tmp_path):
    lines = []
    for label in (0, 22, 44):
        (tmp_path / f"cal_positive_{label + 1}_48").mkdir()
        for face, photograph in enumerate("aabbccdd"):
            lines.append(f"cal_positive_{label + 1}_48/{face}{photograph}.jpg {label}")
            Image.new("RGB", (48, 48)).save(tmp_path / lines[-1].split()[0])
    (tmp_path / "list.txt").write_text("\n".join(lines))
    data = prepare_job(Config(task="calibration", train_data=tmp_path / "list.txt", val_fraction=0.25)).data
    assert len({data.val.where(i)[-5] for i in range(len(data.val))}) == 1
    assert sorted(data.val.labels) == [0, 0, 22, 22, 44, 44]


def test_angles_wrap_and_a_perfect_prediction_has_a_gradient(tmp_path):
    photos = class_folders(tmp_path / "photos", (("0", 1), ("1", 1)))
    (photos / "angles.txt").write_text("0/00.jpg -10\n1/00.jpg 725\n")
    job = prepare_job(Config(task="orientation", train_data=photos / "angles.txt", val_fraction=0))
    assert job.data.train.labels.tolist() == [350, 5]
    outputs = tf.constant([[0.0, 3.0], [np.sin(np.radians(5)), np.cos(np.radians(5))]], tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(outputs)
        terms = job.task.score(outputs, {"angle": tf.constant([350.0, 5.0])})
    np.testing.assert_allclose(terms.metrics["angle_error"], [10, 0], atol=1e-3)
    np.testing.assert_allclose(terms.loss, [1 - np.cos(np.radians(10)), 0], atol=1e-6)
    assert np.isfinite(tape.gradient(terms.loss, outputs)).all()
    with pytest.raises(UsageError, match="angles or classes"):
        prepare_job(Config(task="orientation", train_data=photos, data_format="folders"))


@pytest.mark.parametrize(
    ("settings", "l2"),
    [
        ({"recipe": "faceboxes", "optimizer": "adam"}, 0),
        ({"recipe": "imagenet", "optimizer": "rmsprop"}, 0),
        ({"recipe": "faceboxes", "optimizer": "sgd"}, 5e-4),
        ({"recipe": "faceboxes", "optimizer": "adam", "l2": 5e-4}, 5e-4),
        ({"recipe": "probe", "optimizer": "adamw"}, 0.05),  # Its penalty was chosen for Adam.
    ],
)
def test_a_recipes_penalty_yields_to_an_adaptive_optimizer(settings, l2):
    assert Config(**settings).l2 == l2


def test_a_stored_run_keeps_its_penalty_until_its_optimizer_changes():
    asked = {"recipe": "faceboxes", "optimizer": "adam"}
    stored = Config(**asked, l2=5e-4).remembered()
    assert Config(**asked).over(stored, asked).l2 == 5e-4
    assert Config(optimizer="rmsprop").over(stored, asked).l2 == 0
