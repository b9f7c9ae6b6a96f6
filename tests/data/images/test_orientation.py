"""JPEGs with an EXIF turn are decoded in the graph, to the pixels that Pillow gives."""

import struct

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from sample_files import encode, pixels

from tapewright.data.images import decode as decoding
from tapewright.data.images.decode import decode, decode_window
from tapewright.data.images.orientation import UNKNOWN, jpeg_orientation
from tapewright.data.images.pillow import decode_pixels

BYTES = tf.TensorSpec([], tf.string)
PLAIN = encode(pixels(0, 37, 53))
JFIF, TABLES = PLAIN[2:20], PLAIN[20:]
XMP = b'http://ns.adobe.com/xap/1.0/\0<x tiff:Orientation="6"/>'

window_of = tf.function(
    lambda data, window: decode_window(data, lambda _: window), [BYTES, tf.TensorSpec([4], tf.int32)], autograph=False
)


def segment(marker, content):
    return struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content


def exif(turn, order=">", kind=3, gap=0, make_at=None):
    """As a camera writes it: a maker before the orientation, and a thumbnail with an orientation of its own."""

    def entry(tag, kind, count, value):
        return struct.pack(order + ("HHIHxx" if kind == 3 else "HHII"), tag, kind, count, value)

    def directory(entries, following):
        return struct.pack(order + "H", len(entries)) + b"".join(entries) + struct.pack(order + "I", following)

    own = [] if turn is None else [entry(0x0112, kind, 1, turn)]
    make, thumbnail = b"A maker\0", encode(pixels(1), orientation=3)
    end = 8 + gap + 6 + 12 * (1 + len(own))
    first = directory([entry(0x010F, 2, len(make), make_at or end), *own], end + len(make))
    second = [entry(0x0112, 3, 1, 8), entry(0x0201, 4, 1, end + len(make) + 42), entry(0x0202, 4, 1, len(thumbnail))]
    header = (b"MM\0*" if order == ">" else b"II*\0") + struct.pack(order + "I", 8 + gap) + bytes(gap)
    return segment(0xE1, b"Exif\0\0" + header + first + make + directory(second, 0) + thumbnail)


def jpeg(*segments):
    return b"\xff\xd8" + b"".join(segments) + TABLES


def layouts(turn):
    profile = segment(0xE2, b"ICC_PROFILE\0\1\1" + bytes(60_000))
    return [
        jpeg(exif(turn, ">"), profile),
        jpeg(JFIF, exif(turn, "<")),
        jpeg(JFIF, segment(0xFE, b"Exif\0\0"), profile, profile, segment(0xE1, XMP), exif(turn, ">", kind=4, gap=300)),
        jpeg(exif(turn, "<", kind=4), exif(5)) + b"a phone's trailer",
        *(encode(pixels(2, 37, 53), orientation=turn, subsampling=sampling) for sampling in (0, 1)),
        encode(pixels(3, 37, 53), orientation=turn, progressive=True),
        encode(pixels(4, 37, 53), orientation=turn, mode="L"),
    ]


@pytest.mark.parametrize("turn", range(1, 9))
def test_windows_of_turned_images_equal_pillows_without_it(turn, monkeypatch):
    monkeypatch.setattr(decoding, "decode_pixels", None)
    rng = np.random.default_rng(turn)
    for content in layouts(turn):
        assert jpeg_orientation(content) == turn
        expected = decode_pixels(content)
        size = np.array(expected.shape[:2])
        corners = rng.integers(0, size, (6, 2))
        some = np.hstack([corners, rng.integers(1, size - corners + 1)]).tolist()
        for y, x, height, width in [[0, 0, *size.tolist()], [3, 5, 1, 9], [3, 5, 9, 1], *some]:
            found = window_of(content, tf.constant([y, x, height, width]))
            np.testing.assert_array_equal(found, expected[y : y + height, x : x + width])


def test_a_turned_file_with_padding_in_place_of_its_end_marker_is_still_read():
    content = jpeg(JFIF, exif(6))[:-2] + bytes(40)
    np.testing.assert_array_equal(window_of(content, tf.constant([0, 0, 53, 37])), np.rot90(decode_pixels(PLAIN), -1))


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize(
    "content",
    [
        jpeg(segment(0xE1, XMP)),
        jpeg(exif(None)),
        jpeg(exif(6, make_at=50_000)),
        jpeg(b"\xff", exif(6)),
        jpeg(segment(0xFE, b""), TABLES[:69], exif(6)),
    ],
    ids=["xmp", "only the thumbnail's", "entry past the end", "padding", "after a table"],
)
def test_a_doubtful_orientation_is_left_to_pillow(content):
    assert jpeg_orientation(content) == UNKNOWN
    np.testing.assert_array_equal(window_of(content, tf.constant([1, 2, 30, 31])), decode_pixels(content)[1:31, 2:33])


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@settings(max_examples=150)
@given(st.sampled_from("<>"), st.lists(st.tuples(st.integers(0, 70), st.integers(0, 255)), max_size=3), st.data())
def test_damaged_exif_data_never_turns_an_image_otherwise_than_pillow(order, changes, data):
    content = bytearray(exif(6, order)[4:])
    for at, value in changes:
        content[at] = value
    file = jpeg(segment(0xE1, bytes(content[: data.draw(st.none() | st.integers(0, 70))])))
    if (turn := int(jpeg_orientation(file))) != UNKNOWN:
        np.testing.assert_array_equal(decode_pixels(file), decode_pixels(jpeg(exif(turn))))


@pytest.mark.parametrize("turn", [1, 3, 6])
def test_a_file_that_is_cut_short_fails_wherever_its_window_lies(turn):
    content = encode(pixels(0, 160, 160), orientation=turn)
    for lost in (3, 40, 400, 9000):
        for y, x in ((0, 0), (150, 150)):
            with pytest.raises(tf.errors.OpError):
                window_of(content[:-lost], tf.constant([y, x, 10, 10]))


def test_a_turned_jpeg_is_decoded_smaller_too():
    content = encode(pixels(0, 160, 240), orientation=6)
    new = decode(content, 40)
    np.testing.assert_array_equal(new, np.rot90(decode(encode(pixels(0, 160, 240)), 40), -1))
    assert new.shape == (60, 40, 3)
