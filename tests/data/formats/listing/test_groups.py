import json
import tracemalloc

import numpy as np
import pytest
import sample_files
import tensorflow as tf
from PIL import Image
from sample_files import encode, pictures, pixels, write, write_files, write_records

from tapewright.data.errors import DataError
from tapewright.data.formats.discovery import ReadOptions, read_source
from tapewright.data.formats.listing.groups import group_column_of, groups_of
from tapewright.data.pack import write_shards
from tapewright.run.migrate import migrated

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


def found_groups(root, header, row, count=24, **options):
    """Returns the column that is found for a table of these rows, with its groups, and the source."""
    write_files(root, pictures("im", count=count))
    text = sample_files.table(f"file,{header}", ((f"im/{at}.jpg", *row(at)) for at in range(count)))
    source = read(write(root / "a.csv", text), **{"group_column": "auto"} | options)
    return group_column_of(source), source


@pytest.mark.parametrize(
    ("header", "row", "column", "options"),
    [
        ("patient_id,finding", lambda at: (at // 4, at % 2), "patient_id", {}),
        ("label,Patient ID", lambda at: (at % 2, at // 4), "Patient ID", {}),
        ("label,lesion_no,patient", lambda at: (at % 2, at % 3, at // 4), "patient", {}),
        ("label,clip,video", lambda at: (at % 2, at // 2, at // 4), "video", {}),
        ("label,StudyInstanceUID", lambda at: (at % 2, at // 4), "StudyInstanceUID", {}),
        ("label,patient_id,case", lambda at: (at % 2, at, at // 4), "case", {}),
        ("subject_id,age", lambda at: (at // 4, at), "subject_id", {"wanted": "values"}),
        ("sequence,tags", lambda at: (at // 4, "a|b"), "sequence", {"wanted": "tags"}),
        ("video_id,xmin,ymin,xmax,ymax", lambda at: (at // 4, 1, 1, 9, 9), "video_id", {"wanted": "boxes"}),
    ],
)
def test_a_column_that_names_a_subject_gives_the_groups(tmp_path, header, row, column, options):
    found, source = found_groups(tmp_path, header, row, **options)
    assert (found, groups_of(source).tolist()) == (column, [str(at // 4) for at in range(24)])
    assert f"6 groups, by {column!r}" in source.notes[-1] and len(source.label_names) <= 2 and not source.problems
    for flag, wanted in ((column, column), ("none", "none")):  # As a resumed run reads it.
        found, again = found_groups(tmp_path, header, row, **options, group_column=flag)
        assert (found, again.label_names) == (wanted, source.label_names)


def test_a_wider_column_wins_if_it_holds_whole_groups(tmp_path):
    assert (
        found_groups(tmp_path, "label,lesion_id,slide_id", lambda at: (at % 2, at // 2, at // 4), 48)[0] == "slide_id"
    )


@pytest.mark.parametrize(
    ("header", "row", "options"),
    [
        ("label,case_id", lambda at: (at % 2, at), {}),
        ("label,patient_age", lambda at: (at % 2, at // 4), {}),
        ("label,sequence", lambda at: (at % 2, f"T{at % 3}"), {}),
        ("label,subject_id", lambda at: (f"name {at // 4}", at // 4), {}),
        ("patient_id", lambda at: (at // 4,), {}),
        ("person,video,dog", lambda at: (at % 2, 1, 0), {"wanted": "tags"}),
    ],
)
def test_row_ids_categories_and_labels_are_no_groups(tmp_path, header, row, options):
    found, source = found_groups(tmp_path, header, row, **options)
    assert found == "none" and len(source.label_names) > 1 and set(source.targets) <= {"tags"}


def test_merged_cells_are_refused(tmp_path):
    _, source = found_groups(tmp_path, "label,patient_id", lambda at: (at % 2, "" if at % 3 else at))
    assert [problem.check for problem in source.problems] == ["incomplete"]


def test_records_arrays_coco_and_a_table_beside_folders_give_groups_too(tmp_path):
    images, subjects = pictures("cat", "dog", count=2), ["7", "8", "7", "8"]
    rows = [{"image": encode(pixels()), "label": at // 2, "patient_id": key} for at, key in enumerate(subjects)]
    np.savez(tmp_path / "a.npz", x_train=np.zeros((4, 4, 4), np.uint8), y_train=[0, 0, 1, 1], case_id_train=subjects)
    content = json.loads(sample_files.coco(images, [(0, 1, [1, 1, 9, 9])]))
    content["images"] = [entry | {"video_id": key} for entry, key in zip(content["images"], subjects, strict=True)]
    beside = sample_files.table("file,patient_id", zip(images, subjects, strict=True))
    write_files(tmp_path / "folders", images | {"info.csv": beside})
    write_files(tmp_path / "coco", images | {"a.json": json.dumps(content)})
    for path in (write_records(tmp_path / "a.tfrecord", rows), "a.npz", "coco/a.json", "folders"):
        source = read(tmp_path / path, "auto")
        assert groups_of(source).tolist() == subjects and not any(problem.check for problem in source.problems)
        assert groups_of(read(tmp_path / path, group_column_of(source))).tolist() == subjects


def test_one_long_cell_costs_only_its_own_length(tmp_path):
    def row(at):
        return at % 2, at // 4 if at else "x" * 100_000

    write_shards(found_groups(tmp_path, "label,patient", row, 100)[1], tmp_path / "pack")
    tracemalloc.start()
    sources = [read(tmp_path / name) for name in ("a.csv", "pack", "pack")]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * 100_000  # A quarter of what one array of that width would take.
    assert all(max(map(len, groups_of(source))) == 100_000 for source in sources)


def test_a_stored_run_without_groups_keeps_none_but_a_packs(root):
    write_shards(read(table(root, "file,label,patient", "{name},{label},{group}")), root / "pack")
    for data, column in (("data.csv", "none"), ("pack", "patient"), ("pack/*.tfrecord", "patient")):
        layer = {"train_data": str(root / data), "group_column": None}
        document = migrated({"format": 1, "data": {}} | dict.fromkeys(("asked", "settings", "resolved"), layer))
        assert document["settings"]["group_column"] == document["resolved"]["group_column"] == column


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
