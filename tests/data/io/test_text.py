import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sample_files import labels_of, read, write, write_pictures

import tapewright
from tapewright.data.errors import DataError
from tapewright.data.io.text import read_text

WESTERN = ["é", "à", "Ñu", "größe", "œuf", "°", "“big”", "€5", "µm", "ÀÉÎ", "cat"]
OTHERS = ["кошка", "猫", "🐱", "→", "ก"]


@settings(max_examples=100)
@given(st.data(), st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"]), st.sampled_from(["", "\n"]))
def test_the_shortest_files_read_back(tmp_path_factory, data, encoding, end):
    words = st.sampled_from(WESTERN + OTHERS * (encoding != "cp1252"))
    text = "\n".join(data.draw(st.lists(words, min_size=1, max_size=4))) + end
    assert read_text(write(tmp_path_factory.getbasetemp() / "short.txt", text.encode(encoding))) == text


def test_one_accent_at_the_end_of_a_long_file(tmp_path):
    text = "a.jpg cat\n" * 50_000 + "a.jpg café\n"
    for encoding in ("utf-8", "cp1252"):
        assert read_text(write(tmp_path / "long.txt", text.encode(encoding))) == text


@pytest.mark.parametrize(
    ("encoding", "named"),
    [("utf-8-sig", []), ("utf-16", ["utf-16le"]), ("cp1252", ["cp1252"])],
)
def test_any_encoding_but_utf_8_is_named(tmp_path, encoding, named):
    write_pictures(tmp_path, ["a.jpg"])
    notes = read(write(tmp_path / "list.txt", "a.jpg café\n".encode(encoding))).notes
    assert [note.split("read as ")[1].split(";")[0] for note in notes if "not UTF-8" in note] == named


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_without_a_mark_is_refused_until_it_is_named(tmp_path, encoding):
    write_pictures(tmp_path, ["a.jpg"])
    path = write(tmp_path / "a.txt", "a.jpg кошка\n".encode(encoding))
    with pytest.raises(DataError, match=f"--encoding=.*{encoding}"):
        read(path)
    assert labels_of(read(path, encoding=encoding)) == ["кошка"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_empty_file_is_empty_text(tmp_path, encoding, caplog):
    assert read_text(write(tmp_path / "a.txt", "".encode(encoding))) == "" and not caplog.records


@pytest.mark.parametrize(
    ("encoding", "damage"),
    [("utf-8-sig", b"caf\xe9\n"), ("utf-8-sig", b"\xe7\x8c"), ("utf-16", b"c"), ("utf-32", b"\xff" * 4)],
)
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_damage_in_a_file_that_states_its_encoding_is_refused_by_line(tmp_path, encoding, damage, end):
    with pytest.raises(DataError, match=rf"a\.txt, line 3001: the text is marked as {encoding.removesuffix('-sig')}"):
        read_text(write(tmp_path / "a.txt", (f"a.jpg é{end}" * 3000).encode(encoding) + damage))


@pytest.mark.parametrize("encoding", ["iso2022_jp", "iso2022_kr", "utf_16_be"])
def test_a_named_encoding_is_used_though_its_bytes_pass_for_ascii(tmp_path, encoding):
    write_pictures(tmp_path, ["a.jpg"])
    for written in (encoding, "ascii", "utf-8", "utf-16"):
        label = "cat" if written == "ascii" else "山"
        path = write(tmp_path / "list.txt", ("a.jpg dog\n" * 300 + f"a.jpg {label}\n").encode(written))
        assert labels_of(read(path, encoding=encoding))[-1] == label


@pytest.mark.parametrize(
    ("encoding", "label"),
    [
        *(("cp1250", "żółw"), ("cp1250", "łoś"), ("cp1251", "ёж"), ("koi8_r", "кошка"), ("cp1253", "γάτα")),
        *(("shift_jis", "ねこ"), ("shift_jis", "猫"), ("gbk", "狗"), ("big5", "貓咪"), ("euc_kr", "개")),
        *(("cp1255", "חתול"), ("cp874", "แมว"), ("mac_roman", "café"), ("cp850", "café")),
    ],
)
def test_another_code_page_is_read_once_it_is_named(tmp_path, encoding, label):
    write_pictures(tmp_path, ["a.jpg"])
    path = write(tmp_path / "list.txt", f"a.jpg {label}\n".encode(encoding))
    [refusal] = read(path).problems
    assert refusal.check == "spelling" and "--encoding" in refusal.what
    assert (labels_of(source := read(path, encoding=encoding)), source.problems) == ([label], ())
    assert labels_of(read(write(path, f"a.jpg {label}\n"), encoding=encoding)) == [label]


def test_western_labels_pass_unless_they_were_encoded_twice(tmp_path):
    write_pictures(tmp_path, ["a.jpg"])
    labels = [
        *WESTERN[:-2],
        "ação",
        "pää",
        "cœur",
        "l\u2019été",
        "20 °C",
        "cm³",
        "¿qué?",
        "ÄPFEL",
        "Süßigkeit",
        "créée",
    ]
    text = "".join(f"a.jpg,{label}\n" for label in labels)
    assert read(write(tmp_path / "a.csv", text.encode("cp1252"))).problems == ()
    assert "'cafÃ©'" in read(write(tmp_path / "a.csv", "a.jpg,cafÃ©")).problems[0].what


def test_the_flag_reaches_the_labels_and_the_names(tmp_path):
    write_pictures(tmp_path, ["a.jpg", "b.jpg"])
    path = write(tmp_path / "list.txt", "a.jpg ёж\nb.jpg уж\n".encode("cp1251"))
    names = write(tmp_path / "names.txt", "уж змея\nёж ёжик\n".encode("cp1251"))
    result = tapewright.check(train_data=path, class_names=names, encoding="Windows-1251", val_fraction=0)
    assert result.train["classes"] == {"змея": 1, "ёжик": 1}
    with pytest.raises(tapewright.UsageError, match=r"names\.txt: labels such as .* --encoding"):
        tapewright.check(train_data=write(path, "a.jpg 0\nb.jpg 1"), class_names=write(names, "猫\n狗".encode("gbk")))
    with pytest.raises(DataError, match="line 1: the text is neither Unicode nor --encoding=euc_kr"):
        read(write(path, b"a.jpg \xff\n"), encoding="euc_kr")
    with pytest.raises(tapewright.UsageError, match="an encoding's name"):
        tapewright.Config(encoding="zlib")
