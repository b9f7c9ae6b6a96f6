"""The lines of YOLO label files: a box, a box with a score and a track, or a polygon."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ...errors import DataError, Problem, doubt
from ...io.text import content_lines, place
from ...labels import whole_number
from ..numbers import as_number, number_cells, numbers
from ..options import ReadOptions
from ..parsed import Annotations, Box, sides_of
from .yolo_config import YoloClasses

_TURNED_BOX = 9  # The fields of a class and four corners.
Lines = list[tuple[int, list[str]]]


def read_boxes(
    files: Sequence[Path], classes: YoloClasses, annotations: Annotations, options: ReadOptions
) -> list[list[Box] | None]:
    """Each file's boxes, or None if any of its lines is wrong. What is wrong is added to `annotations`."""
    # A line alone may be a triangle, so it takes all the files to tell. Most data sets show at their first long line.
    tracked = not options.box_format and not classes.keypoints and _are_tracked(files)
    if tracked:
        annotations.notes.append("ignored the score and the track after each box")
    box_first = tracked or classes.keypoints or options.box_format is not None
    found: list[list[Box] | None] = []
    polygons: Counter[tuple[int, bool]] = Counter()  # By their length, and whether they could be a box with points.
    for file in files:
        boxes, before = [], len(annotations.problems)
        for line, cells in _lines(file, annotations.problems):
            try:
                boxes.append(_box(cells[:5] if box_first else cells, classes, options.box_format or "cxcywh"))
                if not box_first and len(cells) > 5:
                    polygons[len(cells), _has_points_in_box(numbers(cells[1:]))] += 1
            except DataError as error:
                annotations.problems.append(Problem(place(file, line), str(error)))
        found.append(boxes if len(annotations.problems) == before else None)
    what = (
        f"{polygons.total():,} segmentation polygons are read as their bounding boxes; if each is a box followed by "
        "keypoints, pass --box_format=cxcywh"
    )
    inside = sum(count for (_, has_points), count in polygons.items() if has_points)
    lengths = {length for length, _ in polygons}
    if len(lengths) == 1 and lengths != {_TURNED_BOX} and inside > 0.8 * polygons.total():
        annotations.problems.append(doubt("boxes", str(files[0].parent), what))
    elif polygons:
        annotations.notes.append(what)
    return found


def _has_points_in_box(values: list[float]) -> bool:
    """Returns whether the later points lie in the box that the first four numbers would be. Unseen ones are 0 or -1."""
    x, y, width, height = values[:4]
    points = (point for point in zip(values[4::2], values[5::2], strict=True) if min(point) > 0)
    return all(abs(px - x) <= 0.6 * width and abs(py - y) <= 0.6 * height for px, py in points)


def _lines(file: Path, problems: list[Problem]) -> Lines:
    try:
        return [(line, number_cells(text)) for line, text in content_lines(file)] if file.is_file() else []
    except DataError as error:
        problems.append(Problem(str(file), str(error).removeprefix(str(file)).lstrip(":, ")))
        return []


def _are_tracked(files: Sequence[Path]) -> bool:
    """Whether there are long lines, and each is a box and two numbers, one of them whole."""
    long_lines = (cells for file in files for _, cells in _lines(file, []) if len(cells) > 6)
    verdict = False
    for cells in long_lines:
        extras = [as_number(cell) for cell in cells[5:]]
        if not (verdict := len(extras) == 2 and any(extra is not None and extra.is_integer() for extra in extras)):
            break
    return verdict


def _box(cells: list[str], classes: YoloClasses, box_format: str) -> Box:
    number, values = whole_number(cells[0]), numbers(cells[1:])
    if number is None or number < 0 or len(values) < 4 or len(values) % 2:
        extra = "; if a score or a track follows the box, pass --box_format=cxcywh" * (len(values) == 5)
        raise DataError(
            f"a line needs `class centre_x centre_y width height`, or a class and a polygon's points{extra}"
        )
    if classes.names and number not in classes.names:
        raise DataError(f"the class {number} is not among the {len(classes.names)} that {classes.origin} names")
    if max(values[:4]) <= 1.5 < max(values):
        raise DataError("not a polygon; if keypoints or a track follow the box, pass --box_format=cxcywh")
    if max(values) > 1.5:
        raise DataError("the numbers are not fractions of the image; divide pixels by the width or height")
    label = classes.names.get(number, str(number))
    if len(values) > 4:
        return Box(min(values[0::2]), min(values[1::2]), max(values[0::2]), max(values[1::2]), label)
    return Box(*sides_of(values, box_format), label)
