"""TFLite, in built-in ops only."""

import copy
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from . import saved_model
from .serving import NETWORK_SCOPE, Runner, Serving


def write(serving: Serving, path: Path) -> None:
    if serving.quantize == "float16":
        serving = replace(serving, task=copy.copy(serving.task))
        vars(serving.task)["unrounded"] = _from_bits
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        saved_model.write(serving, Path(folder))
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        if serving.quantize:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
        if serving.quantize == "float16":
            converter.target_spec.supported_types = [tf.float16]
        path.write_bytes(_in_int8(converter, serving) if serving.quantize == "int8" else converter.convert())


def load(path: Path) -> Runner:
    run = Interpreter(model_content=path.read_bytes()).get_signature_runner()
    return lambda images: run(images=images)


def _from_bits(values: np.ndarray, outputs: tf.Tensor) -> tf.Tensor:
    """The converter rounds every float constant. It cannot fold these integers, since it does not know the zero."""
    zero = tf.minimum(tf.shape(outputs)[0], 0)
    return tf.bitcast(np.asarray(values, np.float32).view(np.int32) + zero, tf.float32)


def _in_int8(converter: tf.lite.TFLiteConverter, serving: Serving) -> bytes:
    """Only the network: eight bits cannot hold a pixel's place, a box or a small probability."""

    def samples() -> Iterator[list[np.ndarray]]:
        return ([image[None]] for image in serving.calibration_pictures)

    converter.representative_dataset = samples
    # The debugger is the converter's one public way to leave chosen operations in float.
    debugger = tf.lite.experimental.QuantizationDebugger(converter=converter, debug_dataset=samples)
    calibrated = Interpreter(model_content=debugger.calibrated_model)
    graphs = map(calibrated.get_tensor_details, range(calibrated.num_subgraphs()))
    names = [tensor["name"] for tensors in graphs for tensor in tensors]
    debugger.options.denylisted_nodes = [name for name in names if NETWORK_SCOPE not in name]
    return debugger.get_nondebug_quantized_model()
