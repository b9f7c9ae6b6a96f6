"""Polygons and run lengths, against the masks that pycocotools draws."""

import base64
import json

import numpy as np
import pytest
from pycocotools import mask as reference
from sample_files import encode, pixels, problems_of, read, table, write_files

from tapewright.data.errors import DataError
from tapewright.data.formats.listing.groups import groups_of
from tapewright.data.limits import MAX_LINE_CHARACTERS
from tapewright.data.targets.masks import IGNORED

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")
HEIGHT, WIDTH = SIZE = (24, 40)
IMAGE = encode(pixels(0, *SIZE), "PNG")
LARGE, SMALL = [2, 2, 30, 2, 30, 20, 2, 20], [5, 5, 12, 5, 12, 9, 5, 9]


def polygon(seed):
    """Five points, some outside the image, whose sides may cross."""
    return (np.random.default_rng(seed).uniform(-0.1, 1.1, (5, 2)) * SIZE[::-1]).round(2).ravel().tolist()


def drawn(*polygons):
    return reference.decode(reference.merge(reference.frPyObjects(list(polygons), *SIZE)))


def masks_of(path, **options):
    source = read(path, wanted="masks", **options)
    assert problems_of(source) == []
    return source, [source.target.read(example) for example in range(len(source))]


def coco(objects, count=1, categories=({"id": 7, "name": "tile"},), **image):
    """`objects` are (image's number, category, segmentation, further fields)."""
    images = [{"id": at, "file_name": f"{at}.png", "height": HEIGHT, "width": WIDTH} | image for at in range(count)]
    entries = [{"image_id": at, "category_id": key, "segmentation": shape, **more} for at, key, shape, more in objects]
    content = json.dumps({"images": images, "annotations": entries, "categories": categories})
    return {"a.json": content} | {f"{at}.png": IMAGE for at in range(count)}


def edges(mask):
    return np.flatnonzero(np.diff(np.concatenate([[0], mask.T.ravel(), [0]])))


def kaggle_runs(mask):
    starts, ends = edges(mask).reshape(-1, 2).T
    return " ".join(f"{start + 1} {end - start}" for start, end in zip(starts, ends, strict=True))


def test_cocos_polygons_and_runs_are_those_of_pycocotools(tmp_path):
    expected = [drawn(polygon(at), polygon(at + 50)) for at in range(12)]
    objects = []
    for at, mask in enumerate(expected):
        counted = np.diff([0, *edges(mask), mask.size]).tolist()
        compressed = reference.encode(np.asfortranarray(mask))["counts"].decode()
        forms = ([polygon(at), polygon(at + 50)], *({"size": SIZE, "counts": runs} for runs in (counted, compressed)))
        objects.append((at, 7, forms[at % 3], {"iscrowd": at % 3 == 1}))
    source, masks = masks_of(write_files(tmp_path, coco(objects, 13)))
    np.testing.assert_array_equal(masks, [*expected, np.zeros(SIZE)])
    assert (source.label_names, source.target.values) == (("background", "tile"), (0, 7))


@pytest.mark.parametrize(("ids", "values"), [((0, 1), (0, 1, 2)), ((255, 300), (0, 255, 300))])
def test_the_smaller_object_lies_on_top_whatever_the_ids(tmp_path, ids, values):
    categories = [{"id": key, "name": name} for key, name in zip(ids, ("tie", "person"), strict=True)]
    ignored = [32, 0, 40, 0, 40, 24, 32, 24]
    objects = [(0, ids[0], [SMALL], {}), (0, ids[1], [LARGE], {}), (0, ids[1], [ignored], {"ignore": 1})]
    source, (mask,) = masks_of(write_files(tmp_path, coco(objects, categories=categories)))
    np.testing.assert_array_equal(
        mask, np.select([drawn(ignored) > 0, drawn(SMALL) > 0, drawn(LARGE) > 0], [IGNORED, 1, 2])
    )
    assert source.target.values == values


