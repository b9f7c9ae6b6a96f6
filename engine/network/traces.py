"""Reads from a graph which axes hold the examples and which ops mix them, and makes up values to try code on."""

import collections
import contextlib
import enum
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ..devices.tracing import CALLS, CONDITIONALS, bodies_of, trace
from ..feed.feed import Padded

SHAPE_ONLY = ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike")
ALONG_LAST_AXIS = ("TopKV2", "Softmax", "LogSoftmax")
ALONG_GIVEN_AXIS = ("Roll", "ReverseV2", "Cumsum", "Cumprod")  # It is their last input.
TRACED_ROWS = (128, 192)
OPEN_SIDE = 64  # For an axis whose length the data leaves open.


class Flow(enum.IntEnum):
    """What a tensor's values owe to the examples."""

    NOTHING = 0
    OWN = 1  # As far as the ops show, each example's values come from that example.
    MOVED = 2  # An op has worked along the examples' axis, as a sort or a roll does.
    MIXED = 3  # An op has reduced that axis, or paired it with itself.


class Traces:
    """A function of one argument, traced on two `specs` that have so many `rows`. `results` are the first trace's.

    An axis holds examples if it grows with the rows. Given one size twice, a first axis of that size is taken to, and
    nothing is known of the flow.
    """

    def __init__(self, function: Callable[[Any], Any], specs: Sequence[Any], rows: Sequence[int]) -> None:
        self.rows, self._has_one_size = rows, rows[0] == rows[1]
        first = _traced(function, specs[0])
        self._graph, self._arguments, self.results = first
        self._other_graph, arguments, results = first if self._has_one_size else _traced(function, specs[1])
        pairs = zip(*map(tensors_in, [(self._arguments, self.results), (arguments, results)]), strict=True)
        self._other_shapes = {id(tensor): other.shape for tensor, other in pairs}

    def specs(self, tensors: Sequence[tf.Tensor]) -> list[list[tf.TensorSpec]]:
        """Returns the specs of some results, in each of the two traces."""
        first = [tf.TensorSpec(t.shape, t.dtype) for t in tensors]
        return [first, [tf.TensorSpec(self._other_shapes[id(t)], t.dtype) for t in tensors]]

    def growing(self, tensor: tf.Tensor) -> list[bool]:
        """Returns, for each axis of a result, whether it holds examples."""
        if self._has_one_size:
            return [not axis and side == self.rows[0] for axis, side in enumerate(tensor.shape or ())]
        return self._growing(tensor.shape, self._other_shapes[id(tensor)])

    def is_open(self, tensor: tf.Tensor) -> bool:
        """Returns whether a result's shape depends on more than the rows."""
        other = self._other_shapes[id(tensor)]
        if not (tensor.shape.is_fully_defined() and tensor.shape.rank == other.rank):
            return True
        return any(a != b and not grows for a, b, grows in zip(tensor.shape, other, self.growing(tensor), strict=True))

    def flows(self, results: Sequence[tf.Tensor], sources: Sequence[bool] | None = None) -> list[Flow]:
        """Returns what each result owes to the arguments that hold examples, or to those that `sources` marks."""
        if self._has_one_size:
            return [Flow.NOTHING] * len(results)
        arguments = tensors_in(self._arguments)
        sources = sources or [any(self.growing(argument)) for argument in arguments]
        given = {t.name: Flow.OWN for t, is_source in zip(arguments, sources, strict=True) if is_source}
        found = self._follow(self._graph, self._other_graph, given)
        return [found[t.name] if tf.is_symbolic_tensor(t) else Flow.NOTHING for t in results]

    def _growing(self, shape: tf.TensorShape, other: tf.TensorShape) -> list[bool]:
        if shape.rank is None or shape.rank != other.rank:
            return [False] * (shape.rank or 0)
        return [bool(a and b) and a * self.rows[1] == b * self.rows[0] for a, b in zip(shape, other, strict=True)]

    def _follow(self, graph: tf.Graph, other_graph: tf.Graph, given: dict[str, Flow]) -> dict[str, Flow]:
        found = collections.defaultdict(lambda: Flow.NOTHING, given)
        others = {(op.name, op.type): op for op in other_graph.get_operations()}
        for op in graph.get_operations():
            inputs, other = [found[tensor.name] for tensor in op.inputs], others.get((op.name, op.type))
            if op.type in SHAPE_ONLY or not any(inputs):
                continue
            if op.type == "IdentityN":
                flows = inputs
            elif other is None or len(other.outputs) != len(op.outputs):
                flows = [max(inputs)] * len(op.outputs)
            elif op.type in (*CALLS, *CONDITIONALS):
                flows = self._through_bodies(op, other, inputs)
            else:
                least = max(*inputs, Flow.MOVED if self._moves(op, other) else Flow.OWN)
                flows = [
                    Flow.MIXED if self._is_mixed(*t) else least for t in zip(op.outputs, other.outputs, strict=True)
                ]
            found.update(zip((tensor.name for tensor in op.outputs), flows, strict=True))
        return found

    def _through_bodies(self, op: tf.Operation, other: tf.Operation, inputs: list[Flow]) -> list[Flow]:
        each = []
        for body, other_body in zip(bodies_of(op), bodies_of(other), strict=True):
            conditions = len(inputs) - len(body.inputs)
            given = {t.name: flow for t, flow in zip(body.inputs, inputs[conditions:], strict=True)}
            found = self._follow(body, other_body, given)
            each.append([max([found[tensor.name], *inputs[:conditions]]) for tensor in body.outputs])
        return [max(flows) for flows in zip(*each, strict=True)]

    def _moves(self, op: tf.Operation, other: tf.Operation) -> bool:
        if op.type not in (*ALONG_LAST_AXIS, *ALONG_GIVEN_AXIS):
            return False
        axes = -1 if op.type in ALONG_LAST_AXIS else tf.get_static_value(op.inputs[-1])
        growing = self._growing(op.inputs[0].shape, other.inputs[0].shape)
        return axes is not None and any(growing) and any(growing[axis] for axis in np.ravel(axes))

    def _is_mixed(self, tensor: tf.Tensor, other: tf.Tensor) -> bool:
        """Returns whether the tensor's axis of examples was reduced or duplicated. A list's shape cannot tell."""
        is_fixed = tensor.dtype != tf.variant and tensor.shape.num_elements() and tensor.shape == other.shape
        return bool(is_fixed) or sum(self._growing(tensor.shape, other.shape)) > 1


