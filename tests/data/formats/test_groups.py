import json

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from tapewright.data.errors import DataError
from tapewright.data.formats.discovery import ReadOptions, read_source
from tapewright.data.formats.groups import groups_of
from tapewright.data.pack import write_shards

NAMES, LABELS = [f"{index}.png" for index in range(5)], ["cat", "dog", "cat", "dog", "cat"]
CELLS, GROUPS = ["7", "007", "7.0", "NA", "p1"], ["7", "7", "7", "", "p1"]


@pytest.fixture
def root(tmp_path):
    for index, name in enumerate(NAMES):
        Image.new("RGB", (20, 20), (index, 0, 0)).save(tmp_path / name)
    return tmp_path


def read(path, group_column="patient", **options):
    return read_source(str(path), ReadOptions(group_column=group_column, **options))


def table(root, header, row):
    lines = [row.format(name=n, label=x, group=g) for n, x, g in zip(NAMES, LABELS, CELLS, strict=True)]
    (root / "data.csv").write_text("\n".join([header, *lines]))
    return root / "data.csv"


def labels_of(source):
    return [source.label_names[label] for label in source.labels]


@pytest.mark.parametrize(
    ("header", "row", "column"),
    [
        ("file,Patient ID,diagnosis", "{name},{group},{label}", "patient_id"),
        ("file;kind;patient", "{name};{label};{group}", "patient"),
        ("", "{name} {label} {group}", "3"),
    ],
)
def test_a_tables_groups_are_read_and_never_taken_for_its_labels(root, header, row, column):
    source = read(table(root, header, row), column)
    assert (groups_of(source).tolist(), labels_of(source)) == (GROUPS, LABELS)
    (blank,) = source.problems
    assert blank.where.endswith("3.png") and "a group of its own" in blank.what and not blank.fatal


def test_groups_stay_with_their_rows_when_others_are_left_out(root):
    (root / "1.png").unlink()
    (root / "a.csv").write_text("file,cat,dog,patient\n0.png,1,0,a\n1.png,1,0,b\n2.png,0,0,c\n3.png,0,1,d\n4.png,1,0,e")
    source = read(root / "a.csv")
    assert (groups_of(source).tolist(), labels_of(source)) == (["a", "d", "e"], ["cat", "dog", "cat"])


def test_json_lines_mix_numbers_text_and_nothing(root):
    rows = zip(NAMES, LABELS, [7, "7", 7.0, None, "p1"], strict=True)
    (root / "metadata.jsonl").write_text(
        "\n".join(json.dumps({"file_name": n, "label": x, "patient": g}) for n, x, g in rows)
    )
    assert groups_of(read(root)).tolist() == GROUPS


def test_a_table_of_boxes_gives_each_image_one_group(root):
    rows = [
        f"{name},1,1,9,9,cell,{group}"
        for name, group in (("0.png", ""), ("0.png", "a"), ("1.png", "b"), ("1.png", "c"))
    ]
    (root / "a.csv").write_text("\n".join(["file,xmin,ymin,xmax,ymax,kind,patient", *rows]))
    source = read(root / "a.csv")
    assert (groups_of(source).tolist(), source.label_names) == (["a", "b"], ("cell",))
    assert ["in the group 'c' here, and in 'b'" in problem.what for problem in source.problems] == [True]


def test_arrays_of_groups_follow_their_split(tmp_path):
    images, path = np.zeros((3, 4, 4), np.uint8), tmp_path / "a.npz"
    training = {"x_train": images, "y_train": [0, np.nan, 1], "patient": [3.0, 4.0, np.nan], "wide": np.ones((3, 2))}
    np.savez(path, **training, x_test=images, y_test=[0, 1, 1], site_train=[b"a", b"b", b"c"], site_test=list("xyz"))
    assert groups_of(read(path)).tolist() == ["3", ""] and groups_of(read(path, split="val")) is None
    assert [groups_of(read(path, "site", split=split)).tolist() for split in ("train", "val")] == [
        ["a", "c"],
        list("xyz"),
    ]
    for column, message in (
        ("ward", "no array is named 'ward'"),
        ("wide", "one value for each"),
        ("y_train", "labels"),
    ):
        with pytest.raises(DataError, match=message):
            read(path, column)


def test_records_hold_groups_of_any_type(root):
    with tf.io.TFRecordWriter(str(root / "a.tfrecord")) as writer:
        for name, (kind, value) in zip(
            NAMES, [("int64", 7), ("bytes", b"007"), ("float", 7), ("", 0), ("bytes", b"p1")], strict=True
        ):
            record = tf.train.Example()
            record.features.feature["image"].bytes_list.value.append((root / name).read_bytes())
            record.features.feature["label"].int64_list.value.append(1)
            if kind:
                getattr(record.features.feature["patient"], f"{kind}_list").value.append(value)
            writer.write(record.SerializeToString())
    assert groups_of(read(root / "a.tfrecord", "none")) is None
    for _ in ("indexed", "from the cache"):
        assert groups_of(read(root / "a.tfrecord")).tolist() == GROUPS
    with pytest.raises(DataError, match=r"no feature is named 'ward'.*'patient'"):
        read(root / "a.tfrecord", "ward")


def test_a_pack_keeps_its_groups_with_or_without_the_flag(root):
    write_shards(read(table(root, "file,label,patient", "{name},{label},{group}")), root / "pack")
    for column in ("patient", "auto"):
        packed = read(root / "pack", column)
        pixels = [tf.io.decode_png(packed.images.read(index))[0, 0, 0].numpy() for index in packed.image_ids]
        assert groups_of(packed).tolist() == [GROUPS[index] for index in pixels]
    with pytest.raises(DataError, match=r"no feature is named 'site'.*'patient'"):
        read(root / "pack", "site")


def test_groups_that_cannot_be_had_are_refused_for_training_only(root):
    with pytest.raises(DataError, match=r"read as pictures, which has no columns.*CSV"):
        read(root)
    path = table(root, "file,label,empty", "{name},{label},")
    for column, message in (
        ("ward", "its columns are"),
        ("label", "column of the labels"),
        ("empty", "no example has"),
    ):
        with pytest.raises(DataError, match=message):
            read(path, column)
    assert groups_of(read(path, "ward", split="val")) is None
