import json
from pathlib import Path

import numpy as np
import pytest
import runs
import tensorflow as tf
from PIL import Image

import tapewright
from tapewright.assembly.datasets.reading import question_blank_images
from tapewright.assembly.inputs.image_settings import sided_name
from tapewright.assembly.inputs.streams import transform_of
from tapewright.assembly.job import open_job, prepare_job
from tapewright.config import Config
from tapewright.data.images.conversions import ground_for, range_for
from tapewright.models.families.hub_configs import read_config

pytestmark = pytest.mark.usefixtures("no_report")
FINETUNE = {"recipe": "finetune", "model": "small_cnn", "init_from": "", "image_size": 16, "val_fraction": 0}


def noise(number, height=16, width=16):
    return np.random.default_rng(number).integers(0, 256, (height, width, 3), np.uint8)


def table(folder, images, labels):
    for number, image in enumerate(images):
        Image.fromarray(image).save(folder / f"{number}.png")
    rows = "".join(f"{number}.png,{label}\n" for number, label in enumerate(labels))
    (folder / "labels.csv").write_text("image,label\n" + rows)
    return str(folder / "labels.csv")


def shown(job, draw=0.0):
    """The first example, as training sees it. A draw below a half mirrors it."""
    source = job.data.train
    transform = transform_of(job.task, source, training=True)
    return transform(tf.constant(source.images.read(0)), {}, tf.fill([48], draw))["image"].numpy()


@pytest.mark.parametrize(
    ("task", "widths", "more", "expected"),
    [
        ("classification", (24, 21), {}, ("crop", "resized_crop", 0.875, "on")),
        ("classification", (48, 40), {}, ("stretch", "resized_crop", 1, "on")),
        ("classification", (48, 40), {"resize": "crop"}, ("crop", "resized_crop", 0.875, "on")),
        ("multilabel", (24, 16), {}, ("stretch", "flip", 1, "on")),
        ("regression", (24, 24), {}, ("stretch", "none", 1, "off")),
        ("regression", (24, 12), {"augment": "flip"}, ("pad", "flip", 1, "on")),
        ("regression", (24, 24), {"augment": "crop", "eval_crop": 0.8}, ("stretch", "crop", 0.8, "off")),
    ],
)
def test_the_framing_follows_the_labels_and_the_shapes(task, widths, more, expected, tmp_path):
    labels = {"classification": ["cat", "dog"] * 4, "multilabel": ["cat", "cat|dog"] * 4, "regression": range(8)}[task]
    data = table(tmp_path, [noise(number, 16, widths[number % 2]) for number in range(8)], labels)
    config = prepare_job(Config(train_data=data, task=task, **FINETUNE | more)).config
    assert (config.resize, config.augment, config.eval_crop, config.mirror) == expected


@pytest.mark.parametrize(
    "names", ["turnLeft stop", "turnleft turnright", "hand_L hand_R", "cw ccw", "LCC RCC", "go-east go-west"]
)
def test_a_name_with_a_side_is_found(names):
    assert sided_name(names.split())


def test_other_names_have_no_side():
    assert sided_name(["bright", "cleft", "upright piano", "West Highland terrier", "beast", "l", "r"]) is None


