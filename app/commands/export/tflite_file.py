"""TFLite, in built-in ops only."""

import contextvars
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from ...tasks.serving.hooks import ROUNDS_CONSTANTS
from . import saved_model
from .serving import NETWORK_SCOPE, Runner, Servable


def write(servable: Servable, path: Path) -> None:
    tracing = contextvars.copy_context()
    tracing.run(ROUNDS_CONSTANTS.set, servable.quantize == "float16")
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        tracing.run(saved_model.write, servable, Path(folder))
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        if servable.quantize:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
        if servable.quantize == "float16":
            converter.target_spec.supported_types = [tf.float16]
        path.write_bytes(_in_int8(converter, servable) if servable.quantize == "int8" else converter.convert())


def load(path: Path) -> Runner:
    run = Interpreter(model_content=path.read_bytes()).get_signature_runner()
    return lambda images: run(images=images)


def _in_int8(converter: tf.lite.TFLiteConverter, servable: Servable) -> bytes:
    """Quantises only the network: eight bits cannot hold a pixel's place, a box or a small probability."""

    def samples() -> Iterator[list[np.ndarray]]:
        return ([image[None]] for image in servable.calibration_pictures)

    converter.representative_dataset = samples
    # The debugger is the converter's one public way to leave chosen operations in float.
    debugger = tf.lite.experimental.QuantizationDebugger(converter=converter, debug_dataset=samples)
    calibrated = Interpreter(model_content=debugger.calibrated_model)
    graphs = map(calibrated.get_tensor_details, range(calibrated.num_subgraphs()))
    names = [tensor["name"] for tensors in graphs for tensor in tensors]
    debugger.options.denylisted_nodes = [name for name in names if NETWORK_SCOPE not in name]
    return debugger.get_nondebug_quantized_model()
