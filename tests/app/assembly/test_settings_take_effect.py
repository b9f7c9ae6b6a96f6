"""A setting takes effect, or the user is told."""

import json
import logging
import re
from contextlib import nullcontext
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import runs
import tensorflow as tf
from keras import layers
from runs import class_folders, saved, train

import tapewright
from tapewright import Config, UsageError
from tapewright.assembly.datasets.reading import usual_side
from tapewright.assembly.job import open_job, prepare_job
from tapewright.assembly.network.model import build_network, choose_normalization, refuse_last_activation
from tapewright.assembly.rules import choose_best_metric
from tapewright.assembly.unused import warn_of_unused
from tapewright.engine import SetupError, Terms, UpdateRule
from tapewright.tasks import Classification, Task, find_task
from tapewright.tasks.run_setup import direction_of

pytestmark = pytest.mark.usefixtures("no_report", "no_near_copies")


@pytest.fixture
def warnings(caplog):
    caplog.set_level(logging.WARNING)
    return lambda: [record.getMessage() for record in caplog.records]


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"momentum": 0.5}, "--momentum has no effect with --optimizer=adam"),
        ({"optimizer": "nesterov", "momentum": 0.5, "optimizer_option": "momentum=0.1"}, "beside --optimizer_option"),
        ({"lr_schedule": "cosine", "lr_power": 2}, "--lr_power has no effect with --lr_schedule=cosine"),
        ({"recipe": "faceboxes", "min_crop_area": 0.5}, "it has --task_option=min_crop_area=VALUE"),
        ({"recipe": "calibration48", "eval_crop": 0.9}, "--eval_crop has no effect with --task=calibration"),
        ({"augment": "flip", "min_crop_area": 0.5}, "with --augment=flip"),
        ({"val_data": "synthetic", "split_seed": 3}, "when no validation data is held out"),
        ({"val_fraction": 0, "best_metric": "loss"}, "without validation data"),
        ({"max_bad_fraction": 0.2}, "with --on_bad_example=error"),
        ({"freeze_bn": True}, "on a model without batch norm"),
        ({"optimizer": "muon", "momentum": 0.95}, None),
        ({"recipe": "imagenet", "lr_schedule": "cosine", "momentum": 0.8, "min_crop_area": 0.3}, None),
    ],
)
def test_a_setting_that_is_not_used_gets_one_warning(settings, said, warnings):
    config = Config(**settings)
    warn_of_unused(find_task(config.task)(config), has_batch_norm=False)
    assert [said in warning for warning in warnings()] == [True] * bool(said)


def test_a_config_file_that_lists_everything_draws_no_warning(tmp_path, warnings):
    (tmp_path / "all.json").write_text(json.dumps(Config(**runs.TINY, val_fraction=0).remembered()))
    warn_of_unused(Classification(Config(config=tmp_path / "all.json")), has_batch_norm=False)
    assert warnings() == []


def test_a_task_says_which_way_a_metric_improves():
    declared = {"hits": "max", "drift": "min", "odd": "down"}
    assert {direction_of(name, declared) for name in ("drift", "loss", "mean_error", "mae", "val_rmse")} == {"min"}
    assert [direction_of(name, declared) for name in ("hits", "dice", "grades_off")] == ["max", "max", None]
    with pytest.raises(UsageError, match="'min' or 'max'"):
        direction_of("odd", declared)


def test_a_metric_of_unknown_direction_picks_no_checkpoint():
    def chosen(metric, stored=None):
        return choose_best_metric(Task(Config().with_values(best_metric=metric)), stored)

    assert [chosen(name) for name in ("val_rmse", "mean_iou", "grades_off")] == ["val_rmse", "mean_iou", "loss"]
    assert chosen("grades_off", SimpleNamespace(resolved={"best_metric": "grades_off"})) == "grades_off"
    with pytest.raises(UsageError, match="which way grades_off improves"):
        choose_best_metric(Task(Config(best_metric="grades_off")), None)


