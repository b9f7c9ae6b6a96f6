"""Masks as files: in folders, in lists, and with tables of their classes."""

import json

import numpy as np
import pytest
from sample_files import encode, pixels, problems_of, read, table, write_files

from tapewright.data.errors import DataError
from tapewright.data.formats.discovery import ReadOptions, files_read, read_as_it_suits, read_pictures
from tapewright.data.formats.listing.groups import groups_of
from tapewright.data.targets.masks import IGNORED

NUMBERS = (1, 2, 10, 11)  # Sorted as text, `1_mask` comes after `10_mask`.
COLOURS = np.uint8([(60, 16, 152), (226, 169, 41)])
CITY = "bonn_0_{}"


def ids(number):
    """The object's width is the number of its image."""
    mask = np.zeros((12, 16), np.uint8)
    mask[2:8, 1 : 1 + number] = 1
    return mask


def png(mask):
    return encode(mask, "PNG", mode="L" if mask.ndim == 2 else "RGB")


def pairs(image="images/{}.png", mask="masks/{}.png", numbers=NUMBERS, values=ids):
    images = {image.format(at): encode(pixels(at), "PNG") for at in numbers}
    return images | {mask.format(at): png(values(at)) for at in numbers}


def masks_of(path, **options):
    return read(path, wanted="masks", **options)


