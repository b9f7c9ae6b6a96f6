"""--teacher and --unlabelled, from the flags to the run."""

import csv
import json
import shutil

import keras
import numpy as np
import pytest
import runs
from PIL import Image

import tapewright
from tapewright import Config, UsageError
from tapewright.assembly import teaching
from tapewright.assembly.datasets.teacher import following_teacher
from tapewright.assembly.inputs.streams import transform_of
from tapewright.assembly.job import open_job, prepare_job
from tapewright.assembly.network.devices import open_devices
from tapewright.config.recipes import RECIPES
from tapewright.run.examples import read_examples
from tapewright.tasks.teaching import ANSWERS, SHARE

pytestmark = pytest.mark.usefixtures("no_report")
COLOURS = ("red", "green", "blue")
SMALL = {"model": runs.TINY_MODEL, "image_size": 8, "batch_size": 8, "train_for": 4, "eval_every": 0}


def paint(folder, colour, count, seed):
    """Writes smooth pictures, each unlike the others, that are tinted in this colour."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng([seed, COLOURS.index(colour)])
    for index in range(count):
        coarse = rng.integers(0, 140, (6, 6, 1)) + 100 * (np.array(COLOURS) == colour)
        Image.fromarray(coarse.astype(np.uint8)).resize((48, 40), Image.BICUBIC).save(folder / f"{colour}{index}.png")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Labelled, validation and unlabelled images, and a teacher of another size whose classes are in its own order."""
    root = tmp_path_factory.mktemp("distil")
    for colour in COLOURS:
        paint(root / "few" / colour, colour, 6, 0)
        paint(root / "val" / colour, colour, 3, 1)
        paint(root / "more" / ("deep/er" if colour == "red" else ""), colour, 5, 2)
    settings = SMALL | {"image_size": 12, "normalize": "symmetric", "train_for": 60, "learning_rate": 0.01}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tapewright.commands.train._write_report", lambda *_: None)
        data = {"train_data": root / "few", "val_data": root / "val", "classes": COLOURS}
        assert tapewright.train(model_dir=root / "teacher", **data, **settings).val["accuracy"] == 1
    return root


def student(root, **more):
    return SMALL | {"teacher": root / "teacher", "unlabelled": root / "more"} | more


def planned(root, **more):
    return prepare_job(following_teacher(Config(**student(root, **more))))


def names_of(source):
    return [source.where(example).rpartition("/")[2] for example in range(len(source))]


@pytest.fixture
def teacher_is_silent(monkeypatch):
    return lambda: monkeypatch.setattr(teaching, "_predictor", lambda *_: pytest.fail("the teacher was asked"))


@pytest.mark.usefixtures("no_near_copies")
def test_the_answers_are_what_the_teacher_predicts_matched_by_name(root, tmp_path, teacher_is_silent):
    config = following_teacher(Config(**student(root, classes="blue,red", teacher_weight=0.25)))
    train = open_job(config)[0].data.train
    output = tmp_path / "scores.csv"
    tapewright.predict(model_dir=root / "teacher", input=root / "more", output=output, scores="all", trust_code=True)
    rows = {row["file"].rpartition("/")[2]: row for row in csv.DictReader(output.read_text("utf-8-sig").splitlines())}
    expected = np.float32([[rows[name]["blue"], rows[name]["red"]] for name in names_of(train)[12:]])
    np.testing.assert_allclose(np.exp(train.targets[ANSWERS][12:]), expected, atol=1e-4)
    assert train.labels.tolist() == [0] * 6 + [1] * 6 + expected.argmax(1).tolist()
    assert train.targets[SHARE].tolist() == [0.25] * 12 + [1] * 15

    teacher_is_silent()  # Another run, such as a study's next trial, finds them in the cache.
    np.testing.assert_array_equal(open_job(config)[0].data.train.targets[ANSWERS], train.targets[ANSWERS])


