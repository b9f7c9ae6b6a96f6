"""The polygons and run lengths in COCO's instances JSON."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import DataError
from ...labels import whole_number
from ...source import Source
from ..detection.annotations import marks_of, parsed_files
from ..detection.coco import UNUSED_KEYS, category_of, coco_files, coco_pictures, heading_of, picture_of, sections_of
from ..documents import read_json
from ..options import ReadOptions
from ..parsed import Annotations, Runs, Shape
from .shapes import counted_runs, pixels_of, polygon_runs, source_of_shapes


def read_coco_masks(paths: Sequence[Path], options: ReadOptions) -> Source:
    """Reads each object's pixels as its category's. A crowd's are too: they are of that class, whoever they are."""
    return source_of_shapes("coco", parsed_files(paths, coco_files, _parse, options), options)


def _parse(path: Path, options: ReadOptions) -> Annotations:
    images, objects, categories = sections_of(path, read_json(path, UNUSED_KEYS))
    if any("segments_info" in entry for entry in objects):
        raise DataError(f"{path}: this is COCO's panoptic JSON, which is not read; give the `instances` file")
    if objects and not any(entry.get("segmentation") for entry in objects):
        raise DataError(f"{path}: its annotations have no `segmentation`. --task=detection learns their boxes")
    annotations, pictures, names = coco_pictures(path, images, objects, categories, options)
    if heading := heading_of(categories, objects):
        annotations.classes.remove(names[heading])
    spoilt = set()  # Without one of its objects, an image would teach that this is background.
    for position, entry in enumerate(objects):
        where, picture = f"{path}, annotations[{position}]", None
        try:
            picture = picture_of(entry, pictures)
            label = None if marks_of(entry)["ignored"] and not marks_of(entry)["crowd"] else category_of(entry, names)
            picture.shapes.append(Shape(label, partial(_runs, entry.get("segmentation")), where))
        except DataError as error:
            annotations.reject(where, error)
            spoilt.add(id(picture))
    annotations.pictures = [picture for picture in pictures.values() if id(picture) not in spoilt]
    return annotations


def _runs(outline: Any, size: tuple[int, int]) -> Runs:
    if isinstance(outline, list) and any(outline):
        polygons = outline if isinstance(outline[0], list) else [outline]
        runs = polygon_runs(polygons, size)
        if max(map(np.size, polygons)) < 6:
            raise DataError("its `segmentation` has fewer than three points, so it is no outline")
        return runs
    if not isinstance(outline, dict) or not isinstance(counts := outline.get("counts"), str | list):
        raise DataError("its `segmentation` is neither polygons nor run lengths")
    if not isinstance(stated := outline.get("size"), list) or _whole(stated) != list(size):
        raise DataError(f"its runs have the `size` {stated}, and the image's height and width are {size}")
    if isinstance(counts, str):
        pixels_of(runs := {"size": list(size), "counts": counts})  # Only decoding checks them.
        return runs
    return counted_runs(_whole(counts), size)


def _whole(values: list[Any]) -> list[int]:
    """Returns the numbers, with -1 for anything but a whole one."""
    return [-1 if (number := whole_number(str(value))) is None else number for value in values]
