"""YOLO: a text file for each image, with `class centre_x centre_y width height` in fractions on each line."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from ...errors import DataError
from ...io.files import Finder, Walk, file_size, files_ending, has_image_extension
from ...io.text import content_lines, place, unquote
from ...labels import whole_number
from ...source import Source
from ..cell_text import as_number, is_number, number_cells, numbers
from ..listing.lookup import find_moved, is_url
from ..options import ReadOptions
from ..parsed import AnnotatedPicture, Annotations, Box, Findings, sides_of
from ..splits import chosen_note, declared_part, files_of_split, split_named
from .annotations import source_of_annotations
from .yolo_config import NAME_FILES, YoloClasses, classes_near, classes_of, config_in, is_config, places_in

_PROBED_FILES, _FEW_IMAGES = 20, 2
_TURNED_BOX = 9  # The fields of a class and four corners.
Pair = tuple[Path, Path]  # An image, and its label file.


def is_yolo(path: Path, options: ReadOptions) -> bool:
    """Returns whether this is a label file, a list of images that have them, a config, or a folder of these."""
    if path.is_dir():
        folder = _split_folder(path, options)
        files = files_ending(folder, ".txt") + files_ending(_twin(folder, "images", "labels"), ".txt")
        return config_in(path) is not None or any(map(_is_label_file, files[:_PROBED_FILES]))
    if is_config(path) or _is_label_file(path):
        return True
    listed = [text for _, text in islice(content_lines(path), _PROBED_FILES) if has_image_extension(text)]
    listed = [text for text in listed if options.root or not is_url(text)]
    return any(_is_label_file(_label_file(image)) for image in _listed_images(path, listed, options)[0])


def read_yolo(paths: Sequence[Path], options: ReadOptions) -> Source:
    annotations, pairs, classes, where = yolo_pairs(paths, options)
    _add_pictures(annotations, pairs, classes, options)
    if options.split == "train" and not options.pictures_only:
        classes.refuse_header(box.label for image in annotations.pictures for box in image.boxes)
    check_unlabelled(annotations, pairs, where, options)
    return source_of_annotations("yolo", [annotations], options)


def yolo_pairs(paths: Sequence[Path], options: ReadOptions) -> tuple[Annotations, list[Pair], YoloClasses, Path]:
    """Returns annotations without any image yet, the wanted split's files, the classes, and that split's place."""
    config = config_in(paths[0]) if paths[0].is_dir() else next(filter(is_config, paths[:1]), None)
    if config:
        places, val_part = places_in(config, options)
        classes = classes_of(config)
    else:
        places = [_split_folder(path, options) for path in paths]
        val_part = declared_part(paths, lambda folder, how: [_split_folder(folder, how)], options)
        classes = classes_near(_folders_around(places[0]))
    names = [classes.names[number] for number in sorted(classes.names)]
    annotations = Annotations([paths[0].parent], classes=names, fractions=True, located=True, val_part=val_part)
    annotations.notes = chosen_note(paths, places)
    if classes.origin:
        annotations.notes.append(f"class names are from {classes.origin}")
    rootless = replace(options, root=None) if config else options  # A config has used the root to find the places.
    pairs = [pair for where in places for pair in _pairs(where, rootless, annotations.notes)]
    if not pairs:
        raise DataError(f"{places[0]}: no images or YOLO label files here")
    return annotations, pairs, classes, places[0]


def check_unlabelled(annotations: Annotations, pairs: list[Pair], where: Path, options: ReadOptions) -> None:
    """Notes the images that have no label file, and refuses the data if they are many."""
    unlabelled = [image for image, labels in pairs if not labels.is_file()]
    if len(unlabelled) == len(pairs) and not options.pictures_only:
        if not any(map(Path.is_file, unlabelled)):
            raise DataError(
                f"{where}: none of its images is here, such as {pairs[0][0]}. If they were left out of the "
                "export, copy them beside their label files"
            )
        raise DataError(f"{where}: none of the images has a label file, such as {pairs[0][1]}")
    what = f"{len(unlabelled):,} of {len(pairs):,} images have no label file, and count as having nothing in them"
    if len(unlabelled) > max(_FEW_IMAGES, len(pairs) / 3):
        what += ". Remove those that are not labelled yet, and give the others an empty file"
        annotations.add_refusal("incomplete", unlabelled[0], what)
    elif unlabelled:
        annotations.notes.append(what)


def _is_label_file(path: Path) -> bool:
    try:
        rows = [number_cells(text) for _, text in islice(content_lines(path), 5)]
    except DataError:
        return False
    boxes = (row[1:5] for row in rows if len(row) >= 5 and whole_number(row[0]) is not None)
    polygons = (row[1:] for row in rows if len(row) >= 7 and len(row) % 2 and whole_number(row[0]) is not None)
    return any(all(0 < (as_number(cell) or 0) <= 1.5 for cell in box) for box in boxes) or any(
        all(is_number(cell) and 0 <= numbers([cell])[0] <= 1 for cell in points) and "." in "".join(points)
        for points in polygons  # Their points may lie on the image's edge.
    )


def _twin(folder: Path, old: str, new: str) -> Path:
    """Returns `labels/train` for `images/train`, or the reverse; the folder itself if it has no twin."""
    parts = list(folder.parts)
    for at in reversed(range(len(parts))):
        is_old = parts[at].lower() == old or (old, parts[at]) == ("images", "JPEGImages")
        if is_old and (twin := Path(*parts[:at], new, *parts[at + 1 :])).is_dir():
            return twin
    return folder


def _folders_around(where: Path) -> list[Path]:
    """Returns the labels' folder and those above it, as far as the data set's."""
    folder = _twin(where if where.is_dir() else where.parent, "images", "labels")
    folders = [folder]
    while folder.name.lower() in ("images", "labels", "obj") or split_named(folder.name):
        folders.append(folder := folder.parent)
    return folders


def _label_file(image: Path) -> Path:
    """Returns the image's label file, in `labels` or beside it. If it has none, returns where that would be."""
    folders, stem = (_twin(image.parent, "images", "labels"), image.parent), os.path.splitext(image.name)[0]
    files = (folder / f"{stem}{extension}" for extension in (".txt", ".TXT") for folder in folders)
    return next(filter(os.path.isfile, files), None) or folders[0] / f"{stem}.txt"


