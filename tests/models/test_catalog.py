import subprocess
import sys

import keras
import numpy as np
import pytest

from tapewright.models.catalog import MODELS, build_model, describe, is_user_code
from tapewright.models.detection.anchors import anchors
from tapewright.models.errors import ModelError
from tapewright.models.networks import applications


def count(variables):
    return sum(int(np.prod(variable.shape)) for variable in variables)


@pytest.fixture
def mixed_precision():
    keras.config.set_dtype_policy("mixed_float16")
    yield
    keras.config.set_dtype_policy("float32")


@pytest.mark.parametrize(
    ("name", "num_outputs", "trainable", "statistics"),
    [
        ("faceboxes", 1, 1_007_330, 2_960),
        ("vgg_bn", 2, 128_774_530, 5_504),
        ("calibration48", 45, 9_556_333, 0),
        ("mobilenet_v1", 2, 3_209_026, 21_888),
        ("resnet50_v2", 102, 23_728_358, 45_440),  # The statistics are those of Keras's own summary.
        pytest.param(
            "densenet161", 102, 26_697_318, 219_936, marks=pytest.mark.slow
        ),  # From here on, PyTorch's buffers.
        ("resnet18", 1000, 11_689_512, 9_600),
        ("resnet50", 1000, 25_557_032, 53_120),
    ],
)
def test_parameter_counts_are_the_published_ones(name, num_outputs, trainable, statistics):
    size = MODELS[name].image_size
    with keras.StatelessScope(initialize_variables=False):  # Shapes are enough, and drawing values takes seconds.
        model = build_model(name, (size, size, 3), num_outputs)
    keras.backend.clear_session(free_memory=False)  # Or the next model to be built would draw them.
    assert (count(model.trainable_weights), count(model.non_trainable_weights)) == (trainable, statistics)
    assert model.output_shape == ((None, 21_824, 6) if name == "faceboxes" else (None, num_outputs))


def test_the_detector_has_a_row_an_anchor_at_any_size_and_starts_at_the_prior():
    outputs = build_model("faceboxes", (None, None, 3), 3)(np.zeros((1, 130, 256, 3), "float32"))
    assert outputs.shape == (1, len(anchors(130, 256)), 4 + 1 + 3)
    np.testing.assert_allclose(keras.ops.softmax(outputs[0, :, 4:])[:, 0], 0.99, rtol=1e-5)


@pytest.mark.parametrize("shape", [(1, 1, 3), (28, 28, 1), (50, 75, 3), (224, 224, 3)])
def test_small_cnn_takes_any_size(shape):
    assert build_model("small_cnn", shape, 4)(np.ones((2, *shape), "float32")).shape == (2, 4)


@pytest.mark.parametrize("name", ["small_cnn", "faceboxes"])
def test_outputs_are_float32_under_mixed_precision(mixed_precision, name):
    model = build_model(name, (32, 32, 3), 2)
    assert model.layers[1].compute_dtype == "float16" and model.output.dtype == "float32"


@pytest.mark.parametrize("for_gpu", [False, True])
def test_a_portable_model_is_the_same_network_in_stock_layers(for_gpu):
    fast = build_model("resnet18", (33, 32, 3), 4, for_gpu=for_gpu)
    portable = build_model("resnet18", (33, 32, 3), 4, portable=True, for_gpu=for_gpu)
    assert {type(layer).__module__.split(".")[0] for layer in portable.layers} == {"keras"}
    assert any(type(layer).__module__.startswith("tapewright") for layer in fast.layers)
    assert [weight.path for weight in fast.weights] == [weight.path for weight in portable.weights]
    portable.set_weights(fast.get_weights())
    images = np.random.default_rng(0).normal(size=(4, 33, 32, 3)).astype("float32")
    for training in (True, False):
        np.testing.assert_allclose(fast(images, training=training), portable(images, training=training), atol=1e-4)


def test_a_keras_application_gets_a_new_head_and_its_own_defaults():
    model, stock = build_model("keras:mobilenet", (32, 32, 3), 7), keras.applications.MobileNet(weights=None)
    assert model.output_shape == (None, 7)
    assert [w.shape for w in model.weights[:-2]] == [w.shape for w in stock.weights[:-2]]
    spec = describe("keras:inception_v3")
    assert (spec.image_size, spec.normalize) == (299, "symmetric") and not is_user_code("keras:inception_v3")


def test_every_application_exists_and_has_the_normalisation_of_its_keras_module():
    pixels = np.float32([[[[10, 100, 250]]]])
    expected = {
        "none": pixels,
        "symmetric": pixels / 127.5 - 1,
        "imagenet": (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225],
        "caffe": pixels[..., ::-1] - [103.939, 116.779, 123.68],
    }
    for name, (_, normalize) in applications.APPLICATIONS.items():
        module = sys.modules[getattr(keras.applications, name).__module__]
        np.testing.assert_allclose(module.preprocess_input(pixels.copy()), expected[normalize], 1e-5, err_msg=name)


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("resnet81", (32, 32, 3), "no model named 'resnet81'. Did you mean resnet18"),
        ("xception", (32, 32, 3), "Did you mean keras:Xception"),
        ("keras:Xeption", (32, 32, 3), "Did you mean keras:Xception"),
        ("keras:zzz", (32, 32, 3), "Choose one of ConvNeXtTiny"),
        ("keras:Xception", (32, 32, 3), "cannot take 32×32 images.*its usual one is 299"),
        ("vgg_bn", (16, 64, 3), "too small for vgg_bn.*at least 32"),
        ("densenet161", (28, 28, 3), "at least 29"),
        ("small_cnn", (None, None, 3), "one fixed size"),
    ],
)
def test_a_wrong_name_or_size_says_what_to_use(name, shape, message):
    with pytest.raises(ModelError, match=message):
        build_model(name, shape, 2)


def test_names_are_checked_without_tensorflow():
    code = (
        "import sys; from tapewright.models.catalog import describe\n"
        "for name in ('resnet50', 'keras:VGG16', 'absent.py:net'): describe(name)\n"
        "print(sorted({'tensorflow', 'keras'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60).strip() == "[]"
