"""Learning rates as functions of the number of steps done."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import tensorflow as tf

from ..errors import SetupError


@dataclass(frozen=True)
class Schedule:
    """A learning rate: call it with the number of steps done. All lengths are in steps.

    The rate rises linearly over `warmup`. `kind` says what follows: "constant" stays at `learning_rate`; "cosine" and
    "polynomial" (of `power`) fall to `end_learning_rate` at step `decay_for`; "exponential" multiplies by `decay_rate`
    every `decay_every`, in jumps if `staircase`; "piecewise" moves on to the next of `values` after each of
    `boundaries`. None has a conditional, which would make the host wait for a GPU.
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
            raise SetupError(
                f"The boundaries must increase; as steps they are {list(self.boundaries)}.", topic="piecewise"
            )

    def __call__(self, step: tf.Tensor | int) -> tf.Tensor:
        if isinstance(step, int):  # The host is asking, and need not wait for a GPU.
            with tf.device("CPU:0"):
                return self(tf.constant(step, tf.int64))
        done = tf.cast(step, tf.float64)
        ramp = tf.minimum(_real(1), (done + 1) / max(1, self.warmup))
        return ramp * SCHEDULES[self.kind](self, done)


def _real(value: float | tuple[float, ...]) -> tf.Tensor:
    return tf.constant(value, tf.float64)


def _decayed_share(schedule: Schedule, done: tf.Tensor) -> tf.Tensor:
    share = (done - schedule.warmup) / max(1, schedule.decay_for - schedule.warmup)
    return tf.clip_by_value(share, 0, 1)


def _towards_end(schedule: Schedule, left: tf.Tensor) -> tf.Tensor:
    return _real(schedule.end_learning_rate) + _real(schedule.learning_rate - schedule.end_learning_rate) * left


def _polynomial(schedule: Schedule, done: tf.Tensor) -> tf.Tensor:
    return _towards_end(schedule, (1 - _decayed_share(schedule, done)) ** _real(schedule.power))


def _cosine(schedule: Schedule, done: tf.Tensor) -> tf.Tensor:
    return _towards_end(schedule, (1 + tf.cos(_real(math.pi) * _decayed_share(schedule, done))) / 2)


def _exponential(schedule: Schedule, done: tf.Tensor) -> tf.Tensor:
    decays = done / _real(schedule.decay_every)
    # A compiler may divide by multiplying, which lands just under a whole number and a step late.
    decays = tf.floor(decays + _real(1e-9)) if schedule.staircase else decays
    return _real(schedule.learning_rate) * _real(schedule.decay_rate) ** decays


def _piecewise(schedule: Schedule, done: tf.Tensor) -> tf.Tensor:
    rate = _real(schedule.values[0])
    for boundary, value in zip(schedule.boundaries, schedule.values[1:], strict=True):
        rate = tf.where(done > boundary, _real(value), rate)
    return rate


SCHEDULES: dict[str, Callable[[Schedule, tf.Tensor], tf.Tensor]] = {
    "polynomial": _polynomial,
    "exponential": _exponential,
    "cosine": _cosine,
    "piecewise": _piecewise,
    "constant": lambda schedule, _: _real(schedule.learning_rate),
}
