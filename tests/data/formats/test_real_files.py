"""Files that other people wrote. The lists come without their images, so blank ones stand in."""

import csv
import json
import re
from collections import Counter

import numpy as np
import pytest
import tensorflow as tf
from sample_files import boxes_of, entries_of, labels_of, read, write_pictures

from tapewright.data.errors import DataError


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def pairs(path):
    return [tuple(line.split()) for line in path.read_text().splitlines()]


def read_with_pictures(path, root, names, **options):
    write_pictures(root, names)
    source = read(path, root=str(root), **options)
    assert source.problems == ()
    return source


@pytest.mark.parametrize("name", ["cars/train", "flower102/train", "flower102/val"])
def test_finegrained_tables(shared_data, tmp_path, name):
    path = shared_data / f"label_lists/fgvr/{name}_all_sub_list.csv"
    expected = [(row["file_name"], row["label"]) for row in table(path)]
    assert len(expected) == 299
    assert entries_of(read_with_pictures(path, tmp_path, dict(expected)), tmp_path) == expected


def test_caffe_list(shared_data, tmp_path):
    path = shared_data / "label_lists/caffe_imagenet/val.txt"
    assert len(read(path).problems) == 300
    assert entries_of(read_with_pictures(path, tmp_path, dict(pairs(path))), tmp_path) == pairs(path)


def test_kaggle_ids(shared_data, tmp_path):
    path = shared_data / "label_lists/kaggle_dog_breed/labels.csv"
    expected = [(row["id"] + ".jpg", row["breed"]) for row in table(path)]
    assert entries_of(read_with_pictures(path, tmp_path, dict(expected)), tmp_path) == expected


def test_cub(shared_data, tmp_path):
    folder = shared_data / "label_lists/cub200"
    names, marks = dict(pairs(folder / "images.txt")), dict(pairs(folder / "train_test_split.txt"))
    for split, mark in (("train", "1"), ("val", "0")):
        source = read_with_pictures(folder / "images.txt", tmp_path, names.values(), split=split)
        assert entries_of(source, tmp_path) == [
            (names[key], str(int(names[key][:3]))) for key in names if marks[key] == mark
        ]
    for name in ("classes", "bounding_boxes", "image_class_labels", "train_test_split"):
        with pytest.raises(DataError, match=r"name images\.txt"):
            read(folder / f"{name}.txt")


def test_coco(shared_data, tmp_path):
    path = shared_data / "label_lists/coco/instances_train2017.json"
    for image in json.loads(path.read_text())["images"]:
        write_pictures(tmp_path, [image["file_name"]], image["height"], image["width"])
    source = read_with_pictures(path, tmp_path, [])
    assert (len(source), len(source.boxes.labels), source.boxes.ignored.sum(), len(source.label_names)) == (
        15,
        172,
        1,
        80,
    )


def test_voc(shared_data, tmp_path):
    files = sorted((shared_data / "label_lists/voc").iterdir())
    for file in files:
        height, width = (int(re.search(rf"<{side}>(\d+)", file.read_text())[1]) for side in ("height", "width"))
        write_pictures(tmp_path, [f"{file.stem}.jpg"], height, width)
    boxes = boxes_of(read_with_pictures(files[0].parent, tmp_path, []))
    assert (list(map(len, boxes)), boxes[1]) == ([2, 1, 2], [(81, 88, 522, 408, "raccoon", False)])


def test_yolo(shared_data, tmp_path):
    files = sorted((shared_data / "label_lists/yolo").iterdir())
    source = read_with_pictures(files[0].parent, tmp_path, [f"{file.stem}.jpg" for file in files])
    assert [[box[4] for box in boxes] for boxes in boxes_of(source)] == [
        [row[0] for row in pairs(file)] for file in files
    ]


@pytest.mark.parametrize(
    ("split", "pictures", "boxes", "empty"), [("train", 1207, 3413 - 4, 2), ("val", 223, 667 - 2, 0)]
)
def test_wider(shared_data, split, pictures, boxes, empty):
    source = read(shared_data / f"wider_face/wider_face_split/wider_face_{split}_bbx_gt.txt")
    assert (len(source), len(source.boxes.labels), source.problems) == (pictures, boxes, ())
    assert np.sum(np.diff(source.boxes.offsets) == 0) >= empty


def test_fddb(shared_data, tmp_path):
    folder = shared_data / "wider_face/fddb/FDDB-folds"
    names = [f"{name}.jpg" for name in (folder / "FDDB-fold-01.txt").read_text().split()]
    write_pictures(tmp_path, names, 450, 450)
    source = read_with_pictures(folder / "FDDB-fold-01-ellipseList.txt", tmp_path, [])
    assert (source.format, len(source), len(source.boxes.labels)) == ("fddb", 290, 515)


@pytest.mark.parametrize(
    ("name", "count", "image_key", "label_key", "classes"),
    [
        ("tfx_cifar10/cifar10_train.tfrecord", 128, "image", "label", ("airplane", "automobile", "bird")),
        ("tfx_cifar10/cifar10_test.tfrecord", 128, "image", "label", ("airplane", "automobile", "bird")),
        (
            "slim_flowers/flowers_validation_00000-of-00005.tfrecord",
            25,
            "image/encoded",
            "image/class/label",
            ("daisy",),
        ),
        ("imagenet_style/validation-00000-of-00002", 64, "image/encoded", "image/class/label", ("0", "one", "two")),
    ],
)
def test_records_agree_with_tensorflows_reader(shared_data, name, count, image_key, label_key, classes):
    path = shared_data / "tfrecords" / name
    features = {image_key: tf.io.FixedLenFeature([], tf.string), label_key: tf.io.FixedLenFeature([], tf.int64)}
    expected = tf.io.parse_example(list(tf.data.TFRecordDataset(str(path)).as_numpy_iterator()), features)
    source = read(path)
    assert (len(source), source.label_names[: len(classes)]) == (count, classes)
    assert source.labels.tolist() == expected[label_key].numpy().tolist()
    assert [source.images.read(image) for image in source.image_ids] == expected[image_key].numpy().tolist()
    assert Counter(labels_of(read(path, label_column=label_key))) == Counter(map(str, source.labels))


def test_raccoon_records_agree_with_their_table(shared_data, tmp_path):
    folder = shared_data / "tfrecords/raccoon"
    rows = table(folder / "test_labels.csv")
    expected = sorted(
        (*(int(row[side]) for side in ("xmin", "ymin", "xmax", "ymax")), "raccoon", False) for row in rows
    )
    for row in rows:
        write_pictures(tmp_path, [row["filename"]], int(row["height"]), int(row["width"]))
    for source in (read(folder / "test.record"), read_with_pictures(folder / "test_labels.csv", tmp_path, [])):
        assert (len(source), sorted(box for boxes in boxes_of(source) for box in boxes)) == (40, expected)


def test_float_pixels_and_files_of_names_are_refused(shared_data):
    with pytest.raises(DataError, match="784 numbers, whose scale is unknown"):
        read(shared_data / "tfrecords/tfx_mnist/mnist.tfrecord")
    for folder in ("tfx_cifar10", "slim_flowers"):
        with pytest.raises(DataError, match="no column names an image"):
            read(shared_data / "tfrecords" / folder / "labels.txt")
