"""ONNX."""

from pathlib import Path

import onnxruntime
import tf2onnx

from .serving import IMAGES, Runner, Serving

OPSET = 17


def write(serving: Serving, path: Path) -> None:
    model, _ = tf2onnx.convert.from_function(serving.function(), [IMAGES], opset=OPSET)
    path.write_bytes(model.SerializeToString())


def load(path: Path) -> Runner:
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda images: dict(zip(names, session.run(names, {"images": images}), strict=True))
