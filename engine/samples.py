"""Made-up values for the tests that the engine runs once, on the CPU, before it traces a step."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from .filled import Filled
from .tracing import trace

MARK = 131  # A prime that no layer is likely to have, so it marks the axes that grow with the part.
OPEN_SIDE = 64  # For an axis whose length the data leaves open.


def resized(batch_spec: Any, rows: int, open_side: int | None = None) -> Any:
    """Returns the spec of a part of so many rows, and without any marks of fillers."""

    def one(spec: tf.TensorSpec) -> tf.TensorSpec:
        return tf.TensorSpec([rows, *(open_side if side is None else side for side in spec.shape[1:])], spec.dtype)

    return tf.nest.map_structure(one, batch_spec.batch if isinstance(batch_spec, Filled) else batch_spec)


def traced_results(function: Callable[[Any], Any], batch_spec: Any, rows: int, group: int = 1) -> tuple[Any, int]:
    """Traces a function of a part. Returns its symbolic results, and the rows of the part that it was traced on.

    That is a multiple of `MARK`, unless the function only takes the `rows` of a real part.
    """
    results = []

    def noted(batch: Any) -> None:
        results.append(function(batch))

    try:
        trace(noted, [resized(batch_spec, MARK * group, OPEN_SIDE)], xla=False)
        return results[-1], MARK * group
    except Exception:
        trace(noted, [resized(batch_spec, rows, OPEN_SIDE)], xla=False)
        return results[-1], rows


def sample(like: Any, traced_rows: int, rows: int, rng: np.random.Generator, floats: str = "normal") -> Any:
    """Returns values for a nest of symbolic tensors, as for a part of `rows`. Whatever is no tensor stays.

    Whole numbers are 0 or 1, which nearly any label may be, so some examples share a label and some do not. `floats`
    are "normal", "unit" (near one half, as probabilities that are close together) or "binary".
    """

    def one(tensor: Any) -> Any:
        if not tf.is_tensor(tensor):
            return tensor
        shape = [side // traced_rows * rows if side and side % traced_rows == 0 else side for side in tensor.shape]
        shape = [OPEN_SIDE if side is None else side for side in shape]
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
