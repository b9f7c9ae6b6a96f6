"""Draws polygons and run lengths as masks, by the COCO library's rules, and keeps them in memory as PNG files."""

import io
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf
from faster_coco_eval.core import mask as coco
from PIL import Image

from ...errors import DataError, Problem
from ...fingerprint import Fingerprint, digest, hashes
from ...images.pillow import upright_size
from ...labels import tidy_label, whole_number
from ...limits import MAX_PIXELS
from ...source import Source
from ..detection.annotations import drawn_size, find_images
from ..options import ReadOptions
from ..parsed import AnnotatedPicture, Annotations, Findings, Runs
from .sources import source_of_masks, source_of_paths

BACKGROUND = "background"
_BACKGROUND_NAMES = (BACKGROUND, "_background_", "__background__")
_MOST_OUTSIDE = 10  # In sides of the image. The library's memory grows with a polygon's perimeter.
_MOST_ID = 2**16 - 2
Areas = list[tuple[int, str]]  # Each shape's pixels, and its place.


def polygon_runs(polygons: Sequence[Any], size: tuple[int, int]) -> Runs:
    """Returns the union of polygons, each x, y, x, y and so on in pixels. One of fewer than 3 points covers nothing."""
    try:
        points = [np.array(polygon, np.float64).reshape(-1, 2) for polygon in polygons]
    except (ValueError, TypeError):
        raise DataError("a polygon is not a list of numbers, two for each point") from None
    if not all((np.abs(each) <= _MOST_OUTSIDE * max(size)).all() for each in points):
        raise DataError("a polygon has a point that is missing, or far outside the image")
    flat = [each.ravel().tolist() for each in points if len(each) > 2]
    return coco.merge(coco.frPyObjects(flat, *size)) if flat else counted_runs([size[0] * size[1]], size)


def counted_runs(counts: Sequence[int], size: tuple[int, int]) -> Runs:
    """Returns the runs of these lengths, which go down the columns and alternate, from one of background."""
    if min(counts, default=0) < 0 or sum(counts) != size[0] * size[1]:
        raise DataError(f"the runs cover {sum(counts):,} pixels, and the image has {size[1]}×{size[0]}")
    return coco.frPyObjects([{"size": list(size), "counts": list(counts)}], *size)[0]


def pixel_runs(pixels: np.ndarray) -> Runs:
    return coco.encode(np.asfortranarray(pixels, np.uint8))


def pixels_of(runs: Runs) -> np.ndarray:
    """Returns the bool [height, width] that the runs cover."""
    try:
        return coco.decode(runs).astype(bool)
    except (ValueError, RuntimeError, TypeError) as error:
        raise DataError(f"its runs cannot be read: {error}") from None


def source_of_shapes(
    format_name: str, parts: Sequence[Annotations], options: ReadOptions, *, in_order: bool = False
) -> Source:
    """Finds the images, and draws their shapes: smaller ones over larger ones, or later over earlier if `in_order`."""
    found = Findings.joined(parts)
    entries: dict[str, list[AnnotatedPicture]] = {}
    for path, picture, _ in find_images(parts, options, found):
        entries.setdefault(path, []).append(picture)
    if options.files_only:
        return source_of_paths(format_name, list(entries), found)
    used = {shape.label for part in parts for picture in part.pictures for shape in picture.shapes if shape.label}
    stated = {name: key for part in parts for name, key in part.categories.items()}
    ids = _ids_of([*(name for part in parts for name in part.classes), *sorted(used)], stated)
    void = 255 if max(ids.values()) < 255 else _MOST_ID + 1
    values: dict[str | None, int] = dict([(None, void), *ids.items()])
    areas: Areas = []
    drawn = {path: _drawn(path, pictures, values, in_order, areas) for path, pictures in entries.items()}
    files = {path: file for path, file in drawn.items() if isinstance(file, bytes)}
    found.problems += [problem for problem in drawn.values() if isinstance(problem, Problem)]
    table: dict[int, str | None] = {number: name for name, number in ids.items()} | {0: BACKGROUND, void: None}
    if areas and max(areas)[0] <= 1 and options.split == "train":
        raise DataError(f"{areas[0][1]}: no object here covers more than a pixel. Outlines are given in pixels")
    if len(empty := [where for area, where in areas if not area]) > len(areas) / 3:
        what = f"like this one, {len(empty):,} of {len(areas):,} outlines cover nothing or lie outside their images"
        found.add_refusal("masks", empty[0], what)
    store = EncodedMasks(list(files.values()), [entries[path][0].where for path in files])
    groups = {path: entries[path][0].groups for path in files}
    return source_of_masks(format_name, list(files), store, table, found, groups, options)


