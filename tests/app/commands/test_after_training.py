"""--tta, --image_size and --embeddings, and what an ONNX file says of itself."""

import csv
import importlib.util
import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from PIL import Image
from runs import saved
from trained_runs import blotches, predict, trained_run

import tapewright
from tapewright import Config
from tapewright.assembly.predictor import EMBEDDING, head_of, with_embedding
from tapewright.assembly.trained_run import TrainedRun, at_other_size
from tapewright.commands.export import FORMATS
from tapewright.errors import UsageError
from tapewright.models.catalog import describe
from tapewright.run.folder import RunFolder
from tapewright.tasks import Classification
from tapewright.tasks.serving.views import with_views

POOLED = """
import keras
from keras import layers

def build(input_shape, num_outputs):
    stack = [layers.Conv2D(6, 3, activation="tanh"), layers.GlobalMaxPooling2D(), layers.Dense(num_outputs)]
    return keras.Sequential([keras.Input(input_shape), *stack])
"""
pytestmark = pytest.mark.xdist_group("trained_runs")

CLASSES = ["blå", "red", "sea"]
VIEWS = {"tta": "flip", "image_size": "14x18"}


@pytest.fixture(scope="module")
def pooled(tmp_path_factory):
    """A run at 8×8 whose model takes any size, and its images, which are 14×18."""
    home = tmp_path_factory.mktemp("pooled")
    (home / "net.py").write_text(POOLED)
    paths = [
        path for seed, name in enumerate(CLASSES) for path in blotches(home / "photos" / name, [(14, 18)] * 2, seed)
    ]
    data = {"train_data": home / "photos", "val_data": home / "photos", "normalize": "unit", "augment": "flip"}
    tapewright.train(model_dir=home / "run", model=f"{home}/net.py:build", image_size=8, train_for=0, **data)
    return home / "run", np.stack([np.asarray(Image.open(path)) for path in paths])


def by_hand(run, images):
    """The embeddings and probabilities of that model, in NumPy."""
    kernel, bias, head, head_bias = saved(run).groups["model"]
    windows = np.lib.stride_tricks.sliding_window_view(images / 255, (3, 3), (1, 2))
    features = np.tanh(np.einsum("nyxcij,ijcf->nyxf", windows, kernel) + bias).max((1, 2))
    odds = np.exp(features @ head + head_bias)
    return features, odds / odds.sum(1, keepdims=True)


def over_views(run, images):
    plain, mirrored = by_hand(run, images), by_hand(run, images[:, :, ::-1])
    assert np.abs(plain[1] - mirrored[1]).max() > 1e-3
    return [(one + other) / 2 for one, other in zip(plain, mirrored, strict=True)]


@pytest.mark.parametrize("hardware", [{"batch_size": 1}, {"batch_size": 4, "devices": "cpu:2", "xla": "on"}])
def test_predict_averages_both_views_at_the_other_size(pooled, hardware):
    run, images = pooled
    lines = list(predict(run, run.parent / "photos", scores="all", embeddings=True, **VIEWS, **hardware).predictions)
    features, probabilities = over_views(run, images)
    np.testing.assert_allclose([line["embedding"] for line in lines], features, atol=1e-5)
    np.testing.assert_allclose([list(line["probabilities"].values()) for line in lines], probabilities, atol=1e-5)


