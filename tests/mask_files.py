"""Writes masks in the ways that people save them, and reads them back with their images."""

import io

import numpy as np
import tensorflow as tf
from PIL import Image
from sample_files import encode, write

from tapewright.data.images.pairs import with_masks
from tapewright.data.images.stores import FileImages
from tapewright.data.source import Source

SIZE = (32, 48)
COLOURS = np.uint8([(60, 16, 152), (226, 169, 41), (255, 255, 255)])


def classes(number=0, count=3):
    """Returns a mask of 0, with a rectangle for each further class."""
    mask = np.zeros(SIZE, np.uint8)
    for label in range(1, count):
        mask[12 * label - 10 + number % 5 :][:9, 3 + 5 * (number % 4) :][:, : 12 + 4 * label] = label
    return mask


def saved(values, kind="PNG", palette=None, **settings):
    image = Image.fromarray(values)
    if palette is not None:
        image.putpalette(np.asarray(palette, np.uint8).tobytes())
    image.save(file := io.BytesIO(), kind, **settings)
    return file.getvalue()


def paired(folder, masks, images=None, **options):
    """Writes the masks' bytes and images, and returns their source. By default an image shows `classes`, as greys."""
    images = images or [encode(100 * classes(number), "PNG") for number in range(len(masks))]
    pictures, stored = (
        FileImages([str(write(folder / name / f"{at}.png", content)) for at, content in enumerate(contents)])
        for name, contents in (("images", images), ("masks", masks))
    )
    return with_masks(Source("pairs", pictures, np.arange(len(masks))), stored, **options)


def part_of(stream, count):
    return next(stream.parts(tf.data.Dataset.range(count).batch(count, drop_remainder=True)).as_numpy_iterator())