def _split_folder(path: Path, options: ReadOptions) -> Path:
    """Descends from a data set's folder to `images`, `images/train` or `train/images`."""
    for _ in range(2):
        children = list(map(Path, Walk().entries(path)[0])) if path.is_dir() else []
        splits = files_of_split([child for child in children if split_named(child.name)], options)
        by_name = {child.name.lower(): child for child in children}
        if "images" in by_name and "labels" in by_name:
            path = by_name["images"]
        elif len(splits) == 1 and (path.name.lower() in ("images", "labels") or (splits[0] / "labels").is_dir()):
            path = splits[0]
    return path


def _listed_images(list_file: Path, names: list[str], options: ReadOptions) -> tuple[list[Path], list[str]]:
    """Returns the paths of the images that a list names, and notes."""
    names = [unquote(name).replace("\\", "/") for name in names]
    roots = [Path(options.root).expanduser()] if options.root else [list_file.parent, list_file.parent.parent, Path()]
    paths = [next((root / name for root in roots if os.path.isfile(root / name)), roots[0] / name) for name in names]
    hits = [(str(path.absolute()), file_size(path)) for path in paths]
    folders = [list_file.parent, list_file.parent / "images", list_file.parent.parent]
    hits, notes = find_moved(Finder(), hits, names, folders, options)
    return [Path(path) for path, _ in hits], notes


def _pairs(where: Path, options: ReadOptions, notes: list[str]) -> list[Pair]:
    """Returns each image with its label file. An image that is known only from its label file lacks its extension."""

    def picture_of(labels: Path) -> Path:
        folder = Path(options.root).expanduser() if options.root else _twin(labels.parent, "labels", "images")
        return (folder / labels.stem).absolute()

    if has_image_extension(where.name):
        return [(where, _label_file(where))]
    if where.name in NAME_FILES:
        return []
    if not where.is_dir():
        if not any(has_image_extension(unquote(text)) for _, text in islice(content_lines(where), 5)):
            return [(picture_of(where), where)]
        images, moves = _listed_images(where, [text for _, text in content_lines(where)], options)
        notes += moves
        return [(image, _label_file(image)) for image in images]
    files = [] if options.root else Walk().files(_twin(where, "labels", "images"))
    pairs = [(Path(file), _label_file(Path(file))) for file in files if has_image_extension(file)]
    paired = {labels for _, labels in pairs}
    texts = [Path(file) for file in Walk().files(_twin(where, "images", "labels")) if file.endswith((".txt", ".TXT"))]
    return pairs + [(picture_of(file), file) for file in texts if file not in paired and _is_label_file(file)]


