"""Input beyond a limit is refused from its header or its size. The large files here are sparse."""

import struct
import tracemalloc
import zlib

import pytest
import tensorflow as tf
from sample_files import encode, pixels, problems_of, read, write, write_records

from tapewright.data import limits, record_files
from tapewright.data.decode import decode, decode_pixels
from tapewright.data.errors import DataError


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


def test_too_large_a_picture_file(tmp_path):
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
    write(shard, shard.read_bytes() + length + struct.pack("<I", record_files._checksum(length)))
    (problem,) = problems_of(read(grow(shard, shard.stat().st_size + limits.MAX_RECORD_BYTES + 5)))
    assert "record 2" in problem and "over the limit" in problem


def test_an_idx_header_that_promises_too_much(tmp_path):
    with pytest.raises(DataError, match="over the limit"):
        read(write(tmp_path / "images", b"\0\0\x08\x03" + struct.pack(">3I", 2**20, 2**10, 2**10)))


def test_xml_entities(tmp_path):
    path = write(tmp_path / "a.xml", '<!DOCTYPE a [<!ENTITY x "y">]><annotation>&x;</annotation>')
    assert "entities are not read" in problems_of(read(path))[0]
