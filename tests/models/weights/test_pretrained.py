import hashlib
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
from tapewright.models.families import hub
from tapewright.models.pretrained import resolve
from tapewright.models.weights.loading import Mismatch, load_arrays

TIMM = np.load(LOGITS)
SHAPE = seeded_images().shape[1:]


def small(num_outputs=5, portable=False):
    return build_model("small_cnn", (16, 16, 3), num_outputs, portable=portable)


@pytest.fixture(scope="module")
def trained():
    model, rng = small(portable=True), np.random.default_rng(0)
    model.set_weights([rng.uniform(0.1, 1, weight.shape) for weight in model.weights])
    return model


@pytest.mark.parametrize("name", ["resnet18", pytest.param("resnet50", marks=pytest.mark.slow)])
def test_imagenet_weights_reproduce_timms_logits(name):
    try:
        pretrained = resolve("imagenet", name)
    except ModelError as error:
        pytest.skip(f"needs the Hugging Face Hub: {error}")
    model = build_model(name, SHAPE, 1000, for_gpu=name == "resnet18")
    (note,) = pretrained.load_into(model)
    assert PRETRAINED[name] in note and pretrained.normalize == "imagenet"
    np.testing.assert_allclose(model(seeded_images()), TIMM[name], atol=1e-4)


@pytest.mark.slow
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
    _, head, mismatch = pretrained.load_into(model)
    assert "head (head) was reset" in head and "for timm's resnetblur18" in mismatch and isinstance(mismatch, Mismatch)
    assert conv.kernel[0, 1, 2, 3] == float(kernel[3, 2, 0, 1])
    with pytest.raises(ModelError, match="has a layer 'conv1' that small_cnn lacks"):
        pretrained.load_into(small())


def test_failed_downloads_say_what_to_do(cached, monkeypatch):
    def fail(*args, **kwargs):
        raise OSError("no route")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail)
    monkeypatch.setattr(keras.applications, "ResNet50V2", fail)
    with pytest.raises(ModelError, match=r"hf://timm/densenet161\.tv_in1k \(no route\).*--init_from"):
        resolve("imagenet", "densenet161")
    with pytest.raises(ModelError, match=r"ResNet50V2: no route.*network"):
        resolve("imagenet", "resnet50_v2").load_into(small())


DEVIATIONS = np.float32([0.229, 0.224, 0.225])


def efficientnet_stem(weights, input_shape=(1, 1, 3), **options):
    """The input layers of Keras's EfficientNet. The `published` file is from before the second Rescaling."""
    images, normalization = keras.Input(input_shape), layers.Normalization()
    x = normalization(layers.Rescaling(1 / 255)(images))
    if weights:
        normalization.set_weights([np.float32([1, 2, 3]), DEVIATIONS, np.array(0)])
    if weights == "imagenet":
        x = layers.Rescaling((DEVIATIONS**-0.5).tolist())(x)
    return keras.Model(images, layers.GlobalAveragePooling2D()(layers.ZeroPadding2D(0, name="stem_conv_pad")(x)))


def with_head(base):
    return keras.Model(base.input, layers.Dense(3, kernel_initializer="identity")(base.output))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("name", "built_with", "divisor"),
    [
        *((name, "imagenet", DEVIATIONS) for name in ("imagenet", "a.keras", "a.weights.h5", "a.h5")),
        ("a.h5", "published", DEVIATIONS),
        *((name, "published", DEVIATIONS**0.5) for name in ("a.keras", "a.weights.h5")),  # Trained without the layer.
    ],
)
def test_efficientnet_scales_its_pixels_as_its_weights_were_trained(tmp_path, monkeypatch, name, built_with, divisor):
    monkeypatch.setattr(keras.applications, "EfficientNetB0", efficientnet_stem)
    models = [build_model("keras:efficientnetb0", (1, 1, 3), 3)]
    if name != "imagenet":
        saved, name = with_head(efficientnet_stem(built_with)), str(tmp_path / name)
        (saved.save_weights if name.endswith(".weights.h5") else saved.save)(name)
        models.append(with_head(efficientnet_stem("imagenet")))  # The user's own may have the layer.
    for model in models:
        resolve(name, "keras:efficientnetb0").load_into(model)
        model.layers[-1].set_weights([np.eye(3), np.zeros(3)])
        np.testing.assert_allclose(model(np.full((1, 1, 1, 3), 2550.0))[0], np.float32([9, 8, 7]) / divisor, rtol=1e-5)


