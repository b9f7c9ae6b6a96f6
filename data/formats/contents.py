"""Decides what to read of a folder that no format claims whole: a split's folder, a file of labels, or all of it."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from boltons.iterutils import bucketize

from ..errors import DataError, Problem, refusal
from ..io.files import Finder, Walk, files_ending, has_image_extension, holds_images
from ..io.text import read_text
from ..labels import some
from ..source import Source
from .checks.segmentation import refuse_mask_files
from .column_words import LABEL_WORDS, OTHER_WORDS, word
from .detection.box_tables import named_box_columns
from .listing.groups import group_targets
from .listing.lookup import find_all
from .masks.folders import has_mask_files
from .options import ReadOptions
from .parsed import Findings
from .plain.lists import class_columns
from .readers import FORMATS, PLAIN, detect_format
from .splits import NO_VAL_PART, ValPart, split_folders, split_named, split_of_folder
from .tables.columns import group_columns, no_label_columns, split_column
from .tables.mask_columns import mask_column, run_column
from .tables.rows import open_table
from .tables.table import IMAGE_EXTENSION, JSON_LINES, Table, cell_at

_BESIDE_IMAGES = ("yolo", "voc", "coco", "faceboxes")
_EXPORTED_NAMES = ("metadata", "labels", "_classes", "_annotations")
Part = tuple[Path, Path | None]  # What to read for a split, and the folder that its images must be in.
_EXTENSIONS = (".csv", ".tsv", ".txt", *JSON_LINES)
_UNREAD = (".json", ".parquet", ".xlsx", ".xls", ".ods", ".mat")
_OF_LABELS = re.compile(r"label|^_classes|annotation|ground.?truth|solution", re.IGNORECASE)
_OF_RESULTS = re.compile(r"submi|pred|result", re.IGNORECASE)
_PROBED_TABLES, _PROBED_ROWS = 20, 24


class LabelFile(NamedTuple):
    """A table in a folder that names the folder's images, and so may label them."""

    table: Table
    split: str | None  # As its name says.
    states_labels: bool  # Its name or its header says so. Otherwise it may hold captions or credits.


@dataclass
class Contents(Findings):
    """The paths to read, and their format."""

    paths: list[Path]
    format: str
    keeps: Callable[[str], bool] | None = None  # Where `paths` hold all splits: whether an image is of the wanted one.
    beside: list[Table] = field(default_factory=list)  # Tables that give no labels, but may give groups.

    def read(self, options: ReadOptions) -> Source:
        row = FORMATS[self.format]
        if not (read := row.read_masks if options.reads_masks else row.read):
            raise DataError(
                f"{self.paths[0]}: it is read as {self.format}, in which masks are not read. Save the images and their "
                "masks as files, in the folders `images` and `masks`"
            )
        source = read(self.paths, options)
        if self.keeps:
            source = source.take(np.flatnonzero([self.keeps(source.where(example)) for example in range(len(source))]))
        for table in self.beside if source.format in ("folders", "masks") and options.needs_labels else ():
            source = replace(source, targets={**_groups_in(table, source, options), **source.targets})
        return self.added_to(source)


def look_inside(path: Path, options: ReadOptions, above: tuple[Path, ...] = ()) -> Contents:
    """Returns what to read of a folder. `above` are those that led to it, in case a link leads back to one."""
    if options.reads_masks and path.is_dir() and (paired := _with_mask_files(path, options)):
        return paired
    found = Contents([path], detect_format([path], options))
    if found.format not in PLAIN or not path.is_dir() or path.resolve() in above:
        return found
    above, named = (*above, path.resolve()), _label_files(path, options)
    children, loose = _children_and_images(path)
    splits = split_folders(children)
    splits = splits if len(splits.get("train", ())) == 1 else {}
    class_folders = _children_and_images(splits["train"][0])[0] if splits else children
    has_classes = len(list(islice(filter(holds_images, class_folders), 2))) == 2
    tables = _winning_tables(path, named, has_classes, bool(splits), options)
    problems = [] if tables or options.reads_masks else _unused_label_files(path, named, options)

    if "train" in (parts := _parts(tables, splits)):
        found = _wanted_part(parts, options, above)
    else:
        if not loose and not has_classes and (unpacked := _unpacked_archive(children, options, above)):
            found = unpacked
        elif found.format == "pictures" and options.needs_labels and not options.reads_masks:
            refuse_mask_files(path, loose)
        if has_classes:
            found = _labelled_apart(children, options) or found
        _split_by_lists(found, named, options)
    return replace(found, problems=problems + found.problems, beside=found.beside + [file.table for file in named])


def _with_mask_files(folder: Path, options: ReadOptions) -> Contents | None:
    """Returns the folder whole if its images have masks in it or under --masks, unless tables pair or split most."""
    if not (count := has_mask_files(folder)) and not options.masks:
        return None
    tables = [file.table for file in _label_files(folder, options)]
    telling = [table for table in tables if table.path.suffix != ".txt" and _pairs_or_splits(table, options)]
    listed = sum(1 for table in telling for _ in table.rows())
    return None if listed > count / 2 else Contents([folder], "masks", beside=tables)


