"""YOLO: a text file for each picture, with `class centre_x centre_y width height` in fractions on each line."""

import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from ..errors import DataError, Problem
from ..files import Walk, files_ending, has_image_extension
from ..labels import whole_number
from ..text import content_lines, place, unquote
from .numbers import as_number, number_cells, numbers
from .options import ReadOptions
from .parsed import AnnotatedPicture, Annotations, Box
from .splits import chosen_note, files_of_split, split_named
from .yolo_config import NAME_FILES, YAML_EXTENSIONS, YoloClasses, classes_near, classes_of, config_in, places_in

_PROBED_FILES = 20


def is_yolo(path: Path, options: ReadOptions) -> bool:
    """Whether this is a label file, a list of pictures that have them, a data set's YAML file, or a folder of these."""
    if path.is_dir():
        folder = _split_folder(path, options)
        files = files_ending(folder, ".txt") + files_ending(_twin(folder, "images", "labels"), ".txt")
        return config_in(path) is not None or any(map(_is_label_file, files[:_PROBED_FILES]))
    if path.suffix.lower() in YAML_EXTENSIONS or _is_label_file(path):
        return True
    listed = [text for _, text in islice(content_lines(path), _PROBED_FILES) if has_image_extension(text)]
    return any(_is_label_file(_label_file(_listed_picture(path, text, options))) for text in listed)


def parse_yolo(paths: Sequence[Path], options: ReadOptions) -> list[Annotations]:
    config = (
        config_in(paths[0]) if paths[0].is_dir() else paths[0] if paths[0].suffix.lower() in YAML_EXTENSIONS else None
    )
    places = places_in(config, options) if config else [_split_folder(path, options) for path in paths]
    classes = classes_of(config) if config else classes_near(_folders_around(places[0]))
    if config:  # The root has been used up in finding the places.
        options = replace(options, root=None)
    annotations = Annotations([paths[0].parent], fractions=True, notes=chosen_note(paths, places))
    annotations.classes = [classes.names[number] for number in sorted(classes.names)]
    if classes.origin:
        annotations.notes.append(f"class names are from {classes.origin}")
    pairs = [pair for where in places for pair in _pairs(where, options)]
    if not pairs:
        raise DataError(f"{places[0]}: no pictures or YOLO label files here")
    for picture, labels in pairs:
        if (boxes := _boxes(labels, classes, annotations.problems) if labels.is_file() else []) is not None:
            annotations.pictures.append(AnnotatedPicture(str(picture), str(labels), boxes))
    if unlabelled := sum(not labels.is_file() for _, labels in pairs):
        if unlabelled == len(pairs) and not options.pictures_only:
            raise DataError(f"{places[0]}: none of the pictures has a label file, such as {pairs[0][1]}")
        annotations.notes.append(f"{unlabelled:,} pictures have no label file, and count as having nothing in them")
    return [annotations]


def _is_label_file(path: Path) -> bool:
    try:
        rows = [number_cells(text) for _, text in islice(content_lines(path), 5)]
    except DataError:
        return False
    return any(
        len(row) >= 5
        and whole_number(row[0]) is not None
        and all(0 < (as_number(cell) or 0) <= 1.5 for cell in row[1:5])
        for row in rows
    )


def _twin(folder: Path, old: str, new: str) -> Path:
    """`labels/train` for `images/train`, or the reverse; the folder itself if it has no twin."""
    parts = list(folder.parts)
    for at in reversed(range(len(parts))):
        is_old = parts[at].lower() == old or (old, parts[at]) == ("images", "JPEGImages")
        if is_old and (twin := Path(*parts[:at], new, *parts[at + 1 :])).is_dir():
            return twin
    return folder


def _folders_around(where: Path) -> list[Path]:
    """Its own folder and those above it, as far as the data set's."""
    folder = _twin(where if where.is_dir() else where.parent, "images", "labels")
    folders = [folder]
    while folder.name.lower() in ("images", "labels", "obj") or split_named(folder.name):
        folders.append(folder := folder.parent)
    return folders


