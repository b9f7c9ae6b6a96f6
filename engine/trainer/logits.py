"""Finds out whether a model gives logits or probabilities, and holds Keras's losses to that.

It tries the model, with weights that are pushed far from where they start, so any form of activation is found at any
precision: probabilities stay between 0 and 1 whatever the weights are.
"""

import logging
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..errors import SetupError
from ..keras_private import on_probabilities, takes_logits
from ..network.randomness import zero_seed
from ..objective import Objective
from .supervised import Supervised

log = logging.getLogger(__name__)

TAKE_EITHER = (  # By their argument `from_logits`.
    *("binary_crossentropy", "categorical_crossentropy", "sparse_categorical_crossentropy"),
    *("binary_focal_crossentropy", "categorical_focal_crossentropy", "sparse_categorical_focal_crossentropy"),
)
TAKE_PROBABILITIES = ("kl_divergence", "categorical_generalized_cross_entropy", "dice", "tversky")
PUSH, ROUNDING = 8.0, 0.01
PUSHED = (2, 8, 10**9)  # How many of the last weights. Pushing all can overflow a deep network, which shows nothing.


def depends_on_outputs(loss: Any) -> bool:
    """Returns whether any of these losses cares if it gets logits or probabilities."""
    return any(_kind(one) for one in tf.nest.flatten(loss))


def gives_probabilities(model: keras.Model, inputs: Any) -> bool:
    """Returns whether a model with one output keeps it between 0 and 1, whatever its weights are."""
    seen = [np.asarray(tf.cast(outputs, tf.float32)) for outputs in _trials(model, inputs)]
    return bool(seen) and _are_probabilities(seen)


def matched_loss(model: keras.Model, objective: Objective, loss: Any, batch: Any) -> Any:
    """Returns `loss`, or one for each output if some expect logits and get probabilities. The reverse is refused."""
    assert isinstance(objective, Supervised)
    inputs = objective.prepare(batch, zero_seed(), False)[0]
    seen: dict[str, list[np.ndarray]] = {}
    losses: dict[str, Any] = {}
    for outputs in _trials(model, inputs):
        for name, own_loss, output in objective.losses_by_output(outputs):
            losses[name] = own_loss
            if _kind(own_loss):
                seen.setdefault(name, []).append(np.asarray(tf.cast(output, tf.float32)))
        if all(_leave_range(values) or _sum_to_one(values[0]) for values in seen.values()):
            break
    changed = {}
    for name, values in seen.items():
        what = f"the model's output {name}" if len(losses) > 1 else "the model's output"
        if _leave_range(values) and not takes_logits(losses[name]):
            raise _refusal(_kind(losses[name]), what)
        if takes_logits(losses[name]) and _are_probabilities(values):
            log.warning("The loss has from_logits=True, but %s is probabilities, and is taken as such.", what)
            changed[name] = on_probabilities(losses[name])
    return list((losses | changed).values()) if changed else loss


def _kind(loss: Any) -> str:
    """Returns the name of Keras's function behind a loss if that takes probabilities or logits, else nothing."""
    loss = keras.losses.get(loss) if isinstance(loss, str) else loss
    function = getattr(loss, "fn", loss)
    name = getattr(function, "__name__", "")
    is_keras = str(getattr(function, "__module__", "")).startswith("keras.")
    is_plain = function is loss or type(loss).call is keras.losses.BinaryCrossentropy.call  # Not overridden.
    return name if is_keras and is_plain and name in (*TAKE_EITHER, *TAKE_PROBABILITIES) else ""


def _refusal(kind: str, what: str) -> SetupError:
    activation = "sigmoid" if kind.startswith("binary") else "softmax"
    as_class = kind.title().replace("_", "")
    other_way = f"If it is logits, give keras.losses.{as_class}(from_logits=True). Otherwise end"
    return SetupError(
        f"{kind} takes probabilities, but {what} is not confined to 0 to 1.",
        f"{other_way if kind in TAKE_EITHER else 'End'} the model in a {activation}.",
    )


def _trials(model: keras.Model, inputs: Any) -> Iterator[Any]:
    """Yields the model's outputs for its own weights, and then for pushed ones. No variable changes."""
    weights, state = model.trainable_variables, [variable.value for variable in model.non_trainable_variables]
    counts = dict.fromkeys(min(count, len(weights)) for count in PUSHED)
    for count, sign in [(0, 0), *((count, sign) for count in counts for sign in (1, -1))]:
        kept = len(weights) - count
        values = [weight.value for weight in weights[:kept]]
        values += [_pushed(weight, sign, [count, place]) for place, weight in enumerate(weights[kept:])]
        try:
            outputs = model.stateless_call(values, state, inputs, training=False)[0]
        except Exception:  # A model that fails here fails better in training.
            return
        yield outputs


def _pushed(weight: keras.Variable, sign: int, seed: list[int]) -> tf.Tensor:
    """Returns the weight moved about as far as training could take it, and so within its constraint."""
    spread = PUSH / np.sqrt(max(1, np.prod(weight.shape[:-1])))
    noise = tf.random.stateless_normal(weight.shape, seed, stddev=spread)
    pushed = weight.value + sign * tf.cast(noise, weight.dtype)
    return weight.constraint(pushed) if weight.constraint else pushed


def _leave_range(trials: list[np.ndarray]) -> bool:
    return not _sum_to_one(trials[0]) and any((np.abs(values - 0.5) > 0.5 + ROUNDING).any() for values in trials)


def _sum_to_one(values: np.ndarray) -> bool:
    """Returns whether the rows look like a softmax's."""
    is_plural = values.ndim > 1 and values.shape[-1] > 1
    return bool(is_plural and values.min() >= 0 and np.allclose(values.sum(-1), 1, atol=ROUNDING))


def _are_probabilities(trials: list[np.ndarray]) -> bool:
    """Returns whether the outputs sum to one, or move widely within 0 to 1. Those that hardly move may be logits."""
    finite = np.concatenate([values[np.isfinite(values)] for values in trials])
    return _sum_to_one(trials[0]) or (not _leave_range(trials) and finite.size > 0 and np.ptp(finite) > 0.5)
