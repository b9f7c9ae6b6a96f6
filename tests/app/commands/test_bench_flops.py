"""FLOPs against closed forms. A product costs as much again for each operand's gradient as it does forward."""

import keras
import pytest
import tensorflow as tf
from keras import layers, ops

from tapewright.commands.bench.flops import training_flops

SIDE, WIDTH, HEADS = 6, 8, 2
TOKENS = SIDE * SIDE
ATTENTION = 2 * TOKENS * TOKENS * WIDTH  # The scores, and the weighted sum.


def heads(images):
    return ops.reshape(images, (-1, TOKENS, HEADS, WIDTH // HEADS))


def tokens(images):
    return ops.reshape(images, (-1, TOKENS, WIDTH))


def by_matmul(images):
    x = ops.transpose(heads(images), (0, 2, 1, 3))
    return ops.softmax(x @ ops.swapaxes(x, -1, -2)) @ x


def by_einsum(x):
    return tf.einsum("...hqk,...khd->...qhd", tf.nn.softmax(tf.einsum("...qhd,...khd->...hqk", x, x)), x)


def fused(x):
    return ops.dot_product_attention(x, x, x)


def layer_of(**options):
    return lambda x: layers.MultiHeadAttention(HEADS, WIDTH // HEADS, **options)(tokens(x), tokens(x))


CASES = {
    "grouped": (lambda x: layers.Conv2D(12, 3, 2, "same", groups=4)(x), 9 * 3 * 3 * (WIDTH // 4) * 12),
    "a group a channel": (lambda x: layers.Conv2D(WIDTH, 5, padding="same", groups=WIDTH)(x), TOKENS * 25 * WIDTH),
    "depthwise": (lambda x: layers.DepthwiseConv2D(3, depth_multiplier=2)(x), 16 * 9 * WIDTH * 2),
    "separable": (lambda x: layers.SeparableConv2D(5, 3)(x), 16 * (9 * WIDTH + WIDTH * 5)),
    "transposed": (lambda x: layers.Conv2DTranspose(5, 3, 2, "same")(x), TOKENS * 9 * WIDTH * 5),
    "dense on tokens": (lambda x: layers.Dense(5)(tokens(x)), TOKENS * WIDTH * 5),
    "attention by matmul": (by_matmul, ATTENTION),
    "attention by einsum": (lambda x: layers.Lambda(by_einsum)(heads(x)), ATTENTION),
    "fused attention": (lambda x: fused(heads(x)), ATTENTION),
    "attention layer": (layer_of(), ATTENTION + 4 * TOKENS * WIDTH * WIDTH),
    "attention layer with dropout": (layer_of(dropout=0.1), ATTENTION + 4 * TOKENS * WIDTH * WIDTH),
}


@pytest.mark.parametrize("name", CASES)
def test_flops_follow_the_closed_form(name):
    block, multiply_adds = CASES[name]
    images = keras.Input((SIDE, SIDE, 3))
    model = keras.Model(images, block(layers.Conv2D(WIDTH, 1)(images)))
    stem = 2 * TOKENS * 3 * WIDTH  # The image itself needs no gradient.
    assert training_flops(model, (SIDE, SIDE)) == 2 * (stem + 3 * multiply_adds)
    assert not tf.config.functions_run_eagerly()


def test_batch_norm_counts_for_nothing_on_a_large_image():
    model = keras.Sequential([keras.Input((256, 256, 3)), layers.Conv2D(8, 1), layers.BatchNormalization()])
    assert training_flops(model, (256, 256)) == 2 * 2 * 256**2 * 3 * 8


def test_a_frozen_grouped_convolution_only_runs_forward():
    frozen = layers.Conv2D(6, 3, groups=3, trainable=False)
    model = keras.Sequential([keras.Input((SIDE, SIDE, 3)), frozen, layers.Conv2D(2, 1)])
    assert training_flops(model, (SIDE, SIDE)) == 2 * (16 * 9 * 6 + 2 * 16 * 6 * 2)
