"""Transparent and deep images survive decoding, and those that do not are questioned."""

import io
import re
import struct
import zlib

import numpy as np
import pytest
import runs
import tensorflow as tf
from PIL import Image

import tapewright
from tapewright.data.errors import DataError
from tapewright.data.formats.discovery import ReadOptions, read_source
from tapewright.data.images.blank import question_sample
from tapewright.data.images.decode import decode
from tapewright.data.images.pillow import Conversion, decode_pixels

RGBA = np.random.default_rng(0).integers(0, 256, (9, 11, 4), np.uint8)


def saved(image, kind, **options):
    content = io.BytesIO()
    image.save(content, kind, **options)
    return content.getvalue()


def sixteen_bit_colour_png(values):
    """Pillow cannot write one."""

    def chunk(name, body):
        return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))

    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    header = struct.pack(">IIBBBBB", values.shape[1], values.shape[0], 16, {3: 2, 4: 6}[values.shape[2]], 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def both_ways(content, conversion):
    eager = decode_pixels(content, conversion)
    np.testing.assert_array_equal(decode(tf.constant(content), conversion=conversion), eager)
    return eager


def assert_composited(content, name=""):
    top = Image.open(io.BytesIO(content)).convert("RGBA")
    for alpha in ("white", "black"):
        expected = Image.alpha_composite(Image.new("RGBA", top.size, alpha), top).convert("RGB")
        np.testing.assert_allclose(
            both_ways(content, Conversion(alpha)), np.asarray(expected, int), atol=1, err_msg=name
        )


@pytest.mark.parametrize(
    ("mode", "kind", "options"),
    [
        *((mode, "PNG", {}) for mode in ("RGBA", "LA", "P", "RGB")),
        ("RGB", "PNG", {"transparency": tuple(RGBA[0, 0, :3].tolist())}),
        ("RGBA", "WEBP", {"lossless": True}),
        ("RGBA", "TIFF", {}),
        ("P", "GIF", {"transparency": 0}),
    ],
)
def test_what_is_transparent_shows_the_background(mode, kind, options):
    assert_composited(saved(Image.fromarray(RGBA).convert(mode), kind, **options))


def test_real_transparent_images_show_the_background(shared_data):
    names = ("png/basn4a08.png", "png/basn6a16.png", "png/tbbn3p08.png", "png/tbrn2c08.png", "gif/transparent.gif")
    for name in (*names, "webp/transparent.webp"):
        assert_composited((shared_data / "image_formats" / name).read_bytes(), name)


@pytest.mark.parametrize(
    ("encode", "values", "ends"),
    [
        (lambda v: saved(Image.fromarray(v), "PNG"), np.array([[0, 100, 1100, 4095]], np.uint16), (100, 2100)),
        (lambda v: saved(Image.fromarray(v), "TIFF"), np.array([[-1000, 0, 50, 3000]], np.int32), (-160, 240)),
        (lambda v: saved(Image.fromarray(v), "TIFF"), np.array([[-3.5, 0.25, 7, np.nan]], np.float32), (-1, 9)),
        (sixteen_bit_colour_png, np.arange(24).reshape(2, 4, 3) * 170, (0, 4095)),
    ],
)
def test_a_range_is_stretched_to_bytes(encode, values, ends):
    expected = np.nan_to_num(np.interp(values, ends, (0, 255))).round()
    found = both_ways(encode(values), Conversion("white", ends))
    np.testing.assert_array_equal(found, np.broadcast_to(np.atleast_3d(expected), found.shape))


def test_a_range_leaves_bytes_alone_and_values_outside_the_usual_one_name_it():
    content = saved(Image.fromarray(RGBA[..., :3]), "PNG")
    np.testing.assert_array_equal(both_ways(content, Conversion(pixel_range=(0, 9))), RGBA[..., :3])
    with pytest.raises(DataError, match=r"--pixel_range=-40,85\.5"):
        decode_pixels(saved(Image.fromarray(np.array([[-40, 85.5]], np.float32)), "TIFF"))


def chalk(rng):
    return saved(
        Image.fromarray(np.dstack([np.full((12, 12, 3), 255), rng.integers(0, 256, (12, 12))]).astype("u1")), "PNG"
    )


def fourteen_bits(rng):
    return saved(Image.fromarray(rng.integers(500, 16000, (12, 12), np.uint16)), "TIFF")


def ten_bit_colour(rng):
    return sixteen_bit_colour_png(rng.integers(0, 1024, (12, 12, 3)))


@pytest.mark.parametrize("make", [chalk, fourteen_bits, pytest.param(ten_bit_colour, marks=pytest.mark.slow)])
def test_images_that_a_setting_hides_are_refused_and_the_default_shows_them(make, tmp_path):
    rng = np.random.default_rng(0)
    for number in range(8):
        (tmp_path / "data" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / "ab"[number % 2] / f"{number}.png").write_bytes(make(rng))
    data = {"train_data": tmp_path / "data", "val_fraction": 0}
    assert tapewright.check(**data).problems == []
    data |= {"alpha": "white", "pixel_range": "full"}
    (problem,) = tapewright.check(**data).problems
    assert problem["what"].startswith("8 of 8 images come out") and problem["fatal"]
    name, value = re.search(r"--(alpha|pixel_range)=(\S+?)\.? ", problem["what"]).groups()
    assert tapewright.check(**data | {name: value}).problems == []
    with pytest.raises(tapewright.UsageError, match="--accept=blank"):
        tapewright.train(model_dir=tmp_path / "run", **data)


@pytest.mark.slow
def test_arrays_packs_caches_and_prediction_convert_as_files_do(tmp_path):
    ink = np.zeros((6, 8, 8, 4), np.uint8)
    ink[..., 3] = np.random.default_rng(0).integers(0, 256, (6, 8, 8))
    np.savez(tmp_path / "ink.npz", x=ink, y=np.arange(6) % 2)
    np.savez(tmp_path / "deep.npz", x=ink[..., 3].astype(np.int16) * 4 - 100, y=np.arange(6) % 2)
    on_white = read_source(str(tmp_path / "ink.npz"), ReadOptions(alpha="white")).images.pixels
    stretched = read_source(str(tmp_path / "deep.npz"), ReadOptions(pixel_range=(-100, 920))).images.pixels
    np.testing.assert_array_equal([255 - on_white[..., 0], stretched[..., 0]], [ink[..., 3]] * 2)

    for number, image in enumerate(ink):
        (tmp_path / "data" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / "data" / "ab"[number % 2] / f"{number}.png")
    tapewright.pack(train_data=tmp_path / "data", output=tmp_path / "pack", resize=6)
    assert decode_pixels(read_source(str(tmp_path / "pack")).images.read(0)).mean() > 80
    data = {"train_data": tmp_path / "data", "val_data": tmp_path / "data", "cache": tmp_path / "cache", "train_for": 1}
    data["accept"] = "blank,overlap"
    losses = [runs.train(tmp_path / alpha, **data, alpha=alpha).val["loss"] for alpha in ("white", "black")]
    assert losses[0] != losses[1]

    def scores(**more):
        found = tapewright.predict(model_dir=tmp_path / "white", input=tmp_path / "data", trust_code=True, **more)
        return len({line["score"] for line in found.predictions})

    assert (scores(), scores(alpha="black", accept="blank")) == (6, 1)
    with pytest.raises(tapewright.UsageError, match="--alpha=white shows it"):
        scores(alpha="black")


def test_the_range_that_is_advised_for_a_few_dark_images_clips_no_other(tmp_path):
    (tmp_path / "a").mkdir()
    for index, top in enumerate([200, 200, *[1000] * 10]):
        Image.fromarray(np.uint16([[100, top]])).save(tmp_path / "a" / f"{index}.png")
    (note,) = question_sample(read_source(str(tmp_path)), Conversion(pixel_range=(0, 1023)))
    assert note.what.startswith("2 of 12 images") and note.what.endswith("--pixel_range=100,1000")
