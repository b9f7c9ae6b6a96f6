import csv
import io
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sample_files import entries_of, labels_of, problems_of, read, write, write_pictures

from tapewright.data.errors import DataError
from tapewright.data.formats.discovery import read_pictures

NAMES = ["a.jpg", "sub dir/b 2.jpg", "café.png", "d.JPEG"]
CLEAN = list(zip(NAMES, ["3", "1", "20", "3"], strict=True))
ODD_NAMES = [*NAMES, "a,b.jpg", "x;y.jpg", "it's.jpg", "12 monkeys.jpg", "#1.jpg", "s[1]/e.jpg", "v1.jpg copy.jpg"]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("listed")
    write_pictures(folder, ODD_NAMES)
    return folder


def rows(pattern):
    return "".join(
        pattern.format(name=name, label=label, row=row, stem=name.rpartition(".")[0]) + "\n"
        for row, (name, label) in enumerate(CLEAN)
    )


LIST = rows("{name} {label}")
SAME_AS_CLEAN = {
    "plain": LIST,
    "byte-order mark": "\ufeff" + LIST,
    "utf-16": LIST.encode("utf-16"),
    "crlf and blank lines": LIST.replace("\n", "\r\n\r\n"),
    "aligned": rows("  {name:20} \t {label}  "),
    "further fields": rows("{name} {label} 0.5 tabby cat"),
    "quoted": rows('"{name}" {label}'),
    "title and comment": "Training list, exported in 2024\n# by hand\n\n" + LIST,
    "header": "filename label\n" + LIST,
    "label first": rows("{label} {name}"),
    "no extensions": rows("{stem} {label}"),
    "windows paths": LIST.replace("/", "\\").replace("a.jpg", ".\\A.JPG"),
    "macos accents": unicodedata.normalize("NFD", LIST),
    "caffe slashes": rows("/{name} {label}"),
    "float labels": rows("{name} {label}.0"),
    "R table": '"file" "label"\n' + rows('"{row}" "{name}" {label}'),
    "pandas index": ",label,file_name\n" + rows("{row},{label},{name}"),
    "pandas index twice": ",Unnamed: 0,path,y\n" + rows("{row},{row},{name},{label}"),
    "pandas without names": ",0,1\n" + rows("{row},{name},{label}"),
    "unnamed last column": "file_name,label,\n" + rows("{name},{label},{row}"),
    "R csv": '"","path","class"\n' + rows('"{row}","{name}",{label}'),
    "kaggle": "id,breed\n" + rows("{stem},{label}"),
    "unknown header words": "Datei;Klasse\n" + rows("{name};{label}"),
    "unknown header over ids": "Datei;Klasse\n" + rows("{stem};{label}"),
    "no header": rows("{name}, {label}"),
    "no header over ids": rows("{stem},{label}"),
    "mxnet": rows("{row}\t{label}.000000\t{name}"),
    "excel": "sep=;\nMy images;;\n;;\nFile Name;LABEL;\n" + rows("{name};{label};") + ";;\n",
    "units row": "file,label,width\n-,-,px\n" + rows("{name},{label},200"),
    "joined files": rows("file,label\n{name},{label}"),
    "remark on two lines": "file,label,remark\n" + rows('{name},{label},"sharp,\nbright"'),
}


@pytest.mark.parametrize("variant", SAME_AS_CLEAN)
def test_ordinary_variants_give_the_clean_result(root, variant):
    source = read(write(root / "list", SAME_AS_CLEAN[variant]))
    assert problems_of(source) == []
    assert entries_of(source, root) == CLEAN


numbers = st.integers(-180, 999).map(str)
words = st.sampled_from(["cat", "golden retriever", "éléphant", "tench, Tinca tinca", 'the "big" one', "None"])
tables = st.one_of(*(st.lists(st.tuples(st.sampled_from(ODD_NAMES), kind), min_size=2) for kind in (numbers, words)))
line_ends = st.sampled_from(["\n", "\r\n", "\r", "\n\n"])


