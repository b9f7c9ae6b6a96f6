import numpy as np
import pytest
import tensorflow as tf

from tapewright.models.detection.anchors import anchors
from tapewright.models.detection.boxes import decode
from tapewright.models.detection.nms import detect

SIZE, CLASSES, MAX_BOXES = 128, 3, 40


def run(outputs):
    return detect(outputs, anchors(SIZE, SIZE), score_threshold=0.5, iou_threshold=0.3, max_boxes=MAX_BOXES)


@pytest.fixture(scope="module")
def outputs():
    """Images with too many detections, with a few, and with none."""
    values = np.random.default_rng(0).normal(size=(3, len(anchors(SIZE, SIZE)), 5 + CLASSES)).astype("float32")
    values[..., 4] += np.float32([-2, 2.5, 20])[:, None]
    return values


def test_detections_equal_tensorflows_combined_suppression(outputs):
    boxes = decode(outputs[..., :4], anchors(SIZE, SIZE))[:, :, None]
    scores = tf.nn.softmax(outputs[..., 4:])[..., 1:]
    expected = tf.image.combined_non_max_suppression(boxes, scores, MAX_BOXES, MAX_BOXES, 0.3, 0.5)
    found = tf.function(run)(outputs)
    assert found.num_boxes[0] == MAX_BOXES and 0 < found.num_boxes[1] < MAX_BOXES and found.num_boxes[2] == 0
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_a_score_equal_to_the_threshold_is_kept():
    found = detect(
        tf.zeros((1, 1, 6)), tf.constant([[0, 0, 1.0, 1]]), score_threshold=0.5, iou_threshold=0, max_boxes=2
    )
    assert found.scores.numpy().tolist() == [[0.5, 0]]


def as_tflite(function, signature):
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    module = tf.Module()
    module.function = function
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function.get_concrete_function()], module)
    runner = litert.Interpreter(model_content=converter.convert()).get_signature_runner()
    return lambda values: runner(outputs=values)


def as_onnx(function, signature):
    tf2onnx, runtime = pytest.importorskip("tf2onnx"), pytest.importorskip("onnxruntime")
    session = runtime.InferenceSession(tf2onnx.convert.from_function(function, signature)[0].SerializeToString())
    names = [output.name for output in session.get_outputs()]
    return lambda values: dict(zip(names, session.run(None, {"outputs": values}), strict=True))


@pytest.mark.parametrize(
    ("convert", "batch"),
    [(as_tflite, 1), (as_tflite, None), (as_onnx, None), pytest.param(as_onnx, 1, marks=pytest.mark.slow)],
)
def test_converted_suppression_finds_the_same_boxes(outputs, convert, batch):
    signature = [tf.TensorSpec([batch, *outputs.shape[1:]], name="outputs")]
    converted = convert(tf.function(lambda outputs: run(outputs)._asdict(), input_signature=signature), signature)
    for values in np.split(outputs, 3) if batch else [outputs, outputs[:1]]:
        found = converted(values)
        for name, expected in run(values)._asdict().items():
            assert found[name].shape == expected.shape
            np.testing.assert_allclose(found[name], expected, atol=1e-5)
