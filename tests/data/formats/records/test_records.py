import gzip
import hashlib
import os
import shutil
from pathlib import Path

import google_crc32c
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from sample_files import boxes_of, encode, labels_of, pixels, problems_of, read, write, write_records

from tapewright.assembly.datasets.format_1 import identity
from tapewright.data.errors import DataError
from tapewright.data.formats.options import ReadOptions
from tapewright.data.formats.records import container, index
from tapewright.data.formats.records.tfrecord import read_tfrecords

PICTURES = [encode(pixels(seed)) for seed in range(6)]
ROWS = [{"image/encoded": picture, "image/class/label": at % 3} for at, picture in enumerate(PICTURES)]


def contents(source):
    return [source.images.read(image) for image in source.image_ids]


def traced(source):
    reader = source.images.reader()
    return list(tf.data.Dataset.from_tensor_slices(source.image_ids).map(reader, 2).as_numpy_iterator())


@given(
    st.lists(st.tuples(st.binary(max_size=3000), st.integers(-(2**40), 2**40)), min_size=1, max_size=12),
    st.sampled_from(["", "GZIP", "ZLIB"]),
    st.sampled_from([("image/encoded", "image/class/label"), ("image", "label"), ("jpeg", "target")]),
)
def test_whatever_tensorflow_writes_reads_back(tmp_path_factory, rows, compression, keys):
    rows = [(b"\xff\xd8\xff" + tail, label) for tail, label in rows]
    path = tmp_path_factory.mktemp("records") / "data"
    source = read(write_records(path, [dict(zip(keys, row, strict=True)) for row in rows], compression))
    assert list(zip(contents(source), map(int, labels_of(source)), strict=True)) == rows
    assert problems_of(source) == []


@given(st.data(), st.sampled_from(["", "GZIP"]), st.booleans())
def test_damage_anywhere_is_reported_and_misreads_nothing(tmp_path_factory, data, compression, cut):
    folder = tmp_path_factory.mktemp("damaged")
    write_records(folder / "part-0", ROWS[:1], compression)
    shard = write_records(folder / "part-1", ROWS[1:], compression)
    content = bytearray(shard.read_bytes())
    at = data.draw(st.integers(10 if compression else 0, len(content) - 1))
    content[at] ^= 0x10
    shard.write_bytes(content[: at or 1] if cut else content)
    source = read(folder)
    assert set(contents(source)) <= set(PICTURES)
    assert problems_of(source)[0].startswith(f"{shard}, record ")
    if not (compression or cut):
        assert len(source) == 5


def test_a_damaged_record_is_named_and_the_rest_are_kept(tmp_path):
    shard = write_records(tmp_path / "a.tfrecord", ROWS)
    shard.write_bytes(shard.read_bytes().replace(PICTURES[2], PICTURES[2][::-1]))
    source = read(shard)
    assert contents(source) == PICTURES[:2] + PICTURES[3:]
    assert problems_of(source) == [f"{shard}, record 3: the record is damaged: its checksum does not match"]
    assert source.where(2) == f"{shard}, record 4"


def test_traced_reads_equal_eager_ones_in_any_order(tmp_path):
    rows = [{"image": image + b"\0\0", "label": 0} for image in PICTURES]
    source = read(write_records(tmp_path / "a", rows)).take(np.array([4, 0, 4, 2]))
    assert traced(source) == contents(source) == [rows[at]["image"] for at in (4, 0, 4, 2)]
    assert source.images.reader()(tf.constant(1, tf.int64)).numpy() == rows[1]["image"]


def test_a_shard_rewritten_while_in_use_fails_rather_than_misreads(tmp_path):
    source = read(write_records(tmp_path / "a", ROWS))
    stamp = source.images.stamp()
    write_records(tmp_path / "a", ROWS[::-1])
    with pytest.raises(DataError, match="rewritten"):
        source.images.read(0)
    with pytest.raises(tf.errors.OpError):
        traced(source)
    assert read(tmp_path / "a").images.stamp() != stamp
    assert contents(read(tmp_path / "a")) == PICTURES[::-1]


@pytest.mark.parametrize("change", ["cut", "emptied", "removed", "pixel", "footer", "other pixels"])
def test_a_shard_that_changes_in_use_fails_in_the_graph_and_is_explained(tmp_path, change):
    images = [pixels(seed, 16, 16) for seed in range(2)]
    shard = write_records(tmp_path / "a", [{"image": image.tobytes(), "label": 0} for image in images])
    source, content = read(shard), shard.read_bytes()
    reader, last = source.images.reader(), tf.constant(1, tf.int64)
    np.testing.assert_array_equal(reader(last), images[1])
    if change == "removed":
        shard.unlink()
    elif change == "other pixels":  # Sound records, of the same lengths.
        write_records(shard, [{"image": image[::-1].tobytes(), "label": 0} for image in images])
    else:
        at = -1 if change == "footer" else -300
        flipped = content[:at] + bytes([content[at] ^ 1]) + content[at:][1:]
        shard.write_bytes({"cut": content[:-9], "emptied": b""}.get(change, flipped))
    with pytest.raises(tf.errors.OpError):
        reader(last)
    with pytest.raises(tf.errors.OpError):
        traced(source)
    with pytest.raises(DataError, match="No such file" if change == "removed" else "damaged, or the shard was rewr"):
        source.images.read(1)


