import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sample_files import coco, encode, pixels, problems_of, read, write, write_files, write_records

from tapewright.data.classes import choose_classes, with_classes
from tapewright.data.errors import DataError
from tapewright.data.formats.checks.labels import label_problems
from tapewright.data.formats.discovery import ReadOptions, files_read
from tapewright.data.formats.listing.groups import groups_of
from tapewright.data.formats.matrices.values import read_values
from tapewright.data.formats.parsed import Column
from tapewright.data.pack import write_shards

TAGS = [{"cat", "dog"}, {"dog"}, set()]
NUMBERS = [1.5, -20.0, 1234.25]
JPEG = encode(pixels())


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("matrices"), dict.fromkeys(("a.jpg", "b.jpg", "c.jpg")))


def listed(home, text, wanted, name="list.csv", **options):
    return read(write(home / name, text), wanted=wanted, **options)


def tags_of(source):
    return [{source.label_names[tag] for tag in np.flatnonzero(row)} for row in source.targets["tags"]]


def values_of(source):
    return dict(zip(source.label_names, source.targets["values"].T.tolist(), strict=True))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("file,tags\na.jpg,cat|dog\nb.jpg,dog\nc.jpg,\n", {}),
        ("image_name,tags\na,cat dog\nb,dog\nc,\n", {}),
        ('file,labels\na.jpg,"cat, dog,"\nb.jpg,dog\nc.jpg\n', {}),
        ("file;Genre;year\na.jpg;cat,dog;1999\nb.jpg;dog;2001\nc.jpg;;2002\n", {}),
        ("file,what\na.jpg,\"['cat', 'dog']\"\nb.jpg,['dog']\nc.jpg,[]\n", {}),
        ('file,what\na.jpg,"{cat,dog}"\nb.jpg,{dog}\nc.jpg,{}\n', {}),
        ("file,what\na.jpg,cat + dog\nb.jpg,dog\nc.jpg,\n", {"tag_separator": "+"}),
        ("a.jpg cat dog\nb.jpg dog\nc.jpg\n", {}),
        ("file tags\na.jpg cat dog\nb.jpg dog\nc.jpg\n", {}),
        ("a.jpg,cat,dog\nb.jpg,dog\nc.jpg,\n", {}),
        ("file,label\na.jpg,cat\nb.jpg,dog\na.jpg,dog\nc.jpg,\n", {}),
        (",file,cat,dog\n0,a.jpg,1.0,1\n1,b.jpg,0.0,1\n2,c.jpg,0.0,0\n", {}),
        ("file;cat;dog\na.jpg;x;X\nb.jpg;;x\nc.jpg;;\n", {}),
        ("file,cat,dog\na.jpg,TRUE,yes\nb.jpg,FALSE,yes\nc.jpg,FALSE,no\n", {}),
        ("file,cat,dog\na.jpg,1,1\nb.jpg,-1,1\nc.jpg,-1,-1\n", {}),
        ("file,age,cat,dog\na.jpg,7,1,1\nb.jpg,8,0,1\nc.jpg,9,0,0\n", {"label_column": "Cat, dog"}),
        ("file,age,dog,cat\na.jpg,7,1,1\nb.jpg,8,1,0\nc.jpg,9,0,0\n", {"known_labels": ("cat", "dog")}),
        ("file,one,two\na.jpg,cat,dog\nb.jpg,dog,\nc.jpg,,\n", {"label_column": "one,two"}),
        ("file,tag_1,tag_2,tag_3,age\na.jpg,cat,dog,,7\nb.jpg,dog,,,8\nc.jpg,,,,9\n", {}),
        ("file\twhat\na.jpg\t('cat', 'dog')\nb.jpg\t('dog',)\nc.jpg\t()\n", {}),
        ("file\twhat\na.jpg\t{'cat', 'dog'}\nb.jpg\t{'dog'}\nc.jpg\tset()\n", {}),
        ("file\twhat\na.jpg\t['cat' 'dog']\nb.jpg\t[np.str_('dog')]\nc.jpg\t[]\n", {}),
        ('file\twhat\na.jpg\tc("cat", "dog")\nb.jpg\tdog\nc.jpg\t\n', {}),
        ("file;cat;dog\na.jpg;WAHR;WAHR\nb.jpg;FALSCH;WAHR\nc.jpg;FALSCH;FALSCH\n", {}),
        ("3\ncat dog owl\na.jpg  1  1 -1\nb.jpg -1  1 -1\nc.jpg -1 -1 -1\n", {}),
        ("ImageID,LabelName,Confidence\na,cat,1\na,dog,1\nb,cat,0\nb,dog,1\nc,cat,0\n", {}),
    ],
)
def test_every_way_to_write_tags_gives_the_same(home, text, options):
    source = listed(home, text, "tags", **options)
    assert (tags_of(source), problems_of(source)) == (TAGS, [])


