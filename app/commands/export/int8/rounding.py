"""Turns the ops that were chosen into integer ones: a scale for each activation, and rounded constants."""

import math
from dataclasses import replace

import numpy as np

from .graph import Graph, Op, Tensor, joined
from .kinds import (
    BY_CHANNEL_DENSE_VERSION,
    MOVING,
    ONE_SCALE,
    OUTPUT_SCALES,
    SATURATES,
    VERSIONS,
    WIDE_VERSIONS,
    is_weighted,
)

COVERED = 0.98  # Inside the network, a range holds all the values of this share of the images.
HEADROOM = 1.25  # For logits and numbers, of which calibration sees few, and which must not be clipped.
LARGEST_BIAS = 2**30


def round_graph(graph: Graph, integers: bool) -> None:
    """Quantises each op that has `bits`. With `integers`, the outputs stay so, and those of eight bits are uint8."""
    _rescale_where_mixed(graph)
    bits = _convert_between(graph, integers)
    _choose_scales(graph, bits)
    for op in graph.ops:
        if op.bits:
            op.version = max(op.version, WIDE_VERSIONS.get(op.kind, 1) if op.bits > 8 else VERSIONS[op.kind])
            if is_weighted(op):  # Accelerators take a dense layer with one scale only.
                _round_layer(op, by_channel=not (integers and op.kind == "FULLY_CONNECTED" and op.bits == 8))
            else:
                op.inputs = [_constant(op, tensor) for tensor in op.inputs]
    for tensor, width in bits.items():
        tensor.dtype = f"int{width}"
    for name, tensor in graph.outputs.items():
        if tensor.dtype == "int8" and tensor in bits:
            graph.outputs[name] = replace(tensor, dtype="uint8", zero=tensor.zero + 128)
            graph.ops.append(Op("QUANTIZE", [tensor], [graph.outputs[name]]))


def _sharing_a_scale(graph: Graph) -> list[list[Tensor]]:
    return [op.reads + op.writes for op in graph.ops if op.bits and op.kind in ONE_SCALE]


def _rescale_where_mixed(graph: Graph) -> None:
    """Converts a sigmoid's fixed scale before it is joined with other values, which that scale would clip."""
    makers, ops = {tensor: op.kind for op in graph.ops if op.kind not in ONE_SCALE for tensor in op.writes}, []
    groups = joined(_sharing_a_scale(graph))
    mixed = {tensor for group in groups if len({makers[one] for one in group if one in makers}) > 1 for tensor in group}
    for op in graph.ops:
        ops.append(op)
        if op.bits and op.kind in OUTPUT_SCALES and (shared := op.outputs[0]) in mixed:
            op.outputs = [replace(shared)]
            ops.append(Op("QUANTIZE", op.outputs[:], [shared], version=2, bits=op.bits))
    graph.ops = ops


def _convert_between(graph: Graph, integers: bool) -> dict[Tensor, int]:
    """Adds a conversion wherever an op reads another width than it computes in. Returns the integer tensors' bits."""
    bits, ops = {tensor: op.bits for op in graph.ops if op.bits for tensor in op.writes}, []
    copies: dict[tuple[Tensor, int], Tensor] = {}

    def converted(tensor: Tensor, wanted: int) -> Tensor:
        if bits.get(tensor, 0) != wanted and (tensor, wanted) not in copies:
            copies[tensor, wanted] = other = replace(tensor)
            bits.update({other: wanted} if wanted else {})
            ops.append(Op("QUANTIZE" if wanted else "DEQUANTIZE", [tensor], [other], version=2))
        return copies.get((tensor, wanted), tensor)

    for op in graph.ops:
        op.inputs = [converted(tensor, op.bits) if tensor in op.reads else tensor for tensor in op.inputs]
        ops.append(op)
    if not integers:
        graph.outputs = {name: converted(tensor, 0) for name, tensor in graph.outputs.items()}
    graph.ops = ops
    return bits


