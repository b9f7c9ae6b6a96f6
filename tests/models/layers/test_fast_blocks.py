import keras
import numpy as np
import pytest
import tensorflow as tf
from generated_networks import SMALL_CONVNEXT, SMALL_VIT
from keras import layers

from tapewright.models.catalog import describe, tuned
from tapewright.models.layers import fast


def member(settings):
    return lambda: describe(settings["model"], settings["model_option"]).build((20, 28, 3), 3)


def grouped():
    """As in Keras's own ConvNeXt."""
    stack = [layers.Dense(4), layers.Conv2D(4, 7, padding="same", groups=4), layers.LayerNormalization(axis=[1, 2, 3])]
    return keras.Sequential([keras.Input((20, 28, 3)), *stack])


def outputs_and_gradients(model, weights, images):
    @tf.function(autograph=False)
    def run(weights, images):
        with tf.GradientTape() as tape:
            tape.watch([weights, images])
            outputs = tf.cast(model.stateless_call(weights, [], images, training=True)[0], tf.float32)
            loss = tf.reduce_sum(tf.sin(outputs))
        return [outputs, *map(tf.convert_to_tensor, tape.gradient(loss, [images, *weights]))]

    graph = run.get_concrete_function(weights, images).graph
    return run(weights, images), {op.type for op in graph.get_operations()}


@pytest.mark.parametrize(
    ("build", "precision", "stock_op"),
    [
        (member(SMALL_VIT), "float32", "Einsum"),
        (member(SMALL_CONVNEXT), "float32", "DepthwiseConv2dNativeBackpropFilter"),
        pytest.param(
            member(SMALL_CONVNEXT), "mixed_bfloat16", "DepthwiseConv2dNativeBackpropFilter", marks=pytest.mark.slow
        ),
        (grouped, "float32", "PartitionedCall"),
    ],
)
def test_the_faster_forms_give_the_stock_outputs_and_gradients(build, precision, stock_op, monkeypatch):
    monkeypatch.setattr(fast, "FEWEST_VALUES", 1)
    stock, rng = tuned(build, portable=True), np.random.default_rng(0)
    keras.config.set_dtype_policy(precision)
    try:
        quick = tuned(build)
    finally:
        keras.config.set_dtype_policy("float32")
    weights = [tf.constant(array + rng.normal(0, 0.2, array.shape), tf.float32) for array in stock.get_weights()]
    images = tf.constant(rng.normal(size=(3, 20, 28, 3)), tf.float32)
    (expected, stock_ops), (found, fast_ops) = (outputs_and_gradients(one, weights, images) for one in (stock, quick))
    assert stock_op in stock_ops - fast_ops
    if build is not grouped:
        assert not fast_ops & {"Erfc", "Erf", "Rsqrt", "Conv2DBackpropFilter"}
    for wanted, got in zip(expected, found, strict=True):
        tolerance = (1e-4 if precision == "float32" else 0.1) * np.abs(wanted).max()
        np.testing.assert_allclose(got, wanted, atol=tolerance)


def test_attention_with_a_mask_stays_as_it_is(monkeypatch):
    monkeypatch.setattr(fast, "FEWEST_VALUES", 1)

    def build():
        x = keras.Input((4, 2, 8))
        return keras.Model(x, keras.ops.dot_product_attention(x, x, x, mask=np.eye(4, dtype=bool)[None, None]))

    values = np.random.default_rng(0).normal(size=(1, 4, 2, 8)).astype("float32")
    np.testing.assert_allclose(tf.function(tuned(build), autograph=False)(values), values, atol=1e-6)