@pytest.mark.usefixtures("no_near_copies")
def test_a_student_learns_from_unlabelled_images_and_needs_its_teacher_only_once(
    root, tmp_path, monkeypatch, teacher_is_silent
):
    teacher, whole, broken = tmp_path / "teacher", tmp_path / "whole", tmp_path / "broken"
    shutil.copytree(root / "teacher", teacher)
    for colour, other in zip(COLOURS, COLOURS[1:] + COLOURS[:1], strict=True):  # Only the teacher is right.
        paint(tmp_path / "wrong" / other, colour, 1, 3)
    settings = student(root, teacher=teacher, train_data=tmp_path / "wrong", val_data=root / "val", teacher_weight=1)
    settings |= {"recipe": "distil", "init_from": None, "train_for": 60, "warmup": 5, "learning_rate": 0.02}
    assert tapewright.train(model_dir=whole, **settings).val["accuracy"] == 1
    tapewright.train(model_dir=broken, stop_after=10, **settings)

    teacher_is_silent()
    monkeypatch.setenv("TAPEWRIGHT_CACHE", str(tmp_path / "empty"))
    shutil.rmtree(teacher)
    tapewright.train(model_dir=broken, model=runs.TINY_MODEL)
    assert runs.difference(whole, broken) == 0

    shutil.copytree(root / "more", tmp_path / "seen" / "red")
    assert tapewright.evaluate(model_dir=broken, val_data=tmp_path / "seen", trust_code=True).trained_on == 15
    assert (
        tapewright.evaluate(model_dir=broken, val_data=root / "few", trust_code=True).trained_on == 18
    )  # Its teacher.


@pytest.mark.slow
@pytest.mark.usefixtures("no_near_copies")
def test_a_resume_notices_another_teacher_and_other_images_but_not_a_move(root, tmp_path):
    shutil.copytree(root / "teacher", moved := tmp_path / "moved")
    shutil.copytree(root / "more", more := tmp_path / "more")
    run = {"model_dir": tmp_path / "run", "model": runs.TINY_MODEL, "stop_after": 1}
    tapewright.train(**student(root) | run)
    assert tapewright.train(teacher=moved, unlabelled=more, **run).resumed_from == 1

    (more / "blue0.png").unlink()
    shutil.rmtree(moved / "checkpoints")
    shutil.copytree(tmp_path / "run" / "checkpoints", moved / "checkpoints")
    changes = r"--teacher: \S+moved has other weights now\n.*--unlabelled: .*1 removed, such as blue0.png"
    with pytest.raises(UsageError, match=changes):
        tapewright.train(**run)

    tapewright.train(model_dir=(other := tmp_path / "other"), train_data=root / "val", val_fraction=0, **SMALL)
    with pytest.raises(UsageError, match="the new teacher has trained on this validation image"):
        tapewright.train(teacher=other, allow_change=True, **run)


def test_the_teachers_settings_fill_only_what_is_left_open(root, tmp_path):
    stored = json.loads((root / "teacher" / "config.json").read_text())
    stored["resolved"]["task"] = "multilabel"
    (tmp_path / "config.json").write_text(json.dumps(stored))

    def taken(**asked):
        config = following_teacher(Config(teacher=tmp_path, **asked))
        return config.task, config.train_data, config.val_data, config.classes

    assert taken() == ("multilabel", str(root / "few"), str(root / "val"), COLOURS)
    assert taken(val_fraction=0.2, classes="red") == ("multilabel", str(root / "few"), None, ("red",))
    assert taken(train_data=root / "more") == ("multilabel", str(root / "more"), None, ())


def test_unlabelled_images_that_copy_validation_or_labelled_images_are_left_out(root, tmp_path):
    for part in ("few", "val", "more"):
        shutil.copytree(root / part, tmp_path / part)
    Image.open(root / "val/red/red0.png").resize((96, 80)).transpose(Image.FLIP_LEFT_RIGHT).save(tmp_path / "near.jpg")
    data = planned(root, unlabelled=tmp_path).data
    assert sorted(names_of(data.lessons.unlabelled)) == sorted(file.name for file in (root / "more").rglob("*.png"))
    assert (len(data.train), len(data.val)) == (18 + 15, 9)


