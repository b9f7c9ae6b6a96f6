"""Folders and tables as other tools export them."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sample_files import (
    boxes_of,
    coco,
    encode,
    entries_of,
    labels_of,
    pictures,
    pixels,
    problems_of,
    read,
    table,
    write,
    write_files,
    write_records,
)

from tapewright.data.errors import DataError

PETS = ["cat", "dog", "cat", "dog"]
BATCHES = pictures("day1", "day2", count=2)
FLAT = {f"{at}.jpg": None for at in range(4)}
LINE = "0 .5 .5 .2 .2\n"


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def one_hot(names, yes=1, no=0):
    return [(name, *((yes, no) if pet == "cat" else (no, yes))) for name, pet in zip(names, PETS, strict=True)]


LABELLED = {
    "metadata.csv": BATCHES | {"metadata.csv": table("file_name,label", zip(BATCHES, PETS, strict=True))},
    "names without folders": {f"part{at // 2}/{at}.jpg": None for at in range(4)}
    | {"labels.csv": table("image_id,animal", enumerate(PETS))},
    "a file in each folder": BATCHES
    | {
        f"{day}/metadata.jsonl": json_lines({"file_name": f"{at}.jpg", "label": [PETS[at]]} for at in (0, 1))
        for day in ("day1", "day2")
    },
    "roboflow": FLAT | {"_classes.csv": table("filename, cat, dog", one_hot(FLAT, " 1", " 0"))},
    "floats": FLAT | {"GroundTruth.csv": table("image,cat,dog", one_hot(range(4), "1.0", "0.0"))},
    "kaggle": pictures("train_images", "test_images", count=4)
    | {"train.csv": table("id,animal", enumerate(PETS)), "sample_submission.csv": table("id,label", [(0, "cat")])},
    "an unpacked archive": {f"export/{name}": None for name in FLAT}
    | {"export/labels.txt": "".join(f"{name} {pet}\n" for name, pet in zip(FLAT, PETS, strict=True))},
    "boxes in a cell": FLAT
    | {"a.csv": table("ImageId,PredictionString", [(at, f"{pet} 1 2 3 4 " * (at + 1)) for at, pet in enumerate(PETS)])},
}


@pytest.mark.parametrize("name", LABELLED)
def test_a_file_of_labels_wins_over_the_folders(tmp_path, name):
    source = read(write_files(tmp_path, LABELLED[name]))
    assert (labels_of(source), problems_of(source)) == (PETS, [])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.csv", table("file_name,photographer", [(name, "Ann") for name in pictures("cat", "dog")])),
        ("labels.xlsx", "PK"),
        ("labels.json", '{"cat/0.jpg": "dog"}'),
        ("doubtful.csv", table("file,label", [("cat/0.jpg", "dog")])),
    ],
)
def test_other_tables_leave_the_classes_alone_and_are_named(tmp_path, name, text):
    source = read(write_files(tmp_path, pictures("cat", "dog") | {name: text, "predictions.csv": text}))
    (problem,) = source.problems
    assert (source.label_names, problem.where, problem.fatal) == (("cat", "dog"), str(tmp_path / name), False)


def test_two_files_of_labels_need_a_choice(tmp_path):
    text = table("file,label", zip(FLAT, PETS, strict=True))
    with pytest.raises(DataError, match=r"'new\.csv', 'old\.csv'.*--train_data"):
        read(write_files(tmp_path, FLAT | {"old.csv": text, "new.csv": text}))


def test_folders_that_bring_boxes_are_read_for_a_detector(tmp_path):
    write_files(tmp_path, BATCHES | {name.replace("jpg", "txt"): LINE for name in BATCHES})
    assert "--task=detection" in problems_of(read(tmp_path))[0]
    assert boxes_of(read(tmp_path, wanted="boxes")) == [[(80, 40, 120, 60, "0", False)]] * 4


def test_a_column_for_each_class_with_several_ones_is_multi_label(tmp_path):
    write_files(tmp_path, FLAT | {"a.csv": table("file,no,yes", [(name, 1, at % 2) for at, name in enumerate(FLAT)])})
    with pytest.raises(DataError, match=r"multi-label.*--label_column=2"):
        read(tmp_path / "a.csv")
    assert labels_of(read(tmp_path / "a.csv", label_column="3")) == list("0101")


@pytest.mark.parametrize(
    "folders",
    [
        ("train", "bus", "car"),
        ("bullet train", "test tube"),
        ("car", "train", "bus", "test tube"),
        ("training", "test match", "ODI"),
        ("train", "test_track", "plane"),
        ("mask", "no_mask"),
        ("masks", "gloves"),
        ("with_mask", "without_mask"),
        ("0", "1"),
        ("0-2", "4-6"),
        ("original", "forged"),
        ("paintings", "photos", "masks", "statues", "coins"),
    ],
)
def test_classes_with_suspicious_names_stay_classes(tmp_path, folders):
    source = read(write_files(tmp_path, pictures(*folders, count=5)))
    assert (set(source.label_names), source.problems) == (set(folders), ())


def test_classes_named_like_images_and_masks_stay_classes_unless_their_files_pair_up(tmp_path):
    files = {f"{kind}/{kind}_{at}.png": None for kind in ("photo", "label", "invoice") for at in range(5)}
    source = read(write_files(tmp_path, files))
    assert (source.label_names, source.problems) == (("invoice", "label", "photo"), ())


MASK = encode(np.eye(12, 16, dtype=np.uint8) * 255, "PNG")
SEGMENTATION = {
    "voc": pictures("JPEGImages", "SegmentationClass"),
    "named masks": pictures("images", "lung_masks"),
    "inside splits": pictures("train/imgs", "train/gt", "val/imgs", "val/gt"),
    "around splits": pictures("images/training", "images/validation", "annotations/training"),
    "beside splits": pictures("train", "train_labels", "val", "val_labels"),
    "a folder a sample": pictures("a/images", "a/masks", "b/images", "b/masks"),
    "by suffix": {f"{kind}/{at}{end}.png": None for kind in "ab" for at in (1, 2) for end in ("", "_mask")},
    "flat": {f"{at}_{end}.png": None for at in (1, 2) for end in ("sat", "mask")},
    "stems with affixes": {"images/img_7.jpg": None, "masks/mask_7.png": None},
    "numbers and content": {"images/21_training.png": encode(pixels(), "PNG"), "gt/21_manual1.png": MASK},
    "by content": {f"cars/{at}.png": encode(pixels(at), "PNG") for at in range(4)}
    | {f"masks/{at}.png": MASK for at in range(4)},
    "a.csv": FLAT | {"a.csv": table("image_path,mask_path,patient", [("0.jpg", "1.jpg", 7)])},
    "rle.csv": FLAT | {"rle.csv": table("ImageId,ClassId,EncodedPixels", [("0.jpg", 1, "3 5 20 9")])},
    "a.json": FLAT | {"a.json": coco(["0.jpg"], [(0, 1, [])], segmentation=[[1, 1, 5, 5, 1, 9]])},
}


@pytest.mark.parametrize("name", SEGMENTATION)
def test_segmentation_data_is_refused_as_such(tmp_path, name):
    write_files(tmp_path / "data", SEGMENTATION[name])
    with pytest.raises(DataError, match="this is segmentation data"):
        read(tmp_path / "data" / (name if "." in name else ""))


def test_so_are_masks_in_arrays_and_records(tmp_path):
    stack = np.zeros((2, 5, 6), np.uint8)
    np.savez(tmp_path / "a.npz", x=stack, y=stack)
    np.savez(tmp_path / "b.npz", images=stack, masks=stack)
    write_records(tmp_path / "c", [{"image/encoded": MASK, "image/segmentation/class/encoded": MASK}])
    write_records(tmp_path / "d", [{"image": MASK, "label": MASK}])
    for path in tmp_path.iterdir():
        with pytest.raises(DataError, match="segmentation data"):
            read(path)


@pytest.mark.parametrize(
    ("files", "refusal"),
    [
        (
            {f"{side}/{name}.jpg": None for side in ("day", "night") for name in ("oslo", "rome", "baku", "lima")},
            "pairs",
        ),
        (pictures("input", "output", count=4), "pairs"),
        (pictures("2023/cat", "2023/dog", "2024/cat", "2024/dog"), "/*/*"),
        (pictures("train/cat", "train/dog", "unsorted"), "If it is a split"),
    ],
)
def test_folders_that_may_be_no_classes_are_refused(tmp_path, files, refusal):
    assert refusal in problems_of(read(write_files(tmp_path, files)))[0]
    assert read(tmp_path, format="folders").problems == ()


PREFIXES = ["/home/ann/pets/", "C:\\Users\\Ann\\pets\\", "../input/pets/", "/data/local-files/?d=", "file:///pets/"]


@given(st.sampled_from(PREFIXES), st.sampled_from(["", "images/"]), st.sampled_from(["csv", "json"]))
def test_paths_from_another_machine_are_found_by_their_tails(tmp_path_factory, prefix, inner, kind):
    names = list(pictures("cat", "dog", count=2))
    written = [prefix + name.replace("/", "\\" if "\\" in prefix else "/") for name in names]
    text = table("file,label", zip(written, PETS, strict=True)) if kind == "csv" else coco(written, [])
    folder = write_files(tmp_path_factory.mktemp("moved"), {inner + name: None for name in names} | {f"a.{kind}": text})
    source = read(folder / f"a.{kind}")
    assert ([source.where(at) for at in range(4)], source.problems) == ([str(folder / inner / n) for n in names], ())


@pytest.mark.parametrize(
    ("on_disk", "listed", "found"),
    [
        (["images/a.jpg", "jpg/a.jpg"], ["/old/a.jpg"], []),
        (["a.jpg"], ["/old/cat/a.jpg", "/old/dog/a.jpg"], []),
        (["a.jpg", "cat/b.jpg"], ["cat/a.jpg", "cat/b.jpg"], ["cat/b.jpg"]),
        (["train/a.jpg"], ["/old/test/a.jpg"], []),
        (["test/a.jpg", "masks/a.jpg"], ["a.jpg"], []),
    ],
)
def test_a_tail_never_stands_for_another_file(tmp_path, on_disk, listed, found):
    write_files(tmp_path / "data", dict.fromkeys(on_disk) | {"a.csv": table("file,label", [(n, 1) for n in listed])})
    source = read(tmp_path / "data/a.csv")
    assert [source.where(at) for at in range(len(source))] == [str(tmp_path / "data" / name) for name in found]


@pytest.mark.parametrize(
    "files",
    [
        {"cfg/pets.data": "classes= 1\ntrain  = /dn/data/t.txt\nnames = data/pets.names\n", "data/pets.names": "cat\n"}
        | {"data/t.txt": "/dn/data/obj/a.jpg\n", "data/obj/a.jpg": None, "data/obj/a.txt": LINE},
        {"data.yaml": "path: .\nTrain: Train.txt\nnames: {0: cat}\n", "Train.txt": "data/images/Train/a.jpg\n"}
        | {"images/Train/a.jpg": None, "labels/Train/a.txt": LINE},
        {"data.yaml": "train: /content/drive/pets/train/images\nnames: [cat]\n"}
        | {"train/images/a.jpg": None, "train/labels/a.txt": LINE},
    ],
)
def test_yolo_from_another_machine(tmp_path, files):
    source = read(write_files(tmp_path, files) / next(iter(files)))
    assert boxes_of(source) == [[(80, 40, 120, 60, "cat", False)]]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "gs://b/pets/0.jpg,cat\ngs://b/pets/1.jpg,dog\n"),
        ("a.csv", "TRAIN,gs://b/pets/0.jpg,cat\nTEST,gs://b/pets/1.jpg,dog\n"),
        ("a.csv", "url,label\nhttps://x.example/0.jpg?w=9,cat\nhttps://x.example/1.jpg?w=9,dog\n"),
        ("a.txt", "s3://b/0.jpg 1\ns3://b/1.jpg 0\n"),
        ("a.txt", "https://x.example/0.jpg\nhttps://x.example/1.jpg\n"),
        ("a.json", coco(["https://x.example/0.jpg", "https://x.example/1.jpg"], [])),
    ],
)
def test_urls_get_one_message_whose_remedy_works(tmp_path, name, text):
    write_files(tmp_path, pictures("fetched", count=2) | {f"lists/{name}": text})
    with pytest.raises(DataError, match=r"named by URLs.*--data_root"):
        read(tmp_path / "lists" / name)
    source = read(tmp_path / "lists" / name, root=str(tmp_path / "fetched"), pictures_only=True)
    assert entries_of(source, tmp_path) == [("fetched/0.jpg", None), ("fetched/1.jpg", None)]


@pytest.mark.parametrize(
    ("name", "text", "tool"),
    [
        ("annotations.xml", '<?xml version="1.0"?>\n<annotations><version>1.1</version></annotations>', "CVAT"),
        ("a.json", '[{"id": 1, "data": {"image": "a.jpg"}, "annotations": []}]', "Label Studio"),
        ("a.json", '[{"image": "a.jpg", "annotations": []}]', "Create ML"),
        ("a.json", '{"shapes": [], "imagePath": "a.jpg"}', "LabelMe"),
    ],
)
def test_a_tools_own_format_is_named(tmp_path, name, text, tool):
    with pytest.raises(DataError, match=f"this is {tool}'s .*COCO"):
        read(write(tmp_path / name, text))


def test_label_studios_notes_are_not_taken_for_coco(tmp_path):
    files = {"images/a.jpg": None, "labels/a.txt": LINE, "classes.txt": "cat\n", "notes.json": '{"categories": []}'}
    assert boxes_of(read(write_files(tmp_path, files))) == [[(80, 40, 120, 60, "cat", False)]]


def test_an_export_without_its_images_says_so(tmp_path):
    files = {"obj.data": "classes = 1\ntrain = data/train.txt", "train.txt": "data/obj/a.jpg", "obj/a.txt": LINE}
    with pytest.raises(DataError, match="copy them beside their label files"):
        read(write_files(tmp_path, files))
    assert len(read(write_files(tmp_path, {"obj/a.jpg": None}))) == 1
