"""WIDER FACE and FDDB: a line with an image's name, a line with a count, then a line for each face."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from ...errors import DataError
from ...io.files import files_ending, has_image_extension
from ...io.text import content_lines, place, unquote
from ..cell_text import as_number, is_number, number_cells, numbers
from ..options import ReadOptions
from ..parsed import AnnotatedPicture, Annotations, Box
from ..splits import files_of_split, split_named

_NUMBERS = re.compile(r"[-+.\d][-+.,;\deE\s]*")
_WIDER_INVALID = 7


@dataclass
class _Entry:
    line: int
    name: str
    rows: list[tuple[int, list[str]]] = field(default_factory=list)  # The count, then the faces.


def face_list_format(path: Path) -> str | None:
    """Returns a text file's format, `wider` or `fddb`, or None if it is neither."""
    entries = list(islice(_entries(path, lines=2000), 20))
    counted = [entry for entry in entries if entry.rows and len(entry.rows[0][1]) == 1]
    faces = [row for entry in counted for _, row in entry.rows[1:]]
    if len(counted) <= len(entries) / 2 or not (has_image_extension(counted[0].name) or faces):
        return None
    if faces and sum(len(row) >= 4 for row in faces) < len(faces) / 2:
        return None
    return "fddb" if sum(map(_is_ellipse, faces)) > len(faces) / 2 else "wider"


def wider_files(folder: Path, options: ReadOptions) -> list[Path]:
    """Returns the wanted split's list, from the data set's folder, `wider_face_split` or `WIDER_train`."""
    files = files_ending(folder, "_bbx_gt.txt") or files_ending(folder / "wider_face_split", "_bbx_gt.txt")
    if not files and folder.name.lower().startswith("wider_"):
        beside = files_ending(folder.parent / "wider_face_split", "_bbx_gt.txt")
        return [file for file in beside if split_named(file.name) == split_named(folder.name)]
    return files_of_split(files, options)


def fddb_files(folder: Path, options: ReadOptions) -> list[Path]:
    return files_ending(folder, "ellipselist.txt") or files_ending(folder / "FDDB-folds", "ellipselist.txt")


def parse_wider(file: Path, options: ReadOptions) -> Annotations:
    splits = (split_named(file.name) or options.split, "train", "val")
    folders = [base / f"WIDER_{split}" / "images" for split in splits for base in (file.parent.parent, file.parent)]
    return _parse(file, [*folders, file.parent, file.parent / "images"], _rectangle)


def parse_fddb(file: Path, options: ReadOptions) -> Annotations:
    folders = [base / name for base in (file.parent.parent, file.parent) for name in ("", "originalPics")]
    return _parse(file, folders, _ellipse)


def _entries(path: Path, lines: int | None = None) -> Iterator[_Entry]:
    """Yields each name with the lines of numbers after it. A wrong count then costs only its own image."""
    entry, in_title = None, True
    for number, line in islice(content_lines(path), lines):
        if not (line := line.rstrip(",; \t")):
            continue
        may_be_damaged = entry and entry.rows and not has_image_extension(line)
        if _NUMBERS.fullmatch(line) or (may_be_damaged and sum(map(is_number, line.split())) >= 3):
            entry = entry or _Entry(number, "")
            entry.rows.append((number, number_cells(line)))
            continue
        if entry and (entry.rows or not in_title or has_image_extension(entry.name)):
            in_title = False
            yield entry
        entry = _Entry(number, unquote(line))
    if entry:
        yield entry


def _parse(path: Path, folders: list[Path], to_box: Callable[[list[float]], Box]) -> Annotations:
    annotations = Annotations(folders, classes=["face"])
    for entry in _entries(path):
        line, boxes = entry.line, []
        try:
            for line, row in _faces(entry):  # noqa: B007  The line is for the message.
                boxes.append(to_box(numbers(row)))
            annotations.pictures.append(AnnotatedPicture(entry.name, place(path, entry.line), boxes))
        except DataError as error:
            annotations.reject(place(path, line), error)
    return annotations


def _faces(entry: _Entry) -> list[tuple[int, list[str]]]:
    if not entry.name:
        raise DataError("these numbers follow no image's name")
    if not entry.rows or len(entry.rows[0][1]) != 1:
        raise DataError(f"{entry.name} is not followed by a line with its number of faces")
    count, faces = entry.rows[0][1][0], entry.rows[1:]
    if as_number(count) == 0 and len(faces) == 1 and all(as_number(cell) == 0 for cell in faces[0][1]):
        return []  # WIDER's placeholder.
    if as_number(count) != len(faces):
        raise DataError(f"{entry.name} is said to have {count} faces, but {len(faces)} follow")
    return faces


def _rectangle(row: list[float]) -> Box:
    if len(row) < 4:
        raise DataError(f"a face needs `x y width height`, and this line has {len(row)} numbers")
    x, y, width, height = row[:4]
    return Box(x, y, x + width, y + height, "face", ignored=len(row) == 10 and row[_WIDER_INVALID] == 1)


def _is_ellipse(row: list[str]) -> bool:
    angle = as_number(row[2]) if len(row) == 6 else None
    return angle is not None and abs(angle) <= 2 * math.pi and as_number(row[5]) == 1


def _ellipse(row: list[float]) -> Box:
    if len(row) not in (5, 6):
        raise DataError(f"a face needs `major minor angle x y 1`, and this line has {len(row)} numbers")
    major, minor, angle, x, y = row[:5]
    half_width = math.hypot(major * math.cos(angle), minor * math.sin(angle))
    half_height = math.hypot(major * math.sin(angle), minor * math.cos(angle))
    return Box(x - half_width, y - half_height, x + half_width, y + half_height, "face")
