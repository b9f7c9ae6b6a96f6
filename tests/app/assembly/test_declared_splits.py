import struct

import numpy as np
import pytest
from sample_files import coco, encode, pictures, pixels, table, write_files, write_records

import tapewright
from tapewright.assembly.datasets.reading import read
from tapewright.assembly.job import prepare_job

pytestmark = pytest.mark.usefixtures("no_report", "no_near_copies")
COUNTS = {"train": 12, "val": 4}
CORNERS = "<xmin>9</xmin><ymin>9</ymin><xmax>50</xmax><ymax>50</ymax>"
VOC = f"<annotation><object><name>a</name><bndbox>{CORNERS}</bndbox></object></annotation>"


def classes(train, val, pattern="{split}/{name}"):
    sizes = ((train, 6), (val, 2))
    return {
        f"{pattern.format(split=s, name=n)}/{at}.jpg": None for s, count in sizes for n in "ab" for at in range(count)
    }


def listed(header, marks):
    rows = [(f"im/{at}.jpg", "ab"[at % 2], marks[at >= 12]) for at in range(16)]
    return pictures("im", count=16) | {"all.csv": table(f"file,kind,{header}", rows)}


def yolo(pattern):
    names = [pattern.format(split=split, at=at) for split, count in COUNTS.items() for at in range(count)]
    return {f"{n}.jpg": None for n in names} | {f"{n}.txt".replace("images", "labels"): "0 .5 .5 .2 .2" for n in names}


def coco_of(folder, count):
    return coco([f"{at}.jpg" for at in range(count)], [(0, 1, [9, 9, 50, 50])]), pictures(folder, count=count)


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape) + np.uint8(array).tobytes()


LABELLED = {
    "train and val": classes("train", "val") | pictures("test/a", "test/b"),
    "doubled folders": classes("seg_train/seg_train", "seg_test/seg_test") | pictures("seg_pred"),
    "in an archive": classes("data/TrainingSet", "data/ValidationSet"),
    "inside the classes": classes("train", "test", "{name}/{split}"),
    "lists of names": pictures("images/a", "images/b", count=8)
    | {
        f"{split}.txt": "".join(f"{name}/{at}.jpg\n" for name in "ab" for at in ids)
        for split, ids in (("train", range(6)), ("test", (6, 7)))
    },
    "a split column": listed("split", ("train", "valid")),
    "fastai": listed("is_valid", (False, True)),
    "one table over split folders": classes("train", "test")
    | {"metadata.csv": table("file_name,label", [(name, name[-7]) for name in classes("train", "test")])},
    "a table a split": pictures("train", count=12)
    | pictures("val", count=4)
    | {f"{s}.csv": table("id,label", [(at, at % 2) for at in range(count)]) for s, count in COUNTS.items()},
    "idx": {
        f"{name}-{part}": idx(array)
        for name, count in (("train", 12), ("t10k", 4))
        for part, array in (
            ("images-idx3", pixels(count, count, 25)[..., 0].reshape(-1, 5, 5)),
            ("labels-idx1", np.arange(count) % 2),
        )
    },
}
BOXED = {
    "yolo folders": yolo("{split}/images/{at}"),
    "darknet": yolo("obj_{split}_data/{at}")
    | {f"{s}.txt": "".join(f"data/obj_{s}_data/{at}.jpg\n" for at in range(count)) for s, count in COUNTS.items()}
    | {"obj.data": "classes = 1\ntrain = data/train.txt\nvalid = data/val.txt\neval = coco\n"},
    "roboflow coco": {
        name: content
        for folder, count in (("train", 12), ("valid", 4))
        for text, images in [coco_of(folder, count)]
        for name, content in (images | {f"{folder}/_annotations.coco.json": text}).items()
    },
    "voc": pictures("JPEGImages", count=16)
    | {f"Annotations/{at}.xml": VOC for at in range(16)}
    | {
        f"ImageSets/Main/{name}.txt": "\n".join(map(str, ids))
        for name, ids in {"trainval": range(12), "val": range(3), "test": range(12, 16)}.items()
    },
}
TESTS = ("doubled folders", "inside the classes", "lists of names", "one table over split folders", "idx", "voc")


def sizes(path, **settings):
    data = prepare_job(tapewright.Config(train_data=path, image_size=32, **settings)).data
    return len(data.train), len(data.val or ())


@pytest.mark.parametrize("name", [*LABELLED, *BOXED])
def test_a_new_run_validates_on_the_declared_split_unless_that_is_for_testing(tmp_path, name):
    write_files(tmp_path, (LABELLED | BOXED)[name])
    job = prepare_job(tapewright.Config(train_data=tmp_path, task="detection" if name in BOXED else "classification"))
    expected = (11, 1, 0.1) if name in TESTS else (12, 4, None)
    assert (len(job.data.train), len(job.data.val), job.config.val_fraction) == expected
    assert len(read(job.task, "val")) == 4  # What `evaluate` reads.


def test_arrays_and_records_declare_theirs_too(tmp_path):
    stack, labels = np.stack([pixels(n) for n in range(16)]), np.arange(16) % 2
    for name in ("val", "test"):
        arrays = {f"x_{name}": stack[12:], f"y_{name}": labels[12:]}
        np.savez(tmp_path / f"{name}.npz", x_train=stack[:12], y_train=labels[:12], **arrays)
    for split, rows in (("train", range(12)), ("val", range(12, 16))):
        write_records(tmp_path / "records" / split, [{"image": encode(stack[n]), "label": n % 2} for n in rows])
    assert sizes(tmp_path / "val.npz") == sizes(tmp_path / "records") == (12, 4)
    assert sizes(tmp_path / "test.npz") == (11, 1)


def test_the_users_own_choice_wins(tmp_path):
    data = write_files(tmp_path / "data", classes("train", "val"))
    other = write_files(tmp_path / "other", pictures("a"))
    assert [sizes(data, val_fraction=share) for share in (0, 0.5)] == [(12, 0), (6, 6)]
    assert (sizes(data, val_data=other), sizes(data / "train")) == ((12, 3), (11, 1))


@pytest.mark.parametrize(
    ("files", "task", "reason"),
    [
        (pictures("train/a", "train/b", count=6) | pictures("val"), "classification", "no labels"),
        (pictures("train/a", "train/b", count=6) | pictures("val/unknown"), "classification", "'unknown'"),
        (
            yolo("images/{split}/{at}") | {"data.yaml": "train: images/train\nval: gone\nnames: [a]"},
            "detection",
            "exist",
        ),
        (
            yolo("images/{split}/{at}") | {"data.yaml": "train: images/train\nval: images/train\nnames: [a]"},
            "detection",
            "training images",
        ),
    ],
)
def test_a_split_that_cannot_serve_gives_way_with_its_reason(tmp_path, caplog, files, task, reason):
    assert sizes(write_files(tmp_path, files), task=task) == (11, 1)
    assert "cannot serve for validation" in caplog.text and reason in caplog.text


def test_each_split_is_packed_apart(tmp_path, capsys):
    data = write_files(tmp_path / "data", classes("train", "val"))
    assert tapewright.pack(train_data=data, output=tmp_path / "packs/train").examples == 12
    assert "--split=val" in capsys.readouterr().err
    assert tapewright.pack(train_data=data, output=tmp_path / "packs/val", split="val").examples == 4
    assert sizes(tmp_path / "packs") == (12, 4)
