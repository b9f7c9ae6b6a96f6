import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sample_files import boxes_of, encode, pixels, problems_of, read, write, write_pictures

from tapewright.data.errors import DataError
from tapewright.data.formats.discovery import ReadOptions, read_coco_ids, read_pictures

HEIGHT, WIDTH = 100, 200
CLASSES = ["zebra", "sea lion"]


def write_wider(folder, pictures):
    write_pictures(folder / "WIDER_train/images", pictures)
    text = ""
    for name, boxes in pictures.items():
        rows = [f"{x} {y} {right - x} {low - y} 2 0 0 {int(ignored)} 1 0 " for x, y, right, low, _, ignored in boxes]
        text += "\n".join([name, str(len(boxes)), *(rows or ["0 0 0 0 0 0 0 0 0 0 "]), ""])
    return write(folder / "wider_face_split/wider_face_train_bbx_gt.txt", text)


def write_aflw(folder, pictures):
    write_pictures(folder, pictures)
    rows = [f"{name} {x} {y} {right - x} {low - y}\n" for name in pictures for x, y, right, low, *_ in pictures[name]]
    return write(folder / "AFLW_ann.txt", "".join(rows))


def write_csv(folder, pictures):
    write_pictures(folder / "images", pictures)
    text = "filename,width,height,class,xmin,ymin,xmax,ymax\n"
    for name, boxes in pictures.items():
        for x, y, right, low, label, _ in boxes or [[""] * 6]:
            text += f"{name},{WIDTH},{HEIGHT},{label},{x},{y},{right},{low}\n"
    return write(folder / "labels.csv", text)


def write_coco(folder, pictures):
    write_pictures(folder / "train2017", pictures)
    images = [{"id": 90 - at, "file_name": name, "width": WIDTH, "height": HEIGHT} for at, name in enumerate(pictures)]
    annotations = [
        {"image_id": 90 - at, "category_id": 9 + CLASSES.index(label), "bbox": [x, y, r - x, b - y], "iscrowd": +crowd}
        for at, boxes in enumerate(pictures.values())
        for x, y, r, b, label, crowd in boxes
    ]
    categories = [{"id": 10, "name": CLASSES[1]}, {"id": 9, "name": CLASSES[0]}]
    content = {"images": images, "annotations": annotations, "categories": categories}
    return write(folder / "annotations/instances_train2017.json", json.dumps(content))


def voc_text(name, boxes, height=HEIGHT, width=WIDTH):
    objects = "".join(
        f"<object><name>{label}</name><difficult>{int(difficult)}</difficult>"
        "<part><name>hand</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox></part>"
        f"<bndbox><xmin>{x}</xmin><ymin>{y}</ymin><xmax>{right}</xmax><ymax>{low}</ymax></bndbox></object>"
        for x, y, right, low, label, difficult in boxes
    )
    size = f"<size><width>{width}</width><height>{height}</height></size>"
    return f'<?xml version="1.0" encoding="utf-8"?><annotation><filename>{name}</filename>{size}{objects}</annotation>'


def write_voc(folder, pictures):
    write_pictures(folder / "JPEGImages", pictures)
    for name, boxes in pictures.items():
        write(folder / "Annotations" / name.replace(".jpg", ".xml"), voc_text(name, boxes))
    return folder / "Annotations/*.xml"


def write_faceboxes(folder, pictures):
    write_pictures(folder / "images", pictures)
    for name, boxes in pictures.items():
        sides = ("xmin", "ymin", "xmax", "ymax")
        objects = [{"name": box[4], "bndbox": dict(zip(sides, box, strict=False))} for box in boxes]
        content = {"filename": name, "size": {"width": WIDTH, "height": HEIGHT, "depth": 3}, "object": objects}
        write(folder / "annotations" / name.replace(".jpg", ".json"), json.dumps(content))
    return folder / "annotations/*.json"


def write_yolo(folder, pictures):
    write_pictures(folder / "images/train", pictures)
    for name, boxes in pictures.items():
        rows = [
            f"{CLASSES.index(label)} {(x + r) / 2 / WIDTH} {(y + b) / 2 / HEIGHT} "
            f"{(r - x) / WIDTH} {(b - y) / HEIGHT}\n"
            for x, y, r, b, label, _ in boxes
        ]
        write(folder / "labels/train" / name.replace(".jpg", ".txt"), "".join(rows))
    return write(folder / "data.yaml", f"train: images/train\nval: images/val\nnames: {CLASSES}\n")


