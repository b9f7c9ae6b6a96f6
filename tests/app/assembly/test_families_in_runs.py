"""ViTs, ConvNeXts and repositories, through the commands."""

import json
import shutil

import numpy as np
import pytest
import runs
import tensorflow as tf
from generated_networks import SMALL_CONVNEXT, SMALL_VIT, serve_as_hub, write_repository

import tapewright
from tapewright import Config
from tapewright.assembly.job import open_job
from tapewright.assembly.network.model import build_network, first_weights
from tapewright.assembly.unused import warn_of_unused
from tapewright.engine.network.batch_norm import Groups
from tapewright.engine.network.network import Network
from tapewright.models.errors import ModelError
from tapewright.tasks import Classification

pytestmark = pytest.mark.usefixtures("no_report")
ONE_BLOCK = SMALL_VIT | {"model_option": SMALL_VIT["model_option"] | {"depth": 1}}
QUICK = {"image_size": 16, "batch_size": 8, "train_for": 2, "val_fraction": 0}


@pytest.fixture(scope="module")
def vit_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vit")
    runs.train(folder, **QUICK | ONE_BLOCK | {"image_size": "18x12", "channels": 1, "layer_decay": 0.8})
    return folder


@pytest.mark.parametrize("kind", [pytest.param("keras", marks=pytest.mark.slow), "onnx", "tflite"])
def test_a_transformer_is_exported(kind, vit_run):
    """A TFLite file is made from a SavedModel."""
    pytest.importorskip({"onnx": "tf2onnx", "tflite": "ai_edge_litert", "keras": "keras"}[kind])
    assert tapewright.export(model_dir=vit_run, format=kind).max_difference < 1e-5


def test_a_runs_weights_start_another_run_at_another_size(vit_run):
    _, replicas = open_job(Config(**QUICK | ONE_BLOCK, train_data="synthetic", channels=1, init_from=vit_run))
    pairs = zip(runs.saved(vit_run).evaluated_weights, replicas.network.model.get_weights(), strict=True)
    assert [(old.shape, new.shape) for old, new in pairs if not np.array_equal(old, new)] == [((4, 48), (4, 64))]


def test_a_runs_weights_do_not_start_a_transformer_with_other_heads(vit_run):
    other = {"model_option": ONE_BLOCK["model_option"] | {"heads": 4}, "init_from": vit_run}
    with pytest.raises(ModelError, match="has heads=2, and the model has heads=4"):
        first_weights(Config(**ONE_BLOCK | other))


def test_a_saved_folder_is_not_taken_for_a_run(tmp_path):
    folder = write_repository(tmp_path, "Dinov2ForImageClassification")
    with pytest.raises(tapewright.UsageError, match=r"not a run\. Give its weights, .*model\.safetensors"):
        first_weights(Config(**ONE_BLOCK, init_from=folder))


@pytest.mark.slow
def test_a_run_of_a_repository_resumes_and_predicts_without_it(tmp_path, monkeypatch):
    serve_as_hub(monkeypatch, tmp_path)
    repository = write_repository(tmp_path / "net", "ConvNextForImageClassification")
    settings = QUICK | {"model": "hf://net", "stochastic_depth": 0.5}
    runs.train(tmp_path / "paused", stop_after=1, **settings)
    shutil.rmtree(repository)

    assert runs.train(tmp_path / "paused", **settings).resumed_from == 1
    stored = json.loads((tmp_path / "paused" / "config.json").read_text())["resolved"]
    assert (stored["init_from"], stored["normalize"]) == ("hf://net", "0.4,0.4,0.4/0.2,0.2,0.2")
    assert stored["model_option"]["widths"] == [8, 16]
    image = runs.class_folders(tmp_path / "photos", [("blue", 1)]) / "blue" / "00.jpg"
    assert tapewright.predict(model_dir=tmp_path / "paused", input=image, output=tmp_path / "found.jsonl")
    assert "label" in json.loads((tmp_path / "found.jsonl").read_text())


@pytest.mark.parametrize(
    ("more", "init_from"),
    [({}, "hf://a/b"), ({"recipe": "finetune"}, "hf://a/b"), ({"init_from": ""}, None), ({"init_from": "/w"}, "/w")],
)
def test_a_repository_brings_its_weights_unless_told_otherwise(more, init_from):
    assert Config(model="hf://a/b", **more).init_from == init_from


def test_the_flag_for_stochastic_depth_drops_whole_branches_by_the_parts_seed(caplog):
    config = Config(**SMALL_CONVNEXT, stochastic_depth=0.5, image_size=8, precision="float32")
    network = Network(build_network(Classification(config, ("a", "b"))))
    weights, state = network.separate([tf.constant(array) for array in network.model.get_weights()])
    images = tf.repeat(tf.random.stateless_normal([1, 8, 8, 3], [0, 0]), 32, 0)

    def outputs(seed, training=True):
        with network.using(weights, state, tf.constant([seed, 0], tf.int64), Groups(len(images))):
            return network.call(images, training).outputs.numpy().round(6)

    # The first of the two blocks is never dropped.
    assert (len(np.unique(outputs(1), axis=0)), len(np.unique(outputs(1, False), axis=0))) == (2, 1)
    assert np.array_equal(outputs(1), outputs(1)) and not np.array_equal(outputs(1), outputs(2))
    warn_of_unused(Classification(Config(model="small_cnn", stochastic_depth=0.1)), True)
    assert "--stochastic_depth has no effect with --model=small_cnn" in caplog.text
