"""A run that starts from another takes over its model and preprocessing, and its head's rows by name."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from mask_files import classes, saved
from runs import TINY_MODEL
from sample_files import coco, encode, pixels, table, write
from trained_runs import DETECT, OWN_CODE

import tapewright
from tapewright import Config, UsageError
from tapewright.assembly.job import open_job, prepare_job
from tapewright.config.files import ADOPTED

pytestmark = pytest.mark.usefixtures("no_report")
FIXTURES = Path(__file__).parents[2] / "fixtures"
OWN_WAY = {"image_size": "10x14", "resize": "pad", "normalize": "caffe", "channels": 1, "interpolation": "bicubic"}


def images(folder, names, first=0):
    for at, name in enumerate(names):
        write(folder / name, encode(pixels(first + at, 32, 48), "PNG"))
    return names


def folders(folder, names, first=0, count=10):
    images(folder, [f"{name}/{first + at}.png" for name in names for at in range(count)], first)
    return folder


def tags(folder, names):
    rows = [(file, "|".join(np.roll(names, at)[:2])) for at, file in enumerate(images(folder, _files(6)))]
    return write(folder / "tags.csv", table("file,tags", rows))


def numbers(folder, names):
    values = np.random.default_rng(len(names)).normal(size=(6, len(names))) * 3 + [ord(name) for name in names]
    rows = [(file, *row) for file, row in zip(images(folder, _files(6)), values, strict=True)]
    return write(folder / "numbers.csv", table(",".join(["file", *names]), rows))


def boxes(folder, names):
    found = [(at, at % len(names), [4, 4, 20, 20]) for at in range(6)]
    return write(folder / "boxes.json", coco(images(folder, _files(6)), found, list(enumerate(names))))


def masks(folder, names):
    for at, file in enumerate(images(folder / "images", _files(6))):
        write(folder / "masks" / file, saved((classes(at, 2) * (1 + at % (len(names) - 1))).astype(np.uint8)))
    write(folder / "classes.txt", "\n".join(names))
    return folder


def _files(count):
    return [f"{at}.png" for at in range(count)]


def rebuilt(run, **settings):
    """Returns the task and the model that start from the run."""
    job, replicas = open_job(Config(init_from=run, val_fraction=0, train_for=0, batch_size=2, **settings))
    return job.task, replicas.network.model


def train(run, **settings):
    brief = {"model": TINY_MODEL, "image_size": 12, "batch_size": 2, "train_for": 1, "learning_rate": 0.05}
    return tapewright.train(model_dir=run, **brief | settings)


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    home = tmp_path_factory.mktemp("parent")
    train(home / "run", train_data=folders(home / "old", "bd"), **OWN_WAY)
    return home / "run"


SEGMENT = {"task": "segmentation", "image_size": 16, "task_option": {"width": 8, "stride": 2}}
SLOW = pytest.mark.slow


@pytest.mark.parametrize(
    ("make", "settings", "lead", "new"),
    [
        (folders, {}, 0, "adb"),
        pytest.param(tags, {"task": "multilabel"}, 0, "adcb", marks=SLOW),
        (numbers, {"task": "regression"}, 0, "dabc"),
        pytest.param(boxes, DETECT | {"warmup": 0}, 4, "dab", marks=SLOW),
        pytest.param(boxes, {"task": "detection", "model": "faceboxes", "image_size": 128}, 5, "adcb", marks=SLOW),
        pytest.param(boxes, {"task": "detection", "model": "own.py:detector", "image_size": 128}, 5, "dab", marks=SLOW),
        pytest.param(masks, SEGMENT, 0, "dabc", marks=SLOW),
    ],
)
def test_the_outputs_for_known_classes_stay_as_they_were(tmp_path, monkeypatch, make, settings, lead, new):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "own.py", OWN_CODE)
    old_data, new_data = (
        {
            "train_data": make(tmp_path / names, list(names)),
            "label_column": ",".join(names) if make is numbers else None,
        }
        for names in ("bcd", new)
    )
    train(tmp_path / "run", **old_data, val_fraction=0, **settings)
    (before, old_model), (after, new_model) = (rebuilt(tmp_path / "run", **data) for data in (old_data, new_data))
    assert sorted(after.classes) == sorted(new)
    inputs = np.random.default_rng(0).normal(size=(2, *after.config.size, 3)).astype(np.float32)
    outputs = [np.asarray(model(inputs)) for model in (old_model, new_model)]
    known = sorted(set(new) & set("bcd"))
    columns = [[*range(lead), *(lead + task.classes.index(name) for name in known)] for task in (before, after)]
    np.testing.assert_allclose(outputs[1][..., columns[1]], outputs[0][..., columns[0]], rtol=1e-5, atol=1e-6)
    added = outputs[1][..., lead + after.classes.index("a")]
    if make in (folders, masks):
        assert (added < outputs[1].max(-1)).all()
    elif make is not boxes:
        assert not added.any()
    if make is numbers:
        np.testing.assert_array_equal(after.mean[columns[1]], before.mean[columns[0]])
        np.testing.assert_array_equal(after.deviation[columns[1]], before.deviation[columns[0]])
        assert after.mean[after.classes.index("a")] == pytest.approx(ord("a"), abs=4)


@SLOW
def test_a_run_with_one_more_class_is_stored_resumed_and_repeated_without_its_parent(parent, tmp_path):
    first, data = shutil.copytree(parent, tmp_path / "first"), [parent.parent / "old", folders(tmp_path / "a", "a", 50)]
    child = {"model_dir": tmp_path / "child", "train_data": data, "init_from": first, "batch_size": 2, "train_for": 2}
    with pytest.raises(UsageError, match=r"first/config\.json names Python code to run \(model: "):
        tapewright.train(**child)
    tapewright.train(**child, stop_after=1, trust_code=True)
    ours, theirs = (json.loads((run / "config.json").read_text())["resolved"] for run in (tmp_path / "child", first))
    assert {name: ours[name] for name in ADOPTED} == {name: theirs[name] for name in ADOPTED}
    assert Config(config=tmp_path / "child" / "config.json").channels == 1
    shutil.rmtree(first)
    assert tapewright.train(**child, trust_code=True).resumed_from == 1


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ({"recipe": "finetune"}, {"model": TINY_MODEL, "image_size": (10, 14), "augment": "resized_crop"}),
        ({"image_size": 20, "model": "small_cnn"}, {"model": "small_cnn", "image_size": (20, 20), "resize": "pad"}),
        ({"task": "multilabel"}, {"image_size": (10, 14), "channels": 1, "resize": "stretch"}),
    ],
)
def test_the_user_outranks_the_parent_and_that_the_recipe(parent, asked, expected):
    config = prepare_job(Config(init_from=parent, train_data=parent.parent / "old", **asked)).config
    assert {name: getattr(config, name) for name in expected} == expected


def validated(**settings):
    val = prepare_job(Config(image_size=12, **settings)).data.val
    return {val.where(example) for example in range(len(val))}


@pytest.mark.slow
def test_a_parents_images_keep_their_sides_in_any_format_and_through_generations(parent, tmp_path):
    old = parent.parent / "old"
    np.savez(tmp_path / "new.npz", images=np.stack([pixels(n) for n in range(50, 70)]), labels=list("abdb" * 5))
    both = validated(init_from=parent, train_data=[old, tmp_path / "new.npz"])
    assert {place for place in both if "npz" not in place} == validated(train_data=old) < both
    train(tmp_path / "second", init_from=parent, image_size="10x14", train_data=tmp_path / "new.npz")
    with pytest.raises(UsageError, match="trained on most of its validation images"):
        validated(init_from=tmp_path / "second", train_data=old, split_seed=5, val_fraction=0.5)
    scored = tapewright.evaluate(model_dir=tmp_path / "second", val_data=old, trust_code=True)
    assert (scored.examples, scored.trained_on) == (len(validated(train_data=old)), 0)


def test_a_released_run_is_a_parent_whose_training_images_are_not_scored():
    run, data = FIXTURES / "run_format_1" / "run", FIXTURES / "run_format_1" / "shapes.npz"  # Not where the run has it.
    job, _ = open_job(Config(init_from=run, train_data=data, train_for=0, batch_size=8))
    assert (job.config.model, job.config.antialias, len(job.data.train), len(job.data.val)) == (
        "small_cnn",
        False,
        45,
        15,
    )
    with pytest.raises(UsageError, match="trained on most of its validation images"):
        prepare_job(Config(init_from=run, train_data=data, split_seed=1))


@pytest.fixture
def released(tmp_path):
    """A run without a list of its examples, whose data is not where it was, and new images for a run after it."""
    run = shutil.copytree(FIXTURES / "run_format_1" / "run", tmp_path / "released")
    return run, {"train_data": folders(tmp_path / "new", "ab"), "batch_size": 2}


def test_a_parent_whose_images_are_unknown_is_refused_where_anything_is_scored(released, tmp_path):
    run, new = released
    for scored in ({}, {"val_data": folders(tmp_path / "val", "ab", 50, 2)}):
        with pytest.raises(UsageError, match=r"(?s)released: .* no list of its examples.*--accept=lineage"):
            prepare_job(Config(init_from=run, **new, **scored))
    assert len(prepare_job(Config(init_from=run, accept="lineage", **new)).data.val) == 2
    assert prepare_job(Config(init_from=run, val_fraction=0, **new)).data.val is None

    tapewright.train(model_dir=run, train_data=FIXTURES / "run_format_1" / "shapes.npz")  # The remedy.
    assert len(prepare_job(Config(init_from=run, **new)).data.val) == 2


def test_a_run_remembers_that_its_parents_images_are_unknown(released, tmp_path):
    (run, new), child, val = released, tmp_path / "child", folders(tmp_path / "val", "ab", 50, 2)
    train(child, init_from=run, val_fraction=0, model="small_cnn", image_size=None, **new)
    shutil.rmtree(run)
    for scoring in (
        lambda: tapewright.evaluate(model_dir=child, val_data=val),
        lambda: tapewright.train(model_dir=child, val_data=val, allow_change=True),
        lambda: prepare_job(Config(init_from=child, val_data=val, **new)),
        lambda: prepare_job(Config(teacher=child, val_data=val, **new)),
    ):
        with pytest.raises(UsageError, match=r"(?s)released: .*--accept=lineage"):
            scoring()
    assert tapewright.evaluate(model_dir=child, val_data=val, accept="lineage").examples == 4


def test_a_released_run_resumes_though_its_parents_images_are_unknown(released, tmp_path):
    child = shutil.copytree(released[0], tmp_path / "child")
    stored = json.loads((child / "config.json").read_text())
    for layer in ("asked", "settings", "resolved"):
        stored[layer]["init_from"] = str(released[0])
    (child / "config.json").write_text(json.dumps(stored))
    parent = json.loads((released[0] / "config.json").read_text())
    parent["data"]["train"]["examples"] += 1  # So its data is not the child's.
    (released[0] / "config.json").write_text(json.dumps(parent))
    data = FIXTURES / "run_format_1" / "shapes.npz"
    assert tapewright.train(model_dir=child, train_data=data).step == 8
    assert tapewright.evaluate(model_dir=child).examples == 15
    with pytest.raises(UsageError, match="--accept=lineage"):
        prepare_job(Config(init_from=child, **released[1]))
