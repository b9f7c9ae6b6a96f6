import numpy as np
import pytest

from tapewright.commands.bench.flops import training_flops
from tapewright.models.catalog import build_model
from tapewright.models.networks.airbench import fit_whitening, whitening_stem


@pytest.fixture(scope="module")
def model():
    return build_model("airbench", (32, 32, 3), 10, portable=True)


def test_its_size_and_flops_are_those_worked_out_by_hand(model):
    # By the side of each convolution's output, its inputs and its filters.
    convolutions = [(31, 24, 64), (15, 64, 64), (15, 64, 256), (7, 256, 256), (7, 256, 256), (3, 256, 256)]
    learned = 24 + sum(9 * inputs * filters + filters for _, inputs, filters in convolutions) + 2560
    assert sum(np.prod(weight.shape) for weight in model.trainable_weights) == learned
    multiply_adds = sum(side**2 * 9 * inputs * filters for side, inputs, filters in convolutions) + 2560
    assert training_flops(model, (32, 32)) == 2 * (3 * multiply_adds + 31**2 * 12 * 24)


def test_a_convolution_starts_by_passing_its_inputs_on(model):
    inputs = np.random.default_rng(0).normal(size=(2, 5, 5, 24)).astype("float32")
    outputs = model.get_layer("block1_conv1")(inputs).numpy()
    np.testing.assert_allclose(outputs[..., :24], inputs, atol=1e-6)
    assert outputs[..., 24:].std() > 0.1


def test_the_fitted_stem_whitens_patches(model):
    images = np.random.default_rng(0).normal(size=(20, 6, 6, 3)).cumsum(1).cumsum(3).astype("float32")
    fit_whitening(stem := whitening_stem(model), np.split(images, 2))
    first, second = np.split(stem(images).numpy().reshape(-1, 24), 2, 1)
    np.testing.assert_allclose(first.T @ first / len(first), np.eye(12), atol=0.04)
    np.testing.assert_allclose(second, -first, atol=1e-5)


def test_the_stem_for_grey_images_does_not_follow_rounding(model):
    images, stem = np.random.default_rng(0).normal(size=(20, 6, 6, 1)).repeat(3, 3), whitening_stem(model)
    kernels = [fit_whitening(stem, batches) or stem.kernel.numpy() for batches in ([images], np.split(images[::-1], 4))]
    np.testing.assert_allclose(*kernels, atol=1e-3)
