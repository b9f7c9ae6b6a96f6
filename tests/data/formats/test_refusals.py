"""What the readers refuse, and the ordinary data beside each refusal that must pass."""

import json

import numpy as np
import pytest
from sample_files import boxes_of, coco, encode, entries_of, pictures, pixels, read, table, write_files, write_records

import tapewright
from tapewright.data.errors import DataError
from tapewright.data.formats.checks.labels import label_problems

IMAGES, CLASSES = pictures("im", count=12), pictures("cat", count=6) | {f"dog/d{at}.jpg": None for at in range(6)}
BOX = "file,xmin,ymin,xmax,ymax"
TURNED_XML = """<annotation><object><name>pen</name><angle>0.7</angle>
<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>50</xmax><ymax>20</ymax></bndbox></object></annotation>"""


def listing(header, row):
    return IMAGES | {"a.csv": table(header, ((name, *row(at)) for at, name in enumerate(IMAGES)))}


def boxed(title, cell):
    """Two boxes an image."""
    rows = ((name, box, 1, 50, 50, cell(at, box)) for at, name in enumerate(IMAGES) for box in range(2))
    return IMAGES | {"a.csv": table(f"{BOX},{title}", rows)}


def beside(name, header, cell):
    return CLASSES | {name: table(header, ((image, cell(at)) for at, image in enumerate(CLASSES)))}


def yolo(line, labelled=12):
    return IMAGES | {f"im/{at}.txt": line for at in range(labelled)}


def spaced(row):
    return IMAGES | {"a.csv": "".join(f"{name} {row(at)}\n" for at, name in enumerate(IMAGES))}


