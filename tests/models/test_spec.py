import keras
import numpy as np
import pytest
from keras import layers

from tapewright.models.catalog import MODELS
from tapewright.models.errors import ModelError
from tapewright.models.spec import ModelSpec

CHANNELS = {"resnet18": (64, 64, 128, 256, 512), "mobilenet_v1": (64, 128, 256, 512, 1024)}  # As in the papers.


@pytest.mark.parametrize(
    ("name", "sides"), [("resnet18", (64, 96)), ("resnet18", (None, None)), ("mobilenet_v1", (None, None))]
)
def test_a_backbone_gives_its_last_map_at_each_stride(name, sides):
    whole = []
    backbone = MODELS[name].features((*sides, 3), whole.append)
    maps = backbone(np.zeros((2, 64, 96, 3), "float32"))
    strides = zip((2, 4, 8, 16, 32), CHANNELS[name], strict=True)
    assert {s: tuple(value.shape) for s, value in maps.items()} == {s: (2, 64 // s, 96 // s, n) for s, n in strides}
    assert list(map(id, backbone.weights)) == list(map(id, whole[0].weights[:-2]))


def test_a_head_that_flattens_does_not_grow_with_the_image():
    whole = []
    backbone = MODELS["calibration48"].features((64, 96, 3), whole.append)
    assert (whole[0].input_shape, backbone.output[2].shape) == ((None, 48, 48, 3), (None, 32, 48, 64))
    assert list(map(id, backbone.weights)) == list(map(id, whole[0].weights[:-4]))


def test_a_network_without_maps_says_so():
    def build(shape, outputs):
        return keras.Sequential([keras.Input(shape), layers.Flatten(), layers.Dense(2)])

    with pytest.raises(ModelError, match="no feature maps"):
        ModelSpec(build, "", 8, "unit").features((8, 8, 3))
