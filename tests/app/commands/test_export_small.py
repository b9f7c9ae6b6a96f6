"""Exports for small runtimes: quantised, of fixed shapes, and without NMS. Each is run as its user would run it."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers
from PIL import Image
from trained_runs import blotches, predict, trained_run

import tapewright
from tapewright.commands.export import FORMATS, comparison, examples
from tapewright.commands.export.serving import Servable, switched
from tapewright.config import Config
from tapewright.errors import TapewrightError, UsageError
from tapewright.tasks import Classification
from tapewright.tasks.serving.preprocessing import FIXED_SHAPES

Interpreter = pytest.importorskip("ai_edge_litert.interpreter", reason="needs the extra litert").Interpreter
onnx, onnxruntime = (pytest.importorskip(name, reason="needs the extra onnx") for name in ("onnx", "onnxruntime"))
pytestmark = pytest.mark.xdist_group("trained_runs")

UNFIXED_IN_TFLITE = {"SHAPE", "WHILE", "IF", "RANGE", "FILL", "WHERE"}
UNFIXED_IN_ONNX = {"Shape", "Loop", "If", "Range", "NonZero"}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return lambda name: trained_run(name, tmp_path_factory.getbasetemp())


@pytest.fixture(autouse=True)
def few_examples(monkeypatch):
    monkeypatch.setattr(examples, "CHECKED_IF_QUANTISED", 16)
    monkeypatch.setattr(examples, "CALIBRATED", 32)


def export(run, **settings):
    return tapewright.export(model_dir=run, trust_code=True, **settings)


def answers(path, image):
    """Returns an export's outputs for one image, in real numbers."""
    if str(path).endswith(".onnx"):
        session = onnxruntime.InferenceSession(path)
        return {out.name: session.run([out.name], {"images": image[None]})[0][0] for out in session.get_outputs()}
    runner = Interpreter(str(path)).get_signature_runner()
    found = {name: values[0] for name, values in runner(images=image[None]).items()}
    for name, details in runner.get_output_details().items():
        scale, zero = details["quantization"]
        found[name] = scale * (found[name].astype(int) - zero) if scale else found[name]
    return found


def picture(folder, size):
    return np.asarray(Image.open(blotches(folder, [size])[0]))


def error_in_int8(model, path, size):
    """Exports a classifier of 8×8 images, and returns the mean error of its probabilities on other images."""
    pictures = np.random.default_rng(0).integers(0, 256, (96, 8, 8, 3), np.uint8)
    task = Classification(Config(image_size=8, normalize="symmetric", eval_crop=1))
    with switched(FIXED_SHAPES, size):
        FORMATS[path.suffix[1:]].code().write(Servable(task, model, "int8", pictures[:64], size), path)
    expected = np.asarray(keras.ops.softmax(model(pictures[64:] / 127.5 - 1)))
    assert expected.std(0).mean() > 0.05
    return np.abs([answers(path, image)["probabilities"] for image in pictures[64:]] - expected).mean()


def fixed_ops(path):
    """Returns the kinds of an export's ops, having checked that no shape is left open."""
    if path.endswith(".onnx"):
        graph = onnx.shape_inference.infer_shapes(onnx.load(path), strict_mode=True).graph
        values = [*graph.input, *graph.value_info, *graph.output]
        assert all(size.dim_value > 0 for value in values for size in value.type.tensor_type.shape.dim)
        return {node.op_type for node in graph.node}
    interpreter = Interpreter(path)
    assert not any(-1 in tensor["shape_signature"] for tensor in interpreter.get_tensor_details())
    return {op["op_name"] for op in interpreter._get_ops_details()}