@pytest.mark.usefixtures("no_near_copies")
def test_so_are_those_that_are_held_out_of_the_training_data(root):
    data = planned(root, train_data=root / "val", val_fraction=0.34, unlabelled=root / "val").data
    assert (len(data.train), len(data.val), data.lessons.unlabelled) == (6, 3, None)


@pytest.mark.usefixtures("no_near_copies")
def test_so_are_the_other_images_of_a_validation_subject(root, tmp_path):
    labelled = [f"{root}/val/{colour}/{colour}{n}.png,{colour},p{n}" for colour in COLOURS for n in range(3)]
    (tmp_path / "few.csv").write_text("\n".join(["file,label,patient_id", *labelled]))
    (tmp_path / "more.csv").write_text(
        "\n".join(["file,patient_id", *(f"{root}/more/blue{n}.png,p{n}" for n in range(4))])
    )
    data = planned(root, train_data=tmp_path / "few.csv", val_fraction=0.34, unlabelled=tmp_path / "more.csv").data
    (held_out,) = {name[-5] for name in names_of(data.val)}
    assert names_of(data.lessons.unlabelled) == [f"blue{n}.png" for n in "0123" if n != held_out]


@pytest.mark.usefixtures("no_near_copies")
@pytest.mark.parametrize(("labelled", "test_has_labels"), [("data", True), ("data/train", True), ("data/train", False)])
def test_so_is_a_test_split_that_can_be_scored(root, tmp_path, labelled, test_has_labels):
    for name, part in {"train": "few", "val": "val"}.items():
        shutil.copytree(root / part, tmp_path / "data" / name)
    for colour in COLOURS:
        paint(tmp_path / "data" / "test" / (colour if test_has_labels else ""), colour, 2, 4)
    data = planned(root, train_data=tmp_path / labelled, val_data=root / "val", unlabelled=tmp_path / "data").data
    assert len(data.train) == (18 if test_has_labels else 24)


@pytest.mark.usefixtures("no_near_copies")
@pytest.mark.parametrize("recipe", ["distil", "probe"])
def test_a_student_of_any_recipe_goes_through_many_images_six_times(root, recipe, monkeypatch):
    def length(**more):
        settings = {name: value for name, value in student(root).items() if name != "train_for"} | more
        job = prepare_job(following_teacher(Config(recipe=recipe, **settings)))
        return job.intervals.train_steps, job.intervals.schedule().decay_for

    usual = RECIPES[recipe].settings["train_for"]
    assert length() == (usual, usual)
    monkeypatch.setitem(RECIPES[recipe].settings, "train_for", 3)
    assert (length(batch_size=3), length(train_for=3)) == ((6 * 11, 6 * 11), (3, 3))
    if recipe != "distil":
        assert length(teacher=None, unlabelled=None, train_data=root / "few") == (3, 3)


@pytest.mark.slow
@pytest.mark.usefixtures("no_near_copies")
def test_the_teacher_sees_a_large_photograph_as_its_evaluation_does(root, tmp_path):
    grain = np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8)
    Image.fromarray(grain).resize((1003, 731), Image.NEAREST).save(tmp_path / "large.jpg")
    job = open_job(following_teacher(Config(**student(root, unlabelled=tmp_path))))[0]
    lessons = job.data.lessons
    ((_, seen),) = teaching._ready(
        teaching._predictor(lessons.teacher, open_devices(job.config)), lessons.unlabelled, 1
    )
    transform = transform_of(lessons.teacher.task, lessons.labelled, training=False)
    np.testing.assert_array_equal(seen, transform((tmp_path / "large.jpg").read_bytes(), {}, np.zeros(48))["image"])


@pytest.mark.usefixtures("no_near_copies")
@pytest.mark.slow
def test_a_teachers_model_may_be_a_python_function(root, tmp_path):
    def linear(input_shape, num_outputs):
        return keras.Sequential([keras.Input(input_shape), keras.layers.Flatten(), keras.layers.Dense(num_outputs)])

    data = {"train_data": root / "few", "val_data": root / "val"}
    tapewright.train(model_dir=tmp_path / "teacher", **data, **SMALL | {"model": linear})
    settings = student(root, teacher=tmp_path / "teacher", recipe="distil", init_from=None, warmup=1)
    assert tapewright.train(model_dir=tmp_path / "run", **data, **settings).step == 4


