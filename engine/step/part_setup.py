"""What every program over a part begins with: its arguments unpacked, and the objective's `prepare`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import tensorflow as tf

from ..feed.feed import Split
from ..feed.padded import Padded, unwrap
from ..feed.prefetch import cast_to
from ..network.batch_norm import Groups
from ..network.network import Network, Scope
from ..objective import Objective
from .layout import Layout


class Prepared(NamedTuple):
    """A part, ready for the model."""

    weights: list[tf.Tensor]
    inputs: Any
    targets: Any
    real: tf.Tensor | None  # bool [rows], if the part may hold fillers,
    batch_size: tf.Tensor | None  # and then how many examples its whole batch really has.
    scope: Scope


@dataclass(frozen=True)
class PartSetup:
    """What the programs over a step's parts share.

    They take the buffers of `layout`, a batch like `batch_spec` but in the types of `carried_spec`, and a seed.
    """

    network: Network
    layout: Layout
    objective: Objective
    batch_spec: Any
    carried_spec: Any
    split: Split
    norm_size: int
    xla: bool

    @property
    def specs(self) -> tuple[Any, ...]:
        return self.layout.weights.specs, self.layout.state.specs, self.carried_spec, tf.TensorSpec([2], tf.int64)

    @property
    def is_filled(self) -> bool:
        """Whether a batch may be short."""
        return isinstance(self.batch_spec, Padded)

    @contextmanager
    def prepared(
        self, weights: list[tf.Tensor], state: list[tf.Tensor], batch: Any, seed: tf.Tensor
    ) -> Iterator[Prepared]:
        """Traced. Within it the model computes with these values, as under `Network.using`."""
        weights, state = self.layout.weights.unpack(weights), self.layout.state.unpack(state)
        batch, size = unwrap(cast_to(self.batch_spec, batch))
        rows, real = self.split.part_size, None if size is None else size > 0
        with self.network.using(weights, state, seed, Groups(rows, max(1, rows // self.norm_size), real)) as scope:
            inputs, targets = self.objective.prepare(batch, seed, True)
            yield Prepared(weights, inputs, targets, real, None if size is None else tf.abs(size[0]), scope)

    def statistics(self, part: Prepared) -> dict[int, tf.Tensor]:
        """The state that a part has written, by position, weighted by its real rows for a mean over the parts."""
        shapes = self.layout.state.structure
        statistics = {place: dense(value, shapes[place]) for place, value in part.scope.rewritten().items()}
        if part.real is None:
            return statistics
        share = tf.reduce_sum(tf.cast(part.real, tf.float32)) * self.split.parts / part.batch_size
        return {place: value * share for place, value in statistics.items()}


def dense(value: tf.Tensor | tf.IndexedSlices, like: tf.Tensor | tf.TensorSpec) -> tf.Tensor:
    """Returns it as float32, with a known shape."""
    tensor = tf.cast(tf.convert_to_tensor(value), tf.float32)
    return tensor if tensor.shape.is_fully_defined() else tf.ensure_shape(tensor, like.shape)