def test_roboflows_splits_and_heading(tmp_path):
    categories = [{"id": 0, "name": "things", "supercategory": "none"}, {"id": 1, "name": "tile"}]
    for split, shape in (("train", LARGE), ("valid", SMALL)):
        write_files(tmp_path / split, coco([(0, 1, [shape], {})], categories=categories))
    source, _ = masks_of(tmp_path)
    assert (source.label_names, source.val_part) == (("background", "tile"), "valid")
    np.testing.assert_array_equal(masks_of(tmp_path, split="val")[1], [drawn(SMALL)])


def test_masks_may_name_the_annotations_of_resized_images(tmp_path):
    files = coco([(0, 7, [LARGE], {})])
    write_files(tmp_path, {"x/y/a.json": files["a.json"], "photos/0.png": encode(pixels(0, 48, 80), "PNG")})
    _, (mask,) = masks_of(tmp_path / "photos", masks=str(tmp_path / "x/y/a.json"))
    np.testing.assert_array_equal(mask, drawn(LARGE).repeat(2, 0).repeat(2, 1))


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        ([], "neither polygons nor run lengths"),
        ([[1, 2, 3, 4, 5, 6, 7]], "two for each point"),
        ([[2, 2, 20, 10]], "fewer than three points"),
        ([[0, 0, 1e12, 0, 5, 5]], "far outside"),
        ({"size": SIZE, "counts": [5, 5]}, "cover 10 pixels"),
        ({"size": SIZE, "counts": "55"}, "cannot be read"),
        ({"size": SIZE[::-1], "counts": [960]}, "`size`"),
    ],
)
def test_a_faulty_object_takes_its_image_out(tmp_path, shape, cause):
    write_files(tmp_path, coco([(0, 7, [LARGE], {}), (1, 7, [LARGE], {}), (1, 7, shape, {})], 2))
    source = read(tmp_path, wanted="masks")
    (problem,) = problems_of(source)
    assert len(source) == 1 and "annotations[2]" in problem and cause in problem


def test_boxes_alone_are_no_masks(tmp_path):
    write_files(tmp_path / "coco", coco([(0, 7, [], {"bbox": [1, 1, 5, 5]})]))
    write_files(tmp_path / "yolo", {"images/0.png": IMAGE, "labels/0.txt": "0 .5 .5 .2 .2\n"})
    for name in ("coco", "yolo"):
        with pytest.raises(DataError, match="--task=detection"):
            read(tmp_path / name, wanted="masks")


KAGGLE = {
    "ImageId,ClassId,EncodedPixels": lambda at, label: (f"{at}.png", label),
    "ImageId_ClassId,EncodedPixels": lambda at, label: (f"{at}.png_{label}",),
    "id,class,segmentation": lambda at, label: (at, label),
}


@pytest.mark.parametrize("header", KAGGLE)
def test_kaggles_runs_go_down_the_columns_from_1(tmp_path, header):
    corner = [0, 0, 3, 0, 3, 24, 0, 24]
    shapes = [(0, 3, SMALL), (0, 1, LARGE), (1, 1, None), (1, 3, corner), (1, 3, polygon(1)), (2, 1, None)]
    rows = [(*KAGGLE[header](at, label), kaggle_runs(drawn(shape)) if shape else "") for at, label, shape in shapes]
    write_files(tmp_path, {"train.csv": table(header, rows)} | {f"train_images/{at}.png": IMAGE for at in range(3)})
    source, masks = masks_of(tmp_path)
    np.testing.assert_array_equal(masks, [drawn(LARGE) + drawn(SMALL), 2 * drawn(corner, polygon(1)), np.zeros(SIZE)])
    assert (source.label_names, source.target.values) == (("background", "1", "3"), (0, 1, 3))


