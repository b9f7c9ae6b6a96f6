"""Decides what to read of a folder that no format claims whole: a split's folder, a file of labels, or all of it."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import numpy as np

from ..errors import DataError, Problem, doubt
from ..io.files import Walk, has_image_extension, holds_images
from ..labels import some
from ..source import Source
from .checks.folders import refuse_mask_files
from .detect import detect_format
from .options import ReadOptions
from .splits import NO_VAL_PART, ValPart, split_folders, split_of_folder
from .tables.columns import split_column
from .tables.label_files import LabelFile, label_files, says_labels, unread_label_files

PLAIN = ("folders", "pictures")
_BESIDE_IMAGES = ("yolo", "voc", "coco", "faceboxes")
_EXPORTED_NAMES = ("metadata", "labels", "_classes", "_annotations")


@dataclass(frozen=True)
class Contents:
    """The paths to read of a folder, their format, and what to tell the user about that choice."""

    paths: list[Path]
    format: str
    notes: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    val_part: ValPart = NO_VAL_PART
    keeps: Callable[[str], bool] | None = None  # Where `paths` hold all splits: whether an image is of the wanted one.
    beside: list[LabelFile] = field(default_factory=list)  # Tables that give no labels, but may give groups.

    def applied_to(self, source: Source, options: ReadOptions) -> Source:
        if self.keeps:
            source = source.take(np.flatnonzero([self.keeps(source.where(example)) for example in range(len(source))]))
        for file in self.beside if source.format == "folders" and options.needs_labels else ():
            source = replace(source, targets={**file.groups_of(source, options), **source.targets})
        return replace(
            self.val_part.given_to(source),
            notes=(*self.notes, *source.notes),
            problems=(*self.problems, *source.problems),
        )


def look_inside(folder: Path, options: ReadOptions, above: tuple[Path, ...] = ()) -> Contents:
    whole = Contents([folder], detect_format([folder], options))
    if whole.format not in PLAIN or folder.resolve() in above:
        return whole
    named = label_files(folder, options)
    found = _choose(whole, named, options, above)
    return replace(found, beside=[*found.beside, *named])


def _choose(whole: Contents, named: list[LabelFile], options: ReadOptions, above: tuple[Path, ...]) -> Contents:
    [folder] = whole.paths
    inner, files = Walk().entries(folder)
    children, loose = list(map(Path, inner)), list(filter(has_image_extension, files))
    splits = split_folders(children)
    splits = splits if len(splits.get("train", ())) == 1 else {}
    class_folders = _children(splits["train"][0]) if splits else children
    has_classes = len(list(islice(filter(holds_images, class_folders), 2))) == 2
    tables, problems = _winning_tables(folder, named, has_classes, bool(splits), options)

    parts = _parts(tables, splits)
    if "train" in parts:
        val = parts.get("val") or parts.get("test")
        path, within = val if val and options.split == "val" else parts["train"]
        found = _enter(path, options, (*above, folder.resolve()))
        val_part = found.val_part
        if val and options.split == "train":
            val_part = ValPart((val[1] or val[0]).name, "val" not in parts)
        notes = [f"read {path.name}" + (f", for the images in {within.name}" if within else ""), *found.notes]
        keeps = (lambda image: image.startswith(f"{within}{os.sep}")) if within else found.keeps
        return replace(found, notes=notes, problems=problems + found.problems, val_part=val_part, keeps=keeps)
    if not loose and not has_classes and (only := _only_content(children)):
        found = _enter(only, options, (*above, folder.resolve()))
        if _is_data_set(found, only):
            found = replace(found, notes=[f"the data is in {only}", *found.notes], problems=problems + found.problems)
            return _split_by_lists(found, named, options)
    if whole.format == "pictures" and options.needs_labels:
        refuse_mask_files(folder, loose)
    found = _labelled_apart(children, options) or whole if has_classes else whole
    return _split_by_lists(replace(found, problems=problems + found.problems), named, options)


def _split_by_lists(found: Contents, named: list[LabelFile], options: ReadOptions) -> Contents:
    """Class folders give the labels, and lists of names such as `train.txt` and `test.txt` the splits."""
    lists = {file.split: file for file in named if file.table.width == 1}
    val = lists.get("val") or lists.get("test")
    if found.format != "folders" or found.val_part or "train" not in lists or not val:
        return found
    training = options.split == "train"
    wanted = lists["train"] if training else val
    val_part = ValPart(val.path.name, val.split == "test") if training else NO_VAL_PART
    notes = [*found.notes, f"took the images that {wanted.path.name} names"]
    return replace(found, notes=notes, val_part=val_part, keeps=wanted.images(options).__contains__)


def _enter(path: Path, options: ReadOptions, above: tuple[Path, ...]) -> Contents:
    return look_inside(path, options, above) if path.is_dir() else Contents([path], detect_format([path], options))


def _children(folder: Path) -> list[Path]:
    return list(map(Path, Walk().entries(folder)[0]))


def _only_content(children: list[Path]) -> Path | None:
    """The one folder that an unpacked archive has."""
    filled = children if len(children) == 1 else list(filter(holds_images, children))
    return filled[0] if len(filled) == 1 else None


def _is_data_set(found: Contents, folder: Path) -> bool:
    """Rather than the folder of a single class."""
    if found.paths != [folder] or found.format not in PLAIN or split_of_folder(folder.name):
        return True
    inner, files = Walk().entries(folder)
    return len(inner) > 1 and not any(map(has_image_extension, files))


def _winning_tables(
    folder: Path, named: list[LabelFile], has_classes: bool, has_splits: bool, options: ReadOptions
) -> tuple[list[LabelFile], list[Problem]]:
    """Class folders give way only to tables that say they hold labels, and that list most of the images."""
    found = [file for file in named if file.table.width > 1]
    stating = [file for file in found if file.states_labels]
    if options.wanted == "images" and not (options.label_column or options.named_groups):
        winners = []
    elif not has_classes or options.reads_matrix:  # A folder's name is seldom the tags or the number.
        winners = stating or found
    else:
        rows = sum(1 for file in stating for _ in file.table.rows())
        for_validation = has_splits and all(file.split in ("val", "test") for file in stating)
        winners = stating if stating and (for_validation or rows > len(Walk().pictures(folder)) / 2) else []
    if winners:
        return winners, []
    what = "it names these images, but is not used. If it holds their labels, give this file as --train_data"
    passed_over = [(file.path, what, file.may_label(options)) for file in found]
    what = "this kind of file is not read. If it holds the labels, save it as CSV, with a row for each image"
    passed_over += [(file, what, options.needs_labels and says_labels(file)) for file in unread_label_files(folder)]
    return [], [
        doubt("unused_labels", str(path), what) if in_doubt else Problem(str(path), what, fatal=False)
        for path, what, in_doubt in passed_over
    ]


def _parts(tables: list[LabelFile], splits: dict[str, list[Path]]) -> dict[str, tuple[Path, Path | None]]:
    """For each split, what to read, and the folder that its images must be in. A table wins over a folder."""
    parts: dict[str, tuple[Path, Path | None]] = {split: (folders[0], None) for split, folders in splits.items()}
    by_split: dict[str | None, list[LabelFile]] = {}
    for file in tables:
        by_split.setdefault(file.split, []).append(file)
    training = by_split.get("train") or by_split.get("trainval") or by_split.get(None) or []
    if not training and not splits:  # The folder is a validation split, and its table says so.
        training, by_split = by_split.get("val") or by_split.get("test") or [], {}
    if len(training) > 1:
        names = some([file.path.name for file in training])
        raise DataError(f"{training[0].path.parent}: any of {names} could hold the labels; name one as --train_data")
    for file in training:
        if split_column(file.table, ()) is not None:
            return {"train": (file.path, None)}
        spans_splits = file.split is None and any(
            cell.startswith(f"{folders[0].name}/")
            for folders in splits.values()
            for cell in (cell.removeprefix("./") for cell in file.table.sample[0])
        )
        parts |= {split: (file.path, splits[split][0]) for split in splits} if spans_splits else {}
        parts["train"] = (file.path, splits["train"][0] if spans_splits else None)
    return parts | {split: (by_split[split][0].path, None) for split in ("val", "test") if split in by_split}


def _labelled_apart(children: list[Path], options: ReadOptions) -> Contents | None:
    """Folders that each bring their own labels, as batches of work do."""
    first, parent = next(filter(holds_images, children)), children[0].parent
    if (format_name := detect_format([first], options)) in _BESIDE_IMAGES:
        if options.wanted == "boxes":
            batches = [child for child in children if detect_format([child], options) == format_name]
            return Contents(batches, format_name)
        what = f"its folders hold boxes ({format_name}), yet are taken as classes. --task=detection reads the boxes"
        doubts = [doubt("classes", str(parent), f"{what}, and --data_format=folders the classes")]
        return Contents([parent], "folders", problems=doubts if options.needs_labels else [])
    for file in label_files(first, options) if options.wanted != "images" else ():
        files = [child / file.path.name for child in children if holds_images(child)]
        if (
            file.path.stem in _EXPORTED_NAMES
            and file.states_labels
            and file.table.width > 1
            and all(map(Path.is_file, files))
        ):
            return Contents(files, detect_format(files, options), [f"read each folder's {file.path.name}"])
    return None
