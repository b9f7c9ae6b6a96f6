"""Learning rates as functions of the number of steps done. None has a conditional, which makes the host wait."""

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from ..errors import SetupError, brief
from .selects import trace_with_selects

SCHEDULES = ("polynomial", "exponential", "cosine", "piecewise", "constant")


class Rate:
    """Gives the learning rate for a number of steps done, which is an int64 tensor or an int."""

    def _at(self, step: tf.Tensor) -> tf.Tensor:
        raise NotImplementedError

    def __call__(self, step: tf.Tensor | int) -> tf.Tensor:
        if isinstance(step, int):  # The host is asking, and need not wait for a GPU.
            with tf.device("CPU:0"):
                return self._at(tf.constant(step, tf.int64))
        return self._at(step)


@dataclass(frozen=True)
class Schedule(Rate):
    """A learning rate: call it with the number of steps done. All lengths are in steps.

    The rate rises linearly over `warmup`. `kind` says what follows: "constant" stays at `learning_rate`; "cosine" and
    "polynomial" (of `power`) fall to `end_learning_rate` at step `decay_for`; "exponential" multiplies by `decay_rate`
    every `decay_every`, in jumps if `staircase`; "piecewise" moves on to the next of `values` after each of
    `boundaries`.
    """

    kind: str = "constant"
    learning_rate: float = 1e-3
    warmup: int = 0
    decay_for: int = 1
    end_learning_rate: float = 0.0
    power: float = 1.0
    decay_every: float = 1.0
    decay_rate: float = 1.0
    staircase: bool = False
    boundaries: tuple[int, ...] = ()
    values: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if self.kind not in SCHEDULES:
            raise SetupError(f"Unknown schedule {self.kind!r}. Choose from {', '.join(SCHEDULES)}.")
        if self.kind == "piecewise" and len(self.values) != len(self.boundaries) + 1:
            raise SetupError(
                f"A piecewise schedule needs one more value ({len(self.values)} given) "
                f"than it has boundaries ({len(self.boundaries)} given).",
                topic="piecewise",
            )
        if list(self.boundaries) != sorted(self.boundaries):
            cause = f"The boundaries must increase; as steps they are {list(self.boundaries)}."
            raise SetupError(cause, topic="piecewise")

    def _at(self, step: tf.Tensor) -> tf.Tensor:
        done = tf.cast(step, tf.float64)
        return tf.minimum(_real(1), (done + 1) / max(1, self.warmup)) * self._without_warmup(done)

    def _without_warmup(self, done: tf.Tensor) -> tf.Tensor:
        if self.kind == "constant":
            return _real(self.learning_rate)
        if self.kind == "piecewise":
            rate = _real(self.values[0])
            for boundary, value in zip(self.boundaries, self.values[1:], strict=True):
                rate = tf.where(done > boundary, _real(value), rate)
            return rate
        if self.kind == "exponential":
            decays = done / _real(self.decay_every)
            # A compiler may divide by multiplying, which lands just under a whole number and a step late.
            decays = tf.floor(decays + _real(1e-9)) if self.staircase else decays
            return _real(self.learning_rate) * _real(self.decay_rate) ** decays
        share = tf.clip_by_value((done - self.warmup) / max(1, self.decay_for - self.warmup), 0, 1)
        left = (1 + tf.cos(_real(math.pi) * share)) / 2 if self.kind == "cosine" else (1 - share) ** _real(self.power)
        return _real(self.end_learning_rate) + _real(self.learning_rate - self.end_learning_rate) * left


class TracedRate(Rate):
    """A Keras schedule or a user's function, with each conditional rewritten to select one of its two results."""

    def __init__(self, schedule: Callable[[tf.Tensor], Any]) -> None:
        def rate(step: tf.Tensor) -> tf.Tensor:
            return tf.reshape(tf.cast(schedule(step), tf.float32), [])

        try:
            self._program = trace_with_selects(rate, [tf.TensorSpec([], tf.int64)])
        except Exception as error:
            raise SetupError(
                f"The learning-rate schedule failed: {brief(error)}",
                "It gets the steps done as an int64 tensor, which `tf.cast` makes a float, and returns a scalar.",
            ) from None

    def _at(self, step: tf.Tensor) -> tf.Tensor:
        return self._program(tf.convert_to_tensor(step))[0]


def as_rate(given: Any) -> Rate:
    """Returns the `Rate` for a number, a `Schedule`, a Keras schedule, or a function of the steps done."""
    if isinstance(given, Rate):
        return given
    if isinstance(given, numbers.Real) and not isinstance(given, bool) and 0 <= float(given) < math.inf:
        return Schedule(learning_rate=float(given))
    if callable(given) and not isinstance(given, type):
        return TracedRate(given)
    remedy = "Give a number that is not negative, a schedule, or a function of the steps done."
    raise SetupError(f"The learning rate is {given!r}.", remedy)


def _real(value: float) -> tf.Tensor:
    return tf.constant(value, tf.float64)