def numbers_of(source):
    """Returns the examples' numbers, having checked that each has its own mask."""
    assert problems_of(source) == []
    numbers = [int((source.target.read(example) == 1).sum()) // 6 for example in range(len(source))]
    assert [source.read(example) for example in range(len(source))] == [encode(pixels(at), "PNG") for at in numbers]
    return sorted(numbers)


LAYOUTS = [
    ("images/{}.png", "masks/{}.png"),
    ("archive/lung_segmentation/imgs/{}.png", "archive/lung_segmentation/ground_truth/{}.png"),
    ("cars/{}.png", "car_masks/{}_mask.png"),
    ("{}.png", "{}_mask.png"),
    ("{}_sat.png", "{}_mask.png"),
    ("images/img_{}.png", "labels/mask_{}.png"),
    ("frames/a{}.png", "annotations/a{}_L.png"),
    ("images/{}.png", "masks/{}.png.png"),
    ("case{}/images/0.png", "case{}/masks/0.png"),
    ("images/case{}/0.png", "masks/case{}/0.png"),
    ("JPEGImages/{}.png", "SegmentationClass/{}.png"),
]


@pytest.mark.parametrize("layout", LAYOUTS, ids=" ".join)
def test_each_image_gets_the_mask_of_its_own_stem(tmp_path, layout):
    write_files(tmp_path, pairs(*layout))
    assert numbers_of(masks_of(tmp_path)) == [1, 2, 10, 11]
    (tmp_path / layout[1].format(1)).unlink()
    (tmp_path / layout[0].format(11)).unlink()
    source = masks_of(tmp_path)
    named = {problem.where for problem in source.problems if problem.fatal}
    assert (len(source), named) == (2, {str(tmp_path / layout[0].format(1)), str(tmp_path / layout[1].format(11))})


@pytest.mark.parametrize(
    "layout",
    [
        ("SPLIT/images/{}.png", "SPLIT/masks/{}.png"),
        ("img_dir/SPLIT/{}.png", "ann_dir/SPLIT/{}.png"),
        ("SPLIT/{}.png", "SPLITannot/{}.png"),
        ("SPLIT_images/{}.png", "SPLIT_labels/{}_L.png"),
        ("SPLIT/{}.png", "SPLIT/{}_mask.png"),
        ("images/SPLIT/{}.png", "masks/{}.png"),
    ],
    ids=" ".join,
)
def test_declared_splits_are_kept_and_either_may_be_named(tmp_path, layout):
    train, val = ([name.replace("SPLIT", split) for name in layout] for split in ("train", "val"))
    unlabelled = {layout[0].replace("SPLIT", "test").format(5): None}
    write_files(tmp_path, pairs(*train, (1, 2, 3)) | pairs(*val, (10, 11)) | unlabelled)
    source = masks_of(tmp_path)
    assert (numbers_of(source), bool(source.val_part), source.val_is_test) == ([1, 2, 3], True, False)
    assert numbers_of(masks_of(tmp_path, split="val")) == [10, 11]
    alone = masks_of((tmp_path / val[0]).parent, split="val")
    assert (len(alone), [problem for problem in alone.problems if problem.fatal]) == (2, [])


def test_pascal_vocs_lists_choose_the_images(tmp_path):
    files = pairs("V/JPEGImages/{}.png", "V/SegmentationClass/{}.png") | {"V/JPEGImages/7.jpg": None}
    files |= {f"V/SegmentationObject/{at}.png": png(ids(3)) for at in NUMBERS}
    lists = {"train": "1\n10\n", "val": "2\n11\n", "trainval": "1\n2\n10\n11\n"}
    write_files(tmp_path, files | {f"V/ImageSets/Segmentation/{name}.txt": text for name, text in lists.items()})
    assert (numbers_of(source := masks_of(tmp_path)), source.val_part) == ([1, 10], "the images of val.txt")
    assert numbers_of(masks_of(tmp_path / "V", split="val")) == [2, 11]
    assert numbers_of(masks_of(tmp_path / "V/ImageSets/Segmentation/val.txt")) == [2, 11]
    (tmp_path / "V/SegmentationClass/10.png").unlink()
    assert "10.png: it has no mask" in problems_of(masks_of(tmp_path))[0]
    write_files(tmp_path, {"V/ImageSets/Segmentation/train.txt": ""})
    with pytest.raises(DataError, match=r"train\.txt: the file is empty"):
        masks_of(tmp_path)


def test_cityscapes_has_its_19_classes(tmp_path):
    files = {}
    for split, numbers in (("train", (1, 2)), ("val", (10,))):
        image, mask = f"leftImg8bit/{split}/bonn/{CITY}_leftImg8bit.png", f"gtFine/{split}/bonn/{CITY}_gtFine_"
        files |= pairs(image, mask + "labelIds.png", numbers, lambda at: np.uint8([4, 26])[ids(at)])
        for other in ("color", "instanceIds", "labelTrainIds"):
            files |= pairs(image, f"{mask}{other}.png", numbers, lambda _: ids(5))
    source = masks_of(write_files(tmp_path, files))
    assert (len(source), len(source.label_names), source.label_names[13], problems_of(source)) == (2, 19, "car", [])
    np.testing.assert_array_equal(source.target.read(1), np.array([IGNORED, 13])[ids(2)])


def test_masks_that_are_not_plain_are_named(tmp_path):
    write_files(tmp_path, pairs("scans/{}.png", "outlines/{}.png"))
    with pytest.raises(DataError, match=r"no masks were found.*--masks"):
        masks_of(tmp_path)
    for masks in ("outlines", "outlines/*.png"):
        assert numbers_of(masks_of(tmp_path / "scans", masks=str(tmp_path / masks))) == [1, 2, 10, 11]
    assert numbers_of(masks_of(tmp_path, masks=str(tmp_path / "outlines"))) == [1, 2, 10, 11]
    with pytest.raises(DataError, match="nowhere: no such file"):
        masks_of(tmp_path / "scans", masks=str(tmp_path / "nowhere"))


def test_the_masks_of_a_neighbouring_data_set_are_not_taken(tmp_path):
    write_files(tmp_path, pairs("roofs/{}.png", "lung_masks/{}.png"))
    with pytest.raises(DataError, match="no masks were found"):
        masks_of(tmp_path / "roofs")


def test_a_second_folder_of_masks_is_not_passed_over(tmp_path):
    write_files(tmp_path / "a", pairs() | pairs(mask="labels/{}.png"))
    assert "has several masks: 'labels/1.png', 'masks/1.png'" in problems_of(masks_of(tmp_path / "a"))[0]
    write_files(tmp_path / "b", pairs() | pairs(mask="1st_manual/{}.png"))
    assert [problem.check for problem in masks_of(tmp_path / "b").problems] == ["unused_labels"]


LISTS = {
    "spaces.txt": "".join(f"images/{at}.png masks/{at}.png\n" for at in NUMBERS),
    "moved.txt": "".join(f"/SegNet/Cam Vid/images/{at}.png /SegNet/Cam Vid/masks/{at}.png\n" for at in NUMBERS),
    "windows.csv": table("", [(rf"C:\d\images\{at}.png", rf"C:\d\masks\{at}.png") for at in NUMBERS]),
    "mask first.csv": table("annotation,file,age", [(f"masks/{at}.png", f"images/{at}.png", 7) for at in NUMBERS]),
    "bare names.csv": table("image,mask", [(f"{at}.png", f"{at}.png") for at in NUMBERS]),
    "images alone.txt": "".join(f"images/{at}.png\n" for at in NUMBERS),
    "a.jsonl": "".join(json.dumps({"image": f"images/{at}.png", "label": f"masks/{at}.png"}) + "\n" for at in NUMBERS),
}


@pytest.mark.parametrize("name", LISTS)
def test_lists_of_pairs(tmp_path, name):
    write_files(tmp_path, pairs() | {name: LISTS[name]})
    assert numbers_of(masks_of(tmp_path / name)) == [1, 2, 10, 11]
    (tmp_path / "masks/10.png").unlink()
    (problem,) = problems_of(masks_of(tmp_path / name))
    assert "10.png" in problem and "mask" in problem.partition(": ")[2]


def test_a_table_in_the_folder_gives_splits_and_groups(tmp_path):
    rows = [(f"images/{at}.png", f"masks/{at}.png", "val" if at == 2 else "train", at // 10) for at in NUMBERS]
    source = masks_of(write_files(tmp_path / "a", pairs() | {"a.csv": table("image,mask,split,patient_id", rows)}))
    assert (numbers_of(source), groups_of(source).tolist()) == ([1, 10, 11], ["0", "1", "1"])
    assert numbers_of(masks_of(tmp_path / "a", split="val")) == [2]
    rows = [(f"{at}.png", "val" if at == 2 else "train") for at in NUMBERS]
    write_files(tmp_path / "c", pairs() | {"a.csv": table("file,split", rows)})
    assert numbers_of(masks_of(tmp_path / "c", split="val")) == [2]
    beside = table("file,patient_id", [(f"{at}.png", at // 10) for at in NUMBERS])
    source = masks_of(write_files(tmp_path / "b", pairs() | {"metadata.csv": beside}))
    assert groups_of(source).tolist() == ["0", "1", "1", "0"]


def test_label_column_chooses_among_masks(tmp_path):
    rows = [(f"images/{at}.png", "masks/1.png", f"masks/{at}.png") for at in NUMBERS]
    write_files(tmp_path, pairs() | {"a.csv": table("image,mask_a,mask_b", rows)})
    with pytest.raises(DataError, match="--label_column"):
        masks_of(tmp_path / "a.csv")
    assert numbers_of(masks_of(tmp_path / "a.csv", label_column="mask_b")) == [1, 2, 10, 11]


COLOUR_TABLES = {
    "class_dict.csv": "name, r, g, b\nland, 60, 16, 152\nopen water, 226, 169, 41\n",
    "classes.csv": "b;g;r;id;name\n152;16;60;0;land\n41;169;226;1;open water\n",
    "colors.csv": 'class,rgb\nland,"(60, 16, 152)"\nopen water,"226,169,41"\n',
    "label_colors.txt": "60 16 152\tland\n226 169 41\t\topen water\n",
    "palette.txt": "land #3C1098\nopen water #E2A929\n",
    "labelmap.txt": "# label:color_rgb:parts:actions\nland:60,16,152::\nopen water:226,169,41::\n",
    "classes.json": json.dumps(
        {"classes": [{"title": "land", "color": "#3C1098"}, {"title": "open water", "color": "#E2A929"}]}
    ),
    "colours.yaml": "land: [60, 16, 152]\nopen water: [226, 169, 41]\n",
}
ID_TABLES = {
    "classes.txt": "land\nopen water\n",
    "labels.txt": "__ignore__\nland\nopen water\n",
    "_classes.csv": "Pixel Value, Class\n0, land\n1, open water\n",
    "id2label.json": '{"0": "land", "1": "open water"}',
}


@pytest.mark.parametrize(
    ("name", "in_colour"),
    [*((name, True) for name in COLOUR_TABLES), *((name, False) for name in (*ID_TABLES, "classes.csv"))],
)
def test_a_table_beside_the_masks_names_the_classes(tmp_path, name, in_colour):
    files = pairs(values=lambda at: COLOURS[ids(at)] if in_colour else ids(at))
    source = masks_of(write_files(tmp_path, files | {name: (COLOUR_TABLES | ID_TABLES)[name]}))
    assert (source.label_names, numbers_of(source)) == (("land", "open water"), [1, 2, 10, 11])


def test_names_that_may_lack_the_background_are_refused(tmp_path):
    write_files(tmp_path, pairs(values=lambda at: ids(at) * (1 + at % 2)) | {"classes.txt": "cat\ndog\n"})
    with pytest.raises(DataError, match="2 names, and the masks have ids up to 2"):
        masks_of(tmp_path)
    assert masks_of(tmp_path, ignore_label=2).target.counts().tolist() == [4 * 192 - 6 * 24, 6 * 12]


@pytest.mark.parametrize("name", ["", "moved.txt", "windows.csv"])
def test_other_tasks_point_to_segmentation_and_check_takes_the_masks(tmp_path, name):
    write_files(tmp_path, pairs("train/{}.png", "trainannot/{}.png") | pairs("val/{}.png", "valannot/{}.png", (3,)))
    lists = {name: LISTS[name].replace("images", "train").replace("masks", "trainannot")} if name else {}
    spec = str(write_files(tmp_path, lists) / name)
    with pytest.raises(DataError, match="--task=segmentation or --recipe=segment"):
        read(spec)
    assert numbers_of(read_as_it_suits(spec, ReadOptions())) == [1, 2, 10, 11]


def test_masks_are_inputs_but_are_not_predicted_on(tmp_path):
    write_files(tmp_path, files := pairs("{}.png", "{}_mask.png"))
    options = ReadOptions(wanted="masks")
    assert set(files_read(str(tmp_path), options, images=True).files) == {str(tmp_path / name) for name in files}
    source = read_pictures(str(tmp_path), options)
    assert {source.where(example) for example in range(len(source))} == {str(tmp_path / f"{at}.png") for at in NUMBERS}


def test_camvid(shared_data):
    val = masks_of(shared_data / "camvid", split="val", ignore_label=11)
    assert (len(val), len(val.label_names), val.problems) == (101, 11, ())