# Each format's writer, and whether it keeps labels, ignored flags, and images without boxes.
WRITERS = {
    "wider": (write_wider, False, True, True),
    "aflw": (write_aflw, False, False, False),
    "csv": (write_csv, True, False, True),
    "coco": (write_coco, True, True, True),
    "voc": (write_voc, True, True, True),
    "faceboxes": (write_faceboxes, True, False, True),
    "yolo": (write_yolo, True, False, True),
}
box = st.tuples(
    *(st.integers(*span) for span in ((0, 90), (0, 40), (92, WIDTH), (42, HEIGHT))),
    st.sampled_from(CLASSES),
    st.booleans(),
)
box_lists = st.lists(st.lists(box, max_size=3, unique_by=lambda box: box[:4]), min_size=1, max_size=4).filter(any)
SAMPLE = {"a.jpg": [(10, 20, 50, 60, "zebra", False)], "b.jpg": [(0, 5, 100, 95, "sea lion", False)]}


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=10)
@given(box_lists, st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.sampled_from(["\n", "\r\n", "\n\n"]))
def test_every_box_format_reads_back(tmp_path_factory, name, lists, encoding, end):
    writer, labelled, flagged, keeps_empty = WRITERS[name]
    folder = tmp_path_factory.mktemp(name)
    path = writer(folder, {f"image {at}.jpg": boxes for at, boxes in enumerate(lists)})
    for file in folder.rglob("*.*"):
        if file.suffix != ".jpg":
            file.write_bytes(file.read_text().replace("\n", end).encode(encoding))
    expected = [
        [(*box[:4], box[4] if labelled else "face", flagged and box[5]) for box in boxes]
        for boxes in lists
        if boxes or keeps_empty
    ]
    for spec in [path] if name in ("aflw", "csv") else [path, folder]:
        source = read(spec)
        assert (source.format, boxes_of(source), problems_of(source)) == (name, expected, [])


@pytest.mark.parametrize("name", WRITERS)
def test_a_missing_image_is_a_problem_but_stays_in_for_prediction(tmp_path, name):
    path = WRITERS[name][0](tmp_path, SAMPLE)
    next(tmp_path.rglob("a.jpg")).unlink()
    source = read(path)
    assert len(source) == len(source.problems) == 1
    assert "no such file" in source.problems[0].what
    assert len(read(path, pictures_only=True)) == 2


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=15)
@given(st.data())
def test_a_mangled_file_is_read_or_refused_and_never_crashes(tmp_path_factory, name, data):
    folder = tmp_path_factory.mktemp(name)
    path = WRITERS[name][0](folder, SAMPLE)
    file = data.draw(st.sampled_from(sorted(file for file in folder.rglob("*.*") if file.suffix != ".jpg")))
    text = file.read_text()
    start = data.draw(st.integers(0, len(text)))
    patch = data.draw(st.text('0123456789 \n,.-"[]{}<>:ae', max_size=4))
    file.write_text(text[:start] + patch + text[start + data.draw(st.integers(0, 8)) :])
    try:
        source = read(path, format=name)
    except DataError as error:
        assert str(folder) in str(error)
    else:
        assert source.boxes is None or ((source.boxes.corners >= 0) & (source.boxes.corners <= 1)).all()


def test_wider_placeholders_empty_boxes_and_wrong_counts_derail_nothing(tmp_path):
    write_pictures(tmp_path, ["a.jpg", "b.jpg", "c.jpg", "d.jpg", "e.jpg"])
    face, flags = "10 20 30 40 0 0 0 0 0 0\n", " 0 0 0 0 0 0\n"
    text = f"a.jpg\n0\n0 0 0 0{flags}b.jpg\n0\nc.jpg\n2\n{face}d.jpg\n2\n5 5 0 9{flags}{face}e.jpg\n1\n1 x 3 4{flags}"
    source = read(write(tmp_path / "faces.txt", text))
    assert boxes_of(source) == [[], [], [(10, 20, 40, 60, "face", False)]]
    assert [problem.partition(", ")[2] for problem in problems_of(source)] == [
        "line 6: c.jpg is said to have 2 faces, but 1 follow",
        "line 15: 'x' is not a number",
    ]
    assert any("dropped 1 boxes" in note for note in source.notes)


@given(st.floats(20, 45), st.floats(5, 20), st.floats(-math.pi, math.pi))
def test_fddb_boxes_are_the_bounds_of_the_ellipses_outline(tmp_path_factory, major, minor, angle):
    folder = tmp_path_factory.mktemp("fddb")
    write_pictures(folder, ["2002/08/big/img_1.jpg"])
    text = f"2002/08/big/img_1\n1\n{major:f} {minor:f} {angle:f} 100.0 50.0  1\n"
    source = read(write(folder / "FDDB-folds/FDDB-fold-01-ellipseList.txt", text))
    turn = np.linspace(0, 2 * np.pi, 2000)
    outline = (major * np.cos(turn) + 1j * minor * np.sin(turn)) * np.exp(1j * angle) + (100 + 50j)
    bounds = [outline.real.min(), outline.imag.min(), outline.real.max(), outline.imag.max()]
    assert source.format == "fddb"
    assert boxes_of(source)[0][0][:4] == pytest.approx(bounds, abs=0.02)


