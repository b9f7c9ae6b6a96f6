"""From what `score` returned to the sums that a step differentiates, and the weights that each of them moves."""

from collections.abc import Collection
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from ..errors import SetupError
from ..network.network import Network
from ..objective import Objective, vectors_of
from ..optimizers.weight_groups import found_by, some_paths
from ..totals import OWN_LOSS

EVERY_WEIGHT = ""  # The pattern of a loss that was given alone.


class Scored(NamedTuple):
    """Sums over the examples that were scored."""

    losses: dict[str, tf.Tensor]  # By the pattern of the weights that each moves.
    terms: dict[str, tf.Tensor]  # What is logged: the loss, its weight and the metrics.
    is_weighted: bool  # Whether the objective's own weights divide the loss, and not the number of examples.
    added: tf.Tensor | None  # What the layers that `score` calls add to the loss. It is no sum over the examples.


def score(network: Network, objective: Objective, outputs: Any, targets: Any, real: tf.Tensor | None = None) -> Scored:
    """Traced, within `network.using`: calls the objective, and sums its terms over the rows that are `real`."""
    given = objective.score(outputs, targets)
    each = vectors_of(given)
    terms = {name: tf.reduce_sum(v if real is None else tf.where(real, v, 0.0)) for name, v in each.items()}
    several = {name.removeprefix(OWN_LOSS): total for name, total in terms.items() if name.startswith(OWN_LOSS)}
    added = network.take_added()
    return Scored(
        several or {EVERY_WEIGHT: terms["loss"]}, terms, given.weight is not None, sum(added) if added else None
    )


def weights_of_losses(patterns: Collection[str], model: keras.Model) -> dict[str, list[int]]:
    """Returns the places among the trainable variables that each loss moves. Every weight must have a loss."""
    weights = dict(enumerate(model.trainable_variables))
    places = {pattern: found_by(pattern, model) for pattern in patterns}
    for pattern in (pattern for pattern, found in places.items() if not found):
        raise SetupError(f"The loss {pattern!r} finds no trainable weight.", f"Their paths are {some_paths(weights)}.")
    if left := {place: weight for place, weight in weights.items() if not any(place in p for p in places.values())}:
        raise SetupError(
            f"No loss's pattern finds {some_paths(left)}.",
            "Widen one, or freeze those layers with `trainable = False`.",
        )
    return places
