"""How a batch is cut into parts, and which of them a worker reads."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from ..devices.hardware import Hardware
from ..errors import SetupError
from .prefetch import PREFETCHED_STEPS, distribute

__all__ = ["PREFETCHED_STEPS", "Feed", "Share", "Split", "distribute", "from_batches", "local_parts"]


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
        if self.batch_size % self.parts:
            into = f"{self.replicas} device(s) × {self.accum_steps} accumulation step(s)"
            raise _indivisible(self.batch_size, self.parts, into)

    @classmethod
    def of_part_size(cls, batch_size: int, replicas: int, part_size: int) -> "Split":
        if batch_size % (replicas * part_size):
            raise _indivisible(batch_size, replicas * part_size, f"parts of {part_size} on {replicas} device(s)")
        return cls(batch_size, replicas, batch_size // (replicas * part_size))

    @property
    def parts(self) -> int:
        return self.replicas * self.accum_steps

    @property
    def part_size(self) -> int:
        return self.batch_size // self.parts


def _indivisible(batch_size: int, unit: int, into: str) -> SetupError:
    below = batch_size // unit * unit
    nearest = [size for size in (below, below + unit) if size]
    return SetupError(
        f"A batch of {batch_size} does not divide into {into}.",
        f"Use a batch of {' or '.join(map(str, nearest))}.",
        topic="batch_size",
        choices=nearest,
    )


@dataclass(frozen=True)
class Share:
    """The parts that one worker reads: `local_parts` of every step, beginning at `first_part`."""

    split: Split
    start_step: int
    first_part: int
    local_parts: int

    def example_numbers(self) -> tf.data.Dataset:
        """Endless: for each part, the places int64 [part_size] of its examples, counted from the start of the run."""

        @tf.autograph.experimental.do_not_convert
        def numbers(count: tf.Tensor) -> tf.Tensor:
            step, part = count // self.local_parts, self.first_part + count % self.local_parts
            size = self.split.part_size
            return step * self.split.batch_size + part * size + tf.range(size, dtype=tf.int64)

        return tf.data.Dataset.counter(self.start_step * self.local_parts).map(numbers)


Feed = Callable[[Share], tf.data.Dataset]
"""Gives a worker's parts in order, without end. Each tensor of a part has `part_size` rows."""


def from_batches(stream: Callable[[int], tf.data.Dataset]) -> Feed:
    """A feed from any endless stream of batches, given as a function of the step to start at.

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
    count = len(hardware.devices) * split.accum_steps
    with tf.device("CPU:0"):
        return feed(Share(split, start_step, hardware.worker * count, count))
