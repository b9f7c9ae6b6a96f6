import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sample_files import boxes_of, coco, encode, labels_of, pixels, problems_of, read, table, write_files, write_records

import tapewright
from tapewright.assembly.datasets.format_1 import identity
from tapewright.data.classes import with_classes
from tapewright.data.errors import DataError
from tapewright.data.pack import write_shards
from tapewright.data.source import Boxes

SIDES = (20, 10, 120, 60)
NUMBERS = {
    "xyxy": lambda left, top, right, bottom: (left, top, right, bottom),
    "xywh": lambda left, top, right, bottom: (left, top, right - left, bottom - top),
    "cxcywh": lambda left, top, right, bottom: ((left + right) / 2, (top + bottom) / 2, right - left, bottom - top),
}
HEADERS = {
    "x1,y1,x2,y2": "xyxy",
    "x0,y0,x1,y1": "xyxy",
    "Left,Top,Right,Bottom": "xyxy",
    "xmin,ymin,w,h": "xywh",
    "bbox_left,bbox_top,bbox_width,bbox_height": "xywh",
    "cx,cy,w,h": "cxcywh",
    "xc,yc,width,height": "cxcywh",
    "Center X,Center Y,Width,Height": "cxcywh",
}


def read_one(folder, name, text, **options):
    return read(write_files(folder, {"a.jpg": None, "b.jpg": None, name: text}) / name, **options)


def sides_in(source):
    return [box[:4] for boxes in boxes_of(source) for box in boxes]


@given(
    st.sampled_from(list(HEADERS)),
    st.tuples(st.integers(0, 90), st.integers(0, 40), st.integers(92, 200), st.integers(42, 100)),
    st.booleans(),
    st.booleans(),
)
def test_a_header_says_what_the_numbers_are(tmp_path_factory, header, sides, fractions, labelled):
    numbers = np.array(NUMBERS[HEADERS[header]](*sides)) / ([200, 100] * 2 if fractions else 1)
    text = table(f"file,{header}" + ",class" * labelled, [("a.jpg", *numbers, *["cat"] * labelled)])
    assert sides_in(read_one(tmp_path_factory.mktemp("header"), "a.csv", text)) == [sides]


@pytest.mark.parametrize(
    ("form", "name", "text"),
    [
        ("xyxy", "a.csv", "a.jpg,20,10,120,60,cat\n"),
        ("xywh", "a.csv", 'image_id,width,height,bbox\na,200,100,"[20.0, 10.0, 100.0, 50.0]"\n'),
        ("cxcywh", "a.csv", "file,x,y,w,h\na.jpg,.35,.35,.5,.5\n"),
        ("xyxy", "a.json", coco(["a.jpg"], [(0, 1, SIDES)], area=5000)),
        (
            "xywh",
            "a.jsonl",
            json.dumps({"file_name": "a.jpg", "objects": {"bbox": [[20, 10, 100, 50]], "category": [3]}}),
        ),
    ],
)
def test_an_unstated_convention_is_refused_until_the_flag_gives_it(tmp_path, form, name, text):
    with pytest.raises(DataError, match="--box_format"):
        read_one(tmp_path, name, text)
    assert sides_in(read(tmp_path / name, box_format=form)) == [SIDES]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("width,height,class,cx,cy,bw,bh", "200,100,cat,70,35,100,50"),
        ("width,height,class,xmin,ymin,obj_width,obj_height", "200,100,cat,20,10,100,50"),
        ("w,h,class,xmin,ymin,width,height", "200,100,cat,20,10,100,50"),
        ("width,height,class,xmin,ymin,width,height", "200,100,cat,20,10,100,50"),
        ("w,h,xmin,ymin,img_w,img_h,class", "100,50,20,10,200,100,cat"),
        ("height,width,class,left,top", "50,100,cat,20,10"),
    ],
)
def test_the_images_size_is_not_the_boxs(tmp_path, header, row):
    assert sides_in(read_one(tmp_path, "a.csv", f"file,{header}\na.jpg,{row}\n")) == [SIDES]


