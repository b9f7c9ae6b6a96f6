"""TFLite, in built-in ops only."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from ...tasks.serving.hooks import ROUNDS_CONSTANTS
from ...tasks.serving.preprocessing import IN_INTEGERS
from . import int8, saved_model
from .serving import Runner, Servable, switched


def write(servable: Servable, path: Path) -> dict[str, Any]:
    """Writes the file. Returns for the manifest how to read any outputs that are quantised."""
    integers = servable.quantize == "int8" and bool(servable.input_size)
    path.write_bytes(content := converted(servable, path.parent, integers=integers))
    return {"output_scales": _scales(Interpreter(model_content=content).get_signature_runner())} if integers else {}


def converted(servable: Servable, scratch: Path, *, integers: bool = False) -> bytes:
    halves = servable.quantize == "float16"
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        with switched(ROUNDS_CONSTANTS, halves), switched(IN_INTEGERS, integers):
            saved_model.write(servable, Path(folder))
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        if halves:
            converter.optimizations, converter.target_spec.supported_types = [tf.lite.Optimize.DEFAULT], [tf.float16]
        content = converter.convert()
    if servable.quantize == "int8":
        return int8.quantised(content, servable.calibration_pictures, integers=integers)
    return content


def load(path: Path) -> Runner:
    run = Interpreter(model_content=path.read_bytes()).get_signature_runner()
    scales = _scales(run)

    def real(name: str, values: np.ndarray) -> np.ndarray:
        return (values - float(scales[name]["zero_point"])) * scales[name]["scale"] if name in scales else values

    return lambda images: {name: real(name, values) for name, values in run(images=images).items()}


def _scales(run: Any) -> dict[str, dict[str, Any]]:
    pairs = {name: details["quantization"] for name, details in run.get_output_details().items()}
    return {name: {"scale": scale, "zero_point": zero} for name, (scale, zero) in pairs.items() if scale}
