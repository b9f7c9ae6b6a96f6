"""Several --train_data are one data set."""

import json
from collections import Counter
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from runs import TINY_MODEL, difference
from sample_files import encode, pixels, table, write

import tapewright
from tapewright import Config, UsageError
from tapewright.assembly.job import prepare_job

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def photos(folder, classes, first, count=10):
    """Writes `count` images of each class. Each has its seed for a name, from `first` on."""
    names = [f"{name}/{first + at * count + n}.png" for at, name in enumerate(classes) for n in range(count)]
    for name in names:
        write(Path(folder, name), encode(pixels(int(Path(name).stem)), "PNG"))
    return names


def listing(file, names, header="file,label", more=lambda at: ()):
    write(Path(file), table(header, [(name, name.partition("/")[0], *more(at)) for at, name in enumerate(names)]))
    return file


def splits(*data, **settings):
    return prepare_job(Config(train_data=list(data), image_size=12, **settings)).data.splits


def counts(source):
    return dict(Counter(source.label_names[label] for label in source.labels))


def places(source):
    return [source.where(example) for example in range(len(source))]


@pytest.mark.slow
def test_a_folder_a_table_and_a_pack_train_resume_and_score_as_one():
    photos("folder", ["cat", "dog"], 0)
    listing("more.csv", photos("elsewhere", ["ant", "dog"], 100))
    photos("packed", ["cat", "eel"], 200)
    tapewright.pack(train_data="packed", output="pack")
    data = {"train_data": ["folder", "more.csv", "pack"], "data_root": ["", "elsewhere", ""]}
    settings = data | {"model": TINY_MODEL, "image_size": 12, "batch_size": 8, "train_for": 4}
    whole = tapewright.train(model_dir="whole", **settings)
    tapewright.train(model_dir="cut", stop_after=2, **settings)
    assert tapewright.train(model_dir="cut", trust_code=True).resumed_from == 2
    assert difference(Path("whole"), Path("cut")) == 0
    scored = tapewright.evaluate(model_dir="whole", trust_code=True)
    assert (scored.examples, scored.classes) == (6, ["ant", "cat", "dog", "eel"])
    assert scored.loss == pytest.approx(whole.val["loss"], rel=1e-5)
    stored = json.loads(Path("whole/config.json").read_text())
    assert stored["resolved"]["train_data"] == [str(Path(name).absolute()) for name in data["train_data"]]
    tapewright.report("whole", output="page.html")
    assert all(f"--train_data={name}" in Path("page.html").read_text() for name in data["train_data"])
    assert tapewright.check(val_fraction=0, **data).train["classes"] == {"ant": 10, "cat": 20, "dog": 20, "eel": 10}
    assert tapewright.pack(output="all", **data).examples == 60
    with pytest.raises(UsageError, match="train_data"):
        tapewright.pack(output="pack", **data)


def test_the_same_data_twice_is_that_data_once():
    photos("a", ["cat", "dog"], 0)
    once, twice = (prepare_job(Config(train_data=data, image_size=12)).data.identities for data in ("a", ["a", "a"]))
    assert once == twice


def test_parts_with_and_without_a_split_are_all_validated_and_no_test_image_is_used():
    for folder, classes, first, count in (
        ("a/train", "xy", 0, 10),
        ("a/val", "xy", 100, 3),
        ("a/test", "xy", 200, 2),
        ("b/train", "yz", 300, 10),
        ("b/test", "yz", 400, 4),
    ):
        photos(folder, classes, first, count)
    found = splits("a", "b")
    assert (counts(found["train"]), counts(found["val"])) == ({"x": 10, "y": 19, "z": 9}, {"x": 3, "y": 4, "z": 1})
    assert not set(places(found["train"])) & set(places(found["val"]))
    assert not any("/test/" in place for source in found.values() for place in places(source))
    run = {"model_dir": "run", "trust_code": True}
    trained = tapewright.train(train_data=["a", "b"], model=TINY_MODEL, image_size=12, batch_size=8, train_for=1, **run)
    assert tapewright.evaluate(**run).loss == pytest.approx(trained.val["loss"], rel=1e-5)
    assert tapewright.evaluate(split="test", **run).examples == 12
    packs = [tapewright.pack(train_data=["a", "b"], split=split, output=split + "_pack") for split in ("train", "val")]
    assert [pack.examples for pack in packs] == [40, 6]


def test_one_parts_validation_images_in_anothers_training_are_not_scored():
    photos("a/train", "xy", 0)
    photos("a/val", "xy", 100, 4)
    photos("b/train", "x", 100, 2)
    photos("b/train", "y", 300, 2)
    photos("b/val", "xy", 400, 1)
    assert sorted(Path(place).stem for place in places(splits("a", "b")["val"])) == [
        *map(str, range(102, 108)),
        *("400", "401"),
    ]