def test_runs_may_come_before_the_image(tmp_path):
    rows = [(kaggle_runs(mask := drawn(polygon(at), LARGE)), f"{at}.png") for at in range(2)]
    rows[0] = (" ".join(f"{start} 1" for start in range(1, 960, 3)), "0.png")  # Longer than a file's name may be.
    write_files(tmp_path, {"a.csv": table("EncodedPixels,ImageId", rows), "0.png": IMAGE, "1.png": IMAGE})
    assert masks_of(tmp_path / "a.csv")[1][1].sum() == mask.sum()


def test_a_column_that_may_hold_classes_is_asked_about(tmp_path):
    rows = [(f"{at // 2}.png", ("dent", "rust")[at % 2], f"{1 + 24 * at} 9") for at in range(4)]
    write_files(tmp_path, {"a.csv": table("id,defect,rle", rows), "0.png": IMAGE, "1.png": IMAGE})
    with pytest.raises(DataError, match="--label_column=2"):
        masks_of(tmp_path / "a.csv")
    assert masks_of(tmp_path / "a.csv", label_column="defect")[0].label_names == ("background", "dent", "rust")
    assert masks_of(tmp_path / "a.csv", label_column="none")[0].label_names == ("background", "object")


def test_cocos_polygons_in_fractions_are_refused(tmp_path):
    with pytest.raises(DataError, match="given in pixels"):
        masks_of(write_files(tmp_path, coco([(0, 7, [[0.1, 0.1, 0.9, 0.1, 0.9, 0.9]], {})])))


def test_many_polygons_outside_their_images_are_refused(tmp_path):
    write_files(tmp_path, coco([(0, 7, [LARGE], {}), (0, 7, [[value + 50 for value in SMALL]], {})]))
    (problem,) = read(tmp_path, wanted="masks").problems
    assert (problem.check, problem.where[-14:]) == ("masks", "annotations[1]")


@pytest.mark.parametrize("quote", ["", '"'])
def test_long_runs_from_the_first_pixel_to_the_last(tmp_path, quote):
    mask = np.random.default_rng(0).integers(0, 2, (300, 400), np.uint8)
    mask[0, 0] = mask[-1, -1] = 1
    text = f"id,encoding\nscan,{quote}{kaggle_runs(mask)}{quote}\n"
    write_files(tmp_path, {"train.csv": text, "train/scan.png": encode(mask, "PNG")})
    assert len(text) > MAX_LINE_CHARACTERS
    np.testing.assert_array_equal(masks_of(tmp_path)[1], [mask])
    with pytest.raises(DataError, match=r"over the limit.*--task=segmentation"):
        read(tmp_path / "train.csv")


def test_a_square_image_shows_runs_along_the_rows_and_a_title_says_so(tmp_path):
    mask = drawn(SMALL)[:, 3:27]
    tables = {"down.csv": ("rle", mask), "along.csv": ("rle", mask.T), "told.csv": ("rle_by_rows", mask.T)}
    files = {name: table(f"id,{title}", [("0.png", kaggle_runs(runs))]) for name, (title, runs) in tables.items()}
    write_files(tmp_path, files | {"0.png": encode(200 * mask, "PNG")})
    for name in ("down.csv", "told.csv"):
        np.testing.assert_array_equal(masks_of(tmp_path / name)[1], [mask])
    (problem,) = read(tmp_path / "along.csv", wanted="masks").problems
    assert problem.check == "masks" and "rle_by_rows" in problem.what