def test_auto_names_no_metric():
    with pytest.raises(UsageError, match="--best_metric=auto is not one of loss, accuracy"):
        prepare_job(Config(best_metric="auto"))


@pytest.mark.parametrize("name", ["loss", "steps", "split"])
def test_a_metric_cannot_take_a_name_of_the_engines(name):
    with pytest.raises(SetupError, match=f"mean_{name}"):
        Terms(tf.ones(1), metrics={name: tf.ones(1)}).complete()


@pytest.mark.parametrize("option", [{"epsilon": "1,5e-3"}, {"amsgrad": "yes"}, {"clipvalue": [1, 5]}])
def test_an_option_of_the_wrong_kind_is_refused_at_once(option):
    with pytest.raises(SetupError, match=f"option {next(iter(option))} of the optimizer adam"):
        UpdateRule("adam", options=option).build([tf.Variable([0.0])], tf.Variable(0.1))


def test_a_changed_best_metric_reports_no_false_best(tmp_path, capsys):
    """Top-5 accuracy is always 1 with five classes, so by it the first evaluation stays the best."""
    settings = {"eval_every": 2, "train_for": 8, "learning_rate": 0.01}
    assert train(tmp_path, **settings, best_metric="top5_accuracy").best.step == 2
    losses = {row["step"]: row["loss"] for row in runs.curves(tmp_path) if row["split"] == "val"}
    best = train(tmp_path, **settings, best_metric="loss").best
    assert (best.step, best.metric, best.value) == (8, "loss", min(losses.values())) and saved(
        tmp_path, "best"
    ).step == 8
    assert "of step 2, was chosen by top5_accuracy" in capsys.readouterr().err
    best = train(tmp_path, **settings, best_metric="top5_accuracy").best
    assert (best.step, best.metric) == (8, "loss")


@pytest.mark.parametrize(("classes", "rows"), [("blue,red", [0, 1]), ("red,blue", [1, 0])])
def test_another_runs_head_follows_the_order_of_the_classes(classes, rows, home):
    settings = {"train_data": "photos", "model": "net.py:build", "image_size": 8, "val_fraction": 0, "seed": 1}
    second = open_job(Config(**settings, init_from="run", classes=classes))[1].network.model.get_weights()
    first = saved(home / "run", "best").groups["model"]
    assert np.array_equal(first[0], second[0]) and np.array_equal(first[-2][:, rows], second[-2])


@pytest.mark.parametrize(("recipe", "side"), [("orientation", 227), ("vgg_bn", 224), ("quickstart", 32), (None, 224)])
def test_an_own_model_takes_the_size_of_the_recipe_that_was_asked_for(recipe, side):
    config = Config(model=runs.TINY_MODEL, **{"recipe": recipe} if recipe else {})
    assert usual_side(find_task(config.task)(config)) == side


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"batch_size": 2**21}, "from 1 to 1048576"),
        ({"batch_size": 2**20, "image_size": 1024, "train_data": "photos"}, "the limit is"),
        ({"task": "detection", "task_option": "max_boxes=1000000000"}, "100,000"),
    ],
)
def test_what_cannot_fit_is_refused_at_a_stated_limit(settings, message, tmp_path, monkeypatch):
    monkeypatch.chdir(class_folders(tmp_path / "photos").parent)
    with pytest.raises(UsageError, match=message):
        train(tmp_path / "run", **settings)


@pytest.mark.slow
def test_remedies_work_when_they_are_followed(tmp_path):
    brief = {"recipe": "finetune", "model": "small_cnn", "image_size": 8, "train_for": 1, "val_fraction": 0}
    with pytest.raises(UsageError, match="Pass --init_from= with nothing after it"):
        tapewright.train(model_dir=tmp_path / "a", **brief)
    assert tapewright.train(model_dir=tmp_path / "a", **brief, init_from="").step == 1
    with pytest.raises(UsageError, match=r"(?s)^--model=resnet18 is no detector(?!.*None anchors).*--model=faceboxes"):
        train(tmp_path / "b", task="detection", model="resnet18", image_size=128, batch_size=2)


