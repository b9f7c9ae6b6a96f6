"""What the programs over a part share: their arguments, the objective's `prepare`, and the sums of its `score`."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from ..errors import SetupError
from ..feed.feed import Padded, Split, unwrap
from ..feed.prefetch import cast_to
from ..network.batch_norm import Groups
from ..network.network import Network, Scope
from ..objective import OWN_LOSS, Objective, vectors_of
from ..optimizers.weight_groups import found_by, some_paths
from .layout import Layout

EVERY_WEIGHT = ""  # The pattern of a loss that was given alone.


class Prepared(NamedTuple):
    """A part, ready for the model."""

    weights: list[tf.Tensor]
    inputs: Any
    targets: Any
    real: tf.Tensor | None  # bool [rows], if the part may hold padding,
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
    def is_padded(self) -> bool:
        """Whether a batch may be short."""
        return isinstance(self.batch_spec, Padded)

    @contextmanager
    def prepared(
        self, weights: list[tf.Tensor], state: list[tf.Tensor], batch: Any, seed: tf.Tensor
    ) -> Iterator[Prepared]:
        """Unpacks a program's arguments and prepares the part. In the block the model computes with these values."""
        weights, state = self.layout.weights.unpack(weights), self.layout.state.unpack(state)
        batch, size = unwrap(cast_to(self.batch_spec, batch))
        rows, real = self.split.part_size, None if size is None else size > 0
        with self.network.using(weights, state, seed, Groups(rows, max(1, rows // self.norm_size), real)) as scope:
            inputs, targets = self.objective.prepare(batch, seed, True)
            yield Prepared(weights, inputs, targets, real, None if size is None else tf.abs(size[0]), scope)

    def statistics(self, part: Prepared) -> dict[int, tf.Tensor]:
        """Returns the state that a part wrote, by position, weighted by its real rows for a mean over the parts."""
        shapes = self.layout.state.structure
        statistics = {place: dense(value, shapes[place]) for place, value in part.scope.rewritten().items()}
        if part.real is None:
            return statistics
        share = tf.reduce_sum(tf.cast(part.real, tf.float32)) * self.split.parts / part.batch_size
        return {place: value * share for place, value in statistics.items()}


def dense(value: tf.Tensor | tf.IndexedSlices, like: tf.Tensor | tf.TensorSpec) -> tf.Tensor:
    """Returns the value as a dense float32 tensor with a known shape."""
    tensor = tf.cast(tf.convert_to_tensor(value), tf.float32)
    return tensor if tensor.shape.is_fully_defined() else tf.ensure_shape(tensor, like.shape)


class Scored(NamedTuple):
    """Sums over the examples that were scored."""

    losses: dict[str, tf.Tensor]  # By the pattern of the weights that each moves.
    terms: dict[str, tf.Tensor]  # What is logged: the loss, its weight and the metrics.
    is_weighted: bool  # Whether the objective's own weights divide the loss, and not the number of examples.
    added: tf.Tensor | None  # What the layers that `score` calls add to the loss. It is no sum over the examples.


def score(network: Network, objective: Objective, outputs: Any, targets: Any, real: tf.Tensor | None = None) -> Scored:
    """Calls the objective within `network.using`, and sums its terms over the rows that are `real`."""
    given = objective.score(outputs, targets)
    each = vectors_of(given)
    terms = {name: tf.reduce_sum(v if real is None else tf.where(real, v, 0.0)) for name, v in each.items()}
    several = {name.removeprefix(OWN_LOSS): total for name, total in terms.items() if name.startswith(OWN_LOSS)}
    losses, added = several or {EVERY_WEIGHT: terms["loss"]}, network.take_added()
    return Scored(losses, terms, given.weight is not None, sum(added) if added else None)


def weights_of_losses(patterns: Collection[str], model: keras.Model) -> dict[str, list[int]]:
    """Returns the places among the trainable variables that each loss moves. Every weight must have a loss."""
    weights = dict(enumerate(model.trainable_variables))
    places = {pattern: found_by(pattern, model) for pattern in patterns}
    for pattern in (pattern for pattern, found in places.items() if not found):
        raise SetupError(f"The loss {pattern!r} finds no trainable weight.", f"Their paths are {some_paths(weights)}.")
    if left := {place: weight for place, weight in weights.items() if not any(place in p for p in places.values())}:
        remedy = "Widen one, or freeze those layers with `trainable = False`."
        raise SetupError(f"No loss's pattern finds {some_paths(left)}.", remedy)
    return places
