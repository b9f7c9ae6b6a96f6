import json

import keras
import numpy as np
import pytest
from generated_networks import REFERENCE, SMALL_CONVNEXT, SMALL_VIT, serve_as_hub, write_repository
from make_reference_outputs import CLASSES, PUBLISHED, TIMM, TRANSFORMERS, seeded_images

from tapewright.models.catalog import describe, tuned
from tapewright.models.errors import ModelError
from tapewright.models.families.positions import fit_positions
from tapewright.models.pretrained import resolve
from tapewright.models.surgery import tuning
from tapewright.models.weights.loading import HeadMismatch

GENERATED = TIMM | TRANSFORMERS


@pytest.fixture
def hub(tmp_path, monkeypatch):
    serve_as_hub(monkeypatch, tmp_path)
    return lambda name, **changes: f"hf://{write_repository(tmp_path / name, name, **changes).name}"


def build(settings, size=(16, 16)):
    spec = describe(settings["model"], settings.get("model_option"))
    return tuned(lambda: spec.build((*size, 3), CLASSES))


@pytest.mark.parametrize("name", GENERATED)
def test_a_repository_gives_the_outputs_of_its_own_library(hub, name):
    size, repository = GENERATED[name][1], hub(name)
    model = build({"model": repository}, size)
    notes = resolve(repository, repository).load_into(model)
    assert f"Loaded {len(model.weights)} of {len(model.weights)}" in notes[0]
    np.testing.assert_allclose(model(seeded_images(size)), REFERENCE[name], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("repository", "size", "name", "normalize"),
    [
        ("facebook/dinov2-small", (224, 224), "dinov2_small", "imagenet"),
        pytest.param(
            "facebook/dinov2-small", (150, 101), "hf://facebook/dinov2-small", "imagenet", marks=pytest.mark.slow
        ),
        pytest.param(
            "google/vit-base-patch16-224", (224, 224), "vit_base", "0.5,0.5,0.5/0.5,0.5,0.5", marks=pytest.mark.slow
        ),
        pytest.param("microsoft/resnet-50", (75, 64), "hf://microsoft/resnet-50", "imagenet", marks=pytest.mark.slow),
    ],
)
def test_published_weights_give_transformers_outputs(repository, size, name, normalize):
    assert size in PUBLISHED[repository]
    try:
        weights = resolve("imagenet", name)
    except ModelError as error:
        if "Could not download" not in str(error):
            raise
        pytest.skip(f"needs the Hugging Face Hub: {error}")
    model = tuned(lambda: describe(name).build((*size, 3), 1000))
    assert repository in weights.load_into(model)[0] and weights.normalize == normalize
    if "dinov2" in name:
        model = keras.Model(model.input, model.get_layer("head").input)
    np.testing.assert_allclose(model(seeded_images(size, 1)), REFERENCE[f"{repository} {size}"], atol=1e-3)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("ViTForImageClassification", {"model_type": "swin"}, "the architecture 'swin', which Tapewright lacks"),
        ("ViTForImageClassification", {"hidden_act": "quick_gelu"}, 'the option hidden_act="quick_gelu"'),
        ("ViTForImageClassification", {"patch_size": [4, 8]}, "patches of 4×8"),
        ("ViTForImageClassification", {"hidden_size": "wide"}, "not a configuration that we can read"),
        ("ViTForImageClassification", {"num_attention_heads": 5}, "5 heads cannot share a width of 24"),
        ("Dinov2ForImageClassification", {"use_swiglu_ffn": True}, "use_swiglu_ffn=true"),
        ("ResNetForImageClassification", {"downsample_in_bottleneck": True}, "downsample_in_bottleneck=true"),
        ("convnext_atto", {"architecture": "convnextv2_atto"}, "the architecture 'convnextv2_atto'"),
        ("convnext_atto", {"model_args": {"act_layer": "silu"}}, 'the option act_layer="silu"'),
        ("vit_tiny_patch16_224", {"global_pool": "avg"}, 'the option global_pool="avg"'),
    ],
)
def test_what_we_cannot_build_is_refused_by_name(hub, name, changes, message):
    with pytest.raises(ModelError, match=message):
        describe(hub(name, **changes))


def test_a_repository_that_lacks_a_file(hub, tmp_path):
    repository, folder = hub("ViTForImageClassification"), tmp_path / "ViTForImageClassification"
    (folder / "preprocessor_config.json").unlink()
    weights = resolve(repository, repository)
    assert (weights.normalize, describe(repository).normalize) == (None, "symmetric")
    assert "pass --normalize" in weights.load_into(build({"model": repository}))[-1]
    (folder / "model.safetensors").unlink()
    with pytest.raises(ModelError, match=r"has no model\.safetensors"):
        resolve(repository, repository)
    (folder / "config.json").unlink()
    with pytest.raises(ModelError, match="its architecture is not known"):
        describe(repository)