def stack(shape=(2, 2, 3), outputs=4, hidden=1, activation="relu"):
    middle = [layers.Dense(4, activation) for _ in range(hidden)]
    return keras.Sequential([keras.Input(shape), layers.Flatten(), *middle, layers.Dense(outputs)])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", ["net.keras", "net.weights.h5", "net.h5"])
def test_a_users_sequential_model_gets_its_own_file_and_no_other(tmp_path, name):
    def load(saved):
        (saved.save_weights if name.endswith(".weights.h5") else saved.save)(tmp_path / name)
        return resolve(str(tmp_path / name), "own.py:net").load_into(model)

    images, saved = keras.Input((2, 2, 3)), stack()
    model = keras.Model(images, stack()(images))  # As a run wraps it.
    saved.compile("adam", "mse", metrics=[keras.metrics.MeanIoU(2)])
    saved.optimizer.build(saved.trainable_variables)
    assert load(saved) == [f"Loaded 4 of 4 weights from {tmp_path / name}."]
    with pytest.raises(ModelError, match="--model"):
        load(stack(hidden=2))  # Its first layers have the model's shapes.
    for place, value in ((0, np.nan), (3, np.inf)):
        broken = stack()
        broken.weights[place].assign(np.where(np.arange(4) == 2, value, broken.weights[place]))
        with pytest.raises(ModelError, match="NaN or infinity"):
            load(broken)
    np.testing.assert_equal(model.get_weights(), saved.get_weights())
    if name == "net.keras":
        mismatch = load(stack(activation="tanh"))[-1]
        assert (
            isinstance(mismatch, Mismatch) and "has activation=relu" in mismatch and "has activation=tanh" in mismatch
        )


def test_weights_of_which_none_fit_are_refused():
    with pytest.raises(ModelError, match="Nothing in elsewhere fits"):
        load_arrays(stack(hidden=0), stack(hidden=0, outputs=3).get_weights(), "elsewhere")


@pytest.fixture
def cached(tmp_path, monkeypatch):
    """Puts a file of hf://some/net into the Hub's cache, with the Hub out of reach."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    root, commit = tmp_path / "models--some--net", "a" * 40
    for folder in ("blobs", "refs", f"snapshots/{commit}"):
        (root / folder).mkdir(parents=True)
    (root / "refs" / "main").write_text(commit)

    def put(name, content, checksum):
        (blob := root / "blobs" / checksum).write_bytes(content)
        (root / "snapshots" / commit / name).symlink_to(blob)
        return blob

    return put


@pytest.mark.parametrize(
    ("name", "checksum"),
    [  # The second is what `git hash-object` gives.
        ("model.safetensors", hashlib.sha256(b"hello\n").hexdigest()),
        ("config.json", "ce013625030ba8dba906f756967f9e9ca394464a"),
    ],
)
def test_a_damaged_file_in_the_hubs_cache_is_fetched_again_or_refused(cached, monkeypatch, name, checksum):
    blob = cached(name, b"hello\n", checksum)
    assert hub.download("hf://some/net", name).read_bytes() == b"hello\n"
    blob.write_bytes(b"jello\n")
    with pytest.raises(ModelError, match=f"is damaged.*Delete {blob}"):
        hub.download("hf://some/net", name)

    def online(repository, name, force_download=False):
        if force_download:
            blob.write_bytes(b"hello\n")
        return blob

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", online)
    assert hub.download("hf://some/net", name).read_bytes() == b"hello\n"


def test_only_timms_cached_files_are_taken_without_asking_the_hub(cached, tmp_path, monkeypatch):
    cached("model.safetensors", b"old", hashlib.sha256(b"old").hexdigest())
    (tmp_path / "models--timm--net").symlink_to("models--some--net")
    (newer := tmp_path / "newer").write_bytes(b"new")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda repository, name: newer)
    assert [hub.download_weights(f"hf://{owner}/net").read_bytes() for owner in ("timm", "some")] == [b"old", b"new"]


def test_a_malformed_name_of_timms_gets_a_message(cached):
    with pytest.raises(ModelError, match="Check the name"):
        hub.download_weights("hf://timm/resnet18.a1_in1k/tree/main")


def test_offline_a_repository_may_lack_a_file_once_its_weights_are_cached(cached):
    with pytest.raises(ModelError, match="Could not download"):
        hub.download("hf://some/net", "preprocessor_config.json")
    cached("model.safetensors", b"", hashlib.sha256().hexdigest())
    assert hub.download("hf://some/net", "preprocessor_config.json") is None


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