@given(
    tables, st.sampled_from(",;\t|"), st.booleans(), st.booleans(), st.booleans(), st.sampled_from(ENCODINGS), line_ends
)
def test_whatever_the_csv_module_writes_reads_back(root, table, separator, header, flipped, quoted, encoding, end):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=end, quoting=csv.QUOTE_ALL if quoted else 0)
    writer.writerows(row[:: -1 if flipped else 1] for row in [("image", "label")] * header + table)
    source = read(write(root / "table.csv", text.getvalue().encode(encoding)))
    assert (entries_of(source, root), problems_of(source)) == (table, [])


@given(tables, st.sampled_from([" ", "  ", "\t", " \t"]), st.sampled_from(ENCODINGS), line_ends)
def test_any_plain_list_reads_back(root, table, gap, encoding, end):
    source = read(write(root / "list.txt", end.join(name + gap + label for name, label in table).encode(encoding)))
    assert (entries_of(source, root), problems_of(source)) == (table, [])


def test_every_bad_entry_is_reported_with_its_line(root):
    text = "file,label\ngone.jpg,1\na.jpg,1\na.jpg,\n,2\n\na.jpg,NA\na.jpg,1,2\na.jpg,l\n" + "d.JPEG,2\n" * 4
    source = read(write(root / "bad.csv", text))
    assert labels_of(source) == ["1", "2", "2", "2", "2"]
    found = {int(problem.where.rpartition("line ")[2]): problem.what for problem in source.problems if problem.fatal}
    causes = {2: "no such file", 4: "no label", 5: "no image", 7: "missing value", 8: "3 cells", 9: "whole number"}
    assert found.keys() == causes.keys()
    assert all(causes[line] in found[line] for line in causes)


def test_a_faulty_first_entry_is_not_taken_for_a_title(root):
    assert "line 1: no such file" in problems_of(read(write(root / "first.txt", "gone.jpgg 1\n" + LIST)))[0]


@pytest.mark.parametrize(
    "text", ["image,label\n0.jpg,7\n", "image,label\n0,7\n", ",0,1\n0,0.jpg,7\n", "Set 0,\n0.jpg,7\n"]
)
def test_a_header_is_no_entry_though_an_image_has_its_name(tmp_path, text):
    write_pictures(tmp_path, ["image.jpg", "0.jpg"])
    assert entries_of(read(write(tmp_path / "a.csv", text)), tmp_path) == [("0.jpg", "7")]


def test_an_unclosed_quote_does_not_swallow_entries_silently(root):
    text = 'file,label,remark\na.jpg,1,ok\na.jpg,1,ok\na.jpg,1,"5 inch\nd.JPEG,2,ok\n'
    assert "line 4: a quotation mark" in problems_of(read(write(root / "quote.csv", text)))[0]


@pytest.mark.parametrize(
    ("text", "flag", "settled"),
    [
        ("file,colour,shape\n" + rows("{name},red,{label}"), "--label_column", {"label_column": "Shape"}),
        (rows("{name},640,{label}"), "--label_column", {"label_column": "3"}),
        (rows("{name} 10 20 30 40 {label}"), "--label_column", {"label_column": "6"}),
        ("left,right,label\n" + rows("a.jpg,{name},{label}"), "--image_column", {"image_column": "right"}),
        ("file,label,label\n" + rows("{name},0,{label}"), "--label_column", {"label_column": "3"}),
    ],
)
def test_an_ambiguous_table_names_the_flag_that_settles_it(root, text, flag, settled):
    path = write(root / "ambiguous", text)
    with pytest.raises(DataError, match=flag):
        read(path)
    assert entries_of(read(path, **settled), root) == CLEAN


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\n \n", "empty"),
        ("file,label\n", "no entries"),
        ("Dear reader,\nthis is not a list\n", "no column names an image"),
        (rows("{name} 1 0 0 1"), "--label_column"),
        (rows("{name},mask.png"), "--image_column"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", "save it as CSV"),
    ],
)
def test_other_files_are_refused_with_the_cause(root, text, cause):
    with pytest.raises(DataError, match=cause):
        read(write(root / "other", text))


def test_an_unknown_column_lists_those_there_are(root):
    with pytest.raises(DataError, match="'file', 'label'"):
        read(write(root / "known.csv", "file,label\na.jpg,1\n"), label_column="kind")