@pytest.mark.parametrize(("mirror", "is_mirrored"), [("auto", False), ("on", True)])
def test_classes_that_are_mirror_images_are_not_mirrored(mirror, is_mirrored, tmp_path):
    ramp = np.linspace(0, 190, 16).astype(np.uint8)[:, None]
    images = [noise(number) // 4 + (ramp[::-1] if number % 2 else ramp) for number in range(40)]
    data = table(tmp_path, images, ["up", "down"] * 20)
    job = prepare_job(Config(train_data=data, augment="flip", mirror=mirror, val_fraction=0))
    np.testing.assert_array_equal(shown(job), images[0][:, ::-1] if is_mirrored else images[0])


@pytest.mark.parametrize(
    ("low", "high", "stray", "expected"),
    [
        (0, 60000, None, None),
        (20, 4000, None, (0, 4095)),
        (20, 1000, 65535, (0, 1023)),
        (29000, 30600, None, (28900, 30700)),
        (-800, 800, None, (-900, 900)),
    ],
)
def test_the_pixel_range_is_what_the_values_fill(low, high, stray, expected):
    image = np.linspace(low, high, 10_000).reshape(100, 100)
    image[50, 50] = stray or low
    assert range_for([image], [65535]) == expected


def test_validation_images_outside_the_chosen_range_are_refused(tmp_path):
    for split, ground in (("train", 8000), ("val", 8500)):
        for number in range(4):
            (folder := tmp_path / split / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
            values = noise(ground + number)[..., 0].astype(np.uint16) * 3 + ground
            Image.fromarray(values).save(folder / f"{number}.png")
    job = prepare_job(Config(train_data=tmp_path))
    question_blank_images(job.data.train, job.config)
    with pytest.raises(tapewright.UsageError, match=r"4 of 4 sampled images reach far outside --pixel_range"):
        question_blank_images(job.data.val, job.config)


@pytest.mark.parametrize(
    ("inks", "opacity", "expected"),
    [((0, 90), 255, "white"), ((255, 250), 255, "black"), ((0, 255), 255, "grey"), ((90, 200), 0, "drop")],
)
def test_the_ground_differs_from_what_is_drawn(inks, opacity, expected):
    images = np.zeros((2, 8, 8, 4), np.uint8)
    for image, ink in zip(images, inks, strict=True):
        image[2:5] = ink, ink, ink, opacity
    assert ground_for(images) == expected


def test_arrays_follow_the_same_rules(tmp_path):
    chalk = np.full((8, 8, 8, 4), 255, np.uint8)
    chalk[..., 3] = np.stack([noise(number, 8, 8)[..., 0] for number in range(8)])
    for name, images in (("chalk", chalk), ("deep", chalk[..., 3].astype(np.uint16) * 4)):
        np.savez(tmp_path / f"{name}.npz", x=images, y=np.arange(8) % 2)
        job = prepare_job(Config(train_data=str(tmp_path / f"{name}.npz"), val_fraction=0))
        np.testing.assert_allclose(shown(job)[..., 0].astype(int), chalk[0, ..., 3], atol=1)
        assert (job.config.alpha, job.config.pixel_range) in (("black", "full"), ("white", (0, 1023)))


@pytest.mark.parametrize(("settings", "expected"), [({}, 128), ({"antialias": False}, 0)])
def test_antialiasing_can_be_switched_off(settings, expected, tmp_path):
    stripes = np.tile(np.array([255, 0, 0, 255], np.uint8), (32, 8))
    data = table(tmp_path, [stripes, stripes.T], "ab")
    assert (shown(prepare_job(Config(train_data=data, image_size=8, val_fraction=0, **settings))) == expected).all()


def test_a_repository_names_its_interpolation(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"pretrained_cfg": {"interpolation": "bicubic"}}))
    assert read_config(tmp_path / "model.safetensors").interpolation() == "bicubic"
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "vit"}))
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({"resample": 2}))
    assert read_config(tmp_path / "model.safetensors").interpolation() == "bilinear"


def test_the_choices_are_logged_kept_and_exported(tmp_path, capsys):
    images = [noise(number, 12, 40)[..., 0].astype(np.uint16) * 4 for number in range(16)]
    data = {"train_data": table(tmp_path, images, ["left", "right"] * 8), "augment": "flip", "val_fraction": 0.25}
    expected = {"resize": "stretch", "mirror": "off", "pixel_range": (0, 1023)}
    assert expected.items() <= tapewright.check(**data).images.items()
    runs.train(tmp_path / "run", **data, interpolation="bicubic", lr_schedule="constant", train_for=1)
    said = capsys.readouterr().err
    assert all(f"Chose --{flag}" in said for flag in ("resize=stretch", "mirror=off", "pixel_range=0,1023"))

    table(tmp_path, [noise(number, 12, 12) for number in range(16)], ["left", "right"] * 8)
    run = {"model_dir": tmp_path / "run", "trust_code": True}
    tapewright.train(**run, train_for=2, allow_change=True)
    manifest = json.loads(Path(tapewright.export(**run, format="keras").manifest).read_text())
    assert (expected | {"pixel_range": [0, 1023], "interpolation": "bicubic"}).items() <= manifest.items()
    with pytest.raises(tapewright.UsageError, match="--mirror=off"):
        tapewright.evaluate(**run, tta="flip")
    assert open_job(Config(**runs.TINY, init_from=tmp_path / "run"))[0].config.interpolation == "bicubic"
