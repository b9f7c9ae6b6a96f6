"""Segmentation's decoder, loss and scores, and what a run decides from its data."""

import json

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from runs import TINY_MODEL, difference
from sklearn import metrics
from whole_batch import gradients_both_ways

import tapewright
from tapewright import Config, UsageError
from tapewright.assembly.inputs.streams import validation_stream
from tapewright.assembly.job import make_evaluator, open_job, prepare_job
from tapewright.models.catalog import describe
from tapewright.models.networks.decoder import segmenter
from tapewright.tasks.segmentation.loss import class_weights, mask_loss
from tapewright.tasks.segmentation.scores import WORST, mask_scores

SEGMENT = {"recipe": "segment", "model": TINY_MODEL, "init_from": None, "image_size": 16, "task_option": {"width": 32}}
VOID = 255


def write_spots(folder, sizes, side, seed=0, void=False):
    """Noise with a brighter square of class 1. With `void`, also a dark bar of class 2 and ignored rows."""
    rng = np.random.default_rng(seed)
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True)
    for number, size in enumerate(sizes):
        mask = np.zeros(size, np.uint8)
        top, left = rng.integers(0, np.subtract(size, side))
        mask[top : top + side, left : left + side] = 1
        if void:
            mask[:, number % 5 : number % 5 + 3] = 2
        pixels = np.uint8([80, 160, 0])[mask][..., None] + rng.integers(0, 80, (*size, 3), np.uint8)
        mask[: void * (number % 4)] = VOID
        Image.fromarray(pixels).save(folder / "images" / f"{number:02}.png")
        Image.fromarray(mask).save(folder / "masks" / f"{number:02}.png")
    return folder


@pytest.fixture(scope="module")
def spots(tmp_path_factory):
    home, sizes = tmp_path_factory.mktemp("spots"), [(14 + 3 * n, 50 - 2 * n) for n in range(15)]
    sides = enumerate(("train", "val"))
    return {f"{side}_data": write_spots(home / side, sizes, 9, seed, void=True) for seed, side in sides}


def test_the_loss_is_the_weighted_cross_entropy_and_dice_of_the_enlarged_logits():
    rng, weights = np.random.default_rng(0), np.float32([0.5, 2, 3])
    logits, masks = rng.normal(size=(3, 3, 4, 3)).astype(np.float32), rng.integers(-1, 3, (3, 10, 15), np.int16)
    masks[1][masks[1] == 2], masks[2] = 0, -1
    terms = mask_loss(tf.constant(logits), tf.constant(masks), weights, 0.5)
    for image, enlarged in enumerate(tf.image.resize(logits, (10, 15)).numpy()[:2]):
        true = masks[image][masks[image] >= 0]
        logs = enlarged[masks[image] >= 0]
        logs -= np.log(np.exp(logs).sum(1, keepdims=True))
        pairs = [(np.exp(logs[:, label]), true == label) for label in np.unique(true)]
        dice = np.mean([(2 * found @ truth + 1) / (found.sum() + truth.sum() + 1) for found, truth in pairs])
        weight, entropy = weights[true].sum(), -weights[true] @ logs[np.arange(len(true)), true]
        expected = entropy + 0.5 * weight * (1 - dice), weight
        np.testing.assert_allclose([terms.loss[image], terms.weight[image]], expected, rtol=1e-5)
    assert terms.loss[2] == terms.weight[2] == 0


def test_a_rare_class_weighs_more_but_a_few_stray_pixels_do_not_rule():
    pixels = np.array([810_000, 10_000, 5, 0])
    weights = class_weights(pixels, 0.5)
    assert (weights[1] / weights[0], weights @ pixels) == pytest.approx((9, pixels.sum()))
    assert weights[2] == weights[3] < 4 * weights[1]


def test_a_class_that_occurs_nowhere_is_left_out():
    scores = mask_scores(np.array([[3, 0, 1], [0, 0, 0], [0, 0, 0]]), "abc")
    assert (scores["miou"], list(scores["per_class"])) == (0.75 / 2, ["a", "c"])


