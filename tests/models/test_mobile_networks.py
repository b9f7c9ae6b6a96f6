import json

import numpy as np
import pytest
import safetensors.numpy
from generated_networks import serve_as_hub
from make_timm_logits import LOGITS, PRETRAINED, seeded_images, seeded_tensor

from tapewright.models.catalog import build_model, describe
from tapewright.models.errors import ModelError
from tapewright.models.pretrained import resolve
from tapewright.models.surgery import tuning

TIMM = np.load(LOGITS)
SHAPE = seeded_images().shape[1:]


def slow(*names):
    return [pytest.param(name, marks=pytest.mark.slow) for name in names]


@pytest.mark.parametrize("name", ["mobilenet_v3_large", "efficientnet_b0", *slow("mobilenet_v3_small")])
def test_imagenet_weights_give_timms_logits(name):
    try:
        pretrained = resolve("imagenet", name)
    except ModelError as error:
        pytest.skip(f"needs the Hugging Face Hub: {error}")
    model = build_model(name, SHAPE, 1000)
    (note,) = pretrained.load_into(model)
    assert PRETRAINED[name] in note and pretrained.normalize == "imagenet"
    np.testing.assert_allclose(model(seeded_images()), TIMM[name], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["mobilenetv3_small_050", *slow("mobilenetv3_large_075", "efficientnet_b2")])
def test_a_repository_of_another_width_or_depth_gives_timms_logits(tmp_path, monkeypatch, name):
    layout = (line.split() for line in TIMM[f"{name}_layout"])
    tensors = {key: seeded_tensor(key, tuple(map(int, shape))) for key, *shape in layout}
    safetensors.numpy.save_file(tensors, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps({"architecture": name}))
    serve_as_hub(monkeypatch, tmp_path.parent)
    repository = f"hf://{tmp_path.name}"
    model = build_model(repository, SHAPE, 10)
    resolve(repository, repository).load_into(model)
    np.testing.assert_allclose(model(seeded_images()), TIMM[name], atol=2e-5 * np.abs(TIMM[name]).max())
    with pytest.raises(ModelError, match=r"has (large|width|family)=.*Give --model=hf://"):
        resolve(repository, "mobilenet_v3_large")


@pytest.fixture(scope="module")
def grey():
    """A grey MobileNetV3-Small with stochastic depth, and its backbone."""
    whole = []
    backbone = describe("mobilenet_v3_small", stochastic_depth=0.2).features((64, 96, 1), whole.append)
    return whole[0], backbone


def test_a_backbone_gives_the_last_map_at_each_stride(grey):
    widths = {2: 16, 4: 72, 8: 96, 16: 288, 32: 576}  # The widened maps, which the paper's detector takes too.
    shapes = {stride: tensor.shape[1:] for stride, tensor in grey[1].output.items()}
    assert shapes == {stride: (64 // stride, 96 // stride, width) for stride, width in widths.items()}


def test_a_block_has_one_rate_whether_it_is_residual_or_not(grey):
    model, rates = grey[0], {}
    for weight, rate in zip(model.trainable_variables, tuning.layer_rate_scales(model, 0.5), strict=True):
        layer = weight.path.split("/")[0]
        rates.setdefault(layer[:10] if layer.startswith("blocks") else layer, set()).add(rate)
    assert rates.pop("bn1") == rates["conv_stem"]
    assert list(rates.values()) == [{0.5**depth} for depth in range(14, -1, -1)]


def test_only_residual_blocks_are_dropped(grey):
    rates = {layer.name[:10]: layer.rate for layer in grey[0].layers if layer.name.endswith("drop_path")}
    places = {"blocks_1_1": 2, "blocks_2_1": 4, "blocks_2_2": 5, "blocks_3_1": 7, "blocks_4_1": 9, "blocks_4_2": 10}
    assert rates == pytest.approx({name: 0.02 * place for name, place in places.items()})