DATA = {
    "two spellings": (listing("file,label", lambda at: [("sea_lion", "Sea lion", "owl")[at % 3]]), "spelling"),
    "a lost accent": (listing("file,label", lambda at: [("café", "cafe", "tea")[at % 3]]), "spelling"),
    "a lost space": (listing("file,label", lambda at: [("sea lion", "sealion", "owl")[at % 3]]), "spelling"),
    "a number among words": (listing("file,label", lambda at: [("1", "1.0", "other")[at % 3]]), "spelling"),
    "syllables": (listing("file,label", lambda at: [("ca", "cá", "かき", "かぎ")[at % 4]]), None),
    "letters": (listing("file,label", lambda at: ["aAb"[at % 3]]), None),
    "more labels on some lines": (spaced(lambda at: "1 2" if at % 3 else "0"), "classes"),
    "a field on every line": (spaced(lambda at: f"{at % 2} 640"), None),
    "sizes as corners": (listing(BOX, lambda at: (10 if at > 2 else 120, 20, 50, 40)), "boxes"),
    "one empty box": (listing(BOX, lambda at: (10 if at else 50, 20, 50, 40)), None),
    "fractions among pixels": (listing(BOX, lambda at: (0.1, 0.2, 0.5, 0.6) if at % 2 else (9, 9, 50, 40)), "boxes"),
    "turned in XML": (IMAGES | {"im/0.xml": TURNED_XML}, "boxes"),
    "turned boxes": (boxed("angle", lambda at, box: 30 * box), "boxes"),
    "a column of the image": (boxed("farm", lambda at, box: "abc"[at % 3]), "classes"),
    "a column of the box": (boxed("crop", lambda at, box: "ab"[box]), None),
    "one class an image": (boxed("class", lambda at, box: "abc"[at % 3]), None),
    "landmarks": (yolo("0 .3 .3 .2 .2 .25 .25 .35 .25 .3 .3 .25 .35 0 0"), "boxes"),
    "a polygon": (yolo("0 .1 .1 .9 .1 .9 .5 .5 .9 .1 .5"), None),
    "half labelled": (yolo("0 .5 .5 .2 .2", 6), "incomplete"),
    "some background": (yolo("0 .5 .5 .2 .2", 10), None),
    "many loose images": (CLASSES | pictures(".", count=6), "incomplete"),
    "a logo": (CLASSES | {"logo.jpg": None}, None),
    "other labels beside folders": (beside("info.csv", "file,finding", lambda at: "xy"[at % 2]), "unused_labels"),
    "the same labels": (beside("info.csv", "file,animal", lambda at: at // 6), None),
    "captions": (beside("info.csv", "file,caption", lambda at: f"photo {at}"), None),
    "a workbook of labels": (CLASSES | {"labels.xlsx": "PK"}, "unused_labels"),
    "boxes in class folders": (CLASSES | {"cat/0.txt": "0 .5 .5 .2 .2"}, "classes"),
}


def checks_of(source):
    assert not any(problem.fatal for problem in source.problems)
    return [problem.check for problem in source.problems if problem.check]


@pytest.mark.parametrize("name", DATA)
def test_only_what_may_be_wrong_is_refused(tmp_path, name):
    files, check = DATA[name]
    write_files(tmp_path, files)
    path = "a.csv" if "a.csv" in files else "im" if "im/0.jpg" in files else ""
    assert checks_of(read(tmp_path / path)) == ([check] if check else [])


def test_the_column_of_a_box_table_is_confirmed_or_left_out(tmp_path):
    path = write_files(tmp_path, DATA["a column of the image"][0]) / "a.csv"
    for column, names in (("farm", ("a", "b", "c")), ("none", ("object",))):
        source = read(path, label_column=column)
        assert (source.label_names, source.problems) == (names, ())


@pytest.mark.parametrize(
    ("label", "cause"),
    [
        ("cat|dog", "labels such as 'cat|dog'"),
        ("cat、dog", "labels such as 'cat、dog'"),
        ("?", "the label '?'"),
        ("unlabelled", "the label 'unlabelled'"),
        ('"{""choices"": [""owl""]}"', "are JSON"),
    ],
)
def test_a_label_that_is_no_class_is_refused_at_its_first_image(tmp_path, label, cause):
    source = read(write_files(tmp_path, listing("file,label", lambda at: [("cat", "dog", label)[at % 3]])) / "a.csv")
    [problem] = label_problems(source, "a.csv")
    assert (problem.check, problem.where) == ("classes", str(tmp_path / "im/2.jpg")) and cause in problem.what
    assert not label_problems(source, "a.csv", chosen=["cat", "dog"])


def test_train_refuses_labels_that_are_no_classes(tmp_path):
    path = write_files(tmp_path, listing("file,label", lambda at: [("cat", "dog", "?")[at % 3]])) / "a.csv"
    with pytest.raises(tapewright.UsageError, match=r"(?s)2\.jpg: the label '\?'.*--accept=classes"):
        tapewright.train(train_data=path, model_dir=tmp_path / "run")
    assert not tapewright.check(train_data=path, classes="cat,dog", val_fraction=0).would_stop


def test_a_table_of_boxes_without_one_sound_row_reports_its_rows(tmp_path):
    files = IMAGES | {"a.csv": table(f"{BOX},source", [("im/0.jpg", 1, 2, 30, "", "web")])}
    [problem] = read(write_files(tmp_path, files) / "a.csv").problems
    assert problem.what == "a box lacks one of its numbers"


@pytest.mark.parametrize(
    ("names", "spec", "refused"),
    [
        ([f"train-0000{at}-of-00003" for at in (0, 2)], "", True),
        ([f"train-0000{at}-of-00003" for at in (0, 1)], "train-*", True),
        ([f"train{at:02}-2071.tfrec" for at in (0, 1, 3)], "", True),
        ([f"train-0000{at}-of-00003" for at in (0, 1, 2)], "train-0000[01]*", False),
        (["train-00000-of-00003"], "train-00000-of-00003", False),
        ([f"photos_{year}.tfrecord" for year in (2019, 2021)], "", False),
    ],
)
def test_a_shard_is_missing_unless_the_user_chose_a_part(tmp_path, names, spec, refused):
    for name in names:
        write_records(tmp_path / name, [{"image": encode(pixels()), "label": 0}])
    assert checks_of(read(tmp_path / spec)) == (["incomplete"] if refused else [])


def test_a_word_among_angles_is_a_bad_example(tmp_path):
    path = write_files(tmp_path, listing("file,angle", lambda at: [at * 27.5 if at else "unsure"])) / "a.csv"
    found = tapewright.check(task="orientation", train_data=path, val_fraction=0)
    assert found.would_stop and found.train["examples"] == 11
    assert "'unsure' is no angle" in found.problems[-1]["what"]
    source = read(path, angles=True)
    assert [float(source.label_names[label]) for label in source.labels] == [at * 27.5 for at in range(1, 12)]


@pytest.mark.parametrize(("mark", "refused"), [(-999, True), (9999, True), (-1, True), (0, False), (300, False)])
def test_a_mark_for_a_missing_number_is_refused_on_any_share_of_rows(tmp_path, mark, refused):
    rows = [("im/0.jpg", mark if at % 3 == 2 else 200 + at) for at in range(30)]
    source = read(write_files(tmp_path, IMAGES | {"a.csv": table("file,mass", rows)}) / "a.csv", wanted="values")
    assert [(one.check, one.where[-6:]) for one in source.problems] == ([("outliers", "line 4")] if refused else [])


@pytest.mark.parametrize(
    ("values", "refused"),
    [([*range(18, 80), -99], True), ([*range(150, 199), 1.7], True), ([-1, *range(-1, 20)], False)],
)
def test_a_lone_mark_or_unit_is_refused_and_a_true_minus_one_is_not(tmp_path, values, refused):
    path = write_files(tmp_path, IMAGES | {"a.csv": table("file,size", [("im/0.jpg", n) for n in values])}) / "a.csv"
    assert checks_of(read(path, wanted="values")) == ["outliers"] * refused


@pytest.mark.parametrize("labels", ["fig,pear,plum,rotten fig,rotten pear,rotten plum", "+,-,sin,cos,log,tan"])
def test_ordinary_classes_are_not_refused(tmp_path, labels):
    path = write_files(tmp_path, listing("file,label", lambda at: [labels.split(",")[at % 6]])) / "a.csv"
    assert not label_problems(read(path), str(path))


def test_tags_are_neither_joined_nor_masks_nor_remarks(tmp_path):
    def tags(header, *cells):
        files = listing(header, lambda at: [cells[at % len(cells)]])
        return read(write_files(tmp_path, files) / "a.csv", wanted="tags")

    assert checks_of(tags("file,tags", "cat", "dog", "cat/dog")) == ["tags"]
    assert checks_of(tags("file,tags", "cat", "dog", "AC/DC")) == []
    assert tags("file,tags", "猫、狗", "狗").label_names == ("猫", "狗")
    assert tags("file,cat,dog,Remarks", "1,0,blurred", "0,1,").label_names == ("cat", "dog")
    with pytest.raises(DataError, match="its tags are images"):
        tags("file,mask", "masks/0.png", "masks/1.png")


def test_names_that_are_left_over_are_refused(tmp_path):
    files = listing("file,label", lambda at: [at % 2]) | {"names.txt": "ant\nbee\nowl\nemu\n"}
    settings = {"train_data": write_files(tmp_path, files) / "a.csv", "class_names": tmp_path / "names.txt"}
    with pytest.raises(tapewright.UsageError, match="2 names more than the labels need, and label 0 would be 'ant'"):
        tapewright.check(**settings, val_fraction=0)
    assert tapewright.check(**settings, val_fraction=0, accept="incomplete").train["classes"] == {"ant": 6, "bee": 6}


def test_radians_are_refused(tmp_path):
    for largest, checks in ((3.1, ["outliers"]), (10, [])):
        rows = [("im/0.jpg", f"{angle:.3f}") for angle in np.linspace(-largest, largest, 30)]
        path = write_files(tmp_path, IMAGES | {"a.csv": table("file,angle", rows)}) / "a.csv"
        assert checks_of(read(path, angles=True)) == checks


def test_validation_in_another_unit_is_refused(tmp_path):
    def check(cell, **settings):
        others = {f"other/{at}.jpg": encode(pixels(at)) for at in range(4)}
        rows = [(name, cell.format(at + 1)) for at, name in enumerate(others)]
        write_files(tmp_path, others | {"b.csv": table("file,weight", rows)})
        return tapewright.check(task="regression", train_data=path, val_data=tmp_path / "b.csv", **settings)

    path = write_files(tmp_path, listing("file,weight", lambda at: [f"{at}.5 kg"])) / "a.csv"
    for cell, cause in (("{} lb", "one is in lb, and one in kg"), ("{}500", "--accept=outliers")):
        with pytest.raises(tapewright.UsageError, match=cause):
            check(cell)
    assert check("{}.25").val["examples"] == check("{}500", accept="outliers").val["examples"] == 4


def test_a_box_that_is_written_twice_counts_once(tmp_path):
    source = read(write_files(tmp_path, yolo("0 .25 .5 .2 .4\n1 .25 .5 .2 .4\n" * 2)) / "im")
    assert boxes_of(source) == [[(30, 30, 70, 70, label, False) for label in "01"]] * 12


def test_an_image_has_the_boxes_of_every_table_that_names_it(tmp_path):
    files = {f"{name}.csv": table(f"{BOX},label", [("im/0.jpg", 1, 2, 30, 40, name)]) for name in ("ant", "bee")}
    source = read(write_files(tmp_path, IMAGES | files) / "*.csv")
    assert boxes_of(source) == [[(1, 2, 30, 40, name, False) for name in ("ant", "bee")]]


@pytest.mark.parametrize(
    ("turn", "sides"), [(90, (90, 10, 110, 90)), (180, (60, 40, 140, 60)), (330, (60.36, 21.34, 139.64, 78.66))]
)
def test_a_turned_box_is_the_upright_one_around_it(tmp_path, turn, sides):
    text = coco(["im/0.jpg"], [(0, 1, [60, 40, 80, 20])], attributes={"rotation": turn})
    assert boxes_of(read(write_files(tmp_path, IMAGES | {"a.json": text}) / "a.json")) == [[(*sides, "cat", False)]]


def test_a_list_with_its_boxes_on_one_line(tmp_path):
    text = "im/0.jpg 1,2,30,40,0 5,6,70,80,1\nim/1.jpg\nim/2.jpg 1,2,30,40,1\n"
    source = read(write_files(tmp_path, IMAGES | {"train.txt": text}) / "train.txt")
    assert boxes_of(source) == [
        [(1, 2, 30, 40, "0", False), (5, 6, 70, 80, "1", False)],
        [],
        [(1, 2, 30, 40, "1", False)],
    ]


@pytest.mark.parametrize("mask", ["masks/{}.jpg", "images/{}_mask.jpg"])
def test_masks_are_never_read_as_the_images_of_a_list(tmp_path, mask):
    pairs = [(f"images/{at}.jpg", mask.format(at), at % 2) for at in range(4)]
    rows = [(name, label) for *names, label in pairs for name in names]
    tables = {"rows.csv": table("file,label", rows), "columns.csv": table("image,path,label", pairs)}
    write_files(tmp_path, dict.fromkeys(dict(rows)) | tables)
    with pytest.raises(DataError, match="are the masks of images that it also lists"):
        read(tmp_path / "rows.csv")
    assert len(read(tmp_path / "rows.csv", format="list")) == 8
    assert entries_of(read(tmp_path / "columns.csv"), tmp_path) == [(image, str(label)) for image, _, label in pairs]


def test_bare_names_are_found_some_folders_down_and_among_copies(tmp_path):
    files = ["images_001/images/a.jpg", "images_002/images/b.jpg", "again/images_002/images/b.jpg"]
    write_files(tmp_path, dict.fromkeys(files, encode(pixels(1))) | {"a.csv": "file,label\na.jpg,x\nb.jpg,y\n"})
    assert entries_of(read(tmp_path / "a.csv"), tmp_path) == [(files[0], "x"), (files[1], "y")]
    write_files(tmp_path, {files[2]: encode(pixels())})
    assert len(read(tmp_path / "a.csv")) == 1


def declaring(other):
    """Each format's files, with a training part and one that is called `other`."""
    splits, voc = ("train", other), "<annotation><filename>0.jpg</filename></annotation>"
    rows, images = table("file,label", [("im/0.jpg", 1)]), pictures("images/train", f"images/{other}", count=1)
    yolo = images | {f"labels/{split}/0.txt": "0 .5 .5 .2 .2" for split in splits}
    yield pictures(*(f"{split}/{name}" for split in splits for name in "ab"))
    yield pictures(*(f"{name}/{split}" for split in splits for name in "ab"))
    yield CLASSES | {"train.txt": "cat/0.jpg\ndog/d0.jpg", f"{other}.txt": "cat/1.jpg"}
    yield IMAGES | {f"{split}.csv": rows for split in splits}
    yield IMAGES | {"labels.csv": table("file,label,split", [("im/0.jpg", 1, split) for split in splits])}
    yield IMAGES | {f"instances_{split}2017.json": coco(["im/0.jpg"], [(0, 1, [1, 1, 9, 9])]) for split in splits}
    yield {"JPEGImages/0.jpg": None, "Annotations/0.xml": voc} | {f"ImageSets/Main/{s}.txt": "0" for s in splits}
    yield yolo
    yield yolo | {"data.yaml": json.dumps({"names": ["a"]} | {split: f"images/{split}" for split in splits})}
    idx = b"\0\0\x08\x03" + b"\0\0\0\x01" * 3 + b"\0"
    yield {f"{split.replace('test', 't10k')}-images-idx3-ubyte": idx for split in splits}


@pytest.mark.parametrize("other", ["val", "test"])
def test_every_format_says_whether_validation_would_take_its_test_split(tmp_path, other):
    paths = [write_files(tmp_path / str(at), files) for at, files in enumerate(declaring(other))]
    for split in ("train", other):
        write_records(tmp_path / "records" / f"{split}.tfrecord", [{"image": encode(pixels()), "label": 0}])
    np.savez(tmp_path / "a.npz", **{f"x_{split}": np.zeros((1, 4, 4), np.uint8) for split in ("train", other)})
    for path in (*paths, tmp_path / "records", tmp_path / "a.npz"):
        source, val = read(path), read(path, split="val")
        assert source.val_part and source.val_is_test == (other == "test"), path
        assert len(val) and not val.val_is_test, path


def test_cubs_other_part_is_its_test_split(tmp_path):
    lists = {"images.txt": "1 im/0.jpg\n2 im/1.jpg", "image_class_labels.txt": "1 1\n2 1"}
    assert read(write_files(tmp_path, IMAGES | lists | {"train_test_split.txt": "1 1\n2 0"})).val_is_test
