import keras
import numpy as np
import pytest
from keras import layers, ops

from tapewright.models.surgery import ends


class Net(keras.Model):
    def __init__(self, last):
        super().__init__()
        self.norm, self.flatten, self.last = layers.BatchNormalization(), layers.Flatten(), last
        self.head = layers.Dense(5, kernel_initializer="zeros", name="head")

    def call(self, images):
        return self.last(self.head(self.flatten(self.norm(images, training=True))))


def ending_in(last, classes=3):
    return keras.Sequential([keras.Input((4, 4, 3)), layers.Flatten(), layers.Dense(classes), last])


def detector(last):
    images = keras.Input((None, None, 3))
    boxes, scores = (layers.Reshape((-1, width))(layers.Conv2D(width, 1, 16)(images)) for width in (4, 3))
    return keras.Model(images, layers.Concatenate()([boxes, layers.Lambda(last, name="end")(scores)]))


@pytest.mark.parametrize(
    "policy", ["mixed_bfloat16", *(pytest.param(name, marks=pytest.mark.slow) for name in ("float32", "mixed_float16"))]
)
@pytest.mark.parametrize(
    ("last", "kind"),
    [
        (ops.softmax, "a softmax"),
        (lambda x: 1 / (1 + ops.exp(-x)), "a sigmoid"),
        (ops.tanh, "a tanh"),
        (ops.softplus, "a relu or the like"),
        (ops.log_softmax, None),
        (lambda x: x / 10, None),
        (lambda x: 16 * ops.normalize(ops.cast(x, "float32")), None),
    ],
)
def test_an_activation_is_found_in_any_form(last, kind, policy):
    keras.config.set_dtype_policy(policy)
    try:
        images = keras.Input((4, 4, 3))
        subclassed = keras.Model(images, Net(last)(images))
        functional = [ending_in(layers.Lambda(last, name="end"), classes) for classes in (2, 1000)] + [detector(last)]
    finally:
        keras.config.set_dtype_policy("float32")
    assert [ends.final_activation(model) for model in functional] == [kind and f"{kind}, in end"] * 3
    before = subclassed.get_weights()
    assert ends.final_activation(subclassed) == (kind and f"{kind}, after head")
    assert all(map(np.array_equal, before, subclassed.get_weights()))
    assert subclassed(np.zeros((2, 4, 4, 3), "float32")).shape == (2, 5)


@pytest.mark.parametrize("last", [layers.LayerNormalization, layers.BatchNormalization])
def test_normalised_logits_are_logits(last):
    assert ends.final_activation(ending_in(last())) is None


def test_a_model_of_stock_layers_that_ends_in_a_kernel_is_not_run(monkeypatch):
    monkeypatch.setattr(ends, "_extreme_outputs", lambda model: pytest.fail("it was run"))
    assert ends.final_activation(ending_in(layers.Dropout(0.1))) is None
