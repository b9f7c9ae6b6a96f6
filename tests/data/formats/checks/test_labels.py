import itertools

import numpy as np
import pytest
from sample_files import pictures, read, table, write_files

from tapewright.data.errors import DataError
from tapewright.data.formats.checks.labels import label_problems
from tapewright.data.formats.plain.arrays import source_of_arrays
from tapewright.data.images.stores import ArrayImages

RNG = np.random.default_rng(0)
TAGS = ("clear", "primary", "road", "water")
SUITS = [f"{rank} of {suit}" for rank in ("ace", "two", "six", "ten", "king") for suit in ("clubs", "hearts", "spades")]


def refusals(labels):
    images = ArrayImages(np.zeros((len(labels), 1, 1, 1), np.uint8), "a")
    return " ".join(
        refusal.what for refusal in label_problems(source_of_arrays("npz", images, np.array(labels), []), "a")
    )


@pytest.mark.parametrize(
    ("labels", "verdict"),
    [
        (RNG.normal(3, 1, 2000).round(1), "measurements"),
        (RNG.normal(45, 12, 900).astype(int), "measurements"),
        (RNG.integers(10**5, 10**6, 40), "measurements"),
        (["1,5", "2,25", "3,75", "0,5"], "measurements"),
        ([f"{at / 10} kg" for at in range(5, 60)] * 4, "measurements, from 0.5 to 5.9"),
        ([f"${at}.99" for at in range(30)] * 4, "measurements"),
        ([f"{at}cm" for at in np.random.default_rng(0).normal(170, 9, 900).astype(int)], "measurements"),
        (["cat", "dog", "cat|dog"] * 9, "combine"),
        ([*"abcdefghijklmnopqrst", "a|b"] * 9, "'a|b' combine"),
        ([*SUITS, "ace of clubs; two of hearts"] * 9, "combine"),
        (["['cat']", "['dog']", "['cat', 'dog']"] * 9, "combine"),
        (["cat;dog", "dog;owl", "cat;owl;dog"] * 9, "combine"),
        (["0", "16", "5", "16 0", "5 0"] * 9, "combine"),
        ([" ".join(tags) for count in (2, 3) for tags in itertools.combinations(TAGS, count)] * 9, "combine"),
        ([f"({at}, {at * 7 % 50})" for at in range(30)] * 3, "coordinates"),
        (["cat 10 20 30 40", "dog 10 20 30 40"] * 9, "coordinates"),
        ([f"a photo of room number {at}" for at in range(30)], "nearly all unique"),
        (list(range(40)), "nearly all unique"),
    ],
)
def test_labels_that_are_no_classes_are_refused(labels, verdict):
    assert verdict in refusals(labels)


@pytest.mark.parametrize(
    "labels",
    [
        ["tench, Tinca tinca", "goldfish, Carassius auratus", "crane", "crane, bird", "hen"] * 5,
        ["dog", "hot dog", "cat", "sea lion", "lion"] * 5,
        ["orange", "juice", "orange juice"] * 5,
        [*SUITS, "joker"] * 5,
        ["red car", "blue car", "red van", "blue van"] * 5,
        ["Paris, France", "Lyon, France", "Rome, Italy", "Bari, Italy"] * 5,
        ["T-shirt/top", "salt & pepper", "C++", "#", "/"] * 5,
        ["(0, 2)", "(4, 6)", "(8, 12)"] * 5,
        ["0.5", "1.0", "1.5", "2.0"] * 9,
        list(range(151, 269)) * 4,
        list(range(10)) * 9,
        list(range(102)) * 4,
        list(range(1000)) * 2,
        [f"{speed} km/h" for speed in range(20, 130, 10)] * 5,
        [f"{at}_class" for at in range(40)] * 5,
        [f"n0{at * 977}" for at in range(2000, 2040)] * 5,
        [f"{'ab'[at % 2]}|kind {at}" for at in range(9)] * 5,
        np.repeat(np.arange(60), np.arange(60, 0, -1)),
        ["cat", "dog", "owl"],
    ],
)
def test_real_classes_are_not(labels):
    assert refusals(labels) == ""


def test_a_columns_name_gives_whole_measurements_away(tmp_path):
    files = pictures("im", count=48)
    write_files(tmp_path, files)
    measures = ("age", "Ages", "age_years", "patientAge", "AgeInYears", "BMIValue", "AGE", "age_label", "value")
    for title in (*measures, "class", "label_value", "classValue", "age_group", "sizeID", "stage", "ImageType"):
        for first in (0, 1):
            rows = zip(files, [*range(first, first + 12)] * 4, strict=True)
            write_files(tmp_path, {"a.csv": table(f"file,{title}", rows)})
            assert len(label_problems(read(tmp_path / "a.csv"), "a.csv")) == (title in measures), title


def test_a_row_for_each_of_an_images_labels_is_refused(tmp_path):
    rows = [(name, tag) for name in pictures("im", count=6) for tag in TAGS[:2]]
    write_files(tmp_path, pictures("im", count=6) | {"a.csv": table("file,label", rows)})
    assert "6 images" in label_problems(read(tmp_path / "a.csv"), "a.csv")[0].what


def test_labels_that_are_files_are_masks():
    with pytest.raises(DataError, match="segmentation"):
        refusals(["masks/0.png", "masks/1.png"])