def _label_file(picture: Path) -> Path:
    name = os.path.splitext(picture.name)[0] + ".txt"
    apart = _twin(picture.parent, "images", "labels") / name
    return apart if apart.is_file() or not (picture.parent / name).is_file() else picture.parent / name


def _split_folder(path: Path, options: ReadOptions) -> Path:
    """From a data set's folder, down to `images`, `images/train` or `train/images`."""
    for _ in range(2):
        children = list(map(Path, Walk().entries(path)[0])) if path.is_dir() else []
        splits = files_of_split([child for child in children if split_named(child.name)], options)
        by_name = {child.name.lower(): child for child in children}
        if "images" in by_name and "labels" in by_name:
            path = by_name["images"]
        elif len(splits) == 1 and (path.name.lower() in ("images", "labels") or (splits[0] / "labels").is_dir()):
            path = splits[0]
    return path


def _listed_picture(list_file: Path, name: str, options: ReadOptions) -> Path:
    name = unquote(name).replace("\\", "/")
    roots = [Path(options.root).expanduser()] if options.root else [list_file.parent, list_file.parent.parent, Path()]
    return next((root / name for root in roots if os.path.isfile(root / name)), roots[0] / name).absolute()


def _pairs(where: Path, options: ReadOptions) -> list[tuple[Path, Path]]:
    """Each picture with its label file. A picture that is known only from its label file lacks its extension."""

    def picture_of(labels: Path) -> Path:
        folder = Path(options.root).expanduser() if options.root else _twin(labels.parent, "labels", "images")
        return (folder / labels.stem).absolute()

    if has_image_extension(where.name):
        return [(where, _label_file(where))]
    if where.name in NAME_FILES:
        return []
    if not where.is_dir():
        if not _lists_pictures(where):
            return [(picture_of(where), where)]
        pictures = [_listed_picture(where, text, options) for _, text in content_lines(where)]
        return [(picture, _label_file(picture)) for picture in pictures]
    files = [] if options.root else Walk().files(_twin(where, "labels", "images"))
    pairs = [(Path(file), _label_file(Path(file))) for file in files if has_image_extension(file)]
    paired = {labels for _, labels in pairs}
    texts = [Path(file) for file in Walk().files(_twin(where, "images", "labels")) if file.endswith(".txt")]
    return pairs + [(picture_of(file), file) for file in texts if file not in paired and _is_label_file(file)]


def _lists_pictures(path: Path) -> bool:
    return any(has_image_extension(unquote(text)) for _, text in islice(content_lines(path), 5))


def _boxes(path: Path, classes: YoloClasses, problems: list[Problem]) -> list[Box] | None:
    """None if any line is wrong."""
    boxes, before = [], len(problems)
    try:
        lines = list(content_lines(path))
    except DataError as error:
        lines = []
        problems.append(Problem(str(path), str(error).removeprefix(str(path)).lstrip(":, ")))
    for line, text in lines:
        try:
            boxes.append(_box(number_cells(text), classes))
        except DataError as error:
            problems.append(Problem(place(path, line), str(error)))
    return boxes if len(problems) == before else None


def _box(cells: list[str], classes: YoloClasses) -> Box:
    number, values = whole_number(cells[0]), numbers(cells[1:5] if classes.keypoints else cells[1:])
    if number is None or number < 0 or len(values) < 4 or len(values) % 2:
        raise DataError("a line needs `class centre_x centre_y width height`, or a class and a polygon's points")
    if classes.names and number not in classes.names:
        raise DataError(f"the class {number} is not among the {len(classes.names)} that {classes.origin} names")
    if max(values) > 1.5:
        raise DataError("the numbers are not fractions of the picture; divide pixels by the width or height")
    label = classes.names.get(number, str(number))
    if len(values) > 4:
        return Box(min(values[0::2]), min(values[1::2]), max(values[0::2]), max(values[1::2]), label)
    x, y, width, height = values
    return Box(x - width / 2, y - height / 2, x + width / 2, y + height / 2, label)
