"""A Keras model as a pure function of its weights."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import keras
import tensorflow as tf
from tensorflow.python.eager import record

from ..errors import SetupError
from ..keras_private import all_layers, mask_of, set_mask, take_losses, tf_variable
from .batch_norm import Groups, batch_norm, is_batch_norm
from .frozen import Frozen
from .randomness import FIRST_DRAW, KEYS, dropout, is_dropout, zero_seed

T = TypeVar("T")


class Pass(NamedTuple):
    """What one call of the model gives."""

    outputs: Any  # Floats are float32.
    added: list[tf.Tensor]  # A float32 scalar for each `add_loss` and activity regularizer.


class Network:
    """Calls a model on given values. *Weights* are trained; *state* is the rest: statistics and frozen weights."""

    def __init__(self, model: keras.Model) -> None:
        if not model.built:
            raise SetupError("The model has no weights yet. Give it a keras.Input, or call it once.")
        self.model, self.frozen = model, Frozen()
        places = {id(variable): place for place, variable in enumerate(model.weights)}
        self.weight_places = [places[id(variable)] for variable in model.trainable_variables]
        self.trained_ids = list(map(id, model.trainable_variables))
        # What is a variable but not a weight is the seed of a random layer.
        self.state_places = [places[id(v)] for v in model.non_trainable_variables if id(v) in places]

    @property
    def has_batch_norm(self) -> bool:
        """Whether any layer normalises by the statistics of its batch in training."""
        return any(map(is_batch_norm, all_layers(self.model)))

    @property
    def specs(self) -> list[tf.TensorSpec]:
        """The shape and type of each of `model.weights`."""
        return [tf.TensorSpec(variable.shape, variable.dtype) for variable in self.model.weights]

    def check_unchanged(self) -> None:
        """Raises if layers were frozen or unfrozen since. Values go by position, and would reach the wrong layers."""
        if list(map(id, self.model.trainable_variables)) != self.trained_ids:
            raise SetupError(
                "Layers were frozen or unfrozen after the model's weights were copied for training.",
                "Call `write_to_model()`, and make a new Trainer (or Replicas) once `trainable` is set.",
            )

    def separate(self, values: Sequence[T]) -> tuple[list[T], list[T]]:
        """Splits values in the order of `model.weights` into weights and state."""
        return [values[place] for place in self.weight_places], [values[place] for place in self.state_places]

    def merge(self, weights: Sequence[T], state: Sequence[T]) -> list[T]:
        """Joins weights and state in the order of `model.weights`."""
        by_place = dict(zip(self.weight_places + self.state_places, [*weights, *state], strict=True))
        return [by_place[place] for place in range(len(by_place))]

    def __call__(self, values: Sequence[tf.Tensor], inputs: Any, training: bool = False) -> Pass:
        """Calls the model on `values` in the order of `model.weights`, as one group and with a fixed seed."""
        with self.using_all(values, Groups(tf.nest.flatten(inputs)[0].shape[0])):
            return self.call(inputs, training)

    def using_all(self, values: Sequence[tf.Tensor], groups: Groups, seed: tf.Tensor | None = None) -> Any:
        """Returns `using` for values in the order of `model.weights`."""
        return self.using(*self.separate(values), zero_seed() if seed is None else seed, groups)

    def trying(self, rows: int | None, seed: tf.Tensor | None = None) -> Any:
        """Returns `using` for a trial: on the model's own values, and with batch norm on its moving statistics."""
        return self.using_all([variable.value for variable in self.model.weights], Groups(rows, 0), seed)

    @contextmanager
    def using(
        self,
        weights: Sequence[tf.Tensor],
        state: Sequence[tf.Tensor],
        seed: tf.Tensor,
        groups: Groups,
        draw: int | None = None,
    ) -> Iterator["Scope"]:
        """Makes the model and its layers compute with these values in the block. No Keras variable is written.

        Batch norm works by `groups`, and random layers draw from a part's `seed`. Other models' variables are noted
        in `frozen`. To go on from another scope with the same seed, give the next of its draws as `draw`.
        """
        self.check_unchanged()
        # Keras's seed generators begin again in each scope, so in one that goes on they need another key.
        scope = Scope(self, weights, state, seed if draw is None else tf.add(seed, [KEYS, 0]), draw or FIRST_DRAW)
        calls = {}
        for layer in all_layers(self.model):
            if is_batch_norm(layer):
                calls[layer] = functools.partial(batch_norm, layer, groups, scope)
            elif is_dropout(layer):
                calls[layer] = functools.partial(dropout, layer, seed, groups.rows, scope.draws)
        outer = {layer: vars(layer).get("call") for layer in calls}
        try:
            for layer, call in calls.items():
                vars(layer)["call"] = call  # On the object, so its class and all other layers stay as they are.
            with scope:
                yield scope
        finally:
            for layer, before in outer.items():
                del vars(layer)["call"]
                vars(layer).update({"call": before} if before else {})

    def call(self, inputs: Any, training: bool) -> Pass:
        """Calls the model, within `using`."""
        outputs = self.model(inputs, training=training)
        return Pass(tf.nest.map_structure(_as_float32, outputs), self.take_added())

    def take_added(self) -> list[tf.Tensor]:
        """Returns what the layers have added to the loss since it was last taken, within `using`."""
        return [tf.reduce_sum(tf.cast(term, tf.float32)) for term in take_losses(self.model)]


