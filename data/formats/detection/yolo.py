"""YOLO: a text file for each image, with `class centre_x centre_y width height` in fractions on each line."""

import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from ...errors import DataError, doubt
from ...io.files import Finder, Walk, file_size, files_ending, has_image_extension
from ...io.text import content_lines, unquote
from ...labels import whole_number
from ..listing.lookup import find_moved, is_url
from ..numbers import as_number, number_cells
from ..options import ReadOptions
from ..parsed import AnnotatedPicture, Annotations
from ..splits import NO_VAL_PART, chosen_note, declared_part, files_of_split, split_named
from .yolo_config import NAME_FILES, classes_near, classes_of, config_in, is_config, places_in, refuse_header, val_entry
from .yolo_lines import read_boxes

_PROBED_FILES, _FEW_IMAGES = 20, 2


def is_yolo(path: Path, options: ReadOptions) -> bool:
    """Whether this is a label file, a list of images that have them, a data set's YAML file, or a folder of these."""
    if path.is_dir():
        folder = _split_folder(path, options)
        files = files_ending(folder, ".txt") + files_ending(_twin(folder, "images", "labels"), ".txt")
        return config_in(path) is not None or any(map(_is_label_file, files[:_PROBED_FILES]))
    if is_config(path) or _is_label_file(path):
        return True
    listed = [text for _, text in islice(content_lines(path), _PROBED_FILES) if has_image_extension(text)]
    listed = [text for text in listed if options.root or not is_url(text)]
    return any(_is_label_file(_label_file(image)) for image in _listed_images(path, listed, options)[0])


def parse_yolo(paths: Sequence[Path], options: ReadOptions) -> list[Annotations]:
    config = config_in(paths[0]) if paths[0].is_dir() else paths[0] if is_config(paths[0]) else None
    places = places_in(config, options) if config else [_split_folder(path, options) for path in paths]
    classes = classes_of(config) if config else classes_near(_folders_around(places[0]))
    annotations = Annotations([paths[0].parent], fractions=True, notes=chosen_note(paths, places), located=True)
    if config:
        annotations.val_part = val_entry(config) if options.split == "train" else NO_VAL_PART
        options = replace(options, root=None)  # The root has been used up in finding the places.
    else:
        annotations.val_part = declared_part(paths, lambda folder, how: [_split_folder(folder, how)], options)
    annotations.classes = [classes.names[number] for number in sorted(classes.names)]
    if classes.origin:
        annotations.notes.append(f"class names are from {classes.origin}")
    pairs = [pair for where in places for pair in _pairs(where, options, annotations.notes)]
    if not pairs:
        raise DataError(f"{places[0]}: no images or YOLO label files here")
    found = read_boxes([labels for _, labels in pairs], classes, annotations, options)
    for (image, labels), boxes in zip(pairs, found, strict=True):
        if boxes is not None:
            annotations.pictures.append(AnnotatedPicture(str(image), str(labels), boxes))
    if classes.may_have_header and options.split == "train" and not options.pictures_only:
        refuse_header(classes, {box.label for boxes in found for box in boxes or ()})
    if unlabelled := sum(not labels.is_file() for _, labels in pairs):
        if unlabelled == len(pairs) and not options.pictures_only:
            if not any(image.is_file() for image, _ in pairs):
                raise DataError(
                    f"{places[0]}: none of its images is here, such as {pairs[0][0]}. If they were left out of the "
                    "export, copy them beside their label files"
                )
            raise DataError(f"{places[0]}: none of the images has a label file, such as {pairs[0][1]}")
        what = f"{unlabelled:,} of {len(pairs):,} images have no label file, and count as having nothing in them"
        if unlabelled > max(_FEW_IMAGES, len(pairs) / 3):
            first = next(image for image, labels in pairs if not labels.is_file())
            what += ". Remove those that are not labelled yet, and give the others an empty file"
            annotations.problems.append(doubt("incomplete", str(first), what))
        else:
            annotations.notes.append(what)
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


def _label_file(image: Path) -> Path:
    name = os.path.splitext(image.name)[0] + ".txt"
    apart = _twin(image.parent, "images", "labels") / name
    return apart if apart.is_file() or not (image.parent / name).is_file() else image.parent / name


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


def _listed_images(list_file: Path, names: list[str], options: ReadOptions) -> tuple[list[Path], list[str]]:
    """Their paths, and notes."""
    names = [unquote(name).replace("\\", "/") for name in names]
    roots = [Path(options.root).expanduser()] if options.root else [list_file.parent, list_file.parent.parent, Path()]
    paths = [next((root / name for root in roots if os.path.isfile(root / name)), roots[0] / name) for name in names]
    hits = [(str(path.absolute()), file_size(path)) for path in paths]
    folders = [list_file.parent, list_file.parent / "images", list_file.parent.parent]
    hits, notes = find_moved(Finder(), hits, names, folders, options)
    return [Path(path) for path, _ in hits], notes


def _pairs(where: Path, options: ReadOptions, notes: list[str]) -> list[tuple[Path, Path]]:
    """Each image with its label file. An image that is known only from its label file lacks its extension."""

    def picture_of(labels: Path) -> Path:
        folder = Path(options.root).expanduser() if options.root else _twin(labels.parent, "labels", "images")
        return (folder / labels.stem).absolute()

    if has_image_extension(where.name):
        return [(where, _label_file(where))]
    if where.name in NAME_FILES:
        return []
    if not where.is_dir():
        if not _lists_images(where):
            return [(picture_of(where), where)]
        images, moves = _listed_images(where, [text for _, text in content_lines(where)], options)
        notes += moves
        return [(image, _label_file(image)) for image in images]
    files = [] if options.root else Walk().files(_twin(where, "labels", "images"))
    pairs = [(Path(file), _label_file(Path(file))) for file in files if has_image_extension(file)]
    paired = {labels for _, labels in pairs}
    texts = [Path(file) for file in Walk().files(_twin(where, "images", "labels")) if file.endswith(".txt")]
    return pairs + [(picture_of(file), file) for file in texts if file not in paired and _is_label_file(file)]


def _lists_images(path: Path) -> bool:
    return any(has_image_extension(unquote(text)) for _, text in islice(content_lines(path), 5))
