"""What the engine needs to know about a task, and the means that are logged from its terms."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from .errors import SetupError, described

Totals = dict[str, float]
"""Sums over the applied steps since the last log line: `loss`, `weight`, `penalty`, `steps` and the metrics."""

# Only some runs have these two. No metric of a user's is likely to have their names.
ADDED = "engine/added_loss"  # What the layers add to the loss, once for each example.
EXAMPLES = "engine/examples"
OWN_LOSS = "loss/"  # Begins the name of each of several losses.
RESERVED_NAMES = ("loss", "weight", "step", "steps", "split")  # In the sums, or in a line of the logs.


class Terms(NamedTuple):
    """What `Objective.score` returns: the loss and the metrics, each a vector with one value for each example.

    A step minimises `sum(loss) / max(1, sum(weight))` over its whole batch, however that is split. `weight` defaults to
    ones, which gives the mean; it only divides, so multiply `loss` by it yourself for a weighted mean. `metrics`, by
    name, are averaged over the examples and logged.

    `loss` may be a dict from regular expressions to losses. Each then moves only the weights in whose path its pattern
    is found, and is logged as `loss/PATTERN`.
    """

    loss: tf.Tensor | Mapping[str, tf.Tensor]
    weight: tf.Tensor | None = None
    metrics: Mapping[str, tf.Tensor] | None = None

    def complete(self) -> dict[str, tf.Tensor]:
        """Returns all terms by name, as float32, with the defaults filled in."""
        for name in (name for name in self.metrics or {} if name in RESERVED_NAMES or name.startswith(OWN_LOSS)):
            raise SetupError(f"A metric cannot be called `{name}`, which the engine uses. Call it `mean_{name}`.")
        if isinstance(self.weight, Mapping) or (isinstance(self.loss, Mapping) and not self.loss):
            raise SetupError("Several losses need a dict of at least one, and share one `weight`.")
        several = self.loss.items() if isinstance(self.loss, Mapping) else ()
        own = {f"{OWN_LOSS}{pattern}": tf.cast(loss, tf.float32) for pattern, loss in several}
        loss = sum(own.values()) if own else self.loss
        weight = tf.ones_like(loss) if self.weight is None else self.weight
        named = {**own, "loss": loss, "weight": weight, **(self.metrics or {})}
        return {name: tf.cast(value, tf.float32) for name, value in named.items()}


def vectors_of(scored: Terms) -> dict[str, tf.Tensor]:
    """Checks what `score` returned, and returns all its terms by name."""
    if not isinstance(scored, Terms):
        raise SetupError(
            f"What `score` returned is {described(scored)}.", "Return Terms(loss), with a value an example."
        )
    terms = scored.complete()
    for name, value in terms.items():
        if value.shape.rank != 1:
            raise SetupError(f"`score` must give one {name} an example, as a vector; its shape is {value.shape}.")
    return terms


def least_weight(objective: Any) -> float:
    """Returns the floor under a batch's summed `weight`. It is 1, as `Terms` says, except for Keras's losses."""
    return getattr(objective, "least_weight", 1.0)


class Objective:
    """What to minimise. Subclass it and write `score`; the other hooks have defaults.

    Each hook is traced into a graph, so its Python runs only at the start: use TensorFlow ops, and write no variables.
    The hooks may call the model's own layers, which compute with the current weights, and other Keras models, which
    stay frozen. `prepare` sees one part of a batch at a time, and so does `score` unless it compares examples.

    Attributes:
        whole_batch: Whether `score` must get the outputs of all of a batch's examples. If None, the engine finds out.
        group_size: How many consecutive examples `prepare` must see together, as mixup does. No cut separates them.
    """

    whole_batch: bool | None = None
    group_size: int = 1

    def prepare(self, batch: Any, seed: tf.Tensor, training: bool) -> tuple[Any, Any]:
        """Turns a part of a batch, as the data set gives it, into the model's inputs and the targets for `score`.

        Called on the device before the model, in evaluation too, where `training` is False. The default takes `(inputs,
        targets)` as it is. Draw any randomness from `seed`, int64 [2], with stateless ops, so that a resumed run draws
        the same. `uniform_by_example` and `normal_by_example` also draw the same on any devices.
        """
        inputs, targets = batch
        return inputs, targets

    def score(self, outputs: Any, targets: Any) -> Terms:
        """Returns each example's loss and metrics. Called after the model, in training and in evaluation.

        `outputs` is all that the model returned, with floats as float32 at any precision. `targets` is from `prepare`.
        """
        raise NotImplementedError

    def penalty(self, weights: Sequence[tf.Tensor]) -> tf.Tensor:
        """Returns a scalar that is added to the loss once a training step, and logged apart as `penalty`.

        `weights` are the current values of `model.trainable_variables`, in that order. Keras's weight regularizers are
        applied without it.
        """
        return tf.zeros(())

    def records(self, outputs: Any, targets: Any) -> Mapping[str, tf.Tensor]:
        """Returns values to keep for each validation example, for a score that is not a mean, such as AUC.

        Called in evaluation only, with the arguments of `score`. Each tensor has one row of fixed shape for each
        example. The rows of all examples reach the `Evaluator`'s `summarise`, and `Evaluation.records`.
        """
        return {}

    def condense(self, records: dict[str, np.ndarray], first: int) -> dict[str, np.ndarray]:
        """Returns what to keep of the `records` of some consecutive examples, still with a row for each. Not traced.

        An evaluation calls it as the rows arrive, in order, so it can sum up large ones in place of keeping them.
        `first` is the number of the first of these examples: 0 begins a new evaluation.
        """
        return records


def means_of(totals: Totals, batch_size: int, least_weight: float = 1.0) -> dict[str, float]:
    """Returns the mean `loss`, `penalty` and metrics. They are NaN if every step was skipped."""
    totals = dict(totals)
    steps = totals.pop("steps", 0) or math.nan
    examples = totals.pop(EXAMPLES, 0)
    weight = max(steps * least_weight, totals.pop("weight", 0))
    means = {"loss": totals.pop("loss", 0) / weight, "penalty": totals.pop("penalty", 0) / steps}
    means |= {name: totals.pop(name) / weight for name in list(totals) if name.startswith(OWN_LOSS)}
    means |= {name: total / examples if examples else total / steps / batch_size for name, total in totals.items()}
    return with_added_loss(means)


def with_added_loss(means: dict[str, float]) -> dict[str, float]:
    """Includes in `loss` what the layers add, as Keras does, and shows that share as `added_loss`."""
    if ADDED not in means:
        return means
    others = {name: value for name, value in means.items() if name != ADDED}
    return others | {"loss": means["loss"] + means[ADDED], "added_loss": means[ADDED]}