@pytest.mark.parametrize(
    ("task", "name"),
    [
        slow("classification", "onnx"),
        slow("classification", "tflite"),
        slow("regression", "onnx"),
        slow("multilabel", "tflite"),
    ],
)
def test_a_fixed_export_of_another_size_resizes_as_predict_does(run, tmp_path, task, name):
    result, image = export(run(task), format=name, input_size="37x29"), picture(tmp_path, (37, 29))
    (line,) = predict(run(task), tmp_path, **({} if task == "regression" else {"scores": "all"})).predictions
    key = "values" if task == "regression" else "probabilities"
    np.testing.assert_allclose(answers(result.output, image)[key], list(line[key].values()), rtol=1e-4, atol=1e-4)
    assert not fixed_ops(result.output) & (UNFIXED_IN_ONNX | UNFIXED_IN_TFLITE)
    assert result.output.endswith(f"model-37x29.{name}")


@pytest.mark.parametrize(
    ("task", "size", "outputs"),
    [
        ("classification", (10, 14), {"probabilities": "uint8"}),
        slow("regression", (10, 14), {"values": "int16"}),
        slow("classification", (40, 33), {"probabilities": "uint8"}),
        slow("regression", (40, 33), {"values": "int16"}),
        slow("multilabel", (10, 14), {"probabilities": "uint8", "tags": "int32"}),
        slow("dense_detection", (32, 32), {"boxes": "uint8", "scores": "uint8"}),
        slow("dense_detection", (48, 64), {"boxes": "uint8", "scores": "uint8"}),
        slow("detection", (100, 128), {"boxes": "uint8", "scores": "uint8"}),
    ],
)
def test_int8_of_a_fixed_size_is_integer_throughout(run, task, size, outputs):
    result = export(run(task), format="tflite", quantize="int8", input_size=size, nms="boxes" not in outputs)
    interpreter, manifest = Interpreter(result.output), json.loads(Path(result.manifest).read_text())
    assert all(
        np.issubdtype(tensor["dtype"], np.integer)
        for tensor in interpreter.get_tensor_details()
        if tensor["dtype"] != np.bool_
    )
    (images,) = interpreter.get_input_details()
    assert (
        (images["dtype"], list(images["shape"])) == (np.uint8, [1, *size, 3]) == (np.uint8, manifest["input"]["shape"])
    )
    found = interpreter.get_output_details()
    assert {out["name"]: out["dtype"].__name__ for out in found} == outputs
    scales = {name: (pair["scale"], pair["zero_point"]) for name, pair in manifest["output_scales"].items()}
    assert scales == {out["name"]: out["quantization"] for out in found if out["name"] != "tags"}
    ops = fixed_ops(result.output)
    assert not ops & UNFIXED_IN_TFLITE
    assert ("RESIZE_BILINEAR" in ops) == (list(size) != manifest["image_size"] and task != "detection")
    assert 0 < result.mean_difference < 0.05


@pytest.mark.parametrize("name", ["tflite", slow("onnx"), slow("keras"), slow("saved_model")])
def test_at_the_models_size_the_caller_resizes_as_the_description_says(run, tmp_path, name):
    result = export(run("classification"), format=name, input_size="10x14")
    assert "cover 12×18, keeping its shape, and cut out the central 10×14" in result.input
    assert json.loads(Path(result.manifest).read_text())["description"] == result.input
    if name in ("tflite", "onnx"):
        image = picture(tmp_path, (12, 18))
        (line,) = predict(run("classification"), tmp_path, scores="all").predictions
        found = answers(result.output, image[1:11, 2:16].copy())["probabilities"]
        np.testing.assert_allclose(found, list(line["probabilities"].values()), atol=1e-5)


def suppressed(boxes, scores, most, overlap):
    """Greedy NMS within each class. Returns the (candidate, class) of each box that stays."""
    kept = []
    for at, label in zip(*np.unravel_index(np.argsort(-scores, None), scores.shape), strict=True):
        others = boxes[[other for other, its in kept if its == label]]
        shared = np.prod(np.maximum(np.minimum(others, boxes[at])[:, 2:] - np.maximum(others, boxes[at])[:, :2], 0), 1)
        areas = np.prod(others[:, 2:] - others[:, :2], 1) + np.prod(boxes[at, 2:] - boxes[at, :2])
        if len(kept) < most and (shared <= overlap * (areas - shared)).all():
            kept.append((at, label))
    return tuple(np.transpose(kept))