@pytest.mark.parametrize(
    ("name", "stride"),
    [
        ("small_cnn", 1),
        ("small_cnn", 8),
        *(pytest.param(name, 2, marks=pytest.mark.slow) for name in ("resnet18", "convnext_tiny", "keras:InceptionV3")),
    ],
)
def test_the_decoder_fits_any_backbone_at_an_odd_size(name, stride):
    model = segmenter(describe(name).features((81, 103, 3)), 5, 16, stride)
    assert model.output_shape == (None, -(-81 // stride), -(-103 // stride), 5)


def test_the_gradient_on_parts_with_unequal_ignored_pixels_is_the_whole_batchs(spots):
    rng = np.random.default_rng(0)
    batch = {
        "image": rng.integers(0, 256, (4, 16, 16, 3), np.uint8),
        "masks": rng.integers(0, 3, (4, 16, 16), np.int16),
    }
    for mask, rows in zip(batch["masks"], (0, 16, 3, 12), strict=True):
        mask[:rows] = -1
    plain = {"optimizer": "sgd", "weight_decay": 0, "layer_decay": 1, "freeze_bn": True}
    job, replicas = open_job(Config(**SEGMENT | spots | plain, devices="cpu:2", accum_steps=2, batch_size=4))
    for found, expected in gradients_both_ways(job.task, replicas, batch, rate=1e4):
        largest = np.abs(expected).max()
        assert largest > 0
        np.testing.assert_allclose(found, expected, atol=1e-4 * largest)


@pytest.mark.slow
@pytest.mark.parametrize(("tiles", "tta"), [(True, "flip"), (False, "none")])
def test_two_devices_give_scikit_learns_scores_for_an_odd_number_of_images(tiles, tta, spots, tmp_path):
    settings = SEGMENT | spots | {"task_option": {"width": 32, "tiles": tiles}, "train_for": 40, "warmup": 0}
    tapewright.train(model_dir=tmp_path / "run", **settings, learning_rate=0.02)
    run, val = {"model_dir": tmp_path / "run", "trust_code": True, "tta": tta}, spots["val_data"]
    scores = tapewright.evaluate(**run, devices="cpu:2")
    tapewright.predict(**run, input=val / "images", output=tmp_path / "masks")
    true, found = (
        np.concatenate([np.ravel(Image.open(path)) for path in sorted(folder.glob("masks/*.png"))])
        for folder in (val, tmp_path)
    )
    true, found = true[true != VOID], found[true != VOID]
    iou, dice = (score(true, found, average=None) for score in (metrics.jaccard_score, metrics.f1_score))
    assert scores.examples == 15 and iou.min() > 0.3
    expected = iou.mean(), dice.mean(), metrics.accuracy_score(true, found)
    assert (scores.miou, scores.dice, scores.pixel_accuracy) == pytest.approx(expected, abs=1e-12)
    table = [[row["iou"], row["dice"], row["pixels"]] for row in scores.per_class.values()]
    np.testing.assert_allclose(table, np.column_stack([iou, dice, np.bincount(true)]))


def test_an_evaluation_keeps_two_numbers_an_image_and_the_masks_of_the_worst(spots):
    job, replicas = open_job(Config(**SEGMENT | spots))
    stream = validation_stream(job.task, job.data.val, 1)
    evaluator = make_evaluator(job.task, replicas.network, replicas.hardware, stream, 8)
    first, again = (evaluator.run([replicas.first.model]) for _ in range(2))
    records = again.records
    assert first.metrics == again.metrics
    assert {name: rows.shape for name, rows in records.items()} == dict.fromkeys(("loss", "wrong", "found"), (15,))
    kept = {place for place, mask in enumerate(records["found"]) if mask is not None}
    assert kept == set(np.argsort(-records["wrong"], kind="stable")[:WORST])


@pytest.mark.slow
def test_the_default_loss_learns_an_object_of_one_pixel_in_a_hundred(tmp_path):
    data = write_spots(tmp_path / "data", [(40, 40)] * 60, 4)
    settings = {"task": "segmentation", "model": "small_cnn", "batch_size": 8, "train_for": 80, "eval_every": 0}
    settings["image_size"] = 40
    result = tapewright.train(model_dir=tmp_path / "run", train_data=data, task_option={"width": 32}, **settings)
    assert result.val["miou"] > 0.85  # Finding nothing gives 0.495.


@pytest.mark.slow
def test_mixed_precision_under_xla_learns(spots, tmp_path):
    settings = SEGMENT | spots | {"precision": "mixed_float16", "xla": "on", "train_for": 60, "warmup": 0}
    assert tapewright.train(model_dir=tmp_path, **settings, learning_rate=0.02).val["miou"] > 0.55


@pytest.mark.slow
@pytest.mark.parametrize("tiles", [False, True])
def test_a_resumed_run_ends_with_the_same_bits(tiles, spots, tmp_path):
    settings = SEGMENT | spots | {"train_for": 4, "warmup": 1, "task_option": {"width": 8, "tiles": tiles}}
    whole = tapewright.train(model_dir=tmp_path / "whole", **settings)
    assert tapewright.train(model_dir=tmp_path / "cut", stop_after=2, **settings).status == "paused"
    resumed = tapewright.train(model_dir=tmp_path / "cut", **settings)
    assert (resumed.resumed_from, resumed.val, difference(tmp_path / "whole", tmp_path / "cut")) == (2, whole.val, 0)


@pytest.mark.parametrize(("image", "spot", "tiles"), [(320, 6, True), (320, 220, False), (128, 2, False)])
def test_only_large_images_of_fine_objects_are_taken_in_tiles(image, spot, tiles, tmp_path):
    data = write_spots(tmp_path, [(image, image)] * 4, spot)
    task = prepare_job(Config(**SEGMENT | {"image_size": 64}, train_data=data, val_fraction=0)).task
    assert task.tiled == task.config.task_option["tiles"] == tiles


def test_a_run_stores_its_scale_and_the_recipes_size_takes_the_images_shape(tmp_path):
    settings = {name: value for name, value in SEGMENT.items() if name != "image_size"}
    data = write_spots(tmp_path / "data", [(60, 130)] * 4, 9)
    tapewright.train(model_dir=tmp_path / "run", **settings, train_data=data, val_fraction=0, train_for=0)
    stored = json.loads((tmp_path / "run" / "config.json").read_text())["resolved"]
    assert (stored["image_size"], stored["task_option"]) == ([64, 128], {"width": 32, "stride": 2, "tiles": False})


def test_the_options_take_effect(spots):
    options = {"width": 24, "stride": 8, "zoom": 2.0, "balance": 0.0, "dice": 0.0, "tiles": True}
    job, replicas = open_job(Config(**SEGMENT | spots | {"task_option": options}))
    transform, head = job.task.transform(job.data.train, True), replicas.network.model.get_layer("head")
    assert (head.input.shape, transform.zoom, transform.largest) == ((None, 2, 2, 24), (0.5, 2), None)
    terms = job.task.score(tf.zeros([1, 2, 2, 3]), {"masks": tf.ones([1, 16, 16], tf.int16)})
    np.testing.assert_allclose([terms.loss[0], terms.weight[0]], [256 * np.log(3), 256], rtol=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"shrink_to": 8}, "--shrink_to=0"),
        ({"classes": "0"}, "needs two"),
        ({"task_option": {"zoom": 0.5}}, "zoom must be"),
        ({"task_option": {"balance": 2}}, "balance must be"),
    ],
)
def test_what_cannot_work_is_refused(settings, message, spots):
    with pytest.raises(UsageError, match=message):
        prepare_job(Config(**SEGMENT | spots | settings))


@pytest.mark.parametrize("task", ["classification", "segmentation"])
def test_other_tasks_warn_of_the_flags_for_masks(task, caplog):
    open_job(Config(task=task, model=TINY_MODEL, train_data="synthetic", image_size=16, ignore_label=9))
    assert ("--ignore_label has no effect" in caplog.text) == (task != "segmentation")