def test_a_damaged_unlabelled_image_is_named_before_the_teacher_starts(root, tmp_path):
    shutil.copytree(root / "more", tmp_path / "more")
    (tmp_path / "more" / "cut.png").write_bytes((root / "more" / "blue0.png").read_bytes()[:200])
    with pytest.raises(UsageError, match=r"1 of 16 entries cannot be used:\n.*cut.png"):
        planned(root, unlabelled=tmp_path / "more")
    assert len(planned(root, unlabelled=tmp_path / "more", on_bad_example="skip").data.lessons.unlabelled) == 15


@pytest.mark.usefixtures("no_near_copies")
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"teacher": None}, "--unlabelled needs --teacher"),
        ({"teacher": None, "unlabelled": None, "recipe": "distil"}, "--recipe=distil needs --teacher"),
        ({"teacher": "few"}, "holds no run"),
        ({"model_dir": "teacher"}, "is this run's own folder"),
        ({"task": "multilabel"}, "cannot teach --task=multilabel"),
        ({"task": "orientation", "classes": ""}, "cannot learn from a teacher"),
        ({"train_data": "synthetic"}, "does not know"),
        ({"val_fraction": 0.3}, "teacher have trained on most of its validation images"),
    ],
)
def test_what_cannot_be_taught_is_refused(root, settings, message, monkeypatch):
    monkeypatch.chdir(root)
    with pytest.raises(UsageError, match=message):
        planned(root, **settings)


@pytest.mark.usefixtures("no_near_copies")
def test_a_teachers_own_code_runs_only_on_trust(root, tmp_path, monkeypatch):
    monkeypatch.setenv("TAPEWRIGHT_CACHE", str(tmp_path / "empty"))
    with pytest.raises(UsageError, match=r"teacher/config.json names Python code.*--trust_code"):
        tapewright.train(model_dir=tmp_path / "run", **student(root, model="small_cnn"))
    assert not (tmp_path / "run").exists()


@pytest.mark.usefixtures("no_near_copies")
@pytest.mark.slow
@pytest.mark.parametrize("task", ["regression", "multilabel"])
def test_the_task_and_the_hold_out_follow_the_teacher(root, tmp_path, task):
    files = sorted((root / "few").rglob("*.png"))
    rows = [f"{file},{file.parent.name}|any,{1000 + 50 * COLOURS.index(file.parent.name)}" for file in files]
    (tmp_path / "all.csv").write_text("\n".join(["file,tags,grams", *rows]))
    data = {"train_data": tmp_path / "all.csv", "label_column": "grams" if task == "regression" else "tags"}
    teacher, run = tmp_path / "teacher", tmp_path / "run"
    long = {"train_for": 80, "learning_rate": 0.02}
    tapewright.train(model_dir=teacher, task=task, val_fraction=0.3, split_seed=3, **data, **SMALL | long)
    scores = tapewright.train(model_dir=run, **student(root, teacher=teacher, teacher_weight=1, **long)).val
    assert scores["mae"] < 20 if task == "regression" else scores["map"] > 0.9
    theirs, ours = (json.loads((folder / "config.json").read_text()) for folder in (teacher, run))
    assert ours["data"]["val"] == theirs["data"]["val"]
    assert len(read_examples(run / "examples.npz")["unlabelled"].images.names) == 15


@pytest.mark.slow
def test_the_other_commands_take_the_same_flags(root, tmp_path, teacher_is_silent):
    assert tapewright.find_lr(output=tmp_path / "lr.png", sweep_steps=10, **student(root)).learning_rate > 0
    teacher_is_silent()
    settings = student(root, classes="green,red")  # Whose answers are in no cache.
    assert not tapewright.check(output=tmp_path / "check", **settings).would_stop
    assert tapewright.bench(seconds=0.1, **settings).verdict
