"""YOLO's polygons: a text file for each image, with `class x y x y ...` in fractions on each line."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from ...errors import DataError
from ...io.text import place
from ...labels import whole_number
from ...source import Source
from ..cell_text import numbers
from ..detection.yolo import check_unlabelled, label_lines, yolo_pairs
from ..detection.yolo_config import YoloClasses
from ..options import ReadOptions
from ..parsed import AnnotatedPicture, Runs, Shape
from .shapes import polygon_runs, source_of_shapes

_BOX = 5  # The fields of a line that is one.


def read_yolo_masks(paths: Sequence[Path], options: ReadOptions) -> Source:
    """Reads the polygons. Class 0 gets the id 1 and so on, since 0 is the background's."""
    annotations, pairs, classes, where = yolo_pairs(paths, options)
    lengths = set()
    for image, file in pairs:
        picture, before = AnnotatedPicture(str(image), str(file)), len(annotations.problems)
        for line, cells in label_lines(file, annotations):
            lengths.add(len(cells))
            try:
                number, points = _polygon(cells, classes)
            except DataError as error:
                annotations.reject(place(file, line), error)
                continue
            label = classes.names.get(number, str(number))
            annotations.categories[label] = number + 1
            picture.shapes.append(Shape(label, partial(_runs, points), place(file, line)))
        if len(annotations.problems) == before:
            annotations.pictures.append(picture)
    if classes.keypoints or 0 < max(lengths, default=0) <= _BOX + 1:
        raise DataError(f"{where}: its labels are boxes, not polygons. --task=detection learns them")
    annotations.categories |= {name: number + 1 for number, name in classes.names.items()}
    if options.split == "train":
        classes.refuse_header(shape.label or "" for picture in annotations.pictures for shape in picture.shapes)
    check_unlabelled(annotations, pairs, where, options)
    return source_of_shapes("yolo", [annotations], options)


def _polygon(cells: list[str], classes: YoloClasses) -> tuple[int, np.ndarray]:
    number, values = whole_number(cells[0]), numbers(cells[1:])
    if number is None or number < 0 or len(values) < 6 or len(values) % 2:
        raise DataError("a line needs a class, then x and y for each of a polygon's three or more points")
    classes.refuse_unknown(number)
    if max(values) > 1.5:
        raise DataError("the numbers are not fractions of the image; divide pixels by the width or height")
    return number, np.reshape(values, (-1, 2))


def _runs(points: np.ndarray, size: tuple[int, int]) -> Runs:
    return polygon_runs([points * size[::-1]], size)
