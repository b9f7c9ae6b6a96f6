import json
from contextlib import suppress

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from sample_files import boxes_of, encode, labels_of, pixels, problems_of, read, write, write_files, write_records

from tapewright.data.errors import DataError
from tapewright.data.formats.listing.class_names import read_class_names

NAMES = ("ant", "sea lion", "owl")
LABELS = ("0", "1", "2")
FORMS = {
    "class_name.csv": "class_name\nant\nsea lion\nowl\n",
    "excel.csv": 'sep=,\nMy report\n""\nlabel\nant\nsea lion\nowl\n',
    "heading.txt": "My animals:\nant\nsea lion\nowl\n",
    "comments.txt": "#\n# The animals\n#\nant\nsea lion\nowl\n",
    "one line.txt": "ant, sea lion, owl\n",
    "numbered.txt": "0. ant\n1. sea lion\n2. owl\n",
    "ids last.tsv": "owl\t2\nant\t0\nsea lion\t1\n",
    "ids last.yaml": "owl: 2\nant: 0\nsea lion: 1\n",
    "table.csv": "Name;Colour;ClassId\nowl;brown;2\nant;red;0\nsea lion;grey;1\n",
    "titled.csv": "Animals,,\nid,name,count\n2,owl,7\n0,ant,9\n1,sea lion,8\n",
    "pandas.csv": ",0\n0,ant\n1,sea lion\n2,owl\n",
    "unknown header.csv": "Nr;Tier\n2;owl\n0;ant\n1;sea lion\n",
    "list.json": json.dumps(NAMES, indent=1),
    "keras.json": json.dumps({str(at): [f"n0{at}", name] for at, name in enumerate(NAMES)}),
    "config.json": json.dumps({"layers": 3, "id2label": dict(enumerate(NAMES))}),
    "notes.json": json.dumps({"categories": [{"id": at, "name": NAMES[at]} for at in (2, 0, 1)], "info": {}}),
    "python.txt": "{2: 'owl',\n 0: 'ant',\n 1: \"sea lion\"}",
    "data.yaml": "train: a\nval: b\nnc: 3\nnames:\n  - ant\n  - sea lion\n  - owl\n",
    "map.pbtxt": "".join(f"item {{\n id: {at}\n name: '{NAMES[at]}'\n}}\n" for at in (2, 0, 1)),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_name_meets_its_own_label(tmp_path, form):
    assert read_class_names(write(tmp_path / form, FORMS[form]), LABELS) == NAMES


WRITERS = [
    lambda ids: json.dumps(ids, indent=2),
    lambda ids: json.dumps({label: name for name, label in ids.items()}),
    lambda ids: yaml.safe_dump({"names": {label: name for name, label in ids.items()}}),
    lambda ids: "".join(f"{name} {label}\n" for name, label in ids.items()),
    lambda ids: "name,id\r\n" + "".join(f'"{name}",{label}\r\n' for name, label in ids.items()),
]
NAME = st.sampled_from(["ant", "sea lion", "tench, Tinca tinca", "no", "élan", "t-shirt/top", "name"])


@given(st.lists(NAME, min_size=2, unique=True), st.sampled_from(WRITERS), st.integers(0, 1), st.randoms())
def test_names_in_any_order_read_back(tmp_path_factory, names, writer, first, chance):
    ids = [(name, first + at) for at, name in enumerate(names)]
    path = write(tmp_path_factory.getbasetemp() / "names.txt", writer(dict(chance.sample(ids, len(ids)))))
    assert read_class_names(path, [str(label) for _, label in ids]) == tuple(names)


@pytest.mark.parametrize(
    "names",
    [("name", "date", "total"), ("10 km", "20 km", "50 km"), ("grade 1", "grade 2", "grade 3"), ("a", "#", "b")],
)
def test_names_that_look_like_something_else_stay_names(tmp_path, names):
    path = write(tmp_path / "classes.txt", "\n".join(names))
    assert read_class_names(path, LABELS) == names
    write_files(tmp_path, {"a.jpg": None, "a.txt": "".join(f"{at} .5 .5 .2 .2\n" for at in range(3))})
    assert tuple(box[4] for box in boxes_of(read(tmp_path))[0]) == names


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Tier\nant\nbee\nowl\n", "could be a header"),
        ("ant,120\nbee,80\nowl,95\n", "no name for the labels"),
        ("ant 1\nbee 2\nowl 3\n", "no name for the labels '0'"),
        ("classes = 3\ntrain = a.txt\nnames = obj.names\n", "not class names"),
        ("# label:color_rgb:parts:actions\nbackground:0,0,0::\nant:9,9,9::\nbee:1,1,1::\n", "not class names"),
        ("<labels>\n<a>ant</a>\n</labels>\n", "not class names"),
        ('{"ant": {"id": 0}, "bee": {"id": 1}}', "not every entry"),
        ("0 ant\n1 bee\n1 owl\n2 emu\n", "named twice"),
    ],
)
def test_a_file_that_could_be_misread_is_refused(tmp_path, text, cause):
    with pytest.raises(DataError, match=cause):
        read_class_names(write(tmp_path / "names.txt", text), LABELS)


