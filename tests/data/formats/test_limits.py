"""Input beyond a limit is refused from its header or its size. The large files here are sparse."""

import gzip
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
import tensorflow as tf
from sample_files import encode, pixels, problems_of, read, write, write_records

from tapewright.data import limits
from tapewright.data.errors import DataError
from tapewright.data.formats.documents import read_yaml
from tapewright.data.images.decode import decode
from tapewright.data.images.pillow import decode_pixels
from tapewright.data.io import files
from tapewright.data.io.framing import masked_crc


@pytest.fixture(autouse=True)
def little_memory():
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 32 * 2**20


def grow(path, size):
    with open(path, "r+b") as file:
        file.truncate(size)
    return path


def huge_png():
    content = encode(pixels(), "PNG")
    header = b"IHDR" + struct.pack(">II", 14_000, 14_000) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


def huge_jpeg():
    return encode(pixels(0, 12, 16)).replace(struct.pack(">BHH", 8, 12, 16), struct.pack(">BHH", 8, 14_000, 14_000))


@pytest.mark.parametrize("make", [huge_png, huge_jpeg])
def test_too_many_pixels(make):
    with pytest.raises(DataError, match="over the limit of 175,000,000 pixels"):
        decode_pixels(make())
    with pytest.raises(tf.errors.OpError):
        decode(tf.constant(make()))


def test_too_large_an_image_file(tmp_path):
    images = read(grow(write(tmp_path / "a.jpg", encode(pixels())), limits.MAX_IMAGE_BYTES + 1)).images
    with pytest.raises(DataError, match="over the limit"):
        images.read(0)
    with pytest.raises(tf.errors.OpError):
        images.reader()(tf.constant(0, tf.int64))


def test_too_long_a_line(tmp_path):
    with pytest.raises(DataError, match="line 2: over the limit"):
        read(write(tmp_path / "list.txt", "a.jpg 1\n" + "b" * 2 * limits.MAX_LINE_CHARACTERS))


def test_too_large_an_annotation_file(tmp_path):
    with pytest.raises(DataError, match="over the limit"):
        read(grow(write(tmp_path / "a.json", '{"images": ['), limits.MAX_ANNOTATION_BYTES + 1))


def test_too_large_a_record(tmp_path):
    shard = write_records(tmp_path / "a", [{"image": encode(pixels()), "label": 1}])
    length = struct.pack("<Q", limits.MAX_RECORD_BYTES + 1)
    write(shard, shard.read_bytes() + length + struct.pack("<I", masked_crc(length)))
    (problem,) = problems_of(read(grow(shard, shard.stat().st_size + limits.MAX_RECORD_BYTES + 5)))
    assert "record 2" in problem and "over the limit" in problem


def test_an_idx_header_that_promises_too_much(tmp_path):
    with pytest.raises(DataError, match="over the limit"):
        read(write(tmp_path / "images", b"\0\0\x08\x03" + struct.pack(">3I", 2**20, 2**10, 2**10)))


def test_xml_entities(tmp_path):
    path = write(tmp_path / "a.xml", '<!DOCTYPE a [<!ENTITY x "y">]><annotation>&x;</annotation>')
    assert "entities are not read" in problems_of(read(path))[0]


@pytest.mark.parametrize(
    "text",
    [
        "a0: &a0 {x: y}\n" + "".join(f"a{n + 1}: &a{n + 1} {{x: *a{n}, y: *a{n}}}\n" for n in range(40)),
        f"a: &a {'x' * 20_000}\nb: [{'*a,' * 1000}]\n",
        "a: " + "[" * 200,
    ],
    ids=["doubling", "long text", "deep"],
)
def test_yaml_that_stands_for_far_more_than_it_holds(tmp_path, text):
    path = write(tmp_path / "data.yaml", "names: [a]\ntrain: a\n" + text)
    for spec in (path, tmp_path):
        with pytest.raises(DataError, match="over the limit"):
            read(spec)


def test_an_ordinary_alias_is_read(tmp_path):
    assert read_yaml(write(tmp_path / "a.yaml", "train: &both [a]\nval: *both\n")) == {"train": ["a"], "val": ["a"]}


def test_deep_json(tmp_path):
    for name, cause in (("a.json", "over the limit"), ("a.jsonl", "not a JSON object")):
        with pytest.raises(DataError, match=cause):
            read(write(tmp_path / name, '{"images":' + "[" * 100_000))


def test_arrays_that_inflate_too_far(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FREELY_INFLATED_BYTES", 2**20)
    blank = np.zeros((8, 512, 512), np.uint8)
    np.savez_compressed(tmp_path / "a.npz", images=blank)
    write(tmp_path / "images.gz", gzip.compress(b"\0\0\x08\x03" + struct.pack(">3I", *blank.shape) + blank.tobytes()))
    for path in tmp_path.iterdir():
        with pytest.raises(DataError, match="over the limit of 200 times"):
            read(path)


def test_links_that_multiply_a_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_FOLDER_VISITS", 20)
    for level in range(25):
        (tmp_path / str(level)).mkdir()
        for name in "ab":
            (tmp_path / str(level) / name).symlink_to(tmp_path / str(level + 1))
    with pytest.raises(DataError, match="over the limit"):
        read(tmp_path / "0")


def test_a_shard_that_inflates_too_far(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FREELY_INFLATED_BYTES", 2**20)
    with pytest.raises(DataError, match="over the limit of 200 times"):
        read(write_records(tmp_path / "a", [{"image": bytes(2**21), "label": 1}], "GZIP"))
