"""LAMB (You et al. 2020), as its authors' code has it."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from .options import construct

LAMB = "lamb"


class Lamb:
    """Adam's step plus the weight decay, scaled to the weight's norm. Weights that are not `adapted` get Adam's step.

    Keras's own scales biases and norms too, and so holds one that starts at 0 near 0 for ever.
    """

    def __init__(
        self,
        options: Mapping[str, Any],
        weights: list[tf.Variable],
        rate: tf.Variable,
        decay: float,
        adapted: Sequence[bool],
    ) -> None:
        self._keras = construct(LAMB, keras.optimizers.Lamb, options, learning_rate=rate.read_value)
        self._keras.build(weights)
        self._keras.update_step = self._update_step  # Keras keeps the slots, the count of steps and the clipping.
        self._weights, self._decay = weights, decay
        self._adapted = {id(weight) for weight, own in zip(weights, adapted, strict=True) if own}
        self.variables = [variable.value for variable in self._keras.variables]

    def apply(self, gradients: Sequence[tf.Tensor]) -> None:
        self._keras.apply(list(gradients), self._weights)

    def _update_step(self, gradient: tf.Tensor, weight: tf.Variable, rate: tf.Tensor) -> None:
        own, index = self._keras, self._keras._get_variable_index(weight)
        mean, square, steps = own._momentums[index], own._velocities[index], tf.cast(own.iterations + 1, weight.dtype)
        mean.assign_add((1 - own.beta_1) * (gradient - mean))
        square.assign_add((1 - own.beta_2) * (tf.square(gradient) - square))
        step = mean / (1 - own.beta_1**steps) / (tf.sqrt(square / (1 - own.beta_2**steps)) + own.epsilon)
        if id(weight) in self._adapted:
            step += self._decay * weight
            size, length = tf.norm(weight), tf.norm(step)
            step *= tf.where((size > 0) & (length > 0), size / length, 1.0)
        weight.assign_sub(tf.cast(rate, weight.dtype) * step)