@pytest.mark.parametrize("model", ["small_cnn", "calibration48", "vgg_bn"])
def test_a_classifier_of_one_size_is_answered_with_a_detector(tmp_path, model):
    with pytest.raises(UsageError, match=f"^{model} needs images of one fixed size.*pass --model=faceboxes") as refusal:
        train(tmp_path, task="detection", model=model, image_size=128, batch_size=2)
    assert not (tmp_path / "config.json").exists()  # The next command starts afresh.
    if model == "small_cnn":
        remedy = re.search(r"--model=(\w+)", str(refusal.value))[1]
        config = Config(task="detection", model=remedy, train_data="synthetic", image_size=128, precision="float32")
        job = prepare_job(config)
        assert build_network(job.task).output_shape == (None, None, 5 + len(job.task.classes))


def trained_with(normalize):
    return SimpleNamespace(normalize=normalize)


def model_between(first, last):
    images = keras.Input((8, 8, 3))
    return keras.Model(images, last(layers.Dense(3, name="head")(layers.Flatten()(layers.Conv2D(2, 3)(first(images))))))


class Divides(keras.Model):
    def __init__(self):
        super().__init__()
        self.convolve = layers.Conv2D(2, 3)

    def call(self, images):
        return self.convolve(images / 255)


@pytest.mark.parametrize(
    ("make", "scales"),
    [
        (lambda: model_between(layers.Rescaling(1 / 127.5, -1), layers.Identity()), True),
        (lambda: model_between(layers.Normalization(mean=120, variance=3600), layers.Identity()), True),
        (lambda: model_between(keras.applications.vgg16.preprocess_input, layers.Identity()), True),
        (lambda: keras.Sequential([keras.Input((8, 8, 3)), Divides()]), True),
        (lambda: model_between(layers.Rescaling(2, -1), layers.Identity()), False),
        (lambda: model_between(layers.Normalization(mean=0.45, variance=0.05), layers.Identity()), False),
    ],
)
def test_a_model_that_scales_its_pixels_gets_them_unscaled(make, scales):
    model, config = make(), Config(model="own.py:net", image_size=8)
    assert choose_normalization(model, config, None) == ("none" if scales else "unit")
    from_recipe = config.with_values(normalize="imagenet")
    assert choose_normalization(model, from_recipe, None) == ("none" if scales else "imagenet")
    assert choose_normalization(model, config.with_values(accept=("model",)), trained_with("imagenet")) == "imagenet"
    for asked, of_weights in (({"normalize": "unit"}, None), ({}, trained_with("unit"))):
        with pytest.raises(UsageError, match=r"Pass --normalize=none.*--accept=model") if scales else nullcontext():
            choose_normalization(model, Config(model="own.py:net", image_size=8, **asked), of_weights)
    assert model(np.zeros((1, 8, 8, 3), "float32")).shape[0] == 1


@pytest.mark.parametrize(
    ("last", "named"),
    [
        (layers.Activation("tanh", name="squash"), "a tanh, in squash"),
        (keras.ops.sigmoid, "a sigmoid, in sigmoid"),
        (lambda x: layers.Dropout(0.1)(layers.Dense(3, "relu", name="top")(x)), "a relu, in top"),
        (lambda x: layers.Dense(3)(layers.ReLU()(x)), None),
    ],
)
def test_a_last_activation_is_refused_where_the_loss_takes_logits(last, named):
    model = model_between(layers.Identity(), last)
    refuse_last_activation(model, Task(Config()))
    refuse_last_activation(model, Classification(Config(accept="model")))
    with pytest.raises(UsageError, match=named) if named else nullcontext():
        refuse_last_activation(model, Classification(Config()))
