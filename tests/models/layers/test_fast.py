"""Each faster layer against the stock one: outputs, gradients, moving statistics and weight files."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from tapewright.models.layers import fast, winograd


def pair(make_layer, shape, for_gpu=True):
    """A stock model and a sped-up one, with the same random weights."""
    stock, quick = (keras.Sequential([keras.Input(shape), make_layer()]) for _ in range(2))
    fast.speed_up(quick, for_gpu=for_gpu)
    assert type(quick.layers[0]).__module__ == fast.__name__
    rng = np.random.default_rng(0)
    for ours, theirs in zip(quick.weights, stock.weights, strict=True):
        theirs.assign(rng.uniform(0.5, 1.5, theirs.shape))
        ours.assign(theirs)
    return stock, quick


def step(model, x, xla, training=True, signature=None):
    weights, state = (
        [tf.constant(v.numpy()) for v in group] for group in (model.trainable_variables, model.non_trainable_variables)
    )

    @tf.function(jit_compile=xla, input_signature=signature, autograph=False)
    def run(x):
        with tf.GradientTape() as tape:
            tape.watch([x, weights])
            outputs, new_state = model.stateless_call(weights, state, x, training=training)
            ripple = tf.sin(tf.reshape(tf.range(tf.size(outputs), dtype=tf.float32), tf.shape(outputs)))
            loss = tf.reduce_sum(tf.cast(outputs, tf.float32) * ripple)
        return outputs, new_state, tape.gradient(loss, [x, weights])

    return tf.nest.flatten(run(x))


def assert_same_step(stock, quick, shape, xla, tolerance=1e-5, **options):
    x = tf.constant(np.random.default_rng(1).normal(1, 2, shape), tf.float32)
    for ours, theirs in zip(step(quick, x, xla, **options), step(stock, x, False, **options), strict=True):
        assert ours.dtype == theirs.dtype
        ours, theirs = (tf.cast(value, tf.float32).numpy() for value in (ours, theirs))
        np.testing.assert_allclose(ours, theirs, atol=tolerance * max(1, np.abs(theirs).max()))


@pytest.mark.parametrize(
    ("policy", "tolerance", "xla"),
    [
        ("float32", 1e-5, False),
        pytest.param("float32", 1e-5, True, marks=pytest.mark.slow),
        ("mixed_bfloat16", 3e-2, True),
    ],
)
def test_space_to_depth_stem_equals_the_strided_convolution(policy, tolerance, xla):
    stock, quick = pair(lambda: layers.Conv2D(4, 7, 2, dtype=policy), (13, 16, 3))
    assert_same_step(stock, quick, (2, 13, 16, 3), xla, tolerance)


def operations(model, shape, xla=False):
    graph = tf.function(model, jit_compile=xla, autograph=False).get_concrete_function(tf.TensorSpec(shape)).graph
    return {operation.type for operation in graph.get_operations()}


def test_on_a_cpu_only_a_large_stem_runs_on_blocks_of_pixels():
    _, quick = pair(lambda: layers.Conv2D(64, 7, 2), (198, 198, 3), for_gpu=False)
    assert ["SpaceToDepth" in operations(quick, (batch, 198, 198, 3)) for batch in (32, 256)] == [False, True]


@pytest.mark.parametrize(
    ("shape", "tile"),
    [((16, 8, 12, 96), 4), ((15, 11, 19, 96), 4), ((128, 4, 4, 96), 4), ((64, 6, 6, 96), 3), ((127, 9, 3, 96), 3)],
)
def test_winograd_equals_the_direct_convolution(shape, tile):
    assert winograd.best_tiling(tf.TensorShape(shape), 80).tile == tile
    stock, quick = pair(lambda: layers.Conv2D(80, 3, padding="same"), shape[1:], for_gpu=False)
    assert "Conv2D" not in operations(quick, shape)
    assert_same_step(stock, quick, shape, xla=False, tolerance=2e-5)


@pytest.mark.parametrize("odd", [{"groups": 2}, {"dilation_rate": 2}, {"strides": 2}, {"kernel_size": 7, "strides": 2}])
def test_other_convolutions_on_a_cpu_stay_direct(odd):
    stock, quick = pair(lambda: layers.Conv2D(80, **{"kernel_size": 3, "padding": "same", **odd}), (8, 12, 96), False)
    assert operations(quick, (16, 8, 12, 96)) == operations(stock, (16, 8, 12, 96))


def test_a_lone_image_is_doubled_and_gives_the_same_step():
    stock, quick = pair(lambda: layers.Conv2D(4, 5, 2), (9, 9, 3), for_gpu=False)
    assert "ConcatV2" in operations(quick, (1, 9, 9, 3)) - operations(quick, (2, 9, 9, 3))
    assert_same_step(stock, quick, (1, 9, 9, 3), xla=False)
    layer, kernel = quick.layers[0], stock.get_weights()[0]
    assert "ConcatV2" not in operations(lambda x: layer.convolution_op(x, tf.constant(kernel)), (1, 9, 9, 3))


@pytest.mark.parametrize(
    ("shape", "policy", "xla"),
    [
        ((16, 8, 12, 96), "mixed_bfloat16", False),
        ((16, 8, 12, 96), "float32", True),
        ((None, 8, 12, 96), "float32", False),
        ((1, 4, 4, 96), "float32", False),
        ((16, 8, 12, 3), "float32", False),
    ],
)
def test_winograd_is_kept_from_where_it_would_be_slow_or_inexact(shape, policy, xla):
    _, quick = pair(lambda: layers.Conv2D(80, 3, padding="same", dtype=policy), shape[1:], for_gpu=False)
    assert "Conv2D" in operations(quick, shape, xla)


@pytest.mark.parametrize(
    ("make_layer", "for_gpu"),
    [
        (lambda: layers.Conv2D(4, 7, 2), True),
        (lambda: layers.Conv2D(4, 3, padding="same"), False),
    ],
)
def test_weight_files_pass_between_fast_and_stock_layers(tmp_path, make_layer, for_gpu):
    stock, quick = pair(make_layer, (8, 8, 3), for_gpu)
    expected = stock.get_weights()
    for source, target in ((stock, quick), (quick, stock)):
        source.save_weights(tmp_path / "model.weights.h5")
        target.set_weights([0 * array for array in expected])
        target.load_weights(tmp_path / "model.weights.h5")
        np.testing.assert_equal(target.get_weights(), expected)


@pytest.mark.parametrize("for_gpu", [False, True])
def test_layers_with_other_behaviour_are_left_alone(for_gpu):
    class Own(layers.BatchNormalization):
        pass

    others = [Own(), layers.BatchNormalization(renorm=True), *([layers.Conv2D(4, 7, 2, "same")] if for_gpu else [])]
    classes = [type(layer) for layer in others]
    fast.speed_up(keras.Sequential([keras.Input((8, 8, 3)), *others]), for_gpu=for_gpu)
    assert [type(layer) for layer in others] == classes
