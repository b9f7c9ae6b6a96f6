"""Quantises a float TFLite file to int8, for TFLite and for ONNX.

The converters' own quantisers give each activation the range of its largest channel, which costs small networks many
points of accuracy. Here calibration keeps each channel's range, `equalising` evens them out, and `rounding` follows.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from ....errors import UsageError
from ..serving import NETWORK_SCOPE
from .equalising import equalise
from .graph import Graph, Op, Tensor
from .kinds import DELICATE, VERSIONS, WIDE_VERSIONS, is_weighted
from .rounding import round_graph

UNEVEN = 4  # An output needs over eight bits if its range is this many times that of one of its columns.


def quantised(content: bytes, pictures: Iterable[np.ndarray], *, integers: bool = False) -> bytes:
    """Returns the file with its network in int8, calibrated on the pictures. With `integers`, no float is left."""
    graph = Graph(content)
    graph.ops = [_as_product(op) for op in graph.ops]
    (_choose_all if integers else _choose_network)(graph)
    _calibrate(graph, content, pictures)
    for tensor in graph.outputs.values():
        for op in _needing_more_bits(graph, tensor):
            op.bits = 16 if integers else 0
    equalise(graph)
    round_graph(graph, integers)
    return graph.finish()


def _as_product(op: Op) -> Op:
    """Returns a square, a negation, or a division by a constant, as a product, which has an integer kernel."""
    if op.writes and op.kind == "SQUARE":
        return Op.of("MUL", op.inputs * 2, op.outputs[0], schema.MulOptionsT(), 0)
    if not op.writes or not (op.kind == "NEG" or (op.kind == "DIV" and op.inputs[1].data is not None)):
        return op
    factor, options = -1 if op.kind == "NEG" else 1 / op.inputs[1].data, schema.MulOptionsT()
    options.fusedActivationFunction = getattr(op.stored.builtinOptions, "fusedActivationFunction", 0)
    return Op.of("MUL", [op.inputs[0], Tensor.of(np.asarray(factor, np.float32))], op.outputs[0], options, 0)


def _choose_network(graph: Graph) -> None:
    """Marks the network's layers and what joins them. Eight bits cannot hold a pixel's place or a small probability."""
    layers = {op for op in graph.ops if is_weighted(op) and NETWORK_SCOPE in op.outputs[0].name}
    between, rounded = graph.upstream(layers), set[Tensor]()
    for op in graph.ops:
        if rounded and op in between and is_weighted(op):  # A grouped convolution loses its scope.
            layers.add(op)
        can_follow = op in between and op.kind in VERSIONS and op.kind not in DELICATE
        if op in layers or (can_follow and op.reads and rounded.issuperset(op.reads)):
            op.bits = 8
            rounded.update(op.writes)
    wanted = set[Tensor]()
    for op in reversed(graph.ops):  # What only float ops read, such as a layer norm's mean, need not be rounded.
        op.bits = op.bits if op in layers or wanted.intersection(op.writes) else 0
        wanted.update(op.reads if op.bits else ())


def _choose_all(graph: Graph) -> None:
    """Marks every op that has to do with floats, or raises if one has no integer kernel."""
    for op in graph.ops:
        ends = op.inputs[:1] + op.outputs
        if op.kind == "CAST" and {tensor.dtype for tensor in ends} == {"uint8", "float32"}:  # Pixels.
            op.kind, op.version, op.stored = "QUANTIZE", 1, schema.OperatorT()
            for tensor in ends:
                tensor.scale, tensor.zero = 1.0, 0 if tensor.dtype == "uint8" else -128
        op.bits = 8 if op.reads or op.writes else 0
    if missing := sorted({op.kind for op in graph.ops if op.bits and op.kind not in VERSIONS}):
        raise UsageError(
            f"With --input_size an int8 TFLite file is integer throughout, and this model or task needs "
            f"{', '.join(missing)} in floats. Leave out --input_size, which keeps those in float32, or use "
            "--quantize=float16."
        )


def _calibrate(graph: Graph, content: bytes, pictures: Iterable[np.ndarray]) -> None:
    """Runs the float file, and notes what each tensor of the marked ops holds."""
    interpreter = Interpreter(
        model_content=content,
        experimental_preserve_all_tensors=True,
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,  # A delegate hides its tensors.
    )
    run, places = interpreter.get_signature_runner(), {tensor: at for at, tensor in enumerate(graph.tensors)}
    seen: dict[Tensor, list[Any]] = {tensor: [] for op in graph.ops if op.bits for tensor in op.reads + op.writes}
    for picture in pictures:
        run(images=picture[None])
        for tensor, rows in seen.items():
            values = np.atleast_1d(interpreter.get_tensor(places[tensor]))
            values = values.reshape(-1, values.shape[-1])
            rows.append(np.stack([values.min(0), values.max(0), values.mean(0)]))
    for tensor, rows in seen.items():
        if len({row.shape for row in rows}) > 1:  # Its last axis follows the image's size, so it has no channels.
            rows = [[[low.min()], [high.max()], [mean.mean()]] for low, high, mean in rows]
        tensor.low, tensor.high, means = np.stack(rows, 1)
        tensor.mean = means.mean(0)


def _needing_more_bits(graph: Graph, output: Tensor) -> list[Op]:
    """Returns the ops from the last layer to an output whose columns are too unlike for one scale, as numbers are."""
    spans = output.high.max(0) - output.low.min(0)
    if len(output.shape) != 2 or output.high.max(initial=0) - output.low.min(initial=0) <= UNEVEN * spans.min():
        return []
    found, wanted = [], {output}
    for op in reversed(graph.ops):
        if op.bits and op.kind in WIDE_VERSIONS and wanted.intersection(op.outputs):
            found.append(op)
            wanted.update(() if is_weighted(op) else op.reads)
    return found