@pytest.mark.parametrize(
    ("task", "name", "size"),
    [
        ("detection", "onnx", (128, 128)),
        slow("detection", "tflite", None),
        slow("dense_detection", "onnx", None),
        slow("dense_detection", "tflite", (50, 64)),
    ],
)
def test_the_callers_own_nms_gives_predicts_boxes(run, tmp_path, task, name, size):
    result, image = export(run(task), format=name, nms=False, input_size=size), picture(tmp_path, size or (128, 128))
    found, manifest = answers(result.output, image), json.loads(Path(result.manifest).read_text())
    at, labels = suppressed(found["boxes"], found["scores"], 7, manifest["iou_threshold"])
    (line,) = predict(run(task), tmp_path, score_threshold=0).predictions
    np.testing.assert_allclose(found["scores"][at, labels], line["scores"], atol=1e-4)
    np.testing.assert_allclose((found["boxes"][at] * (image.shape[:2] * 2))[:, [1, 0, 3, 2]], line["boxes"], atol=0.02)
    assert manifest["nms"] is False
    assert not (size and fixed_ops(result.output) & (UNFIXED_IN_ONNX | UNFIXED_IN_TFLITE))


@pytest.mark.parametrize(
    ("task", "quantize", "size"),
    [
        ("classification", "float16", None),
        ("classification", "int8", None),
        slow("regression", "int8", None),
        slow("multilabel", "int8", None),
        slow("orientation", "int8", None),
        slow("detection", "int8", None),
        slow("dense_detection", "int8", None),
        slow("dense_detection", "int8", 32),
        slow("dense_detection", "float16", 32),
    ],
)
def test_onnx_holds_its_kernels_quantised(run, task, quantize, size):
    result = export(run(task), format="onnx", quantize=quantize, input_size=size)
    model = onnx.load(result.output)
    onnx.checker.check_model(model)
    makers = {node.output[0]: node for node in model.graph.node}
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    kernels = [stored[makers[node.input[1]].input[0]] for node in model.graph.node if node.op_type == "Conv"]
    assert {kernel.dtype.name for kernel in kernels} == {"uint8" if quantize == "int8" else quantize}
    assert 0 < result.mean_difference < (0.05 if quantize == "int8" else 0.002)


@pytest.mark.parametrize("activation", ["hard_silu", slow("silu"), slow("relu")])
def test_one_huge_channel_does_not_drown_the_others(tmp_path, activation):
    """With one scale for all channels, the others would have a level or two each."""
    keras.utils.set_random_seed(0)
    images, wide, depthwise = (
        keras.Input((8, 8, 3)),
        layers.Conv2D(8, 3, activation=activation),
        layers.DepthwiseConv2D(3),
    )
    x = depthwise(wide(images))
    x = x * layers.Conv2D(8, 1, activation="hard_sigmoid")(layers.GlobalAveragePooling2D(keepdims=True)(x))
    model = keras.Model(images, layers.Dense(4)(layers.Flatten()(x)) * 20)
    factors = np.array([300, *[3] * 7], np.float32)
    wide.kernel.assign(wide.kernel * factors)
    depthwise.kernel.assign(depthwise.kernel / factors[:, None])
    assert error_in_int8(model, tmp_path / "model.tflite", (8, 8)) < 0.015


@pytest.mark.parametrize(("name", "size"), [("tflite", (8, 8)), slow("tflite", None), slow("onnx", None)])
def test_a_users_own_layers_are_rounded_and_keep_their_answers(tmp_path, name, size):
    """A transposed and a grouped convolution, and a sigmoid that is joined with larger values."""
    keras.utils.set_random_seed(0)
    images = keras.Input((8, 8, 3))
    x = layers.Conv2D(64, 5, 2, "same")(images)
    x = layers.Conv2D(128, 5, padding="same", groups=2)(x)
    x = layers.Conv2DTranspose(64, 3, 2, "same", activation="relu", bias_initializer="he_normal")(x)
    x = layers.Concatenate()([layers.Conv2D(2, 1, activation="sigmoid")(x), 20 * layers.Conv2D(2, 1)(x)])
    model = keras.Model(images, layers.Dense(4)(layers.Flatten()(x)))
    head, noise = model.layers[-1], np.random.default_rng(1).uniform(-1, 1, (64, 8, 8, 3))
    head.bias.assign(-np.mean(model(noise), 0))  # Or one class would always win.
    assert error_in_int8(model, path := tmp_path / f"model.{name}", size) < 0.015
    assert path.stat().st_size < 1.35 * model.count_params()