def _add_pictures(annotations: Annotations, pairs: list[Pair], classes: YoloClasses, options: ReadOptions) -> None:
    """Adds each image with its boxes, unless a line of its file is wrong. A line is a box, or a polygon."""
    # A line alone may be a triangle, so it takes all the files to tell. Most data sets show at their first long line.
    tracked = not options.box_format and not classes.keypoints and _are_tracked(file for _, file in pairs)
    if tracked:
        annotations.notes.append("ignored the score and the track after each box")
    box_first = tracked or classes.keypoints or options.box_format is not None
    polygons: Counter[tuple[int, bool]] = Counter()  # By their length, and whether they could be a box with points.
    for image, file in pairs:
        boxes, before = [], len(annotations.problems)
        for line, cells in label_lines(file, annotations):
            try:
                boxes.append(_box(cells[:5] if box_first else cells, classes, options.box_format or "cxcywh"))
                if not box_first and len(cells) > 5:
                    polygons[len(cells), _has_points_in_box(numbers(cells[1:]))] += 1
            except DataError as error:
                annotations.reject(place(file, line), error)
        if len(annotations.problems) == before:
            annotations.pictures.append(AnnotatedPicture(str(image), str(file), boxes))
    what = (
        f"{polygons.total():,} segmentation polygons are read as their bounding boxes; if each is a box followed by "
        "keypoints, pass --box_format=cxcywh"
    )
    inside = sum(count for (_, has_points), count in polygons.items() if has_points)
    lengths = {length for length, _ in polygons}
    if len(lengths) == 1 and lengths != {_TURNED_BOX} and inside > 0.8 * polygons.total():
        annotations.add_refusal("boxes", pairs[0][1].parent, what)
    elif polygons:
        annotations.notes.append(what)


def _has_points_in_box(values: list[float]) -> bool:
    """Returns whether the later points lie in the box that the first four numbers would be. Unseen ones are 0 or -1."""
    x, y, width, height = values[:4]
    points = (point for point in zip(values[4::2], values[5::2], strict=True) if min(point) > 0)
    return all(abs(px - x) <= 0.6 * width and abs(py - y) <= 0.6 * height for px, py in points)


def label_lines(file: Path, findings: Findings) -> list[tuple[int, list[str]]]:
    try:
        return [(line, number_cells(text)) for line, text in content_lines(file)] if file.is_file() else []
    except DataError as error:
        findings.reject_file(file, error)
        return []


def _are_tracked(files: Iterable[Path]) -> bool:
    """Returns whether there are long lines, and each is a box, a score and a track."""
    verdict, unreported = False, Findings()
    for cells in (cells for file in files for _, cells in label_lines(file, unreported) if len(cells) > 6):
        extras = [as_number(cell) for cell in cells[5:]]
        if not (verdict := len(extras) == 2 and any(extra is not None and extra.is_integer() for extra in extras)):
            break
    return verdict


def _box(cells: list[str], classes: YoloClasses, box_format: str) -> Box:
    number, values = whole_number(cells[0]), numbers(cells[1:])
    if number is None or number < 0 or len(values) < 4 or len(values) % 2:
        hint = "; if a score or a track follows the box, pass --box_format=cxcywh" if len(values) == 5 else ""
        raise DataError(f"a line needs `class centre_x centre_y width height`, or a class and a polygon's points{hint}")
    classes.refuse_unknown(number)
    if max(values[:4]) > 1.5:
        raise DataError("the numbers are not fractions of the image; divide pixels by the width or height")
    if max(values) > 1.5:
        raise DataError("not a polygon; if keypoints or a track follow the box, pass --box_format=cxcywh")
    label = classes.names.get(number, str(number))
    if len(values) > 4:
        return Box(min(values[0::2]), min(values[1::2]), max(values[0::2]), max(values[1::2]), label)
    return Box(*sides_of(values, box_format), label)
