import keras
import numpy as np
import pytest
import tensorflow as tf

from tapewright.engine.optimizers.adam import Adam


@pytest.mark.parametrize("options", [{}, {"beta_1": 0.5, "beta_2": 0.9, "epsilon": 0.1, "clipvalue": 0.5}])
def test_the_fused_kernel_takes_the_steps_of_keras(options):
    start, *gradients = np.random.default_rng(0).normal(size=(6, 3, 5)).astype(np.float32)

    def trained(kind):
        weight, optimizer = tf.Variable(start), kind(0.1, **options)
        optimizer.build([weight])
        step = tf.function(lambda gradient: optimizer.apply_gradients([(gradient, weight)]), autograph=False)
        for gradient in gradients:
            step(gradient)
        return [variable.numpy() for variable in (weight, *optimizer.variables)]

    for ours, theirs in zip(trained(Adam), trained(keras.optimizers.Adam), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)  # The kernel takes 1 - beta_2 in float32.
