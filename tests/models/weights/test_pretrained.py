import json

import huggingface_hub
import keras
import numpy as np
import pytest
import safetensors.numpy
from keras import layers
from make_timm_logits import LOGITS, PRETRAINED, seeded_images, seeded_tensor

from tapewright.models.catalog import build_model
from tapewright.models.errors import ModelError
from tapewright.models.pretrained import load_arrays, resolve

TIMM = np.load(LOGITS)
SHAPE = seeded_images().shape[1:]


def small(num_outputs=5, portable=False):
    return build_model("small_cnn", (16, 16, 3), num_outputs, portable=portable)


@pytest.fixture(scope="module")
def trained():
    model, rng = small(portable=True), np.random.default_rng(0)
    model.set_weights([rng.uniform(0.1, 1, weight.shape) for weight in model.weights])
    return model


@pytest.mark.parametrize("name", PRETRAINED)
def test_imagenet_weights_reproduce_timms_logits(name):
    try:
        pretrained = resolve("imagenet", name)
    except ModelError as error:
        pytest.skip(f"needs the Hugging Face Hub: {error}")
    model = build_model(name, SHAPE, 1000, for_gpu=name == "resnet18")
    (note,) = pretrained.load_into(model)
    assert PRETRAINED[name] in note and pretrained.normalize == "imagenet"
    np.testing.assert_allclose(model(seeded_images()), TIMM[name], atol=1e-4)


def test_densenet_in_timms_layout_reproduces_timms_logits(tmp_path):
    layout = (line.split() for line in TIMM["densenet161_layout"])
    tensors = {key: seeded_tensor(key, tuple(map(int, shape))) for key, *shape in layout}
    safetensors.numpy.save_file(tensors, tmp_path / "model.safetensors")
    model = build_model("densenet161", SHAPE, 10)
    assert sum(np.prod(v.shape) for v in model.trainable_variables) == 26_472_000 + 2_209 * 10
    resolve(str(tmp_path / "model.safetensors"), "densenet161").load_into(model)
    np.testing.assert_allclose(model(seeded_images()), TIMM["densenet161"], atol=1e-4)


def test_a_hub_repository_brings_its_normalisation_and_loses_its_head(tmp_path, monkeypatch):
    kernel = np.arange(24).reshape(4, 3, 1, 2).astype("bfloat16")
    tensors = {"conv1.weight": kernel, "fc.weight": np.ones((9, 4), "float32"), "fc.bias": np.ones(9, "float32")}
    safetensors.numpy.save_file(tensors | {"bn.num_batches_tracked": np.array(7)}, tmp_path / "model.safetensors")
    config = {"architecture": "resnetblur18", "pretrained_cfg": {"mean": [0.5] * 3, "std": [0.1, 0.2, 0.3]}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda repo, name: str(tmp_path / name))
    conv = layers.Conv2D(4, (1, 2), use_bias=False, name="conv1")
    model = keras.Sequential([keras.Input((2, 2, 3)), conv, layers.Dense(2, name="head")])

    pretrained = resolve("hf://someone/net", "resnet18")
    assert pretrained.normalize == "0.5,0.5,0.5/0.1,0.2,0.3"
    _, head, doubt = pretrained.load_into(model)
    assert "head (head) was reset" in head and "for timm's resnetblur18" in doubt
    assert conv.kernel[0, 1, 2, 3] == float(kernel[3, 2, 0, 1])
    with pytest.raises(ModelError, match="has a layer 'conv1' that small_cnn lacks"):
        pretrained.load_into(small())


def test_failed_downloads_say_what_to_do(monkeypatch):
    def fail(*args, **kwargs):
        raise OSError("no route")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail)
    monkeypatch.setattr(keras.applications, "ResNet50V2", fail)
    with pytest.raises(ModelError, match=r"hf://timm/densenet161\.tv_in1k \(no route\).*--init_from"):
        resolve("imagenet", "densenet161")
    with pytest.raises(ModelError, match=r"ResNet50V2: no route.*network"):
        resolve("imagenet", "resnet50_v2").load_into(small())


