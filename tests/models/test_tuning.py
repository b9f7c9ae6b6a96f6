import keras
import numpy as np
import pytest
from keras import layers

from tapewright.engine.network.network import Network
from tapewright.models.catalog import build_model
from tapewright.models.errors import ModelError
from tapewright.models.surgery import tuning

IMAGES = np.random.default_rng(0).normal(3, 2, (4, 8, 8, 3)).astype("float32")


@pytest.fixture
def model():
    return build_model("small_cnn", IMAGES.shape[1:], 3)


def learning(model):
    return {variable.path.split("/")[-2] for variable in model.trainable_variables}


def scales_by_layer(model, decay):
    scales = zip(model.trainable_variables, tuning.layer_rate_scales(model, decay), strict=True)
    return {variable.path.split("/")[-2]: scale for variable, scale in scales}


def nested():
    inner = keras.Sequential([layers.Conv2D(2, 1, name="a"), layers.BatchNormalization(name="b")], name="base")
    top = [layers.Flatten(), layers.Dense(4, name="hidden"), layers.Dense(3, name="last")]
    return keras.Sequential([keras.Input(IMAGES.shape[1:]), inner, *top])


def assert_statistics_are_fixed(model):
    before = model.get_weights()
    np.testing.assert_array_equal(model(IMAGES, training=True), model(IMAGES, training=False))
    np.testing.assert_equal(model.get_weights(), before)
    assert not Network(model).has_batch_norm


def test_freezing_the_backbone_leaves_the_head_and_fixes_the_statistics(model):
    assert Network(model).has_batch_norm
    assert tuning.freeze(model, "backbone") == 8
    assert learning(model) == {"head"}
    assert_statistics_are_fixed(model)


def test_all_of_a_detectors_heads_keep_learning():
    detector = build_model("faceboxes", (128, 128, 3), 1)
    tuning.freeze(detector, "backbone")
    assert learning(detector) == {f"head{index}_{kind}" for index in "123" for kind in ("boxes", "classes")}


def test_a_pattern_freezes_the_layers_it_is_found_in(model):
    assert tuning.freeze(model, "block[123]|4_bn") == 7
    assert learning(model) == {"block4_conv", "head"}


@pytest.mark.parametrize(("pattern", "left"), [("^base$", {"hidden", "last"}), ("backbone", {"last"})])
def test_freezing_reaches_into_nested_models(pattern, left):
    model = nested()
    tuning.freeze(model, pattern)
    assert learning(model) == left


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("relu", "matches no layer with weights.*block1_conv"), (".", "nothing to train"), ("(", "regular expression")],
)
def test_a_useless_pattern_is_refused_and_freezes_nothing(model, pattern, message):
    before = learning(model)
    with pytest.raises(ModelError, match=message):
        tuning.freeze(model, pattern)
    assert learning(model) == before


def test_frozen_batch_norm_is_a_fixed_function_between_learning_kernels(model):
    tuning.freeze_batch_norm(model)
    assert learning(model) == {"block1_conv", "block2_conv", "block3_conv", "block4_conv", "head"}
    assert_statistics_are_fixed(model)


def test_momentum_sets_how_far_the_statistics_move():
    model = keras.Sequential([keras.Input(IMAGES.shape[1:]), layers.BatchNormalization()])
    tuning.set_batch_norm_momentum(model, 0.25)
    model(IMAGES, training=True)
    np.testing.assert_allclose(model.layers[0].moving_mean, 0.75 * IMAGES.mean((0, 1, 2)), rtol=1e-5)
    with pytest.raises(ModelError, match="from 0 to 1"):
        tuning.set_batch_norm_momentum(model, 1.5)


def test_kernels_are_told_from_biases_and_scales():
    stack = [layers.DepthwiseConv2D(1), layers.BatchNormalization(), layers.SeparableConv2D(2, 1)]
    model = keras.Sequential([keras.Input((2, 2, 3)), *stack])
    assert tuning.kernels(model) == [True, False, False, False, True, True, False]


def test_rates_decay_by_layer_and_a_norm_follows_its_convolution():
    assert scales_by_layer(nested(), 0.5) == {"a": 0.25, "b": 0.25, "hidden": 0.5, "last": 1}


def test_rates_decay_by_residual_unit_and_skip_what_is_frozen():
    model = build_model("resnet18", (32, 32, 3), 2)
    tuning.freeze(model, "layer2_0")
    units = ["head", *(f"layer{stage}_{index}" for stage in "4321" for index in "10")]
    scales = scales_by_layer(model, 0.5)
    assert len(scales) == 41 - 6
    for layer, scale in scales.items():
        depth = next((depth for depth, unit in enumerate(units) if layer.startswith(unit)), len(units))
        assert scale == 0.5**depth, layer


@pytest.mark.parametrize("nested", [False, True])
def test_features_among_the_outputs_are_no_heads(nested):
    inputs, inner = keras.Input([3]), keras.Input([3])
    early = keras.layers.Dense(4, name="early")(inputs)
    late = keras.layers.BatchNormalization()(keras.layers.Dense(3)(inner if nested else early))
    late = keras.Model(inner, late)(early[:, :3]) if nested else late
    logits, aux = keras.layers.Dense(2, name="logits")(late), keras.layers.Dense(2, name="aux")(early)
    model = keras.Model(inputs, [logits, early, late, aux])
    assert [layer.name for layer in tuning.head_layers(model)] == ["logits", "aux"]