@pytest.mark.parametrize("rest", ["cx,cy,dx,dy", "sign_w,sign_h,cx,cy", "w,h,cx,cy"])
def test_two_sizes_are_refused_until_one_is_named_as_the_boxs(tmp_path, rest):
    with pytest.raises(DataError, match=r"which of 'width', 'height', .* box_width"):
        read_one(tmp_path, "a.csv", f"file,width,height,class,{rest}\na.jpg,200,100,cat,40,40,40,40\n")
    assert labels_of(read(tmp_path / "a.csv", format="list")) == ["cat"]
    assert len(read(tmp_path / "a.csv", pictures_only=True)) == 1


def test_boxes_that_fit_only_around_their_point_are_refused(tmp_path):
    with pytest.raises(DataError, match="--box_format=cxcywh"):
        read_one(tmp_path, "a.txt", "a.jpg 150 70 80 50\nb.jpg 50 50 20 20\n")
    result = tapewright.check(train_data=tmp_path / "a.txt", box_format="cxcywh", val_fraction=0)
    assert result.train["classes"] == {"face": 2}


def test_a_box_beside_each_images_one_class_is_read_for_a_detector_only(tmp_path):
    text = table("Roi.X1,Roi.Y1,Roi.X2,Roi.Y2,ClassId,Path", [(*SIDES, 3, "a.jpg"), (*SIDES, 7, "b.jpg")])
    source = read_one(tmp_path, "a.csv", text)
    assert labels_of(source) == ["3", "7"] and "--task=detection" in problems_of(source)[0]
    assert tapewright.check(train_data=tmp_path / "a.csv", task="detection", val_fraction=0).train["examples"] == 2
    assert sides_in(read(tmp_path / "a.csv", wanted="boxes")) == [SIDES] * 2


def test_fractions_are_recognised_in_formats_that_promise_pixels(tmp_path):
    corners = "<xmin>.1</xmin><ymin>.1</ymin><xmax>.6</xmax><ymax>.6</ymax>"
    voc = f"<annotation><object><name>cat</name><bndbox>{corners}</bndbox></object></annotation>"
    assert sides_in(read_one(tmp_path, "a.xml", voc)) == [SIDES]


@pytest.mark.parametrize("extras", ["0.91 1", "0.5 27", "1 0.5"])
def test_a_yolo_box_with_a_score_and_a_track_is_no_polygon(tmp_path, extras):
    source = read_one(tmp_path, "a.txt", f"0 .35 .35 .5 .5 {extras}\n1 .35 .35 .5 .5 0.8\n")
    assert (sides_in(source), source.problems) == ([SIDES] * 2, ())


def test_a_triangle_among_polygons_is_one_and_the_flag_reads_keypoints(tmp_path):
    source = read_one(tmp_path, "a.txt", "0 .1 .1 .6 .1 .3 1\n0 .1 .1 .6 .1 .6 .6 .1 .6\n")
    assert sides_in(source) == [(20, 10, 120, 100), SIDES]
    assert "--box_format=cxcywh" in problems_of(read_one(tmp_path, "a.txt", "0 .35 .35 .5 .5 .2 .2 2 .3 .3 2\n"))[0]
    assert sides_in(read(tmp_path / "a.txt", box_format="cxcywh")) == [SIDES]


def test_categories_that_share_a_name_stay_apart(tmp_path):
    boxes = [(0, key, [20, 10, 100, 50]) for key in (1, 2)]
    source = read_one(tmp_path, "a.json", coco(["a.jpg"], boxes, [(1, "crane"), (2, "crane")]))
    assert [box[4] for box in boxes_of(source)[0]] == ["crane (1)", "crane (2)"]
    heading = read_one(tmp_path, "a.json", coco(["a.jpg"], boxes[:1], [(0, "cat", "none"), (1, "cat", "cat")]))
    assert heading.label_names == ("cat",)
    write_files(tmp_path, {"a.txt": "1 .5 .5 .2 .2\n", "data.yaml": "train: .\nnames: [bat, bat]\n"})
    assert boxes_of(read(tmp_path / "data.yaml"))[0][0][4] == "bat (1)"
    with pytest.raises(DataError, match="needs quotes"):
        read_one(tmp_path, "data.yaml", "train: .\nnames:\n  0: a\n  1: #\n")


