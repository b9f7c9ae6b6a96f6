import dataclasses

import keras
import numpy as np
import pytest
import safetensors.numpy
from keras import layers

from tapewright.models import pretrained
from tapewright.models.catalog import MODELS
from tapewright.models.errors import ModelError
from tapewright.models.families.weight_layouts import TimmLayout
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


def spec_of(*stack, **more):
    return ModelSpec(
        lambda shape, _: keras.Sequential([keras.Input(shape), *(make() for make in stack)]), "", 8, "unit", **more
    )


def test_a_network_without_maps_says_so():
    with pytest.raises(ModelError, match="no feature maps"):
        spec_of(layers.Flatten, lambda: layers.Dense(2)).features((8, 8, 3))


def test_a_specs_own_layout_reads_its_weights(tmp_path, monkeypatch):
    class AsKeras(TimmLayout):
        def locate(self, key):
            return key.split(":")[0], "weight"

        def arrange(self, key, array):
            return array

    spec = spec_of(lambda: layers.Conv2D(4, 2, 2, use_bias=False, name="stem"), layers.Flatten)
    monkeypatch.setitem(MODELS, "own", dataclasses.replace(spec, layout=AsKeras()))
    kernel = np.arange(48, dtype="float32").reshape(2, 2, 3, 4)
    safetensors.numpy.save_file({"stem:w": kernel}, tmp_path / "own.safetensors")
    backbone = spec.features((8, 8, 3), pretrained.resolve(str(tmp_path / "own.safetensors"), "own").load_into)
    np.testing.assert_array_equal(backbone.get_weights(), [kernel])


def test_the_old_tables_of_weights_follow_the_specs():
    assert pretrained.IMAGENET_REPOS["resnet18"] == "timm/resnet18.a1_in1k"
    assert pretrained.IMAGENET_APPLICATIONS["resnet50_v2"] == "ResNet50V2"
