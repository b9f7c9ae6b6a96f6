import functools
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from runs import cli
from trained_runs import FORMULA, blotches, predict, trained_run

import tapewright
from tapewright.commands.export import FORMATS, comparison, keras_file, saved_model
from tapewright.commands.export.serving import Servable
from tapewright.config import Config
from tapewright.data.transforms.crops import Fitted
from tapewright.data.transforms.normalization import normalise
from tapewright.data.transforms.resampling import Resampling
from tapewright.errors import TapewrightError, UsageError
from tapewright.tasks import Classification, Detection, Orientation
from tapewright.tasks.serving import preprocessing

pytestmark = pytest.mark.xdist_group("trained_runs")

# The formats in which each task is exported by default. Its others are slow.
QUICK = {
    "classification": FORMATS,
    "detection": ["tflite"],
    "dense_detection": ["keras", "onnx"],
    "calibration": ["tflite"],
    "orientation": ["onnx"],
    "multilabel": ["onnx"],
    "regression": ["saved_model"],
    "own": ["keras"],
}
SIZES = [(150, 97), (150, 97), (150, 97), (128, 261), (9, 7)]  # A batch of three, and two of one.
AVAILABLE = [name for name, kind in FORMATS.items() if all(map(importlib.util.find_spec, kind.needs))]
needs_litert = pytest.mark.skipif("tflite" not in AVAILABLE, reason="needs the extra litert")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return lambda name: trained_run(name, tmp_path_factory.getbasetemp())


def export(run, **settings):
    return tapewright.export(model_dir=run, **{"trust_code": True, **settings})


