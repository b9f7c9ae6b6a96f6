"""Adam on TensorFlow's fused kernel."""

from typing import Any

import keras
import tensorflow as tf

from ..keras_private import moments_of


class Adam(keras.optimizers.Adam):
    """Keras's Adam, with one op for each weight in place of some forty, which are slow to trace and to run."""

    def apply_gradients(self, grads_and_vars: Any) -> Any:
        steps = tf.cast(self.iterations + 1, tf.float32)
        numbers = {"beta1": self.beta_1, "beta2": self.beta_2, "epsilon": self.epsilon}
        self._numbers = {name: tf.constant(number, tf.float32) for name, number in numbers.items()}
        self._numbers |= {f"{name}_power": self._numbers[name] ** steps for name in ("beta1", "beta2")}
        return super().apply_gradients(grads_and_vars)

    def update_step(self, gradient: tf.Tensor, weight: tf.Variable, rate: tf.Tensor) -> None:
        if self.amsgrad or weight.dtype != tf.float32 or tf.__internal__.get_enclosing_xla_context():  # XLA fuses.
            super().update_step(gradient, weight, rate)
            return
        mean, square = (moment.value.handle for moment in moments_of(self, weight))
        tf.raw_ops.ResourceApplyAdam(var=weight.handle, m=mean, v=square, lr=rate, grad=gradient, **self._numbers)
