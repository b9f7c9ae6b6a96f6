"""Gives the channels of each activation a like range, without changing what the network computes.

An activation has one scale, so a few large channels leave the others only a few of its 256 levels. That is what ruins
MobileNets and EfficientNets. Each channel is divided by a factor in the layers that write it, and multiplied back in
those that read it (cross-layer equalisation: Nagel et al. 2019), here by the ranges that calibration saw.
"""

from dataclasses import replace

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from .graph import Graph, Op, Tensor, joined
from .kinds import SIGMOID_REACH, is_weighted

# Channels keep their places through these, and a positive factor passes.
CARRYING = ("RELU", "LEAKY_RELU", "PAD", "MAX_POOL_2D", "AVERAGE_POOL_2D", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
# At a strength of 1 each channel fills the range. Of a small map calibration sees few values, so it needs more room.
PLACES, STRENGTHS = (16, 256), (0.5, 1.0)
SMALLEST_SHARE = 1 / 256  # Of the largest channel. One that slept through calibration may wake.


def equalise(graph: Graph) -> None:
    _separate_gates(graph)
    _separate_shortcuts(graph)
    born = {tensor: at for at, op in enumerate(graph.ops) for tensor in op.outputs}
    excitations = [op for op in graph.ops if _excites(graph, op)]
    links, pinned = [], {*graph.inputs.values(), *graph.outputs.values()}
    for op in graph.ops:
        if op in excitations:
            continue
        if op.bits and is_weighted(op):
            free = [op.inputs[0]] * _reads_channels(op) + op.outputs * op.keeps_scale
            links += [[tensor] for tensor in free]
        else:
            links.append(free := _carried(op, born) if op.bits else [])
        touched = op.reads + op.writes
        pinned.update(tensor for tensor in touched if touched.count(tensor) > free.count(tensor))
    factors: dict[Tensor, np.ndarray] = {}
    for group in joined(links):
        if group and pinned.isdisjoint(group):
            factors |= dict.fromkeys(group, _factors(group))
    for op in excitations:
        factors[op.outputs[0]] = np.multiply(*(factors.get(tensor, np.ones(1)) for tensor in op.reads))
    for tensor, factor in factors.items():
        tensor.low, tensor.high, tensor.mean = tensor.low / factor, tensor.high / factor, tensor.mean / factor
    for op in filter(is_weighted, graph.ops):
        _rescale(op, factors.get(op.inputs[0], np.ones(1)), factors.get(op.outputs[0], np.ones(1)))


def _separate_gates(graph: Graph) -> None:
    """Writes each swish and hard swish as x × gate(x), with a 1×1 depthwise convolution before the gate.

    No factor passes through a gate. That convolution takes it out for the gate alone, and x keeps it.
    """
    ops = []
    for op in graph.ops:
        if not op.bits or op.kind not in ("HARD_SWISH", "LOGISTIC") or len((x := op.inputs[0]).shape) != 4:
            ops.append(op)
            continue
        readers = graph.readers(x)
        if op.kind == "HARD_SWISH":  # The gate's range is 0 to 1, so rounding to it does the clipping.
            gate = replace(x, low=np.zeros_like(x.low), high=np.ones_like(x.high))
            product = Op.of("MUL", [x, gate], op.outputs[0], schema.MulOptionsT(), op.bits)
            ops += [_line(x, 1 / 6, 0.5, gate), product]
            x.low = np.maximum(x.low, -3) if readers == [op] else x.low
        elif len(readers) == 2 and readers[1].kind == "MUL" and op.outputs[0] in readers[1].inputs:
            op.inputs = [replace(x)]
            ops += [_line(x, 1, 0, op.inputs[0]), op]
            x.low = np.maximum(x.low, -SIGMOID_REACH)
        else:
            ops.append(op)
    graph.ops = ops


def _separate_shortcuts(graph: Graph) -> None:
    """Lets a swish that feeds a residual sum keep factors of its own. MobileNetV3's stem does, and needs them most."""
    gated, ops = {op.outputs[0] for op in graph.ops if op.bits and op.kind == "MUL" and len(op.reads) == 2}, []
    for op in graph.ops:
        for at, x in enumerate(op.inputs):
            if op.bits and op.kind == "ADD" and x in gated and len(x.shape) == 4 and graph.readers(x) != [op]:
                op.inputs[at] = replace(x)
                ops.append(_line(x, 1, 0, op.inputs[at]))
        ops.append(op)
    graph.ops = ops


def _line(x: Tensor, slope: float, offset: float, output: Tensor) -> Op:
    """Returns slope × x + offset, as a layer into which each channel's factors can go."""
    options = schema.DepthwiseConv2DOptionsT()
    options.padding, options.strideH, options.strideW, options.depthMultiplier = schema.Padding.VALID, 1, 1, 1
    kernel, bias = np.full((1, 1, 1, x.channels), slope, np.float32), np.full(x.channels, offset, np.float32)
    return Op.of("DEPTHWISE_CONV_2D", [x, Tensor.of(kernel), Tensor.of(bias)], output, options, 8)


def _excites(graph: Graph, op: Op) -> bool:
    """Returns whether the op scales a map by a gate for each channel, and only layers read the product.

    The map and the gates, which may all be tiny, can then have factors of their own.
    """
    if not (op.bits and op.kind == "MUL" and len(op.reads) == 2 and op.reads[0].shape != op.reads[1].shape):
        return False
    readers, alike = graph.readers(product := op.outputs[0]), op.reads[0].channels == op.reads[1].channels
    absorbed = all(reader.bits and is_weighted(reader) and _reads_channels(reader) for reader in readers)
    return alike and absorbed and op.keeps_scale and product not in graph.outputs.values()


def _reads_channels(op: Op) -> bool:
    """Returns whether the kernel's last axis runs over the input's channels, as it does unless there are groups."""
    return op.inputs[1].shape[-1] == op.inputs[0].channels


def _carried(op: Op, born: dict[Tensor, int]) -> list[Tensor]:
    """Returns the op's inputs and output that may share one factor for each channel."""
    reads = op.reads
    if op.kind == "MUL":  # The later input is the gate.
        reads = sorted(reads, key=lambda tensor: born.get(tensor, -1))[:1]
    elif op.kind == "MEAN":
        axes, rank = op.inputs[1].data, len(op.inputs[0].shape)
        reads = reads if axes is not None and rank and not np.isin(axes, (-1, rank - 1)).any() else []
    elif op.kind not in (*CARRYING, "RESHAPE") and not (op.kind == "ADD" and len(reads) == 2):
        return []
    tensors = reads + op.writes
    return tensors if reads and op.keeps_scale and len({tensor.channels for tensor in tensors}) == 1 else []


def _factors(group: list[Tensor]) -> np.ndarray:
    """Returns what to divide each channel by: at most 1, and less the smaller its values are."""
    reaches = np.array([np.maximum(-tensor.low, tensor.high).max(0) for tensor in group])
    shares = (reaches / np.maximum(reaches.max(1, keepdims=True), 1e-30)).max(0)
    strength = np.interp(max(abs(np.prod(tensor.shape[1:-1])) for tensor in group), PLACES, STRENGTHS)
    return np.maximum(shares, SMALLEST_SHARE) ** strength


def _rescale(op: Op, before: np.ndarray, after: np.ndarray) -> None:
    """Fits a layer to an input that was divided by `before`, and divides its output by `after`."""
    kernel = op.inputs[1]
    along_outputs = after if op.kind == "DEPTHWISE_CONV_2D" else after.reshape(-1, *[1] * (len(kernel.shape) - 1))
    op.inputs[1] = replace(kernel, data=(kernel.data * before / along_outputs).astype(np.float32))
    op.inputs[2:3] = [bias and replace(bias, data=(bias.data / after).astype(np.float32)) for bias in op.inputs[2:3]]
