"""Compares what a part and an update computed with the results that TensorFlow got on a CPU."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

Arrays = Mapping[str, np.ndarray]
UPDATE_TOLERANCE = 1e-3  # Of the change in a variable, which is far smaller than the variable and its rounding.


class Piece(NamedTuple):
    """One gradient, statistic or term within a part's flat sums. Taken whole, a large one would hide a wrong one."""

    buffer: str
    start: int
    stop: int
    tolerance: float

    def of(self, sums: Arrays) -> np.ndarray:
        return sums[self.buffer].reshape(-1)[self.start : self.stop]


def error_of(found: np.ndarray, expected: np.ndarray) -> float:
    """Returns ‖found − expected‖ / ‖expected‖. It is infinite for NaN, and for anything but 0 where 0 is expected."""
    if np.shape(found) != np.shape(expected) or not np.isfinite(found).all():
        return np.inf
    distance = np.linalg.norm(np.subtract(found, expected, dtype=np.float64))
    size = np.linalg.norm(np.asarray(expected, np.float64))
    return float(distance / size) if size else np.inf if distance else 0.0


def judge_part(found: Arrays, expected: Arrays, pieces: Mapping[str, Piece]) -> dict[str, Any]:
    return _verdict({name: (error_of(at.of(found), at.of(expected)), at.tolerance) for name, at in pieces.items()})


def judge_update(found: Arrays, expected: Arrays, before: Arrays) -> dict[str, Any]:
    """Compares the changes, since an update that did nothing would leave the weights nearly right."""
    errors = {}
    for name, value in expected.items():
        old = before.get(name, 0)
        errors[name] = error_of(found.get(name, old) - old, value - old), UPDATE_TOLERANCE
    return _verdict(errors)


def _verdict(errors: Mapping[str, tuple[float, float]]) -> dict[str, Any]:
    def told(name: str) -> str:
        return f"{name}: off by {errors[name][0]:.2g}, and {errors[name][1]:.2g} is allowed"

    wrong = [told(name) for name, (error, tolerance) in errors.items() if not error <= tolerance]
    worst = max(errors, key=lambda name: errors[name][0] / errors[name][1])
    return {"agrees": not wrong, "compared": len(errors), "worst": told(worst), "wrong": wrong}