def copy_with(run, folder, **resolved):
    shutil.copytree(run, folder, ignore=shutil.ignore_patterns("export"))
    config = json.loads((folder / "config.json").read_text())
    config["resolved"] |= resolved
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def content(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def case(task, name):
    missing = pytest.mark.skipif(name not in AVAILABLE, reason=f"needs the extra {FORMATS[name].extra}")
    return pytest.param(task, name, marks=[missing] if name in QUICK[task] else [missing, pytest.mark.slow])


every_export = pytest.mark.parametrize(("task", "name"), [case(task, name) for task in QUICK for name in FORMATS])


@pytest.fixture(scope="module")
def exported(run):
    return functools.cache(lambda task, name: export(run(task), format=name))


@pytest.fixture(scope="module")
def predicted(run, exported, request, tmp_path_factory):
    """Runs the selected exports in one process without Tapewright. Gives `predict`'s lines for the same images."""
    folder = tmp_path_factory.mktemp("exported")
    images = [np.asarray(Image.open(path)) for path in blotches(folder / "pictures", SIZES)]
    np.savez(folder / "batches.npz", np.stack(images[:3]), images[3][None], images[4][None])
    selected = [
        item.callspec.params
        for item in request.session.items
        if item.module is request.module and "predicted" in item.fixturenames
    ]
    paths = [exported(case["task"], case["name"]).output for case in selected if case["name"] in AVAILABLE]
    plain = {name: value for name, value in os.environ.items() if name != "TF_USE_LEGACY_KERAS"}
    command = [sys.executable, "-I", Path(__file__).parents[2] / "run_exports.py", folder / "batches.npz", *paths]
    subprocess.run(command, check=True, timeout=600, env=plain | {"TF_ENABLE_ONEDNN_OPTS": "0"})

    @functools.cache
    def lines(task):
        scores = "all" if task in ("classification", "calibration", "multilabel") else "top"
        lowest = 0 if task == "dense_detection" else 0.05  # The run's own.
        return list(predict(run(task), folder / "pictures", scores=scores, score_threshold=lowest).predictions)

    return lines


@every_export
def test_an_export_runs_without_tapewright_and_matches_predict(exported, predicted, task, name):
    result, lines = exported(task, name), predicted(task)
    outputs = dict(np.load(f"{result.output}.npz"))
    names = json.loads(Path(result.manifest).read_text())["class_names"]
    fractions = [
        np.reshape(line.get("boxes", []), (-1, 4))[:, [1, 0, 3, 2]] / np.tile(size, 2)
        for line, size in zip(lines, SIZES, strict=True)
    ]
    if task.endswith("detection"):
        assert outputs.pop("num_boxes").tolist() == [7] * 5
        assert np.take(names, outputs.pop("labels")).tolist() == [line["labels"] for line in lines]
        wanted = {"boxes": fractions, "scores": [line["scores"] for line in lines]}
    elif task == "orientation":
        radians, outputs["angle"] = np.radians([line["angle"] for line in lines]), np.radians(outputs["angle"])
        wanted = {"angle": radians, "sin_cos": np.stack([np.sin(radians), np.cos(radians)], 1)}
    elif task == "regression":
        outputs["values"] /= 100
        wanted = {"values": [[line["values"][column] / 100 for column in names] for line in lines]}
    elif task == "own":
        wanted = {"outputs": [line["outputs"] for line in lines]}
    else:
        wanted = {"probabilities": [[line["probabilities"][label] for label in names] for line in lines]}
        wanted |= {"box": np.concatenate(fractions)} if task == "calibration" else {}
    if task == "multilabel":
        thresholds = json.loads(Path(result.manifest).read_text())["thresholds"]
        assert thresholds != [0.5] * len(names)
        assert np.array_equal(outputs.pop("tags"), outputs["probabilities"] >= thresholds)
    assert outputs.keys() == wanted.keys()
    for key, values in wanted.items():
        assert np.ptp(values, axis=0).max() > 0.01, "the images must give different answers"
        np.testing.assert_allclose(outputs[key], values, atol=1e-4, rtol=0, err_msg=key)
    assert result.max_difference < 1e-4


def test_an_export_reports_what_it_is(exported):
    result = exported("classification", "keras")
    assert json.loads(Path(result.manifest).read_text())["class_names"] == [FORMULA, "blue", "red"]
    assert (result.checked_on, result.size_bytes) == ("the run's validation data", os.path.getsize(result.output))
    assert result.output.endswith("run/export/model.keras")
    manifest = json.loads(Path(exported("own", "keras").manifest).read_text())
    assert (manifest["task"], manifest["model"]) == ("own.py:OneAgainstAll", "tiny_model.py:build")
    assert (manifest["alpha"], manifest["pixel_range"]) == ("white", "full")


@pytest.mark.parametrize("how", [Resampling(), Resampling(antialias=False), Resampling(interpolation="bicubic")])
@pytest.mark.parametrize(
    ("size", "crop"), [pytest.param((224, 224), 0.875, marks=pytest.mark.slow), ((33, 50), 1.0), ((50, 21), 0.7)]
)
def test_a_batch_is_resized_to_the_very_bytes_of_evaluation(size, crop, how):
    for shape in ((333, 500), (701, 64), (1, 2)):
        images = tf.constant(np.random.default_rng(0).integers(0, 256, (2, *shape, 3), np.uint8))
        for mode in ("crop", "stretch", "pad"):
            example = Fitted(size, crop, mode=mode, resampling=how)(images[1], {}, tf.zeros([3]))
            np.testing.assert_array_equal(preprocessing.fit(images, size, crop, mode, how)[1], example["image"])


@pytest.mark.parametrize("kind", ["none", "imagenet", "caffe", "per_image", "0.1,0.2,0.3/0.4,0.5,0.6"])
def test_stock_operations_normalise_as_training_does(kind):
    images, symbolic = np.random.default_rng(0).integers(0, 256, (2, 5, 6, 3), np.uint8), keras.Input((5, 6, 3))
    stock = keras.Model(symbolic, preprocessing.normalise(symbolic, kind))
    np.testing.assert_allclose(stock(images), normalise(images, kind), rtol=1e-5, atol=2e-5)


@needs_litert
@pytest.mark.parametrize(
    ("task", "quantize"), [("detection", "int8"), pytest.param("calibration", "float16", marks=pytest.mark.slow)]
)
def test_quantising_shrinks_the_network_and_leaves_the_rest_in_float(run, exported, task, quantize):
    from ai_edge_litert.interpreter import Interpreter

    result = export(run(task), format="tflite", quantize=quantize)
    interpreter = Interpreter(result.output)
    largest = max(interpreter.get_tensor_details(), key=lambda tensor: (np.prod(tensor["shape"]), -tensor["index"]))
    assert largest["dtype"] == np.dtype(quantize)
    assert result.size_bytes < 0.8 * exported(task, "tflite").size_bytes
    assert 0 < result.mean_difference < 0.05
    scores = interpreter.get_signature_runner()(images=np.full((1, 40, 40, 3), 9, np.uint8))
    assert {value.dtype.name for value in scores.values()} <= {"float32", "int32"}


@pytest.mark.slow
@needs_litert
def test_the_command_prints_one_object_and_no_converter_noise(run, tmp_path):
    flags = {"output": tmp_path / "small.tflite", "quantize": "int8", "json": True, "trust_code": True}
    finished = cli("export", model_dir=run("orientation"), **flags)
    assert json.loads(finished.stdout)["format"] == "tflite"
    assert finished.stderr.splitlines() == ["Writing step 2 as tflite.", "Checking it in LiteRT."]


def test_an_export_that_disagrees_is_not_kept_and_the_earlier_one_is(run, tmp_path, monkeypatch):
    export(run("orientation"), output=tmp_path / "model")
    before, write = content(tmp_path), saved_model.write

    def write_other_weights(serving, path):
        serving.model.weights[-1].assign_add([0.01, -0.01])
        write(serving, path)

    monkeypatch.setattr(saved_model, "write", write_other_weights)
    with pytest.raises(TapewrightError, match="disagrees with the checkpoint") as failure:
        export(run("orientation"), output=tmp_path / "model")
    assert (failure.value.exit_status, content(tmp_path)) == (1, before)


def test_differences_overlook_only_what_rounding_can_cause():
    detection, boxes = Detection(Config(), ["a", "b"]), np.array([[0, 0, 0.2, 0.2], [0.5, 0.5, 1, 1], [0, 0, 1, 1]])
    found = {"boxes": boxes, "scores": np.array([0.9, 0.7, 0.05]), "labels": np.zeros(3), "num_boxes": 3}
    assert detection.difference(found, found | {"num_boxes": 2}) == 0
    assert detection.difference(found, found | {"boxes": boxes + 0.01}) == pytest.approx(0.01)
    assert detection.difference(found, found | {"labels": np.ones(3)}) > 0.5
    assert detection.difference(found, found | {"num_boxes": 0}) > 0.5
    assert np.isnan(detection.difference(found, found | {"boxes": boxes * np.nan}))
    orientation, down = Orientation(Config()), {"angle": 180, "sin_cos": np.array([0, -1])}
    assert orientation.difference(down, down | {"angle": -180}) == 0
    assert orientation.difference(down, down | {"angle": 90}) == pytest.approx(np.pi / 2)


@every_export
def test_no_export_holds_a_folder_of_this_machine(exported, tmp_path_factory, task, name):
    folders = (tmp_path_factory.getbasetemp().parent, Path(__file__).parents[3], sys.prefix, "/tapewright-")
    result = exported(task, name)
    for file in filter(Path.is_file, map(Path, [result.output, result.manifest, *Path(result.output).rglob("*")])):
        assert [folder for folder in folders if os.fsencode(folder) in file.read_bytes()] == [], file


def test_an_export_that_needs_shrunk_images_is_refused_until_that_is_accepted(run, tmp_path, capsys):
    blotches(tmp_path / "large", [(640, 640)])
    settings = {"examples": tmp_path / "large", "output": tmp_path / "model"}
    with pytest.raises(UsageError, match=r"(?s)short side of 160.*--accept=shrink_to"):
        export(run("detection"), **settings)
    assert not (tmp_path / "model").exists()
    assert export(run("detection"), **settings, accept="shrink_to").max_difference < 1e-4
    export(copy_with(run("classification"), tmp_path / "run", shrink_to=160), **settings)
    assert "Without --shrink_to=160, answers differ by" in capsys.readouterr().err


@pytest.mark.slow
def test_a_large_jpeg_that_is_decoded_as_the_manifest_says_gets_predicts_answer(run, tmp_path, capsys, monkeypatch):
    [photo] = blotches(tmp_path / "png", [(1450, 1603)])
    Image.open(photo).save(photo := tmp_path / "large.jpg")
    result = export(run("classification"), examples=photo, output=tmp_path / "model.keras")
    manifest, model = json.loads(Path(result.manifest).read_text()), keras.saving.load_model(result.output)
    [line] = predict(run("classification"), photo, scores="all").predictions
    wanted, scaled = [line["probabilities"][label] for label in manifest["class_names"]], Image.open(photo)
    scaled.draft("RGB", (manifest["decoded_side"],) * 2)
    as_told, whole = (
        np.abs(model(np.asarray(image)[None])["probabilities"][0] - wanted).max()
        for image in (scaled, Image.open(photo))
    )
    assert as_told < 1e-5 < whole
    logged = re.search(r"Without scaled decoding, answers differ by (\S+)", " ".join(capsys.readouterr().err.split()))
    assert float(logged[1]) == pytest.approx(whole, rel=0.1)
    monkeypatch.setattr(comparison, "UNSHRUNK_TOLERANCE", whole / 2)
    with pytest.raises(UsageError, match=r"(?s)draft.*--accept=shrink_to"):
        export(run("classification"), examples=photo, output=tmp_path / "refused.keras")


def test_a_detector_whose_data_has_gone_is_checked_on_images_in_which_it_finds_something(run, tmp_path):
    gone = dict.fromkeys(("train_data", "val_data"), str(tmp_path / "gone"))
    result = export(copy_with(run("dense_detection"), tmp_path / "run", **gone))
    kept = min(8, len(json.loads((tmp_path / "run" / "findings.json").read_text())["worst"]))
    assert (result.checked_on, result.examples) == ("generated images and the report's thumbnails", 8 + kept + 1)


def test_generated_images_stand_in_for_data_that_has_gone(run, tmp_path, capsys):
    gone = dict.fromkeys(("train_data", "val_data"), str(tmp_path / "gone"))
    folder = copy_with(run("classification"), tmp_path / "run", **gone)
    assert export(folder).checked_on == "generated images"
    assert f"{tmp_path}/gone: no such file" in capsys.readouterr().err
    blotches(tmp_path / "mine", [(20, 30)] * 2)
    assert export(folder, examples=tmp_path / "mine").checked_on == str(tmp_path / "mine")
    for quantize in ("int8", "float16") if "tflite" in AVAILABLE else ():
        with pytest.raises(UsageError, match="Name some with --examples"):
            export(folder, format="tflite", quantize=quantize)


def test_a_stored_loader_does_not_run_without_trust(run, tmp_path):
    (tmp_path / "loader.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\n")
    folder = copy_with(run("orientation"), tmp_path / "run", model="small_cnn", val_data=f"{tmp_path}/loader.py:load")
    with pytest.raises(UsageError, match=r"val_data: .*--trust_code"):
        export(folder, trust_code=False)
    assert not (tmp_path / "ran").exists()


@keras.saving.register_keras_serializable()
class Doubled(keras.layers.Layer):
    def call(self, inputs):
        return 2 * inputs


class InTensorFlow(Classification):
    def decode(self, outputs, images):
        return {"scores": tf.sigmoid(outputs)}


@pytest.mark.parametrize(
    ("task", "layer", "message"),
    [
        (Classification, Doubled, r"code of its own \(Doubled\)"),
        (Classification, lambda: keras.layers.Lambda(lambda x: 2 * x), r"code of its own \(lambda\)"),
        (InTensorFlow, keras.layers.ReLU, "Write them with keras.ops"),
    ],
)
def test_what_a_keras_file_cannot_hold_is_refused(tmp_path, task, layer, message):
    model = keras.Sequential([keras.Input((4, 4, 3)), keras.layers.Flatten(), layer()])
    with pytest.raises(UsageError, match=message):
        keras_file.write(Servable(task(Config(image_size=4)), model), tmp_path / "model.keras")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"format": "onnx"}, r"needs tf2onnx.*pip install '\.\[onnx\]'"),
        ({"format": "keras", "quantize": "int8"}, "--quantize is for TFLite and ONNX"),
        ({"format": "keras", "output": "model.onnx"}, "a name that ends in .keras"),
    ],
)
def test_mistakes_are_answered_before_the_run_is_opened(monkeypatch, settings, message):
    monkeypatch.setitem(sys.modules, "tf2onnx", None)
    with pytest.raises(UsageError, match=message):
        export("nowhere", **settings)