def test_a_tags_name_may_hold_spaces_and_commas(home):
    assert tags_of(listed(home, 'file,tags\na.jpg,"hot dog|tench, a fish"\n', "tags")) == [{"hot dog", "tench, a fish"}]
    assert tags_of(listed(home, "file,tags\na.jpg,hot dog\na.jpg,bun\n", "tags")) == [{"hot dog", "bun"}]
    for options in ({"tag_separator": ""}, {"known_labels": ("hot dog", "bun")}):
        assert tags_of(listed(home, "file,tags\na.jpg,hot dog\n", "tags", **options)) == [{"hot dog"}]


@pytest.mark.parametrize(
    ("cell", "tags"),
    [
        ('{cat,"hot dog"}', {"cat", "hot dog"}),
        ("[men's shoes, women's hats]", {"men's shoes", "women's hats"}),
        (json.dumps(["café", '12" record', "🐈"]), {"café", '12" record', "🐈"}),
        ('{"choices": ["cat", "hot dog"]}', {"cat", "hot dog"}),
        ('{"cat": true, "dog": false, "owl": 1}', {"cat", "owl"}),
        ("R&amp;B, jazz", {"R&B", "jazz"}),
        (repr(["it's", "a, b"]), {"it's", "a, b"}),
    ],
)
def test_a_list_in_a_cell_loses_no_name(home, cell, tags):
    assert tags_of(listed(home, f"file\ttags\na.jpg\t{cell}\n", "tags")) == [tags]


def test_json_that_lists_no_tags_is_a_bad_cell(home):
    source = listed(home, 'file\ttags\na.jpg\tcat\nb.jpg\t[{"x": 3.5, "labels": ["dog"]}]\n', "tags")
    assert tags_of(source) == [{"cat"}] and "is JSON, but no list of tags" in problems_of(source)[0]


def test_a_list_in_json_lines_is_never_cut_again(home):
    line = json.dumps({"file_name": "a.jpg", "labels": ["tench, a fish"]})
    assert tags_of(listed(home, line, "tags", "list.jsonl")) == [{"tench, a fish"}]


def test_a_tag_or_a_class_may_be_called_target(home):
    text = "file,bow,arrow,target\na.jpg,1,0,0\nb.jpg,0,1,0\nc.jpg,0,0,1\n"
    assert tags_of(listed(home, text, "tags")) == [{"bow"}, {"arrow"}, {"target"}]
    assert listed(home, text, "labels").label_names == ("bow", "arrow", "target")
    assert listed(home, text.replace("1,0,0", "1,1,0"), "labels").label_names == ("0", "1")


def test_tables_may_have_their_columns_in_any_order(home):
    write(home / "part1.csv", "file,cat,dog\na.jpg,1,1\n")
    write(home / "part2.csv", "Dog,file,Cat\n1,b.jpg,0\n0,c.jpg,0\n")
    assert tags_of(read(home / "part*.csv", wanted="tags")) == TAGS


def test_a_column_keeps_its_own_decimal_mark(home):
    source = listed(home, "file;x;y\na.jpg;1.234;14,5\nb.jpg;2.5;1,5\n", "values", label_column="x,y")
    assert values_of(source) == {"x": [np.float32(1.234), 2.5], "y": [14.5, 1.5]}


@pytest.mark.parametrize(("slips", "line"), [({41: 2014}, 43), ({3: -999, 7: -999, 50: 999}, 5), ({9: 120}, None)])
def test_a_few_numbers_far_from_all_others_are_a_refusal(home, slips, line):
    text = "file,age\n" + "".join(f"a.jpg,{slips.get(at, 20 + at * 7 % 45)}\n" for at in range(100))
    found = [(problem.check, problem.where[-7:].split()[-1]) for problem in listed(home, text, "values").problems]
    assert found == ([("outliers", str(line))] if line else [])