@pytest.mark.parametrize("column", ["auto", "patient_id"])
def test_a_patient_in_two_parts_stays_on_one_side(column):
    listing("a.csv", photos(".", "xy", 0, 20), "file,label,patient_id", lambda at: [at % 10])
    listing(
        "b.csv", photos(".", "xy", 100, 5), "file,label,patient_id", lambda at: [3]
    )  # One patient is no group alone.
    photos("c", "xy", 200, 2)
    for fold in range(3):
        found = splits("a.csv", "b.csv", "c", folds=3, fold=fold, group_column=column)
        train, val = (set(source.targets["group/patient_id"].tolist()) - {""} for source in found.values())
        assert not train & val
        assert sorted(list(source.targets["group/patient_id"]).count("3") for source in found.values()) == [0, 14]


@pytest.mark.parametrize(
    ("classes", "settings", "message"),
    [
        (["Rose", "daisy"], {}, "look alike.*--accept=spelling"),
        (["0", "1"], {}, "two labels.*--accept=join"),
        (["rose", "daisy"], {"data_root": ["", "", "x"]}, "--data_root is given 3 times"),
    ],
)
def test_parts_that_do_not_fit_are_refused(classes, settings, message):
    photos("a", ["rose", "tulip"], 0, 3)
    photos("b", classes, 100, 3)
    with pytest.raises(UsageError, match=f"(?s){message}"):
        splits("a", "b", **settings)


def test_numbered_classes_and_conflicting_labels_are_each_accepted_by_themselves():
    names = photos("a", "01", 0, 3)
    write(Path("a/fixes.csv"), table("file,label", [(names[0], 1), (names[3], 0)]))
    for accepted, other in permutations(("join", "conflicts")):
        with pytest.raises(UsageError, match=f"pass --accept={accepted},{other}"):
            splits(listing("a/all.csv", names), "a/fixes.csv", val_fraction=0, accept=accepted)
    train = splits("a/all.csv", "a/fixes.csv", val_fraction=0, accept="join,conflicts")["train"]
    assert train.labels[np.argsort(places(train))].tolist() == [1, 0, 0, 0, 1, 1]


@pytest.mark.slow
def test_the_same_numbers_meet_only_where_their_images_agree():
    shapes = np.stack([pixels(label) // 2 for label in range(4)])
    labels, rng = np.arange(60) % 3, np.random.default_rng(0)
    for name, shown in {"a": [0, 1, 2], "same": [0, 1, 2], "swapped": [0, 2, 1], "other": [0, 1, 3]}.items():
        images = shapes[shown][labels] + rng.integers(0, 128, (60, 12, 16, 3), np.uint8)
        np.savez(name, images=images, labels=labels)
    assert len(splits("a.npz", "same.npz", val_fraction=0)["train"]) == 120
    photos("b", "01", 0), photos("c", "01", 100)  # Nothing tells their classes apart.
    for data in (("a.npz", "swapped.npz"), ("a.npz", "other.npz"), ("b", "c")):
        with pytest.raises(UsageError, match=f"{data[1]}: its classes have only numbers"):
            splits(*data)
    assert len(splits("b", "c", val_fraction=0, accept="join")["train"]) == 40


def test_deep_arrays_are_stretched_by_the_one_range_that_the_run_stores():
    for name, most in (("a", 4095), ("b", 4095), ("c", 1023)):
        values = np.random.default_rng(ord(name)).integers(0, most + 1, (10, 12, 12), np.uint16)
        np.savez(name, images=values, labels=list("xy" * 5))
    assert prepare_job(Config(train_data=["a.npz", "b.npz"])).config.pixel_range == (0, 4095)
    with pytest.raises(UsageError, match="--pixel_range=0,4095"):
        tapewright.check(train_data=["a.npz", "c.npz"])


def test_a_loader_among_the_parts_is_trusted_only_if_the_user_names_it():
    photos("a", "xy", 0, 3)
    names = photos("b", "xy", 100, 3)
    write(Path("own.py"), f"def load():\n    return {[(str(Path('b', name).absolute()), name[0]) for name in names]}\n")
    assert tapewright.check(train_data=["a", "own.py:load"], val_fraction=0).train["examples"] == 12
    write(Path("c.yaml"), "train_data:\n  - a\n  - own.py:load\n")
    with pytest.raises(UsageError, match=r"c\.yaml names Python code to run \(train_data: "):
        tapewright.check(config="c.yaml")


@pytest.mark.slow
def test_joined_data_is_benched():
    photos("a", "xy", 0)
    np.savez("b.npz", images=np.stack([pixels(n) for n in range(100, 110)]), labels=list("yz" * 5))
    found = tapewright.bench(train_data=["a", "b.npz"], model=TINY_MODEL, image_size=12, batch_size=8, seconds=0.2)
    assert found.as_json()