def test_shards_may_have_any_name_and_hold_no_descriptor(tmp_path, monkeypatch):
    (tmp_path / "real" / "deep").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "real" / "deep")
    monkeypatch.chdir(tmp_path)
    names = ["gs:/a", "b[1]*?%20 é", os.fsdecode(b"c\xff"), "link/../d", *(f"many/{at}" for at in range(20))]
    for at, name in enumerate(names):
        write(Path(name), write_records(tmp_path / "made", [ROWS[at % 6]]).read_bytes())
    source = read_tfrecords(list(map(Path, names)), ReadOptions())
    assert traced(source) == [PICTURES[at % 6] for at in range(len(names))]
    assert not [link for link in Path("/proc/self/fd").iterdir() if link.resolve().is_relative_to(tmp_path)]


def test_format_1_knows_records_by_their_lengths_and_checksums(tmp_path):
    lengths, checksums = (np.array(list(map(fact, PICTURES)), "<u4") for fact in (len, google_crc32c.value))
    expected = hashlib.sha256(lengths.tobytes() + checksums.tobytes()).hexdigest()
    whole = hashlib.sha256(expected.encode() + np.array([*range(6), 0, 1, 2, 0, 1, 2], "<i8").tobytes()).hexdigest()
    assert identity(read(write_records(tmp_path / "a", ROWS)), {}) == {"examples": 6, "digest": whole[:32]}


def test_a_second_start_neither_inflates_nor_scans(tmp_path, monkeypatch):
    shard = write_records(tmp_path / "a.gz", ROWS, "GZIP")
    read(shard)
    monkeypatch.setattr(index, "read_records", None)
    monkeypatch.setattr(container, "_inflate", None)
    source = read(shard)
    assert (source.images.read(5), labels_of(source)) == (PICTURES[5], list("012012"))


def test_a_damaged_or_unwritable_cache_costs_only_time(tmp_path, monkeypatch):
    shard = write_records(tmp_path / "a", ROWS)
    monkeypatch.setenv("TAPEWRIGHT_CACHE", str(tmp_path / "cache"))
    read(shard)
    (cached,) = (tmp_path / "cache").rglob("*.npz")
    cached.write_bytes(cached.read_bytes()[:200])
    assert contents(read(shard)) == PICTURES
    monkeypatch.setenv("TAPEWRIGHT_CACHE", str(shard))
    assert contents(read(shard)) == PICTURES
    with pytest.raises(DataError, match="TAPEWRIGHT_CACHE"):
        read(write_records(tmp_path / "b", ROWS, "GZIP"))


def test_identity_survives_a_copy_and_compression_but_not_a_change(tmp_path):
    plain = write_records(tmp_path / "a", ROWS).read_bytes()
    joined = write(tmp_path / "b", gzip.compress(plain[:999]) + gzip.compress(plain[999:]))
    identities = [read(path).images.stamp() for path in (tmp_path / "a", joined)]
    assert identities[0] == identities[1] != read(write_records(tmp_path / "c", ROWS[::-1])).images.stamp()
    assert problems_of(read(joined)) == []


@pytest.mark.parametrize(("shape", "stated"), [((9, 9, 3), False), ((28, 28, 1), False), ((4, 9, 3), True)])
def test_raw_images_take_their_size_from_the_bytes_and_angles_keep_their_sign(tmp_path, shape, stated):
    arrays = np.random.default_rng(0).integers(0, 256, (3, *shape), np.uint8)
    size = {"height": shape[0], "width": shape[1]} if stated else {}
    rows = [
        {"image": array.tobytes(), "label": angle} | size for array, angle in zip(arrays, (-90, 0, 359), strict=True)
    ]
    source = read(write_records(tmp_path / "raw", [*rows, {"image": b"short", "label": 1}]))
    assert (source.images.encoded, labels_of(source)) == (False, ["-90", "0", "359"])
    np.testing.assert_array_equal(contents(source), arrays)
    np.testing.assert_array_equal(traced(source), arrays)
    assert "record 4: its bytes do not make a raw image" in problems_of(source)[0]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"image": np.random.default_rng(0).random(784, np.float32).tobytes()}, "floats"),
        ({"image": bytes(1000)}, "1,000 bytes"),
        ({"pixels": [0.5] * 784}, "784 numbers"),
        ({"left": PICTURES[0], "right": PICTURES[1]}, "--image_column"),
        ({"image": PICTURES[0], "label": [3, 5]}, "--label_column"),
        ({"image": PICTURES[0], "ymin": 1.0, "xmin": 1.0, "ymax": 9.0, "xmax": 9.0}, "not fractions"),
    ],
)
def test_records_that_could_be_misread_are_refused(tmp_path, row, cause):
    with pytest.raises(DataError, match=f"record 1: .*{cause}"):
        read(write_records(tmp_path / "a", [row]))


