"""A repository's crop comes with its weights."""

import json

import pytest
from runs import class_folders
from safetensors.numpy import save_file

from tapewright import Config
from tapewright.assembly.job import open_job
from tapewright.models import pretrained
from tapewright.models.families.hub_configs import HubConfig

pytestmark = pytest.mark.usefixtures("no_report", "no_near_copies")


@pytest.mark.parametrize(
    ("settings", "preprocessor", "share"),
    [
        ({"pretrained_cfg": {"crop_pct": 0.95}}, None, 0.95),
        ({"architecture": "resnet18"}, None, None),
        ({}, {"size": 224, "crop_pct": 0.875}, 0.875),
        ({}, {"size": {"shortest_edge": 384}, "crop_pct": 0.875}, 1),
        ({}, {"size": {"shortest_edge": 256}, "crop_size": {"height": 224, "width": 224}}, 0.875),
        ({}, {"size": 256, "crop_size": 224, "do_center_crop": False}, 1),
        ({}, {}, None),
    ],
)
def test_each_library_states_its_crop(settings, preprocessor, share):
    assert HubConfig("config.json", settings, preprocessor).crop_share() == share


@pytest.mark.parametrize(
    ("settings", "crop"),
    [({}, 0.95), ({"eval_crop": 0.5}, 0.5), ({"resize": "stretch"}, 1), ({"task": "multilabel"}, 1)],
)
def test_only_a_classifier_that_crops_takes_it(tmp_path, monkeypatch, settings, crop):
    class_folders(tmp_path / "photos", (("blue", 4), ("red", 4)), size=(10, 10))
    (tmp_path / "config.json").write_text(json.dumps({"pretrained_cfg": {"crop_pct": 0.95}}))
    save_file({}, tmp_path / "model.safetensors")
    monkeypatch.setattr(pretrained, "load_timm_file", lambda *_: [])
    given = {"train_data": tmp_path / "photos", "init_from": tmp_path / "model.safetensors", "val_fraction": 0}
    job, _ = open_job(Config(model="small_cnn", image_size=16, batch_size=4, **given, **settings))
    assert job.config.eval_crop == crop