@pytest.mark.slow
@pytest.mark.parametrize("size", [(32, 32), (40, 56)])
def test_integer_masks_are_predicts(tmp_path, size):
    settings = {"task": "segmentation", "model": "small_cnn", "image_size": 32, "batch_size": 8, "learning_rate": 0.01}
    tapewright.train(model_dir=tmp_path / "run", train_data="synthetic", train_for=100, **settings)
    result = export(tmp_path / "run", format="tflite", quantize="int8", input_size=size)
    assert not any(tensor["dtype"] == np.float32 for tensor in Interpreter(result.output).get_tensor_details())
    assert not fixed_ops(result.output) & UNFIXED_IN_TFLITE
    image = picture(tmp_path / "pictures", size)
    predict(tmp_path / "run", tmp_path / "pictures", output=tmp_path / "masks")
    assert np.mean(answers(result.output, image)["mask"] == Image.open(tmp_path / "masks/000.png")) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(("name", "size"), [("tflite", None), ("tflite", (8, 8)), ("onnx", None)])
def test_a_transformers_layers_survive_int8(tmp_path, name, size):
    keras.utils.set_random_seed(0)
    images = keras.Input((8, 8, 3))
    x = layers.Reshape((16, 16))(layers.Conv2D(16, 2, 2)(images))
    x += layers.MultiHeadAttention(2, 8)(*[layers.LayerNormalization()(x)] * 2)
    x += layers.Dense(16)(layers.Dense(32, "gelu")(layers.LayerNormalization()(x)))
    model = keras.Model(images, layers.Dense(4)(x[:, 0]))
    assert error_in_int8(model, tmp_path / f"model.{name}", size) < (0.02 if size else 0.01)


def test_lost_accuracy_is_refused_until_it_is_accepted():
    task, rows = Classification(Config()), lambda *values: {"probabilities": np.array(values)}
    assert task.accuracy_lost(rows(0.6, 0.3, 0.1), rows(0.4, 0.5, 0.1)) == pytest.approx(0.3)
    assert task.accuracy_lost(rows(0.6, 0.3, 0.1), rows(0.9, 0.0, 0.1)) == 0
    gaps = comparison.Gaps(np.array([0.05]), 0.03)
    with pytest.raises(TapewrightError, match=r"about 0.03 lower.*not kept.*--accept=quantize"):
        comparison.require_agreement(gaps, "int8", "photos", ())
    comparison.require_agreement(gaps, "int8", "photos", ("quantize",))
    with pytest.raises(TapewrightError, match="difference is nan"):
        comparison.require_agreement(comparison.Gaps(np.array([np.nan]), None), "int8", "photos", ("quantize",))


@pytest.mark.parametrize(
    ("task", "settings", "message"),
    [
        ("classification", {"nms": False}, "--nonms is for detectors"),
        ("detection", {"nms": False, "score_threshold": 0.5}, "--score_threshold has no effect"),
        slow("dense_detection", {"quantize": "int8", "input_size": 32}, "Add --nonms"),
        slow("orientation", {"quantize": "int8", "input_size": 12}, "needs .* in floats. Leave out --input_size"),
    ],
)
def test_what_cannot_be_made_is_refused(run, tmp_path, task, settings, message):
    with pytest.raises(UsageError, match=message):
        export(run(task), output=tmp_path / "model.tflite", **settings)
    assert not (tmp_path / "model.tflite").exists()
