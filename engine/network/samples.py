"""Made-up values for the tests that the engine runs once, on the CPU, before it traces a step."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from ..feed.padded import Padded, rows_of_spec
from .traces import Traces

TRACED_ROWS = (128, 192)
OPEN_SIDE = 64  # For an axis whose length the data leaves open.


def resized(batch_spec: Any, rows: int, open_side: int | None = None) -> Any:
    """Returns the spec of a part of so many rows, and without any marks of fillers."""

    def one(spec: tf.TensorSpec) -> tf.TensorSpec:
        return tf.TensorSpec([rows, *(open_side if side is None else side for side in spec.shape[1:])], spec.dtype)

    return tf.nest.map_structure(one, batch_spec.batch if isinstance(batch_spec, Padded) else batch_spec)


def traces_of(function: Callable[[Any], Any], batch_spec: Any, group: int = 1) -> Traces:
    """Traces a function of a part at two sizes, unless it takes only the size of a real part."""
    rows = [count * group for count in TRACED_ROWS]
    for open_sides in ((OPEN_SIDE, OPEN_SIDE // 2), (None, None)):
        with contextlib.suppress(Exception):
            return Traces(function, [resized(batch_spec, *sizes) for sizes in zip(rows, open_sides, strict=True)], rows)
    real = rows_of_spec(batch_spec)
    return Traces(function, [resized(batch_spec, real)] * 2, [real] * 2)


def sample(like: Any, traces: Traces, rows: int, rng: np.random.Generator, floats: str = "normal") -> Any:
    """Returns values for a nest of those traces' results, as for a part of `rows`. Whatever is no tensor stays.

    Whole numbers are 0 or 1, which nearly any label may be, so some examples share a label and some do not. `floats`
    are "normal", "unit" (near one half, as probabilities that are close together) or "binary".
    """

    def one(tensor: Any) -> Any:
        if not tf.is_tensor(tensor):
            return tensor
        sides = zip(tensor.shape, traces.growing(tensor), strict=True)
        shape = [
            side * rows // traces.rows[0] if grows else OPEN_SIDE if side is None else side for side, grows in sides
        ]
        if (known := tf.get_static_value(tensor)) is not None and list(np.shape(known)) == shape:
            return tf.constant(known, tensor.dtype)
        if tensor.dtype.is_floating and floats != "binary":
            return tf.cast(
                rng.normal(size=shape) if floats == "normal" else rng.uniform(0.49, 0.51, shape), tensor.dtype
            )
        bits = tf.constant(rng.integers(0, 2, shape))
        return tf.as_string(bits) if tensor.dtype == tf.string else tf.cast(bits, tensor.dtype)

    return tf.nest.map_structure(one, like)


def agree(left: Any, right: Any, tolerance: float) -> bool:
    """Whether two nests of tensors are equal but for rounding, wherever the left one is finite."""
    for one, other in zip(tf.nest.flatten(left), tf.nest.flatten(right), strict=True):
        one, other = np.asarray(one, np.float64), np.asarray(other, np.float64)
        if one.shape != other.shape:
            return False
        finite = np.isfinite(one)
        if not np.abs(one - other)[finite].max(initial=0) <= tolerance * np.abs(one[finite]).max(initial=0):
            return False
    return True