def test_runs_that_would_draw_stripes_go_along_the_rows(tmp_path):
    rows = [(f"{at}.png", kaggle_runs(drawn(LARGE).T), at // 2) for at in range(4)]
    write_files(tmp_path, {"a.csv": table("img,rle_mask,patient_id", rows)} | {row[0]: IMAGE for row in rows})
    source, masks = masks_of(tmp_path / "a.csv")
    np.testing.assert_array_equal(masks, [drawn(LARGE)] * 4)
    assert groups_of(source).tolist() == ["0", "0", "1", "1"]


@pytest.mark.parametrize(
    ("runs", "cause"), [("0 5", "from pixel 0"), ("950 20", "to 969"), ("1 5 9", "not pairs"), ("30 5 32 5", "overlap")]
)
def test_faulty_runs_name_their_line(tmp_path, runs, cause):
    write_files(
        tmp_path, {"a.csv": table("id,rle", [("0.png", "3 5"), ("1.png", runs)]), "0.png": IMAGE, "1.png": IMAGE}
    )
    (problem,) = problems_of(read(tmp_path / "a.csv", wanted="masks"))
    assert "a.csv, line 3" in problem and cause in problem


@pytest.mark.parametrize("config", [{"data.yaml": "train: images/train\nval: images/val\nnames: [cat, dog]\n"}, {}])
def test_yolos_polygons(tmp_path, config):
    shape = [0, 0, 30, 0, 20, 18]
    line = " ".join(["1", *map(str, (np.reshape(shape, (-1, 2)) / SIZE[::-1]).ravel())])
    files = {f"images/{name}.png": IMAGE for name in ("train/0", "train/1", "val/0")}
    write_files(
        tmp_path, files | config | {"labels/train/0.txt": line, "labels/train/1.txt": "", "labels/val/0.txt": line}
    )
    source, masks = masks_of(tmp_path)
    names = ("background", "cat", "dog") if config else ("background", "1")
    np.testing.assert_array_equal(masks, [drawn(shape) * (len(names) - 1), np.zeros(SIZE)])
    assert (source.label_names, source.target.values[-1], bool(source.val_part)) == (names, 2, True)


def labelme(*shapes, path="0.png"):
    entries = [
        {"label": label, "shape_type": kind, "points": np.reshape(points, (-1, 2)).tolist(), **dict(more)}
        for label, kind, points, *more in shapes
    ]
    return json.dumps({"shapes": entries, "imagePath": path, "imageHeight": HEIGHT, "imageWidth": WIDTH})


def test_labelmes_shapes_lie_in_their_order(tmp_path):
    patch = base64.b64encode(encode(np.eye(3, dtype=np.uint8), "PNG", mode="L")).decode()
    first = labelme(("dog", "polygon", LARGE), ("_background_", "rectangle", [12, 9, 5, 5]), path="stale.png")
    second = labelme(("cat", "circle", [20, 12, 20, 20]), ("__ignore__", "mask", [1, 2, 3, 4], ("mask", patch)))
    third = labelme(("cat", "line", [0, 12, 40, 12]), path="..\\photos\\other.png")
    files = {"json/0.json": first, "json/1.json": second, "json/2.json": third}
    source, masks = masks_of(write_files(tmp_path, files | {f"photos/{name}.png": IMAGE for name in (0, 1, "other")}))
    assert source.label_names == ("background", "cat", "dog")
    np.testing.assert_array_equal(masks[0], 2 * (drawn(LARGE) - drawn(SMALL)))
    assert (masks[1] == 1).sum() == pytest.approx(np.pi * 64, rel=0.05)
    assert np.argwhere(masks[1] == IGNORED).tolist() == [[2, 1], [3, 2], [4, 3]]
    assert masks[2].sum() == 10 * WIDTH


def test_labelmes_splits_and_missing_files(tmp_path):
    files = {f"{name}.png": IMAGE for name in ("train/0", "train/1", "val/0")}
    files |= {
        f"{name}.json": labelme(("cat", "polygon", SMALL), path="2.png") for name in ("train/0", "train/2", "val/0")
    }
    source = read(write_files(tmp_path, files), wanted="masks")
    assert (len(source), bool(source.val_part)) == (1, True)
    assert [("1.png: it has no JSON" in text, "no such file" in text) for text in problems_of(source)] == [
        (1, 0),
        (0, 1),
    ]
    with pytest.raises(DataError, match="--task=segmentation"):
        read(tmp_path)
