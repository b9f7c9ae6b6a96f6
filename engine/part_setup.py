"""What every program over a part begins with: its arguments unpacked, and the objective's `prepare`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import tensorflow as tf

from .batch_norm import Groups
from .feed import Split
from .filled import Filled, unwrap
from .layout import Layout
from .network import Network, Scope
from .objective import Objective
from .prefetch import cast_to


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
        return isinstance(self.batch_spec, Filled)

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