def _traced(function: Callable[[Any], Any], spec: Any) -> tuple[tf.Graph, Any, Any]:
    """Returns the function's graph, and its symbolic argument and results."""
    noted = []

    def note(argument: Any) -> None:
        noted.append((argument, function(argument)))

    graph = trace(note, [spec], xla=False)[1].graph
    return graph, *noted[-1]


def tensors_in(nest: Any) -> list[tf.Tensor]:
    return [leaf for leaf in tf.nest.flatten(nest) if tf.is_tensor(leaf)]


def sides_of(tensor: tf.Tensor) -> list[Any]:
    """Returns its shape: an int for each static side, and a tensor for each other."""
    return [tf.shape(tensor)[axis] if side is None else side for axis, side in enumerate(tensor.shape)]


def with_rank_of(leading: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    """Adds last axes of 1, up to the rank of `like`."""
    return leading[(..., *[None] * (like.shape.rank - leading.shape.rank))]


def is_end_to_end(tensor: tf.Tensor, rows: int) -> bool | None:
    """Returns whether a first axis that is a multiple of `rows` is blocks of all examples, as joined views are.

    It is False if each example's rows lie side by side, and None if the ops that made it do not show which.
    """
    side, seen = tensor.shape[0], set[str]()
    waiting = collections.deque([tensor] if tf.is_symbolic_tensor(tensor) else [])
    while waiting:
        op = (made := waiting.popleft()).op
        if made.shape[:1] == [side] and op.type in ("ConcatV2", "Tile", "Reshape"):
            joined = op.inputs[:-1]
            before = joined[0].shape
            if op.type == "Reshape" and (before[:1] == [rows] or before[:2] == [side // rows, rows]):
                return before[0] != rows
            if op.type != "Reshape" and before[0] not in (side, None):
                return all(t.shape[0] == rows or (t.shape[0] and is_end_to_end(t, rows)) for t in joined) or None
        earlier = [t for t in op.inputs if t.name not in seen and t.shape[:1] != [rows]]
        seen.update(t.name for t in earlier)
        waiting.extend(earlier)
    return None


def resized(batch_spec: Any, rows: int, open_side: int | None = None) -> Any:
    """Returns the spec of a part of so many rows, and without any marks of padding."""

    def one(spec: tf.TensorSpec) -> tf.TensorSpec:
        return tf.TensorSpec([rows, *(open_side if side is None else side for side in spec.shape[1:])], spec.dtype)

    return tf.nest.map_structure(one, batch_spec.batch if isinstance(batch_spec, Padded) else batch_spec)


def traces_of(function: Callable[[Any], Any], batch_spec: Any, group: int = 1) -> Traces:
    """Traces a function of a part at two sizes, unless it takes only the size of a real part."""
    rows = [count * group for count in TRACED_ROWS]
    for open_sides in ((OPEN_SIDE, OPEN_SIDE // 2), (None, None)):
        with contextlib.suppress(Exception):
            return Traces(function, [resized(batch_spec, *sizes) for sizes in zip(rows, open_sides, strict=True)], rows)
    real = tf.nest.flatten(batch_spec)[0].shape[0]
    return Traces(function, [resized(batch_spec, real)] * 2, [real] * 2)


def sample(like: Any, traces: Traces, rows: int, rng: np.random.Generator, floats: str = "normal") -> Any:
    """Returns values for a nest of those traces' results, as for a part of `rows`. Whatever is no tensor stays.

    Whole numbers are 0 or 1, which nearly any label may be, so some examples share a label and some do not. `floats`
    are "normal", "unit" (near one half, as probabilities that are close together) or "binary".
    """

    def one(tensor: Any) -> Any:
        if not tf.is_tensor(tensor):
            return tensor
        sides = zip((OPEN_SIDE if n is None else n for n in tensor.shape), traces.growing(tensor), strict=True)
        shape = [n * rows // traces.rows[0] if grows else n for n, grows in sides]
        if (known := tf.get_static_value(tensor)) is not None and list(np.shape(known)) == shape:
            return tf.constant(known, tensor.dtype)
        if tensor.dtype.is_floating and floats != "binary":
            values = rng.normal(size=shape) if floats == "normal" else rng.uniform(0.49, 0.51, shape)
            return tf.cast(values, tensor.dtype)
        bits = tf.constant(rng.integers(0, 2, shape))
        return tf.as_string(bits) if tensor.dtype == tf.string else tf.cast(bits, tensor.dtype)

    return tf.nest.map_structure(one, like)


def agree(left: Any, right: Any, tolerance: float) -> bool:
    """Returns whether two nests of tensors are equal but for rounding, wherever the left one is finite."""
    for one, other in zip(tf.nest.flatten(left), tf.nest.flatten(right), strict=True):
        one, other = np.asarray(one, np.float64), np.asarray(other, np.float64)
        if one.shape != other.shape:
            return False
        finite = np.isfinite(one)
        if not np.abs(one - other)[finite].max(initial=0) <= tolerance * np.abs(one[finite]).max(initial=0):
            return False
    return True