def _pairs_or_splits(table: Table, options: ReadOptions) -> bool:
    return mask_column(table, options) is not None or split_column(table, ()) is not None


def _wanted_part(parts: dict[str, Part], options: ReadOptions, above: tuple[Path, ...]) -> Contents:
    """Returns the contents of the wanted split's part."""
    val = (options.prefers_test and parts.get("test")) or parts.get("val") or parts.get("test")
    path, within = val if val and options.split == "val" else parts["train"]
    found = look_inside(path, options, above)
    found.notes.insert(0, f"read {path.name}, for the images in {within.name}" if within else f"read {path.name}")
    if val and options.split == "train":
        found.val_part = ValPart((val[1] or val[0]).name, "val" not in parts)
    if within:
        found.keeps = lambda image: image.startswith(f"{within}{os.sep}")
    return found


def _unpacked_archive(children: list[Path], options: ReadOptions, above: tuple[Path, ...]) -> Contents | None:
    """Returns the contents of the one folder that has images, unless it is the folder of a single class."""
    folders = children if len(children) == 1 else list(filter(holds_images, children))
    if len(folders) != 1:
        return None
    found = look_inside(folders[0], options, above)
    if found.paths == folders and found.format in PLAIN and not split_of_folder(folders[0].name):
        inner, loose = _children_and_images(folders[0])
        if len(inner) < 2 or loose:
            return None
    return replace(found, notes=[f"the data is in {folders[0]}", *found.notes])


def _split_by_lists(found: Contents, named: list[LabelFile], options: ReadOptions) -> None:
    """Lets lists of names, such as `train.txt` and `test.txt`, divide class folders into splits."""
    lists = {file.split: file.table for file in named if file.table.width == 1}
    val = (options.prefers_test and lists.get("test")) or lists.get("val") or lists.get("test")
    if found.format == "folders" and not found.val_part and "train" in lists and val:
        wanted = lists["train"] if options.split == "train" else val
        found.val_part = NO_VAL_PART if wanted is val else ValPart(val.path.name, "val" not in lists)
        found.notes.append(f"took the images that {wanted.path.name} names")
        found.keeps = set(_rows_by_image(wanted, options)).__contains__


def _children_and_images(folder: Path) -> tuple[list[Path], list[str]]:
    inner, files = Walk().entries(folder)
    return list(map(Path, inner)), list(filter(has_image_extension, files))


def _winning_tables(
    folder: Path, named: list[LabelFile], has_classes: bool, has_splits: bool, options: ReadOptions
) -> list[LabelFile]:
    """Returns the tables to take labels from. Class folders yield only to those that say so, and list most images."""
    found = [file for file in named if file.table.width > 1]
    if options.reads_masks:
        pairs = [file for file in found if _pairs_or_splits(file.table, options)]
        return pairs or [file for file in found if run_column(file.table) is not None]
    stating = [file for file in found if file.states_labels]
    if options.wanted == "images" and not (options.label_column or options.named_groups):
        return []
    if not has_classes or options.reads_matrix:  # A folder's name is seldom the tags or the number.
        return stating or found
    rows = sum(1 for file in stating for _ in file.table.rows())
    for_validation = has_splits and all(file.split in ("val", "test") for file in stating)
    return stating if stating and (for_validation or rows > len(Walk().pictures(folder)) / 2) else []


def _parts(tables: list[LabelFile], splits: dict[str, list[Path]]) -> dict[str, Part]:
    """Returns what to read for each split. A table wins over a folder."""
    parts: dict[str, Part] = {split: (folders[0], None) for split, folders in splits.items()}
    by_split = bucketize([file.table for file in tables], [file.split for file in tables])
    training = by_split.get("train") or by_split.get("trainval") or by_split.get(None) or []
    if not training and not splits:  # The folder is a validation split, and its table says so.
        training, by_split = by_split.get("val") or by_split.get("test") or [], {}
    if len(training) > 1:
        names = some([table.path.name for table in training])
        raise DataError(f"{training[0].path.parent}: any of {names} could hold the labels; name one as --train_data")
    for table in training:
        if split_column(table, ()) is not None:
            return {"train": (table.path, None)}
        starts = tuple(f"{folders[0].name}/" for folders in splits.values())
        names_splits = any(cell.removeprefix("./").startswith(starts) for cell in table.sample[0])
        if names_splits and not split_named(table.path.name):  # One table labels the images of every split.
            parts = {split: (table.path, folders[0]) for split, folders in splits.items()}
        else:
            parts["train"] = (table.path, None)
    return parts | {split: (by_split[split][0].path, None) for split in ("val", "test") if split in by_split}