@pytest.mark.parametrize(
    ("preprocessor", "side"),
    [
        ({"size": {"shortest_edge": 256}, "crop_size": {"height": 224, "width": 224}}, 224),
        ({"size": {"height": 96, "width": 96}, "crop_size": 224, "do_center_crop": False}, 96),
        ({"size": {"shortest_edge": 384}}, 384),
        ({"size": 160}, 160),
        ({}, 20),
    ],
)
def test_the_usual_size_is_what_the_preprocessor_gives(hub, tmp_path, preprocessor, side):
    repository = hub("ViTForImageClassification")
    (tmp_path / "ViTForImageClassification" / "preprocessor_config.json").write_text(json.dumps(preprocessor))
    assert describe(repository).image_size == side


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("ViTForImageClassification", {"id2label": {"4": "d", "0": "b b", "1": "c", "2": "a", "3": "e"}}),
        ("deit_tiny_distilled_patch16_224", {"label_names": ["B_b", "C, sea", "A", "E", "D"]}),
    ],
)
def test_a_published_head_takes_the_order_of_the_datas_classes(hub, name, labels):
    size, repository = GENERATED[name][1], hub(name, **labels)
    model = build({"model": repository}, size)
    as_they_are = [0, 1, 2, 3, 4]
    for classes, order in (("a,b b,c,d,e", [2, 0, 1, 4, 3]), ("a,b b,c,d,z", as_they_are), ("1,2,3,4,5", as_they_are)):
        notes = resolve(repository, repository, class_names=classes.split(",")).load_into(model)
        assert any(isinstance(note, HeadMismatch) for note in notes) == ("z" in classes)
        np.testing.assert_allclose(model(seeded_images(size)), REFERENCE[name][:, order], atol=1e-4, rtol=1e-4)


def test_a_file_loads_by_its_own_names_but_not_into_other_heads(tmp_path):
    file = str(write_repository(tmp_path, "Dinov2ForImageClassification") / "model.safetensors")
    settings = {"model": "dinov2_small", "model_option": {"width": 24, "depth": 2, "heads": 2, "patch": 4}}
    with pytest.raises(ModelError, match="has heads=2, and the model has heads=3"):
        resolve(file, "dinov2_small", options=settings["model_option"] | {"heads": 3})
    (tmp_path / "config.json").unlink()
    model, weights = build(settings, (12, 12)), resolve(file, "dinov2_small", options=settings["model_option"])
    weights.load_into(model)
    assert weights.normalize is None
    np.testing.assert_allclose(model(seeded_images((12, 12))), REFERENCE["Dinov2ForImageClassification"], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("vit_tiny", {"wide": 3}, "Its options are width"),
        ("small_cnn", {"depth": 3}, "small_cnn has no options"),
        ("facebook/dinov2-small", {}, "Did you mean hf://facebook/dinov2-small"),
    ],
)
def test_a_wrong_name_or_option_is_refused(name, options, message):
    with pytest.raises(ModelError, match=message):
        describe(name, options)


def test_a_convnexts_feature_maps_are_the_ends_of_its_stages_and_a_vit_has_none():
    backbone = describe(SMALL_CONVNEXT["model"], SMALL_CONVNEXT["model_option"]).features((None, None, 3))
    for stage, stride in enumerate((4, 8)):
        assert backbone.output[stride] is backbone.get_layer(f"stages_{stage}_blocks_0_add").output
    with pytest.raises(ModelError, match="no feature maps"):
        describe("vit_tiny").features((32, 32, 3))


def layers_of(model, chosen):
    return {weight.path.split("/")[0] for weight, yes in zip(model.trainable_variables, chosen, strict=True) if yes}


def test_a_transformers_block_has_one_rate_and_its_tables_go_with_the_patches_undecayed():
    model = build(SMALL_VIT)
    rates = {"head": 1, "norm": 0.5, "blocks_1": 0.5, "blocks_0": 0.25, "p": 0.125, "tokens": 0.125}
    for weight, rate in zip(model.trainable_variables, tuning.layer_rate_scales(model, 0.5), strict=True):
        assert rate == next(rates[start] for start in rates if weight.path.startswith(start)), weight.path
    parts = [f"blocks_{n}_{part}" for n in "01" for part in ("attn_qkv", "attn_proj", "mlp_fc1", "mlp_fc2")]
    assert layers_of(model, tuning.kernels(model)) == {"patch_embed_proj", *parts, "head"}


def test_a_convnexts_block_has_one_rate():
    model = build(SMALL_CONVNEXT)
    starts = {"head/": 0, "head_norm": 1, "stages_1_blocks": 1, "stages_1_down": 2, "stages_0": 3, "stem": 4}
    for weight, rate in zip(model.trainable_variables, tuning.layer_rate_scales(model, 0.5), strict=True):
        assert rate == 0.5 ** next(starts[start] for start in starts if weight.path.startswith(start)), weight.path


@pytest.mark.parametrize("settings", [SMALL_VIT, SMALL_CONVNEXT])
def test_a_frozen_backbone_leaves_only_the_head(settings):
    model = build(settings)
    tuning.freeze(model, "backbone")
    assert [weight.path for weight in model.trainable_weights] == ["head/kernel", "head/bias"]


def test_weights_move_to_another_size_with_only_their_positions_changed():
    small, large = build(SMALL_VIT, (16, 24)), build(SMALL_VIT, (40, 20))
    place = [weight.path for weight in small.weights].index("pos_embed/embeddings")
    arrays = small.get_weights()
    arrays[place] = np.repeat(np.float32([[0], [0], [1], [1]]), 6 * 16, axis=1)  # The lower half differs.
    fitted = fit_positions(large, arrays)
    large.set_weights(fitted)
    assert [at for at, array in enumerate(arrays) if fitted[at] is not array] == [place]
    grid = fitted[place].reshape(10, 5, 16)
    assert np.ptp(grid, axis=(1, 2)).max() < 1e-6 and grid[:5].max() < 0.5 < grid[5:].min()