def test_evaluate_scores_what_predict_gives(pooled):
    scored = tapewright.evaluate(model_dir=pooled[0], trust_code=True, **VIEWS)
    own = over_views(*pooled)[1][np.arange(6), np.arange(6) // 2]
    assert scored.loss == pytest.approx(-np.log(own).mean(), abs=1e-5)
    assert {name: row["examples"] for name, row in scored.per_class.items()} == dict.fromkeys(CLASSES, 2)


def test_a_table_gets_a_column_for_each_value_of_the_embedding(pooled, tmp_path):
    run, images = pooled
    predict(run, run.parent / "photos", embeddings=True, image_size="14x18", output=tmp_path / "a.csv")
    header, *rows = csv.reader((tmp_path / "a.csv").read_text("utf-8").splitlines())
    assert header == ["file", "label", "score", *(f"embedding_{place}" for place in range(6))]
    np.testing.assert_allclose(np.array([row[3:] for row in rows], float), by_hand(run, images)[0], atol=1e-5)


@pytest.mark.parametrize(
    "name", [name if name == "onnx" else pytest.param(name, marks=pytest.mark.slow) for name in FORMATS]
)
def test_an_export_holds_both_views_and_the_other_size(pooled, name):
    if not all(map(importlib.util.find_spec, FORMATS[name].needs)):
        pytest.skip(f"needs the extra {FORMATS[name].extra}")
    run, images = pooled
    result = tapewright.export(model_dir=run, format=name, trust_code=True, **VIEWS)
    outputs = FORMATS[name].code().load(run / result.output)(images)
    np.testing.assert_allclose(outputs["probabilities"], over_views(run, images)[1], atol=1e-5)
    manifest = json.loads((run / result.manifest).read_text())
    assert (manifest["tta"], manifest["image_size"]) == ("flip", [14, 18])
    if name == "onnx":
        session = importlib.import_module("onnxruntime").InferenceSession(result.output)
        shapes = [value.shape for value in (*session.get_inputs(), *session.get_outputs())]
        assert shapes == [["batch", "height", "width", 3], ["batch", 3]]
        assert json.loads(session.get_modelmeta().custom_metadata_map["class_names"]) == CLASSES


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "orientation", "tta": "flip"}, "unlike those of --task=orientation"),
        ({"task": "calibration", "tta": "flip"}, "unlike those of --task=calibration"),
        ({"task": "detection", "tta": "flip"}, "unlike those of --task=detection"),
        ({"task": "detection", "image_size": (256, 256)}, "at its own size"),
    ],
)
def test_what_a_tasks_labels_cannot_take_is_refused(pooled, settings, message):
    folder = RunFolder(pooled[0])
    with pytest.raises(UsageError, match=message):
        TrainedRun.open(folder, folder.require(), None, augment="none", **settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"image_size": 20}, "trained at 10×14 do not fit 20×20"),
        ({"image_size": "14x10"}, "do not fit 14×10"),  # As many weights, for other places.
        ({"embeddings": True, "output": "a.txt"}, "no place for --embeddings"),
    ],
)
def test_what_the_weights_or_the_output_cannot_take_is_refused(pooled, tmp_path_factory, settings, message):
    with pytest.raises(UsageError, match=message):
        predict(trained_run("classification", tmp_path_factory.getbasetemp()), pooled[0].parent / "photos", **settings)


def test_a_vit_at_another_size_gets_its_positions_resized():
    def built(side):
        return describe("vit_tiny", {"depth": 1, "width": 6}).build((side, side, 3), 2)

    trained = built(32)
    trained.get_layer("pos_embed").set_weights([np.tile(np.arange(6.0), (2, 2))])
    model = at_other_size(trained, built(48), (32, 32), (48, 48))
    np.testing.assert_allclose(model.get_layer("pos_embed").get_weights()[0], np.tile(np.arange(6), (3, 3)), atol=1e-5)
    np.testing.assert_array_equal(model.get_weights()[-2], trained.get_weights()[-2])


def test_a_model_with_several_heads_has_no_embedding():
    features = keras.Input((4,))
    with pytest.raises(UsageError, match="has 2 heads"):
        head_of(keras.Model(features, layers.Concatenate()([layers.Dense(1)(features), layers.Dense(1)(features)])))


def test_of_several_outputs_the_first_keeps_its_place_and_gives_the_embedding():
    images = keras.Input((2, 2, 3))
    hidden = keras.Sequential([layers.Flatten(), layers.Dense(5)])(images)
    main = keras.Sequential([layers.Dense(2), layers.Activation("linear")])(hidden)
    model = keras.Model(images, {"main": main, "aux": layers.Dense(2)(layers.Flatten()(images))})
    task, batch = Classification(Config(image_size=2), "ab"), np.random.default_rng(0).normal(size=(3, 2, 2, 3))
    viewed = with_views(model, task, task.model_input_shape, "flip")
    outputs, more = with_embedding(viewed, head_of(model))(tf.constant(batch, tf.float32))
    views = (batch, batch[:, :, ::-1])
    expected = np.mean([tf.nn.softmax(model(view)["main"]) for view in views], 0)
    np.testing.assert_allclose(task.decode(outputs, None)["probabilities"], expected, atol=1e-6)
    np.testing.assert_allclose(more[EMBEDDING], np.mean([*map(keras.Model(images, hidden), views)], 0), atol=1e-6)