def test_a_long_tail_is_not(home):
    for values in (np.random.default_rng(0).lognormal(10, 1.5, 500), [0] * 95 + [1, 2, 3, 9, 40]):
        assert listed(home, "".join(f"a.jpg {value:.1f}\n" for value in values), "values").problems == ()


def test_names_in_several_columns_are_not_cut_at_spaces(home):
    source = listed(home, "file,a,b\na.jpg,navy blue,shirt\nb.jpg,blue,polo shirt\n", "tags", label_column="a,b")
    assert tags_of(source) == [{"navy blue", "shirt"}, {"blue", "polo shirt"}]


@pytest.mark.parametrize(
    ("text", "options", "refusal"),
    [
        ("file,tags\na.jpg,hot dog\nb.jpg,ice cream\n", {}, "separator=none"),
        ("file,tags\na.jpg,cat dog\nb.jpg,cat;dog\n", {}, "one separator throughout"),
        ('file,tags\na.jpg,"cat,dog"\nb.jpg,"owl,dog"\nc.jpg,"cat,owl"\nc.jpg,cat|ant', {}, "'cat|ant' each count"),
        ("file,tags\na.jpg,Cat|dog\n", {"known_labels": ("cat", "dog")}, "'cat', 'Cat' look alike"),
        ("file,cat,dog\na.jpg,1,0\nb.jpg,2,3\n", {"label_column": "cat,dog"}, "not just yes and no"),
        ("file,cat,dog\na.jpg,1,0\n", {"known_labels": ("cat", "dog", "owl")}, "no column for the tags 'owl'"),
    ],
)
def test_a_reading_that_may_be_wrong_is_a_refusal(home, text, options, refusal):
    [problem] = listed(home, text, "tags", **options).problems
    assert refusal in problem.what and problem.check


@pytest.mark.parametrize("slip", ["0 1", "0 2 1", "0 nan 1"])
def test_a_slip_in_a_row_of_flags_costs_only_that_row(home, slip):
    source = listed(home, f"a.jpg 0 0 1\nb.jpg {slip}\nc.jpg 1 1 0\n", "tags")
    assert tags_of(source) == [{"2"}, {"0", "1"}] and len(problems_of(source)) == 1


def test_a_table_beside_folders_gives_the_tags_or_numbers(tmp_path):
    write_files(tmp_path, dict.fromkeys(("2021/a.jpg", "2022/b.jpg")))
    write(tmp_path / "fish.csv", "file,grams\n2021/a.jpg,5\n2022/b.jpg,7\n")
    assert values_of(read(tmp_path, wanted="values")) == {"grams": [5, 7]}


def test_an_empty_flag_beside_zeros_is_a_refusal(home):
    source = listed(home, "file,cat,dog\na.jpg,1,1\nb.jpg,,1\nc.jpg,0,0\n", "tags")
    [refusal] = source.problems
    assert tags_of(source) == TAGS and "'cat' count as no" in refusal.what and refusal.check


def test_a_row_of_flags_is_told_from_a_list_of_numbers(home):
    assert tags_of(listed(home, "a.jpg 0 0 1\nb.jpg 1 1 0\n", "tags")) == [{"2"}, {"0", "1"}]
    assert tags_of(listed(home, "a.jpg 0 1\nb.jpg 1\nc.jpg 07 1.0\n", "tags")) == [{"0", "1"}, {"1"}, {"7", "1"}]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("file,age\na.jpg,1.5\nb.jpg,-20\nc.jpg,1234.25\n", {}),
        ("file;age;note\na.jpg;1,5;x\nb.jpg;−20,0;y\nc.jpg;1.234,25;\n", {}),
        ('file,age\na.jpg,1.5e0\nb.jpg,-2E+1\nc.jpg,"1,234.25"\n', {}),
        ("file\tage\na.jpg\t1,5 kg\nb.jpg\t-20kg\nc.jpg\t1\u00a0234,25 kg\n", {}),
        ("file,age\na.jpg,$1.50\nb.jpg,-$20.00\nc.jpg,$1'234.25\n", {}),
        ("file;age\na.jpg;1,500\nb.jpg;-20,000\nc.jpg;1234,250\n", {}),
        ("file,mass,age\na.jpg,1,1.5\nb.jpg,2,-20\nc.jpg,3,1234.25\n", {"label_column": "age"}),
        ("file,mass,age\na.jpg,1,1.5\nb.jpg,2,-20\nc.jpg,3,1234.25\n", {"known_labels": ("age",)}),
    ],
)
def test_every_way_to_write_numbers_gives_the_same(home, text, options):
    source = listed(home, text, "values", **options)
    assert (values_of(source), problems_of(source)) == ({"age": NUMBERS}, [])