class Scope(keras.StatelessScope):
    """Holds the model's values. It gives any seed generator a seed of the part's, whichever layer it belongs to."""

    def __init__(
        self, network: Network, weights: Sequence[tf.Tensor], state: Sequence[tf.Tensor], seed: tf.Tensor, draw: int
    ) -> None:
        variables = network.model.weights
        super().__init__(list(zip(variables, network.merge(weights, state), strict=True)), collect_losses=True)
        self._state = [(variable, self.state_mapping[id(variable)]) for variable in network.separate(variables)[1]]
        self._frozen, self._seed = network.frozen, seed
        self._streams: dict[int, int] = {}
        self._trained = {key: place for place, key in enumerate(network.trained_ids)}
        self.written: dict[int, tf.Tensor] = {}  # New values of the weights that layers assign to, by position.
        self.draws = itertools.count(draw)  # For dropout.
        self.unrecorded: list[str] = []  # The paths of the weights that were read while no tape was recording.

    def check_recorded(self) -> None:
        """Refuses a weight that the tape missed. `tf.recompute_grad` serves variables, and these are tensors."""
        if self.unrecorded:
            raise SetupError(
                f"The weight {self.unrecorded[0]} is used under `keras.remat` or `tf.recompute_grad`, where it would "
                "get no gradient.",
                "Call its layer directly, and save memory with `accum_steps`.",
            )

    def rewritten(self) -> dict[int, tf.Tensor]:
        """Returns the state that has been assigned to, by its position."""
        now = [self.state_mapping[id(variable)] for variable, _ in self._state]
        return {place: now[place] for place, (_, old) in enumerate(self._state) if now[place] is not old}

    @tf.autograph.experimental.do_not_convert
    def add_update(self, update: tuple[keras.Variable, tf.Tensor]) -> None:
        variable, value = update
        if variable.name == "moving_mean" and id(variable) not in self.state_mapping:
            self._frozen.has_batch_norm = True
        if id(variable) in self._trained:  # As by spectral normalisation. The gradient is that at the new value.
            old, new = self.state_mapping[id(variable)], tf.stop_gradient(value)
            self.written[self._trained[id(variable)]] = tf.cast(new, tf.float32)
            value = new + (old - tf.stop_gradient(old))
        super().add_update((variable, value))

    @tf.autograph.experimental.do_not_convert
    def get_current_value(self, variable: keras.Variable) -> tf.Tensor | None:
        if id(variable) in self._trained and not record.could_possibly_record():
            self.unrecorded.append(variable.path)
        if id(variable) not in self.state_mapping:
            if variable.name == "seed_generator_state":
                return self._first_seed(variable)
            self._frozen.add(tf_variable(variable))
        return super().get_current_value(variable)

    def _first_seed(self, variable: keras.Variable) -> tf.Tensor:
        """Returns a generator's first state. Layers with one seed draw alike, as for an image and its mask."""
        with tf.init_scope():
            state = tf_variable(variable)
            own = id(variable) if state is None else int(state.numpy()[0])
        stream = self._streams.setdefault(own, len(self._streams))
        # Philox by name, so that XLA and the plain graph derive the same seeds.
        return tf.cast(tf.random.split(self._seed, stream + 1, alg="philox")[stream] % 2**30, variable.dtype)


def _as_float32(output: Any) -> Any:
    if not (tf.is_tensor(output) and output.dtype.is_floating):
        return output
    cast = tf.cast(output, tf.float32)
    if (mask := mask_of(output)) is not None:  # Keras's losses leave out what it masks.
        set_mask(cast, mask)
    return cast
