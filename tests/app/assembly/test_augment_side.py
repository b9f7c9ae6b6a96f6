import json

import pytest
import runs
from PIL import Image

import tapewright
from tapewright import Config, UsageError
from tapewright.assembly.inputs.augmentation import warn_of_small_canvas
from tapewright.assembly.inputs.streams import training_stream
from tapewright.assembly.job import prepare_job

pytestmark = pytest.mark.usefixtures("no_report", "no_near_copies")


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = runs.class_folders(tmp_path_factory.mktemp("photos"))
    Image.new("RGB", (20, 50)).save(folder / "red" / "tall.jpg")
    return folder


def side(uses=1000, **settings):
    job = prepare_job(Config(**runs.TINY | {"val_fraction": 0, "train_for": 1000} | settings))
    return training_stream(job.task, job.data.train, uses).side


def test_auto_chooses_the_device_wherever_the_cache_is_of_one_size(photos, monkeypatch):
    assert side(train_data=photos, augment="crop") == "host"
    monkeypatch.setattr("tapewright.assembly.inputs.augmentation.uses_gpus", lambda _: True)
    assert side(train_data=photos, augment="crop") == "device"
    assert side(train_data=photos, augment="crop", cache="none") == "host"
    assert side(train_data=photos, augment="resized_crop") == "host"
    assert side(train_data=photos, augment="resized_crop", canvas=16) == "device"
    assert side(train_data=photos, augment="resized_crop", canvas=16, uses=1) == "device"  # A resume near the end.
    assert side(train_data=photos, augment="crop", augment_on="host") == "host"
    assert side(augment="randaugment") == "device"  # The images have one size of their own.
    assert side(task="orientation", cache="none") == "host"


def test_boxes_and_masks_go_to_the_device_but_for_tiles_and_the_released_resize(monkeypatch):
    monkeypatch.setattr("tapewright.assembly.inputs.augmentation.uses_gpus", lambda _: True)
    boxes, masks = (
        {"task": task, "model": "small_cnn", "image_size": 32} for task in ("dense_detection", "segmentation")
    )
    assert side(**boxes) == side(**masks) == "device"
    assert side(**boxes, antialias=False) == side(**masks, task_option={"tiles": True}) == "host"


def test_a_side_that_cannot_serve_is_refused_with_a_remedy(photos, tmp_path):
    with pytest.raises(UsageError, match=r"one size\. Give them one with --canvas=14, or pass --augment_on=auto\.$"):
        side(train_data=photos, augment="resized_crop", augment_on="device")
    with pytest.raises(UsageError, match=r"only be augmented on the host\. Pass --cache=memory\.$"):
        runs.train(tmp_path / "run", task="orientation", cache="device")
    with pytest.raises(UsageError, match="Pass --augment_on=auto"):
        runs.train(tmp_path / "run", cache="device", augment_on="host")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("canvas", "warned"), [(0, False), (223, True), (224, False)])
def test_a_canvas_that_would_blur_the_crops_is_questioned(canvas, warned, caplog):
    warn_of_small_canvas(Config(augment="resized_crop", image_size="160x224", canvas=canvas))
    assert ("--canvas=256 suits" in caplog.text) == warned


def test_the_devices_train_as_the_host_does_and_resume_exactly(photos, tmp_path):
    settings = {"train_data": photos, "augment": "resized_crop", "canvas": 16, "optimizer": "sgd", "val_fraction": 0}
    settings |= {"part_size": 4, "learning_rate": 0.05}
    on_devices = {"cache": "device", "devices": "cpu:2"}
    runs.train(tmp_path / "host", **settings)
    runs.train(tmp_path / "whole", **settings | on_devices)
    runs.train(tmp_path / "broken", **settings | on_devices, stop_after=4)
    tapewright.train(model_dir=tmp_path / "broken", trust_code=True, cache="none", augment_on="device")
    assert runs.difference(tmp_path / "whole", tmp_path / "broken") == 0
    assert runs.difference(tmp_path / "whole", tmp_path / "host") < 1e-4
    used = [json.loads((tmp_path / run / "config.json").read_text())["resolved"] for run in ("host", "whole")]
    assert [(each["augment_on"], each["canvas"]) for each in used] == [("host", 16), ("device", 16)]
    with pytest.raises(UsageError, match="--canvas: 16 → 20"):
        tapewright.train(model_dir=tmp_path / "broken", trust_code=True, canvas=20)
