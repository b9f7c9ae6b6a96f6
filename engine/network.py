"""A Keras model as a pure function of its weights."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import keras
import tensorflow as tf

from .errors import SetupError

T = TypeVar("T")


def split_seed(seed: tf.Tensor, count: int) -> tf.Tensor:
    """Philox by name, so that XLA and the plain graph derive the same seeds."""
    return tf.random.split(seed, count, alg="philox")


class Pass(NamedTuple):
    """What one call of the model gives."""

    outputs: Any  # Floats are float32.
    rewritten: dict[int, tf.Tensor]  # The state that the call changed, by its position.
    added: list[tf.Tensor]  # A float32 scalar for each `add_loss` and activity regularizer.


class Network:
    """Calls a model on given values. *Weights* are trained; *state* is the rest: statistics and frozen weights."""

    def __init__(self, model: keras.Model) -> None:
        if not model.built:
            raise SetupError("The model has no weights yet. Give it a keras.Input, or call it once.")
        self.model = model
        places = {id(variable): place for place, variable in enumerate(model.weights)}
        self.weight_places = [places[id(variable)] for variable in model.trainable_variables]
        self._trained = list(map(id, model.trainable_variables))
        # What is a variable but not a weight is the seed of a random layer.
        self._is_seed = [id(variable) not in places for variable in model.non_trainable_variables]
        self.state_places = [places[id(v)] for v in model.non_trainable_variables if id(v) in places]

    def check_unchanged(self) -> None:
        """Values are handed over by position, so they would reach the wrong layers."""
        if list(map(id, self.model.trainable_variables)) != self._trained:
            raise SetupError(
                "Layers were frozen or unfrozen after the model's weights were copied for training.",
                "Call `write_to_model()`, and make a new Trainer (or Replicas) once `trainable` is set.",
            )

    def separate(self, values: Sequence[T]) -> tuple[list[T], list[T]]:
        """Weights and state, from values in the order of `model.weights`."""
        return [values[place] for place in self.weight_places], [values[place] for place in self.state_places]

    def merge(self, weights: Sequence[T], state: Sequence[T]) -> list[T]:
        """The reverse of `separate`."""
        by_place = dict(zip(self.weight_places + self.state_places, [*weights, *state], strict=True))
        return [by_place[place] for place in range(len(by_place))]

    def __call__(
        self, weights: Sequence[tf.Tensor], state: Sequence[tf.Tensor], inputs: Any, seed: tf.Tensor, training: bool
    ) -> tuple[Any, dict[int, tf.Tensor]]:
        """Traced: float32 outputs, and the state that the call rewrote, by its position."""
        return self.run(weights, state, inputs, seed, training)[:2]

    def run(
        self, weights: Sequence[tf.Tensor], state: Sequence[tf.Tensor], inputs: Any, seed: tf.Tensor, training: bool
    ) -> Pass:
        """Like a call, but also gives what the layers add to the loss."""
        self.check_unchanged()
        remaining, seeds = iter(state), iter(tf.unstack(split_seed(seed, max(1, sum(self._is_seed)))))
        given = [
            tf.cast(next(seeds) % 2**30, variable.dtype) if is_seed else next(remaining)
            for variable, is_seed in zip(self.model.non_trainable_variables, self._is_seed, strict=True)
        ]
        outputs, after, losses = self.model.stateless_call(
            list(weights), given, inputs, training=training, return_losses=True
        )
        # The weights' regularizers come last. The update applies those, once a step.
        added = losses[: len(losses) - sum(weight.regularizer is not None for weight in self.model.trainable_weights)]
        if penalise := self.model.activity_regularizer:  # A stateless call leaves out the model's own.
            added += [penalise(t) / tf.cast(tf.shape(t)[0], t.dtype) for t in tf.nest.flatten(outputs)]
        after = [value for value, is_seed in zip(after, self._is_seed, strict=True) if not is_seed]
        rewritten = {place: new for place, (new, old) in enumerate(zip(after, state, strict=True)) if new is not old}
        added = [tf.reduce_sum(tf.cast(term, tf.float32)) for term in added]
        return Pass(tf.nest.map_structure(_as_float32, outputs), rewritten, added)


def _as_float32(output: Any) -> Any:
    if not (tf.is_tensor(output) and output.dtype.is_floating):
        return output
    cast = tf.cast(output, tf.float32)
    if (mask := getattr(output, "_keras_mask", None)) is not None:  # Keras's losses leave out what it masks.
        cast._keras_mask = mask
    return cast