PIECES = ["cat", "name", "id", "0", "1", "#", *",;\t \n\n\"':{}[]|=", "- ", "item {", "names:"]


@given(st.lists(st.sampled_from(PIECES), max_size=14), st.sampled_from([("0", "1"), ("cat", "dog")]))
def test_any_text_gives_a_name_for_each_class_or_is_refused(tmp_path_factory, pieces, classes):
    with suppress(DataError):
        assert len(read_class_names(write(tmp_path_factory.getbasetemp() / "any.txt", "".join(pieces)), classes)) == 2


def test_a_choice_of_classes_leaves_names_over(tmp_path):
    path = write(tmp_path / "names.txt", "\n".join(NAMES))
    assert read_class_names(path, ["1", "0"], labels=LABELS) == ("sea lion", "ant")


def test_folders_named_by_codes_get_their_names(tmp_path):
    for text in (
        "n02 bee, honey bee\nn01 ant\n",
        'name,wnid\n"bee, honey bee",n02\nant,n01\n',
        "ant\tn01\nbee, honey bee\tn02\n",
    ):
        assert read_class_names(write(tmp_path / "names.txt", text), ["n01", "n02"]) == ("ant", "bee, honey bee")


@pytest.mark.parametrize("form", ["class_name.csv", "ids last.tsv", "python.txt", "table.csv"])
def test_the_files_that_formats_find_are_read_the_same_way(tmp_path, form):
    lines = "".join(f"{at} .5 .5 .2 .2\n" for at in range(3))
    yolo = write_files(tmp_path / "yolo", {"a.jpg": None, "a.txt": lines, "classes.txt": FORMS[form]})
    assert tuple(box[4] for box in boxes_of(read(yolo))[0]) == NAMES
    write(tmp_path / "labels.txt", FORMS[form])
    rows = [{"image": encode(pixels()), "label": at} for at in range(3)]
    assert tuple(labels_of(read(write_records(tmp_path / "a.tfrecord", rows)))) == NAMES


def test_a_found_file_whose_first_line_may_be_a_header_is_not_used(tmp_path):
    text = "name\nant\nbee\n"
    with pytest.raises(DataError, match="could be a header"):
        read(write_files(tmp_path / "yolo", {"a.jpg": None, "a.txt": "1 .5 .5 .2 .2\n", "obj.names": text}))
    write(tmp_path / "labels.txt", text)
    source = read(write_records(tmp_path / "a.tfrecord", [{"image": encode(pixels()), "label": at} for at in (0, 1)]))
    assert labels_of(source) == ["0", "1"] and "could be a header" in problems_of(source)[0]
