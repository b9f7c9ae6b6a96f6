import keras
import numpy as np
import pytest
from keras import layers

from tapewright.models.catalog import build_model
from tapewright.models.surgery import tuning
from tapewright.models.surgery.frozen import cut_frozen

SHAPE = (8, 8, 3)


class Doubled(layers.Layer):
    def call(self, inputs):
        return 2 * inputs


def frozen(*between, inference_only=False):
    """An inner model of a convolution and `between`, then pooling and a head."""
    images = keras.Input(SHAPE)
    x = layers.Conv2D(4, 3, name="conv")(images)
    for layer in between:
        x = layer(x)
    base = keras.Model(images, layers.Conv2D(6, 3)(x))
    base.trainable = False
    images = keras.Input(SHAPE)
    x = base(images, training=False) if inference_only else base(images)
    return keras.Model(images, layers.Dense(2)(layers.GlobalAveragePooling2D()(x)))


def assert_same_function(model, cut):
    images = np.random.default_rng(0).normal(size=(3, *model.input.shape[1:])).astype("float32")
    features = cut.backbone(images)
    np.testing.assert_array_equal(features, cut.backbone(images, training=True))
    assert features.shape[1:] == cut.shape
    for ours, whole in zip(*map(keras.tree.flatten, (cut.head(features), model(images))), strict=True):
        np.testing.assert_array_equal(ours, whole)
    assert [id(v) for v in cut.head.variables] == [id(v) for v in model.variables]


@pytest.mark.parametrize(
    ("between", "shape"),
    [
        (layers.BatchNormalization, (6,)),
        (lambda: layers.Dropout(0.0), (6,)),
        (lambda: layers.Dropout(0.5), (6, 6, 4)),
        (lambda: layers.GaussianNoise(1.0), (6, 6, 4)),
        (lambda: layers.ActivityRegularization(l2=1.0), (6, 6, 4)),
        (lambda: layers.Lambda(lambda x: x), (6, 6, 4)),
        (lambda: lambda x: x + keras.ops.zeros_like(x[0]), (6,)),
        (Doubled, (6, 6, 4)),
        (lambda: lambda x: x - keras.ops.mean(x, 0), (6, 6, 4)),
    ],
)
def test_the_cut_is_before_the_first_layer_that_could_differ(between, shape):
    model = frozen(between())
    cut = cut_frozen(model)
    assert cut.shape == shape
    assert_same_function(model, cut)


def test_dropout_in_a_model_that_is_called_for_inference_is_no_obstacle():
    model = frozen(layers.Dropout(0.5), inference_only=True)
    cut = cut_frozen(model)
    assert cut.shape == (6,)
    assert_same_function(model, cut)


def test_batch_norm_without_weights_to_learn_still_follows_its_batch():
    model = frozen(norm := layers.BatchNormalization(center=False, scale=False))
    norm.trainable = True
    assert cut_frozen(model).shape == (6, 6, 4)


def test_an_early_output_keeps_the_cut_before_it():
    images = keras.Input(SHAPE)
    early = layers.Conv2D(4, 3, trainable=False)(images)
    pooled = layers.GlobalAveragePooling2D()(early)
    late = layers.Dense(2)(layers.Dense(5, trainable=False)(pooled))
    model = keras.Model(images, {"late": late, "pooled": pooled})
    cut = cut_frozen(model)
    assert cut.shape == (6, 6, 4)
    assert_same_function(model, cut)


def test_a_resnet_is_cut_between_its_units():
    model = build_model("resnet18", (32, 32, 3), 3)
    assert cut_frozen(model) == "conv1 learns"
    tuning.freeze(model, r"^(conv1|bn1|layer[123]|layer4.0.conv1)")
    assert cut_frozen(model).shape == (2, 2, 256)
    tuning.freeze(model, "backbone")
    cut = cut_frozen(model)
    assert cut.shape == (512,)
    assert_same_function(model, cut)