def test_application_weights_include_the_scaling_that_only_the_pretrained_network_has(monkeypatch):
    def application(weights, input_shape, **options):
        """The input layers of Keras's EfficientNet."""
        images, normalization = keras.Input(input_shape), layers.Normalization()
        x = normalization(images)
        if weights:
            normalization.set_weights([np.float32([1, 2, 3]), np.float32([4, 5, 6]), np.array(0)])
            x = layers.Rescaling([2.0, 3.0, 4.0])(x)
        return keras.Model(images, layers.GlobalAveragePooling2D()(x))

    monkeypatch.setattr(keras.applications, "EfficientNetB0", application)
    model, pretrained = build_model("keras:efficientnetb0", (1, 1, 3), 3), resolve("imagenet", "keras:efficientnetb0")
    pretrained.load_into(model)
    model.get_layer("head").set_weights([np.eye(3), np.zeros(3)])
    assert pretrained.normalize == "none"
    expected = (10 - np.array([1, 2, 3])) / np.sqrt([4, 5, 6]) * [2, 3, 4]
    np.testing.assert_allclose(model(np.full((1, 1, 1, 3), 10.0))[0], expected, rtol=1e-5)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", ["net.keras", "net.weights.h5", "net.h5"])
def test_keras_files_load_with_the_same_head_or_another(tmp_path, trained, name):
    (trained.save_weights if name.endswith(".weights.h5") else trained.save)(tmp_path / name)
    pretrained = resolve(str(tmp_path / name), "small_cnn")
    same, other = small(), small(7)
    unrelated = keras.Sequential([keras.Input((8, 8, 3)), layers.Conv2D(2, 1), layers.Dense(2)])
    fresh_head, before = other.get_weights()[-2:], unrelated.get_weights()

    assert pretrained.normalize is None and len(pretrained.load_into(same)) == 1
    np.testing.assert_equal(same.get_weights(), trained.get_weights())
    assert "was reset" in pretrained.load_into(other)[1]
    np.testing.assert_equal(other.get_weights(), trained.get_weights()[:-2] + fresh_head)
    with pytest.raises(ModelError, match="--model"):
        pretrained.load_into(unrelated)
    np.testing.assert_equal(unrelated.get_weights(), before)


def test_an_h5_file_without_a_head_loads_the_backbone(tmp_path, trained):
    keras.Model(trained.input, trained.get_layer("flatten").output).save(tmp_path / "notop.h5")
    model = small()
    assert "was reset" in resolve(str(tmp_path / "notop.h5"), "small_cnn").load_into(model)[1]
    np.testing.assert_equal(model.get_weights()[:-2], trained.get_weights()[:-2])


def test_a_late_misfit_assigns_nothing(trained):
    model, arrays = small(), trained.get_weights()
    before, arrays[-3] = model.get_weights(), np.zeros(7)
    with pytest.raises(ModelError, match=r"runs/a do not fit small_cnn: block4_bn/moving_variance .*\(7,\)"):
        load_arrays(model, arrays, "runs/a")
    np.testing.assert_equal(model.get_weights(), before)


@pytest.mark.parametrize("name", ["a.safetensors", "a.keras", "a.weights.h5", "a.h5", "a.pth"])
def test_a_damaged_or_foreign_file_is_named(tmp_path, trained, name):
    (tmp_path / name).write_bytes(b"not weights")
    with pytest.raises(ModelError, match=name):
        resolve(str(tmp_path / name), "small_cnn").load_into(trained)


@pytest.mark.parametrize(("init_from", "message"), [("imagenet", "no ImageNet weights"), ("absent.h5", "not a file")])
def test_weights_that_do_not_exist_are_refused(init_from, message):
    with pytest.raises(ModelError, match=message):
        resolve(init_from, "small_cnn")
