"""An ONNX file, with the class names in its metadata."""

import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import tf2onnx
import tf2onnx.handler
from tf2onnx.tflite_handlers.tfl_nn import TflTransposeConv

from .inputs import describe
from .serving import Runner, Servable

OPSET = 17
LAYERS = ("Conv", "ConvTranspose", "MatMul", "Gemm")


def write(servable: Servable, path: Path) -> None:
    function = servable.function()
    if servable.quantize == "int8":
        model = _in_int8(servable, path.with_suffix(".tflite"))
    else:
        model, _ = tf2onnx.convert.from_function(function, [servable.images], opset=OPSET)
    if servable.quantize == "float16":
        _halve_kernels(model.graph)
    _set_dimensions(model.graph.input[0], ["batch", "height", "width", 3])
    traced = function.get_concrete_function().structured_outputs
    for output in model.graph.output:
        if (shape := traced[output.name].shape).rank:
            further = [size or f"{output.name}_{axis}" for axis, size in enumerate(shape[1:], 1)]
            _set_dimensions(output, [shape[0] or "batch", *further])
    facts = {"class_names": servable.task.class_names, **servable.task.export_facts()}
    onnx.helper.set_model_props(model, {name: json.dumps(value) for name, value in facts.items()})
    model.doc_string = describe(servable.task, servable.input_size)
    path.write_bytes(model.SerializeToString())


def _in_int8(servable: Servable, scratch: Path) -> onnx.ModelProto:
    """Returns the quantised TFLite file's graph in ONNX's QDQ form, so that one quantiser serves both."""
    from .tflite_file import converted

    scratch.write_bytes(converted(servable, scratch.parent))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"\s*Warning: tf.lite.Interpreter is deprecated")
        model, _ = tf2onnx.convert.from_tflite(str(scratch), opset=OPSET)
    # All become unsigned. On x86, ONNX Runtime fuses few signed activations, and without VNNI signed kernels overflow.
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.INT8:
            unsigned = onnx.numpy_helper.to_array(tensor).astype(np.int16) + 128
            tensor.CopyFrom(onnx.numpy_helper.from_array(np.asarray(unsigned, np.uint8), tensor.name))
    return model


def _halve_kernels(graph: onnx.GraphProto) -> None:
    """Stores the network's kernels in float16. A runtime widens them again as it loads the file."""
    kernels = {node.input[1] for node in graph.node if node.op_type in LAYERS}
    for tensor in graph.initializer:
        if (name := tensor.name) in kernels and tensor.data_type == onnx.TensorProto.FLOAT:
            halved = onnx.numpy_helper.to_array(tensor).astype(np.float16)
            tensor.CopyFrom(onnx.numpy_helper.from_array(halved, f"{name}_float16"))
            graph.node.insert(0, onnx.helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT))


def _set_dimensions(value: onnx.ValueInfoProto, dimensions: Sequence[int | str]) -> None:
    """Names the open dimensions, which the converter calls `unk__N`. A size that it worked out stays."""
    found = [dimension.dim_value for dimension in value.type.tensor_type.shape.dim] or [0] * len(dimensions)
    shape = [size if size > 0 else name for size, name in zip(found, dimensions, strict=True)]
    value.type.CopyFrom(onnx.helper.make_tensor_type_proto(value.type.tensor_type.elem_type, shape))


@tf2onnx.handler.tf_op("Erfc")
class _Erfc:
    """Converts this op of TensorFlow's GELU, which ONNX lacks, as 1 - erf."""

    @classmethod
    def version_9(cls, graph: Any, node: Any, **_: Any) -> None:
        erf = graph.make_node("Erf", list(node.input))
        one = graph.make_const(tf2onnx.utils.make_name("one"), np.float32(1))
        node.type = "Sub"
        graph.replace_inputs(node, [one.output[0], erf.output[0]])


@tf2onnx.handler.tf_op("TFL_GELU")
class _Gelu:
    """Converts TFLite's GELU, which opset 17 lacks, as x × (1 + erf(x / √2)) / 2, even where it was approximated."""

    @classmethod
    def version_9(cls, graph: Any, node: Any, **_: Any) -> None:
        gate = node.input[0]
        for kind, *numbers in (("Mul", 0.5**0.5), ("Erf",), ("Add", 1), ("Mul", 0.5)):
            constants = [graph.make_const(tf2onnx.utils.make_name("gelu"), np.float32(n)).output[0] for n in numbers]
            gate = graph.make_node(kind, [gate, *constants]).output[0]
        node.type = "Mul"
        node.attr.clear()
        graph.replace_inputs(node, [node.input[0], gate])


@tf2onnx.handler.tfl_op("TFL_TRANSPOSE_CONV", tf_op="Conv2DBackpropInput")
class _TransposedConvolution:
    """Adds the bias, which the converter's own handler drops."""

    @classmethod
    def to_tf(cls, graph: Any, node: Any, **_: Any) -> None:
        TflTransposeConv.to_tf(graph, node)
        if bias := node.input[3:]:
            graph.replace_inputs(node, node.input[:3])
            graph.insert_node_on_output(graph.make_node("Add", [node.output[0], *bias]), node.output[0])


def load(path: Path) -> Runner:
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda images: dict(zip(names, session.run(names, {"images": images}), strict=True))
