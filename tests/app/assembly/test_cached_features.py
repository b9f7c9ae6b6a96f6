"""A frozen backbone that runs once, against the same run with the backbone in every step."""

import json
import logging
from unittest import mock

import numpy as np
import pytest
import runs
from runs import TINY, class_folders, curves, difference

import tapewright
from tapewright import Config, UsageError
from tapewright.assembly.inputs import features
from tapewright.assembly.job import prepare_job
from tapewright.assembly.network.model import build_network, choose_what_learns
from tapewright.assembly.resolve import kept_values
from tapewright.run.folder import RunFolder

pytestmark = pytest.mark.usefixtures("no_report", "no_near_copies")
FROZEN = {"freeze": "backbone", "batch_size": 8, "train_for": 12, "val_fraction": 0.25, "log_every": 3}
VARIED = {
    "augment": "flip",
    "eval_crop": 0.8,
    "balance": "sample",
    "ema_decay": 0.5,
    "l2": 0.01,
    "label_smoothing": 0.1,
    "devices": "cpu:2",
    "accum_steps": 2,
    "on_bad_example": "skip",
    "max_bad_fraction": 0.5,
    "optimizer": "momentum",
}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """With one bad image on each side, and one of each class in the other's folder."""
    root = tmp_path_factory.mktemp("photos")
    for split, counts in (("train", (("blue", 9), ("red", 4))), ("val", (("blue", 3), ("red", 3)))):
        class_folders(root / split, counts)
        bad = root / split / "blue" / "01.jpg"
        bad.write_bytes(bad.read_bytes()[:100])
    for name, other in (("blue", "red"), ("red", "blue")):
        (root / "val" / name / "copy.jpg").write_bytes((root / "val" / other / "00.jpg").read_bytes())
    return {"train_data": root / "train", "val_data": root / "val", "val_fraction": None}


@pytest.fixture(scope="module")
def quick(photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("quick")
    return folder, runs.train(folder, **FROZEN | VARIED | photos)


def way_of(folder):
    return json.loads((folder / "config.json").read_text())["resolved"]["cache_features"]


def test_it_gives_the_run_of_the_slow_way(quick, photos, tmp_path):
    folder, result = quick
    slow = runs.train(tmp_path, **FROZEN | VARIED | photos, cache_features="off")
    assert (way_of(folder), way_of(tmp_path)) == ("on", "off")
    assert "backbone runs once" in (folder / "train.log").read_text()
    assert difference(folder, tmp_path) < 1e-6
    assert result.bad_examples == slow.bad_examples == 1
    for ours, theirs in zip(curves(folder), curves(tmp_path), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-5)
    ours, theirs = (json.loads((run / "findings.json").read_text())["worst"] for run in (folder, tmp_path))
    assert ours and ours == theirs
    assert tapewright.evaluate(model_dir=folder, checkpoint="latest", trust_code=True).loss == pytest.approx(
        result.val["loss"]
    )


@pytest.mark.slow
def test_it_resumes_bit_for_bit_and_a_finished_run_computes_nothing(quick, photos, tmp_path):
    settings = FROZEN | VARIED | photos
    assert runs.train(tmp_path, **settings, stop_after=11).status == "paused"
    runs.train(tmp_path, **settings)
    assert difference(quick[0], tmp_path) == 0 and curves(quick[0]) == curves(tmp_path)
    with mock.patch.object(features, "compute_features", side_effect=AssertionError):
        assert runs.train(tmp_path, **settings).status == "finished"


def test_a_bad_image_is_named(photos, tmp_path):
    with pytest.raises(UsageError, match=r"01\.jpg"):
        runs.train(tmp_path, **FROZEN | photos)


@pytest.mark.parametrize("stored_without_it", [False, True])
def test_a_run_keeps_the_slow_way_when_it_is_extended(stored_without_it, tmp_path):
    document = {"format": 1, "asked": {}, "settings": {}, "resolved": {"part_size": 64}, "train_steps": 1}
    document |= {"classes": [], "class_names": [], "data": {}, "environment": {}, "versions": {}}
    if not stored_without_it:
        document["settings"]["cache_features"], document["resolved"]["cache_features"] = "auto", "off"
    (tmp_path / "config.json").write_text(json.dumps(document))
    stored = RunFolder(tmp_path).stored()
    config = Config(train_data="synthetic", train_for=10**6).over(stored.settings, stored.asked)
    assert kept_values(config, stored)["cache_features"] == "off"


OWN_TASK = """
from tapewright.tasks import Classification

class Own(Classification):
    def prepare(self, batch, seed, training):
        return super().prepare(batch, seed, training)
"""


@pytest.mark.parametrize(
    ("settings", "workers", "reason"),
    [
        ({"train_for": 3}, 1, None),
        ({"train_for": 2}, 1, "so few steps"),
        ({"train_for": 2, "eval_every": 1}, 1, None),
        ({"train_for": 1, "cache_features": "on"}, 1, None),
        ({"train_for": 4, "augment": "flip", "eval_every": 0}, 1, "so few steps"),
        ({"train_for": 3}, 2, "so few steps"),
        ({"augment": "crop"}, 1, "vary by more"),
        ({"mixup": 0.2, "cache_features": "on"}, 1, "--cache_features=on has no effect, because --mixup"),
        ({"freeze": "norm"}, 1, "conv learns"),
        ({"task": "own.py:Own"}, 1, "its own `prepare`"),
        ({}, 1, "its features would take"),
    ],
)
def test_the_rule(settings, workers, reason, tmp_path, caplog, monkeypatch):
    """There are 18 training images and 6 for validation."""
    if not settings:
        monkeypatch.setattr(features, "MOST_BYTES", 4 * 24 * 5 * 5 * 8 - 1)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text(OWN_TASK)
    photos = class_folders(tmp_path / "photos")
    job = prepare_job(Config(**TINY | FROZEN | settings | {"train_data": photos, "precision": "float32"}))
    choose_what_learns(model := build_network(job.task), job.config)
    with caplog.at_level(logging.INFO, "tapewright"):
        assert features.choose_caching(job.task, job.data, model, workers) == ("off" if reason else "on")
    assert reason is None or reason in caplog.text


@pytest.mark.slow
def test_find_lr_sweeps_alike_and_bench_measures_the_head(tmp_path):
    settings = TINY | FROZEN | {"train_data": class_folders(tmp_path / "photos")}
    sweep = {"sweep_steps": 10, "max_lr": 0.01, "output": tmp_path / "plot.svg"}
    with mock.patch.object(features, "compute_features", wraps=features.compute_features) as computed:
        found = [tapewright.find_lr(**settings, **sweep, cache_features=way).losses for way in ("auto", "off")]
    assert computed.call_count == 1
    np.testing.assert_allclose(*found, atol=1e-5)
    result = tapewright.bench(**settings, seconds=0.05)
    assert result.flops_per_image == 2 * 2 * (5 * 5 * 8 * 2)  # The head, forward and for its kernel's gradient.
    assert "backbone sees each image once" in result.describe()


@pytest.mark.parametrize("asked", [{}, {"model": "small_cnn"}, {"train_data": "synthetic"}])
def test_photographs_without_a_model_are_pointed_to_the_probe(asked, tmp_path, caplog):
    config = prepare_job(Config(**{"train_data": class_folders(tmp_path)} | asked)).config
    with caplog.at_level(logging.INFO, "tapewright"):
        features.suggest_probe(config)
    assert ("--recipe=probe" in caplog.text) == (not asked)