def _choose_scales(graph: Graph, bits: dict[Tensor, int]) -> None:
    """Gives the tensors that must share a scale the one that holds what their readers can tell apart."""
    network = graph.upstream(op for op in graph.ops if op.bits and is_weighted(op))
    needs = {tensor: [_range(tensor, False)] if tensor in graph.outputs.values() else [] for tensor in bits}
    for op in graph.ops:
        if op.bits and op.kind in OUTPUT_SCALES:
            op.outputs[0].scale, op.outputs[0].zero = OUTPUT_SCALES[op.kind]
        if not (op.bits and op.kind in MOVING):
            for tensor in filter(needs.__contains__, op.reads):
                bounds = SATURATES.get(op.kind, (-math.inf, math.inf))
                needs[tensor].append(np.clip(_range(tensor, op in network), *bounds))
    for group in filter(None, joined([*([tensor] for tensor in bits), *_sharing_a_scale(graph)])):
        ends = np.ravel([need for tensor in group for need in needs[tensor]])
        given = [(tensor.scale, tensor.zero) for tensor in group if tensor.scale]
        for tensor in group:
            tensor.scale, tensor.zero = given[0] if given else _scale(ends, bits[tensor])


def _range(tensor: Tensor, in_network: bool) -> np.ndarray:
    lows, highs = tensor.low.min(1), tensor.high.max(1)
    if in_network:
        return np.array([np.quantile(lows, 1 - COVERED), np.quantile(highs, COVERED)])
    return np.array([lows.min(), highs.max()]) * (HEADROOM if len(tensor.shape) == 2 else 1)


def _scale(values: np.ndarray, bits: int) -> tuple[float, int]:
    """Returns the scale and the zero point whose levels span these values and 0."""
    low, high = float(values.min(initial=0)), float(values.max(initial=0))
    if bits > 8:
        return max(-low, high) / (2**15 - 1) or 1.0, 0
    scale = (high - low) / 255 or 1 / 255
    return scale, round(-128 - low / scale)


def _constant(op: Op, tensor: Tensor | None) -> Tensor | None:
    """Returns this input of the op, rounded if it is a float constant."""
    if not tensor or tensor.data is None or tensor.dtype != "float32":
        return tensor
    scale, zero = (op.reads[0].scale, op.reads[0].zero) if op.kind in ONE_SCALE else _scale(tensor.data, op.bits)
    rounded, limits = (np.ceil if op.kind == "GREATER_EQUAL" else np.round), np.iinfo(f"int{op.bits}")
    levels = np.clip(rounded(tensor.data / scale) + zero, limits.min, limits.max)
    return Tensor.of(np.asarray(levels, limits.dtype), scale=scale, zero=zero)


def _round_layer(op: Op, by_channel: bool) -> None:
    """Rounds a kernel to int8, and takes the mean error that this causes out of the bias."""
    x, kernel, bias = op.inputs[0], op.inputs[1], op.inputs[2] if op.inputs[2:] else None
    axis = 3 if op.kind == "DEPTHWISE_CONV_2D" else 0
    rows = np.moveaxis(kernel.data, axis, 0).astype(np.float64)
    shape, rows = rows.shape, rows.reshape(len(rows), -1)
    offsets = bias.data if bias else np.zeros(len(rows))
    # A row that is nearly zero needs a scale at which its bias fits, and which the kernels' multipliers can hold.
    least = np.maximum(np.abs(offsets), op.outputs[0].scale) / (x.scale * LARGEST_BIAS)
    scales = np.maximum(np.abs(rows).max(1) / 127, least)
    scales = scales if by_channel else scales.max(keepdims=True)
    levels = np.round(rows / scales[:, None])
    errors = levels * scales[:, None] - rows
    if x.channels == kernel.shape[-1] and op.kind != "TRANSPOSE_CONV":  # Of that, each place meets only some taps.
        offsets = offsets - (errors.sum(1) * x.mean if axis else errors @ np.resize(x.mean, rows.shape[1]))
    sums = np.array(np.round(offsets / (x.scale * scales)), np.int32 if op.bits == 8 else np.int64)
    rounded = Tensor.of(np.moveaxis(levels.reshape(shape), 0, axis).astype(np.int8), scale=scales)
    rounded.axis = axis if len(scales) > 1 else 0
    op.inputs[1:3] = [rounded, Tensor.of(sums, scale=x.scale * scales)]
    if op.kind == "FULLY_CONNECTED" and len(scales) > 1:
        op.version = max(op.version, BY_CHANNEL_DENSE_VERSION)