def test_flags_choose_the_features(tmp_path):
    shard = write_records(tmp_path / "a", [{"left": PICTURES[0], "right": PICTURES[1], "label": 1, "coarse": "cat"}])
    source = read(shard, image_column="right", label_column="coarse")
    assert (contents(source), labels_of(source)) == ([PICTURES[1]], ["cat"])
    with pytest.raises(DataError, match=r"'fine'.*'coarse'"):
        read(shard, image_column="right", label_column="fine")


def test_a_record_without_its_label_is_a_problem(tmp_path):
    source = read(write_records(tmp_path / "a", [ROWS[1], {"image/encoded": PICTURES[0]}]))
    assert (labels_of(source), problems_of(source)) == (["1"], [f"{tmp_path / 'a'}, record 2: the record has no label"])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.txt", "zebra\nant\nmole\n"),
        ("labels.txt", "2:mole\n0:zebra\n1:ant\n"),
        ("label_map.pbtxt", "item { id: 0 name: 'zebra' }\nitem { name: 'ant'\n id: 1 }\nitem { id: 2 name: 'mole' }"),
    ],
)
def test_a_file_beside_the_shards_names_the_classes(tmp_path, name, text):
    write(tmp_path / name, text)
    source = read(write_records(tmp_path / "a.tfrecord", ROWS[::-1]))
    assert (source.label_names, source.ordered) == (("zebra", "ant", "mole"), True)
    assert labels_of(source)[:3] == ["mole", "ant", "zebra"]


def test_text_features_name_the_classes_only_if_they_tell_them_apart(tmp_path):
    def classes(names):
        rows = [row | {"image/class/text": name} for row, name in zip(ROWS, names, strict=False)]
        return read(write_records(tmp_path / names[-1], rows)).label_names

    assert classes(["crane", "ant", "mole"]) == ("crane", "ant", "mole")
    assert classes(["crane", "ant", "crane"]) == ("0", "1", "2")


def test_a_folder_gives_the_shards_of_one_split(tmp_path):
    write_records(tmp_path / "train-00000-of-00002", ROWS[:2])
    write_records(tmp_path / "train-00001-of-00002", ROWS[2:5], "GZIP")
    write_records(tmp_path / "validation-00000-of-00001", ROWS[5:])
    write(tmp_path / "train-notes.txt", "made on Monday")
    shutil.copy(tmp_path / "train-00000-of-00002", tmp_path / "._train-00000-of-00002")
    assert contents(read(tmp_path)) == contents(read(tmp_path / "train-*")) == PICTURES[:5]
    assert contents(read(tmp_path, split="val")) == PICTURES[5:]
    assert "only 1 of the 2 shards" in problems_of(read(tmp_path / "train-00000*"))[0]


def test_object_detection_records(tmp_path):
    sides = {"ymin": [0.25, 0.0], "xmin": [0.5, 0.0], "ymax": [0.5, 1.0], "xmax": [1.0, 0.25]}
    row = {f"image/object/bbox/{side}": values for side, values in sides.items()}
    row |= {
        "image/object/class/label": [2, 1],
        "image/object/class/text": ["ant", "bee"],
        "image/object/is_crowd": [0, 1],
    }
    source = read(write_records(tmp_path / "a", [row | {"image/encoded": PICTURES[0]}, {"image/encoded": PICTURES[1]}]))
    assert boxes_of(source) == [[(8, 3, 16, 6, "ant", False), (0, 0, 4, 12, "bee", True)], []]
    assert (source.label_names, source.sizes.tolist()) == (("bee", "ant"), [[12, 16]] * 2)


def test_faceboxes_records_are_clipped_and_may_be_empty(tmp_path):
    rows = [
        {"image": PICTURES[0], "filename": "a.jpg", "ymin": [], "xmin": [], "ymax": [], "xmax": []},
        {"image": PICTURES[1], "filename": "b.jpg", "ymin": -0.1, "xmin": 0.5, "ymax": 0.5, "xmax": 1.2},
    ]
    write_records(tmp_path / "shard-0000.tfrecords", rows)
    assert boxes_of(read(tmp_path)) == [[], [(8, 0, 16, 6, "face", False)]]