def test_boxes_are_fractions_of_the_upright_image(tmp_path):
    write(tmp_path / "a.jpg", encode(pixels(0, 40, 20), orientation=6))
    boxes = [(0, 0, 30, 10, "cat", False)]
    source = read(write(tmp_path / "a.xml", voc_text("a.jpg", boxes, height=20, width=40)))
    assert (source.sizes.tolist(), source.boxes.corners.tolist()) == ([[20, 40]], [[0, 0, 0.5, 0.75]])
    assert "EXIF" in problems_of(read(write(tmp_path / "a.xml", voc_text("a.jpg", boxes, height=40, width=20))))[0]


def test_boxes_follow_an_image_that_was_shrunk_and_renamed_after_annotation(tmp_path):
    write_pictures(tmp_path, ["new.jpg", "old.jpg"])
    source = read(write(tmp_path / "new.xml", voc_text("old.jpg", [(40, 20, 80, 60, "cat", False)], 200, 400)))
    assert (source.where(0), boxes_of(source)) == (str(tmp_path / "new.jpg"), [[(20, 10, 40, 30, "cat", False)]])


def test_voc_image_sets_choose_the_split(tmp_path):
    write_voc(tmp_path, SAMPLE)
    write(tmp_path / "ImageSets/Main/train.txt", "a\n")
    write(tmp_path / "ImageSets/Main/val.txt", "b\n")
    assert boxes_of(read(tmp_path)) == [SAMPLE["a.jpg"]]
    assert (
        boxes_of(read(tmp_path, split="val"))
        == boxes_of(read(tmp_path / "ImageSets/Main/val.txt"))
        == [SAMPLE["b.jpg"]]
    )


def test_coco_reports_boxes_that_point_nowhere_and_orders_classes_by_id(tmp_path):
    path = write_coco(tmp_path, SAMPLE)
    content = json.loads(path.read_text())
    content["annotations"][0]["image_id"], content["annotations"][1]["category_id"] = 5, 6
    source = read(write(path, json.dumps(content)))
    assert [problem.what for problem in source.problems] == ["no image has the id 5", "no category has the id 6"]
    assert (list(source.label_names), source.ordered) == (CLASSES, True)


def test_yolo_is_found_from_any_of_its_parts(tmp_path):
    write_yolo(tmp_path, SAMPLE)
    write(tmp_path / "train.txt", "./images/train/a.jpg\n./images/train/b.jpg\n")
    for spec in ("images", "images/train", "labels/train", "labels/train/*.txt", "train.txt"):
        assert boxes_of(read(tmp_path / spec)) == list(SAMPLE.values()), spec


def test_yolo_beside_its_images_with_polygons_background_and_faults(tmp_path):
    write_pictures(tmp_path, ["a.jpg", "b.jpg", "c.jpg"])
    write(tmp_path / "classes.txt", "cat\n")
    write(tmp_path / "a.txt", "0 0.1 0.2 0.5 0.1 0.3 0.9\n")
    write(tmp_path / "c.txt", "0 50 50 20 20\n1 0.5 0.5 0.1 0.1\n")
    source = read(tmp_path)
    assert boxes_of(source) == [[(20, 10, 100, 90, "cat", False)], []]
    assert "line 1: the numbers are not fractions" in problems_of(source)[0]
    assert "line 2: the class 1 is not among" in problems_of(source)[1]


def test_corners_read_as_sizes_draw_a_warning(tmp_path):
    write_pictures(tmp_path, ["a.jpg"])
    (problem,) = read(write(tmp_path / "faces.txt", "a.jpg 120 60 180 90\n" * 4)).problems
    assert "order of their numbers" in problem.what


def test_a_yolo_label_file_may_have_its_extension_in_capitals(tmp_path):
    write_yolo(tmp_path, SAMPLE)
    (tmp_path / "labels/train/a.txt").rename(tmp_path / "labels/train/a.TXT")
    assert boxes_of(read(tmp_path)) == list(SAMPLE.values())


def test_a_source_carries_the_ids_of_its_coco_file(tmp_path):
    path = write_coco(tmp_path / "coco", SAMPLE)
    images = {str(tmp_path / "coco/train2017" / name): [(90 - at, (HEIGHT, WIDTH))] for at, name in enumerate(SAMPLE)}
    ids = (images, {"zebra": 9, "sea lion": 10})
    assert read(path).coco == read_pictures(str(path)).coco == read_coco_ids(f"{tmp_path}/coco", ReadOptions()) == ids
    other = write_csv(tmp_path / "csv", SAMPLE)
    assert read(other).coco is read_coco_ids(str(other), ReadOptions()) is None