def _ids_of(labels: Sequence[str], stated: Mapping[str, Any]) -> dict[str, int]:
    """Returns each class's id. 0 is the background's, so the data's own ids go up by one if they use it."""
    names = list(dict.fromkeys(map(tidy_label, labels)))
    background = dict.fromkeys([name for name in names if name.lower() in _BACKGROUND_NAMES] or [BACKGROUND], 0)
    names = [name for name in names if name not in background]
    own = [whole_number(str(stated.get(name, name))) for name in names]
    numbers = [number for number in own if number is not None and 0 <= number < _MOST_ID]
    if len(set(numbers)) < len(names):
        numbers = list(range(len(names)))
    if len(names) > _MOST_ID:
        raise DataError(f"{len(names):,} classes are over the limit of {_MOST_ID:,} for masks")
    shift = 0 in numbers
    return background | {name: number + shift for number, name in sorted(zip(numbers, names, strict=True))}


def _drawn(
    path: str, pictures: list[AnnotatedPicture], ids: Mapping[str | None, int], in_order: bool, areas: Areas
) -> bytes | Problem:
    """Returns the image's mask as a PNG file, or why it has none. Adds each shape's area and place to `areas`."""
    where = pictures[0].where
    try:
        size = upright_size(path)
        canvas = drawn_size(pictures[0].stated_size, size)
        if canvas[0] * canvas[1] > MAX_PIXELS:
            raise DataError(f"its annotation is for {canvas[1]}×{canvas[0]}, over the limit of {MAX_PIXELS:,} pixels")
        layers = []
        for shape in (shape for picture in pictures for shape in picture.shapes):
            where = shape.where
            layers.append((runs := shape.runs(canvas), shape))
            areas.append((int(coco.area(runs)), where))
        mask = np.zeros(canvas, np.uint8 if ids[None] == 255 else np.uint16, order="F")
        for runs, shape in layers if in_order else sorted(layers, key=lambda layer: -int(coco.area(layer[0]))):
            mask[pixels_of(runs)] = ids[shape.label and tidy_label(shape.label)]
    except DataError as error:
        return Problem(where, f"{path}: {error}")
    content = io.BytesIO()
    Image.fromarray(np.ascontiguousarray(mask)).resize(size[::-1], Image.Resampling.NEAREST).save(content, "PNG")
    return content.getvalue()


class EncodedMasks:
    """`Images` that are files in memory. `places` say where each was described."""

    encoded = True

    def __init__(self, files: list[bytes], places: list[str]) -> None:
        self.files, self.places = files, places

    def __len__(self) -> int:
        return len(self.files)

    def where(self, index: int) -> str:
        return self.places[index]

    def read(self, index: int) -> bytes:
        return self.files[index]

    def reader(self) -> Callable[[tf.Tensor], tf.Tensor]:
        with tf.device("CPU"):
            files = tf.constant(self.files, tf.string)
        return lambda index: tf.gather(files, index)

    def fingerprint(self) -> Fingerprint:
        return self._fingerprint

    def stamp(self) -> str:
        return digest(self._fingerprint.contents)

    @cached_property
    def _fingerprint(self) -> Fingerprint:
        return Fingerprint.of_contents(hashes(self.files))