def marked_sources(folder):
    """Each has a plain box, a difficult one and a crowd."""
    content = json.loads(coco(["a.jpg"], [(0, 1, [20, 10, 100, 50])] * 3))
    content["annotations"][1]["ignore"], content["annotations"][2]["iscrowd"] = 1, True
    yield read_one(folder, "a.json", json.dumps(content))
    rows = [("a", "cat", 0.1, 0.6, 0.1, 0.6, *flags) for flags in ((0, -1), (1, 0), (0, 1))]
    yield read_one(folder, "a.csv", table("ImageID,LabelName,XMin,XMax,YMin,YMax,difficult,IsGroupOf", rows))
    record = {
        f"image/object/bbox/{side}": [at] * 3
        for side, at in {"xmin": 0.1, "ymin": 0.1, "xmax": 0.6, "ymax": 0.6}.items()
    }
    for key in ("is_crowd", "group_of"):
        flags = {"image/object/difficult": [0, 1, 0], f"image/object/{key}": [0, 0, 1]}
        yield read(write_records(folder / key, [{"image/encoded": encode(pixels()), **record, **flags}]))


def test_every_format_delivers_its_crowds_and_a_pack_keeps_them(tmp_path):
    for at, source in enumerate(marked_sources(tmp_path)):
        write_shards(source, tmp_path / f"pack{at}")
        for found in (source, read(tmp_path / f"pack{at}")):
            assert (found.boxes.ignored.tolist(), found.boxes.crowd.tolist()) == ([0, 1, 1], [0, 0, 1])


def test_crowds_follow_their_boxes_and_leave_the_digest_alone(tmp_path):
    source = next(marked_sources(tmp_path))
    assert source.take(np.array([0, 0])).boxes.crowd.tolist() == [0, 0, 1] * 2
    two_classes = replace(source, label_names=("ant", "bee"), boxes=replace(source.boxes, labels=np.int32([1, 0, 1])))
    assert with_classes(two_classes, ["bee"], drop_others=True).boxes.crowd.tolist() == [0, 1]
    plain = Boxes(source.boxes.offsets, source.boxes.corners, source.boxes.labels, source.boxes.ignored)
    assert plain.crowd.tolist() == [0, 0, 0]
    assert identity(replace(source, boxes=plain), {}) == identity(source, {})


def marked_voc(mark):
    corners = "<xmin>20</xmin><ymin>10</ymin><xmax>120</xmax><ymax>60</ymax>"
    return "a.xml", f"<annotation><object><name>cat</name>{mark}<bndbox>{corners}</bndbox></object></annotation>"


def marked_coco(**mark):
    return "a.json", coco(["a.jpg"], [(0, 1, [20, 10, 100, 50])], **mark)


@pytest.mark.parametrize(
    ("file", "crowd"),
    [
        (marked_coco(difficult=1), False),
        (marked_coco(iscrowd=0, attributes={"difficult": True}), False),
        (marked_coco(IsGroupOf=1), True),
        (marked_voc("<iscrowd>1</iscrowd>"), True),
        (marked_voc("<attributes><attribute><name>ignore</name><value>True</value></attribute></attributes>"), False),
    ],
)
def test_the_readers_share_their_words_for_marks(tmp_path, file, crowd):
    boxes = read_one(tmp_path, *file).boxes
    assert (boxes.ignored.tolist(), boxes.crowd.tolist()) == ([True], [crowd])