def test_a_split_column_keeps_validation_rows_out_of_training(root):
    path = write(root / "all.csv", "file,label,split\na.jpg,1,train\nd.JPEG,2,test\ncafé.png,3,Valid\na.jpg,4,train\n")
    assert labels_of(read(path)) == ["1", "4"]
    assert labels_of(read(path, split="val")) == ["3"]


def test_paths_start_from_the_root_else_from_the_folder_of_the_lists_split(tmp_path):
    write_pictures(tmp_path, ["train/1.jpg", "val/1.jpg", "elsewhere/1.jpg"])
    path = write(tmp_path / "val.txt", "1.jpg 0\n")
    assert entries_of(read(path), tmp_path) == [("val/1.jpg", "0")]
    assert entries_of(read(path, root=str(tmp_path / "elsewhere")), tmp_path) == [("elsewhere/1.jpg", "0")]
    with pytest.raises(DataError, match="--data_root"):
        read(path, root=str(tmp_path / "nowhere"))


def test_cub_files_are_joined_on_their_ids(tmp_path):
    write_pictures(tmp_path / "images", ["x/a.jpg", "x/b.jpg", "y/c.jpg"])
    write(tmp_path / "images.txt", "1 x/a.jpg\n2 x/b.jpg\n3 y/c.jpg\n")
    write(tmp_path / "image_class_labels.txt", "3 8\n1 7\n2 7\n")
    write(tmp_path / "train_test_split.txt", "1 1\n2 0\n3 1\n")
    assert entries_of(read(tmp_path), tmp_path / "images") == [("x/a.jpg", "7"), ("y/c.jpg", "8")]
    assert entries_of(read(tmp_path / "images.txt", split="val"), tmp_path / "images") == [("x/b.jpg", "7")]


def test_images_to_predict_on_come_from_a_file_folder_glob_or_list(tmp_path):
    write_pictures(tmp_path, ["in/a b.jpg", "in/deep/c.jpg"])
    write(tmp_path / "names.txt", "in/a b.jpg\nin/gone.jpg\n")
    write(tmp_path / "table.csv", "file,colour,shape\nin/deep/c.jpg,,round\n")

    def names(spec):
        return [name for name, _ in entries_of(read_pictures(str(tmp_path / spec)), tmp_path)]

    assert names("in/a b.jpg") == names("in/*.jpg") == ["in/a b.jpg"]
    assert names("in") == ["in/a b.jpg", "in/deep/c.jpg"]
    assert names("names.txt") == ["in/a b.jpg", "in/gone.jpg"]
    assert names("table.csv") == ["in/deep/c.jpg"]


@pytest.mark.parametrize(
    "result",
    ["names, np.array([3, 1])", "zip(names, [3, 1])", "dict(zip(map(Path, names), ['3', '1']))", "names, ['3', '1']"],
)
def test_a_loader_returns_paths_and_labels(root, result, capsys):
    code = (
        f"from pathlib import Path\nimport numpy as np\nnames = {NAMES[:2]}\ndef load():\n print(1)\n return {result}"
    )
    path = write(root / f"loader{len(result)}.py", code)
    assert entries_of(read(f"{path}:load"), root) == CLEAN[:2]
    assert capsys.readouterr().out == ""


def test_a_loader_is_told_its_split_and_its_faults_are_placed(root):
    code = (
        "def split(split): return ['a.jpg'], [split]\n"
        "def fails(): return 1 / 0\n"
        "def uneven(): return ['a.jpg'], [1, 2]\n"
        "def holes(): return ['a.jpg'] * 3, [1, None, float('nan')]\n"
        "def nothing(): pass\n"
    )
    path = write(root / "faulty.py", code)
    assert labels_of(read(f"{path}:split", split="val")) == ["val"]
    assert [problem.where[-7:] for problem in read(f"{path}:holes").problems] == ["entry 2", "entry 3"]
    causes = {":fails": "line 2.*ZeroDivision", ":uneven": "2 labels", ":nothing": "must return", ":x": "no function"}
    for function, cause in {**causes, "": "FILE.py:FUNCTION"}.items():
        with pytest.raises(DataError, match=cause):
            read(f"{path}{function}")


def test_empty_json_lines_are_refused_as_empty(root):
    with pytest.raises(DataError, match="the file is empty"):
        read(write(root / "empty.jsonl", "\n"))
