"""A Keras model as a pure function of its weights."""

from collections.abc import Sequence
from typing import Any, TypeVar

import keras
import tensorflow as tf

from .errors import SetupError

T = TypeVar("T")


def split_seed(seed: tf.Tensor, count: int) -> tf.Tensor:
    """Philox by name, so that XLA and the plain graph derive the same seeds."""
    return tf.random.split(seed, count, alg="philox")


class Network:
    """Calls a model on given values. *Weights* are trained; *state* is the rest: statistics and frozen weights."""

    def __init__(self, model: keras.Model) -> None:
        if not model.built:
            raise SetupError("The model has no weights yet. Give it a keras.Input, or call it once.")
        if any(layer.activity_regularizer for layer in model._flatten_layers()):
            raise SetupError("Activity regularizers are not applied. Return the activations and score them instead.")
        self.model = model
        places = {id(variable): place for place, variable in enumerate(model.weights)}
        self.weight_places = [places[id(variable)] for variable in model.trainable_variables]
        # What is a variable but not a weight is the seed of a random layer.
        self._is_seed = [id(variable) not in places for variable in model.non_trainable_variables]
        self.state_places = [places[id(v)] for v in model.non_trainable_variables if id(v) in places]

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
        remaining, seeds = iter(state), iter(tf.unstack(split_seed(seed, max(1, sum(self._is_seed)))))
        given = [
            tf.cast(next(seeds) % 2**30, variable.dtype) if is_seed else next(remaining)
            for variable, is_seed in zip(self.model.non_trainable_variables, self._is_seed, strict=True)
        ]
        outputs, after, losses = self.model.stateless_call(
            list(weights), given, inputs, training=training, return_losses=True
        )
        if len(losses) > sum(variable.regularizer is not None for variable in self.model.trainable_weights):
            raise SetupError("A layer's add_loss is not applied. Return the value as an output and score it instead.")
        after = [value for value, is_seed in zip(after, self._is_seed, strict=True) if not is_seed]
        rewritten = {place: new for place, (new, old) in enumerate(zip(after, state, strict=True)) if new is not old}
        return tf.nest.map_structure(lambda t: tf.cast(t, tf.float32) if t.dtype.is_floating else t, outputs), rewritten
