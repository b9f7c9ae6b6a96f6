"""What the engine needs to know about a task."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from .errors import SetupError

RESERVED_NAMES = ("loss", "weight", "step", "steps", "split")  # In the sums, or in a line of the logs.


class Terms(NamedTuple):
    """Float vectors with one value an example.

    A batch's loss is `sum(loss) / max(1, sum(weight))` over the whole batch, however it is split.
    `weight` defaults to ones. Metrics are averaged over the examples.
    """

    loss: tf.Tensor
    weight: tf.Tensor | None = None
    metrics: Mapping[str, tf.Tensor] | None = None

    def complete(self) -> dict[str, tf.Tensor]:
        """All terms by name, as float32, with the defaults filled in."""
        for name in (self.metrics or {}).keys() & RESERVED_NAMES:
            raise SetupError(f"A metric cannot be called `{name}`, which the engine uses. Call it `mean_{name}`.")
        weight = tf.ones_like(self.loss) if self.weight is None else self.weight
        named = {"loss": self.loss, "weight": weight, **(self.metrics or {})}
        return {name: tf.cast(value, tf.float32) for name, value in named.items()}


class Objective:
    """Subclass it and write `score`. Every method is traced, sees one part, and must not write variables."""

    def prepare(self, batch: Any, seed: tf.Tensor, training: bool) -> tuple[Any, Any]:
        """The model's inputs and the targets. Randomness must come from `seed`, through stateless ops."""
        inputs, targets = batch
        return inputs, targets

    def score(self, outputs: Any, targets: Any) -> Terms:
        """`outputs` are float32 at any precision."""
        raise NotImplementedError

    def penalty(self, weights: Sequence[tf.Tensor]) -> tf.Tensor:
        """Added to the loss once a step. `weights` are in the order of `model.trainable_variables`."""
        return tf.zeros(())

    def records(self, outputs: Any, targets: Any) -> Mapping[str, tf.Tensor]:
        """Evaluation only: a row of fixed shape an example, for scores that are not sums."""
        return {}