@given(st.lists(st.integers(-(10**9), 10**9), min_size=1), st.sampled_from([",.", ".,", " ,", "'."]))
def test_numbers_come_back_from_any_locale(cents, marks):
    cells = [f"{cent / 100:,.2f}".translate(str.maketrans(",.", marks)) for cent in cents]
    found = read_values([Column("price", cells)], "here", ReadOptions(), commas_likely=True)
    np.testing.assert_array_equal(found.rows[:, 0], (np.array(cents) / 100).astype(np.float32))


def test_several_numbers_keep_the_order_they_are_named_in_and_are_no_box(home):
    text = "file,xmin,ymin,xmax,ymax,site\na.jpg,1,2,3,4,p\ngone.jpg,0,0,0,0,q\nb.jpg,5,6,7,8,r\n"
    source = listed(home, text, "values", label_column="ymax,2", group_column="site")
    assert list(values_of(source).items()) == [("ymax", [4, 8]), ("xmin", [1, 5])]
    assert groups_of(source).tolist() == ["p", "r"]
    assert values_of(listed(home, "a.jpg 9 8 7 6\nb.jpg 5 4 3 2\n", "values"))["value_3"] == [6, 2]


@pytest.mark.parametrize(
    ("wanted", "cell", "cause"),
    [
        ("values", "", "it has no 'x'"),
        ("values", "#DIV/0!", "marks a missing value"),
        ("values", "inf", "is not one number"),
        ("values", "1e30", "is over"),
        ("values", "3-4", "is not one number"),
        ("values", "1.2k", "other numbers have no unit"),
        ("tags", "NA", "neither 0 nor 1"),
        ("tags", "-1", "neither 0 nor 1"),
        ("tags", "2", "neither 0 nor 1"),
    ],
)
def test_a_bad_cell_is_named_with_its_line_and_only_its_row_is_lost(home, wanted, cell, cause):
    source = listed(home, f"file,x\na.jpg,1\nb.jpg,{cell}\n" + "c.jpg,0\n" * 2, wanted)
    [problem] = problems_of(source)
    assert re.search(rf"list.csv\D+3: .*{re.escape(cause)}", problem)
    assert source.targets[wanted][:2, 0].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("text", "wanted", "message", "remedy", "rows"),
    [
        ("file;x\na.jpg;1,234\nb.jpg;7\n", "values", "decimal=comma", {"decimal_mark": ","}, [[1.234], [7]]),
        ("file;x\na.jpg;1.234\nb.jpg;7\n", "values", "decimal=comma", {"decimal_mark": ","}, [[1234], [7]]),
        (
            "file\tx\na.jpg\t1.234\nb.jpg\t2.345\nc.jpg\t2,5",
            "values",
            "1.234",
            {"decimal_mark": "."},
            [[1.234], [2.345]],
        ),
        ("file,p,q\na.jpg,1,2\n", "values", "--label_column=p,q", {"label_column": "p,q"}, [[1, 2]]),
        ("a.jpg,1,5\n", "values", "--label_column=2,3", {"label_column": "2,3"}, [[1, 5]]),
        ("file,age,p,q\na.jpg,9,0,1\n", "tags", "--label_column=p,q", {"label_column": "p,q"}, [[0, 1]]),
        ("a.jpg,1,2,30,40,cat\n", "tags", "--label_column=6", {"label_column": "6"}, [[1]]),
        ("file,x\na.jpg,0.7\n", "tags", "--task=regression", {"wanted": "values"}, [[0.7]]),
        ("file,p,q\na.jpg,1,1\n", "labels", "--task=multilabel", {"wanted": "tags"}, [[1, 1]]),
    ],
)
def test_an_ambiguous_table_is_refused_with_a_remedy_that_works(home, text, wanted, message, remedy, rows):
    with pytest.raises(DataError, match=message):
        listed(home, text, wanted)
    [found] = listed(home, text, **{"wanted": wanted} | remedy).targets.values()
    np.testing.assert_allclose(found, rows, 1e-6)