def _labelled_apart(children: list[Path], options: ReadOptions) -> Contents | None:
    """Returns the folders or their files of labels, if each folder brings its own, as batches of work do."""
    first, parent = next(filter(holds_images, children)), children[0].parent
    if (format_name := detect_format([first], options)) in _BESIDE_IMAGES:
        if options.wanted in ("boxes", "masks"):
            batches = [child for child in children if detect_format([child], options) == format_name]
            return Contents(batches, format_name)
        what = f"its folders hold boxes ({format_name}), yet are taken as classes. --task=detection reads the boxes"
        problems = [refusal("classes", str(parent), f"{what}, and --data_format=folders the classes")]
        return Contents([parent], "folders", problems=problems if options.needs_labels else [])
    for table, _, states_labels in _label_files(first, options) if options.wanted != "images" else ():
        files = [child / table.path.name for child in children if holds_images(child)]
        if table.path.stem in _EXPORTED_NAMES and states_labels and table.width > 1 and all(map(Path.is_file, files)):
            return Contents(files, detect_format(files, options), notes=[f"read each folder's {table.path.name}"])
    return None


def _label_files(folder: Path, options: ReadOptions) -> list[LabelFile]:
    """Returns the tables that name images which are here. One of a single column only says which split they are in."""
    files = [file for file in files_ending(folder, _EXTENSIONS) if not _OF_RESULTS.search(file.name)]
    files = [file for file in files if file.suffix.lower() != ".txt" or _is_named_for_labels(file)]
    files.sort(key=lambda file: not (_is_named_for_labels(file) or file.stem == "metadata"))
    return [found for file in files[:_PROBED_TABLES] if (found := _probe(file, options))]


def _is_named_for_labels(file: Path) -> bool:
    return bool(_OF_LABELS.search(file.name) or split_named(file.name))


def _probe(file: Path, options: ReadOptions) -> LabelFile | None:
    """Returns the file as a table of labels, or None unless most of its first rows name images that are here."""
    try:
        table = open_table(file, options)
        names = list(filter(None, table.cells(table.image)[:_PROBED_ROWS]))
        hits = find_all(Finder(), names, table.folders, options)[1]
    except DataError:
        return None
    if sum(size >= 0 for _, size in hits) <= len(hits) / 2:
        return None
    label_words = {*LABEL_WORDS, *map(word, (options.label_column or "label", *options.label_columns))}
    has_columns = label_words.intersection(table.words) or class_columns(table, options) or named_box_columns(table)
    return LabelFile(table, split_named(file.name), bool(has_columns) or _is_named_for_labels(file))


def _unused_label_files(folder: Path, named: list[LabelFile], options: ReadOptions) -> list[Problem]:
    """Returns a problem for each file that may hold labels and is not read: a refusal if it probably does."""
    what = "it names these images, but is not used. If it holds their labels, give this file as --train_data"
    unused = [(file.table.path, what, _may_label(file, options)) for file in named if file.table.width > 1]
    what = "this kind of file is not read. If it holds the labels, save it as CSV, with a row for each image"
    for path in files_ending(folder, _UNREAD):
        if not (_is_named_for_labels(path) or path.stem == "metadata"):
            continue
        # A JSON file that names no image is a list of classes.
        if path.suffix != ".json" or re.search(IMAGE_EXTENSION, read_text(path, characters=2**12), re.IGNORECASE):
            unused.append((path, what, options.needs_labels and bool(_OF_LABELS.search(path.name))))
    return [
        refusal("unused_labels", str(path), what) if is_likely else Problem(str(path), what, fatal=False)
        for path, what, is_likely in unused
    ]


def _may_label(file: LabelFile, options: ReadOptions) -> bool:
    """Returns whether a column could be other labels than the folders' names. Captions and sizes could not."""
    table = file.table
    if not options.needs_labels:
        return options.angles and "angle" in table.words
    rows = _rows_by_image(table, options)
    folders = [os.path.basename(os.path.dirname(image)) for image in rows]
    taken = {table.image, split_column(table, ()), *no_label_columns(table, options)}
    taken.update(at for at, title in enumerate(table.words) if title in OTHER_WORDS)
    columns = [[cell_at(row, at) for row in rows.values()] for at in range(table.width) if at not in taken]
    if any(1 < len(set(cells)) == len(set(folders)) == len(set(zip(cells, folders, strict=True))) for cells in columns):
        return False
    return file.states_labels or any(1 < len(set(cells)) <= len(cells) / 2 for cells in columns)


def _groups_in(table: Table, source: Source, options: ReadOptions) -> dict[str, np.ndarray]:
    """Returns the columns that may hold groups, as targets for the source's examples."""
    if not (columns := group_columns(table, [table.image], replace(options, split="val"))):
        return {}
    by_image = _rows_by_image(table, options)
    rows = [by_image.get(source.where(example), []) for example in range(len(source))]
    return group_targets({title: [cell_at(row, at) for row in rows] for title, at in columns.items()})


def _rows_by_image(table: Table, options: ReadOptions) -> dict[str, list[str]]:
    rows = [cells for _, cells in table.rows() if table.image < len(cells)]
    hits = find_all(Finder(), [cells[table.image] for cells in rows], table.folders, options)[1]
    return {path: cells for (path, size), cells in zip(hits, rows, strict=True) if size >= 0}
