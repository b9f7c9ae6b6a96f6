"""How a batch is padded and cut into parts, and which of them a worker reads."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import tensorflow as tf

from ..devices.hardware import Hardware
from ..errors import SetupError, either


@dataclass(frozen=True)
class Split:
    """How a step's whole batch of `batch_size` examples is cut into `replicas × accum_steps` equal parts.

    `replicas` is the number of devices over all workers. Each works through `accum_steps` parts, one after the other,
    so more accumulation needs less memory. A batch that does not divide raises `SetupError`.
    """

    batch_size: int
    replicas: int = 1
    accum_steps: int = 1

    def __post_init__(self) -> None:
        into = f"{self.replicas} device(s) × {self.accum_steps} accumulation step(s)"
        _check_divides(self.batch_size, self.parts, into)

    @classmethod
    def of_part_size(cls, batch_size: int, replicas: int, part_size: int) -> "Split":
        _check_divides(batch_size, replicas * part_size, f"parts of {part_size} on {replicas} device(s)")
        return cls(batch_size, replicas, batch_size // (replicas * part_size))

    @property
    def parts(self) -> int:
        return self.replicas * self.accum_steps

    @property
    def part_size(self) -> int:
        return self.batch_size // self.parts


def nearest_multiples(number: int, unit: int) -> list[int]:
    below = number // unit * unit
    return [multiple for multiple in (below, below + unit) if multiple]


def _check_divides(batch_size: int, unit: int, into: str) -> None:
    if batch_size % unit:
        sizes = nearest_multiples(batch_size, unit)
        cause, remedy = f"A batch of {batch_size} does not divide into {into}.", f"Use a batch of {either(sizes)}."
        raise SetupError(cause, remedy, topic="batch_size", choices=sizes)


@dataclass(frozen=True)
class Share:
    """The parts that one worker reads: `local_parts` of every step, beginning at `first_part`."""

    split: Split
    start_step: int
    first_part: int
    local_parts: int

    def example_numbers(self) -> tf.data.Dataset:
        """Returns an endless stream of each part's example numbers, int64 [part_size], counted over the run."""

        @tf.autograph.experimental.do_not_convert
        def numbers(count: tf.Tensor) -> tf.Tensor:
            step, part = count // self.local_parts, self.first_part + count % self.local_parts
            size = self.split.part_size
            return step * self.split.batch_size + part * size + tf.range(size, dtype=tf.int64)

        return tf.data.Dataset.counter(self.start_step * self.local_parts).map(numbers)


Feed = Callable[[Share], tf.data.Dataset]
"""Gives a worker's parts in order, without end. Each tensor of a part has `part_size` rows."""


def from_batches(stream: Callable[[int], tf.data.Dataset]) -> Feed:
    """Returns a feed from any endless stream of batches, given as a function of the step to start at.

    Every worker reads the whole stream and keeps its share.
    """

    def feed(share: Share) -> tf.data.Dataset:
        def is_local(count: tf.Tensor, _: Any) -> tf.Tensor:
            place = count % share.split.parts - share.first_part
            return (place >= 0) & (place < share.local_parts)

        parts = stream(share.start_step).rebatch(share.split.part_size, drop_remainder=True)
        if share.local_parts == share.split.parts:
            return parts
        return parts.enumerate().filter(is_local).map(lambda _, part: part)

    return feed


def local_parts(hardware: Hardware, feed: Feed, split: Split, start_step: int) -> tf.data.Dataset:
    """Returns the stream of this worker's parts, from a step on."""
    count = len(hardware.devices) * split.accum_steps
    with tf.device("CPU:0"):
        return feed(Share(split, start_step, hardware.worker * count, count))


class Padded(NamedTuple):
    """What a feed gives in place of a plain part if some rows must not count."""

    batch: Any
    batch_size: tf.Tensor  # float32, for each row: how many examples its whole batch has; negated for padding.


def unwrap(part: Any) -> tuple[Any, tf.Tensor | None]:
    """Returns the part as an objective knows it, and its `batch_size` if it is `Padded`."""
    return (part.batch, part.batch_size) if isinstance(part, Padded) else (part, None)


def rows_in(batch: Any) -> tf.Tensor:
    return tf.shape(tf.nest.flatten(batch)[0], tf.int64)[0]


def pad(batch: Any, rows: tf.Tensor | int) -> Padded:
    """Pads a short batch with copies of its own examples. Zeros would spoil batch norm, and may be no valid input."""
    real, places = rows_in(batch), tf.range(rows, dtype=tf.int64)
    padded = tf.cond(
        tf.equal(real, rows), lambda: batch, lambda: tf.nest.map_structure(lambda t: tf.gather(t, places % real), batch)
    )
    return Padded(padded, tf.cast(tf.where(places < real, real, -real), tf.float32))