@pytest.mark.parametrize("mark", ["|", "; ", " & ", "/", " "])
def test_the_refusal_about_combined_labels_names_the_flags_that_read_them(home, mark):
    text = f"file,label\na.jpg,cat{mark}dog\nb.jpg,dog\nc.jpg,cat\nd.jpg,dog{mark}cat\n"
    write(home / "d.jpg", JPEG)
    [refusal] = label_problems(listed(home, text, "labels"), "here")
    named = re.search("--task=multilabel(?: --task_option=separator='?([^']+)'?)?$", refusal.what)[1]
    source = listed(home, text, "tags", tag_separator=named and named.replace("space", " "))
    assert tags_of(source) == [{"cat", "dog"}, {"dog"}, {"cat"}, {"cat", "dog"}]


def test_lists_in_json_lines_records_arrays_and_boxes(home):
    names, lists = ("a.jpg", "b.jpg", "c.jpg"), [sorted(tags) for tags in TAGS]
    rows = zip(names, lists, NUMBERS, strict=True)
    lines = "\n".join(json.dumps({"file_name": name, "labels": tags, "at": [x, 1]}) for name, tags, x in rows)
    assert tags_of(listed(home, lines, "tags", "list.jsonl")) == TAGS
    assert values_of(listed(home, lines, "values", "list.jsonl")) == {"at_0": NUMBERS, "at_1": [1, 1, 1]}

    hot = [[1, 1], [0, 1], [0, 0]]
    rows = zip(lists, hot, NUMBERS, strict=True)
    shard = write_records(home / "a.tfrecord", [{"image": JPEG, "label": t, "hot": h, "x": x} for t, h, x in rows])
    assert tags_of(read(shard, wanted="tags")) == TAGS
    assert read(shard, wanted="tags", label_column="hot").targets["tags"].tolist() == hot
    assert values_of(read(shard, wanted="values", label_column="x,hot"))["x"] == NUMBERS
    assert "--task=multilabel" in problems_of(read(shard))[0]

    arrays = {"x": np.zeros((3, 4, 4), np.uint8), "y": hot, "age": [1, np.nan, 3]}
    np.savez(home / "a.npz", age_test=[4, 5, 6], x_test=arrays["x"], **{f"{k}_train": v for k, v in arrays.items()})
    assert read(home / "a.npz", wanted="tags").targets["tags"].tolist() == hot
    ages = [read(home / "a.npz", wanted="values", label_column="age", split=split) for split in ("train", "val")]
    assert list(map(values_of, ages)) == [{"age": [1, 3]}, {"age": [4, 5, 6]}] and len(ages[0].problems) == 1

    boxes = [(image, category, [1, 1, 9, 9]) for image, category in ((0, 1), (0, 2), (0, 2), (1, 2))]
    assert tags_of(listed(home, coco(names, boxes, ((1, "cat"), (2, "dog"))), "tags", "boxes.json")) == TAGS


def test_packs_keep_tags_and_numbers_by_name(home, tmp_path):
    write_shards(listed(home, "file,dog,cat\na.jpg,1,1\nb.jpg,1,0\nc.jpg,0,0\n", "tags"), tmp_path / "tags1")
    write_shards(listed(home, "file,tags\na.jpg,owl|cat\n", "tags"), tmp_path / "tags2")
    packed = read(tmp_path / "tags1")
    assert packed.label_names == ("dog", "cat") and sorted(map(sorted, tags_of(packed))) == sorted(map(sorted, TAGS))
    both = read(tmp_path / "tags*", wanted="tags")
    assert with_classes(both, choose_classes(both), drop_others=False).target.counts().tolist() == [2, 2, 1]

    write_shards(listed(home, "file,z,a\na.jpg,0.1,1e-9\n", "values", label_column="z,a"), tmp_path / "values")
    assert list(values_of(read(tmp_path / "values")).items()) == [("z", [np.float32(0.1)]), ("a", [np.float32(1e-9)])]
    assert values_of(read(tmp_path / "values", wanted="values", decimal_mark=","))["z"] == [np.float32(0.1)]
    assert read(tmp_path / "values", wanted="values", label_column="a").label_names == ("a",)


def test_the_images_of_such_tables_are_known_to_the_guard_of_outputs(home):
    for text, column in (("file,p,q\na.jpg,1,2\nb.jpg,3,4\n", "p,q"), ("file,tags\na.jpg,cat\nb.jpg,\n", None)):
        found = files_read(str(write(home / "list.csv", text)), ReadOptions(label_column=column), images=True)
        assert found.files == [str(home / "a.jpg"), str(home / "b.jpg")]
