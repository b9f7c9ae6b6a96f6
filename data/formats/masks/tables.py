"""Lists and tables that give each image the file of its mask, or its run lengths as Kaggle writes them."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from boltons.iterutils import unique
from PIL import Image

from ...errors import DataError
from ...images.outlines import question_turns
from ...images.pillow import upright_size
from ...io.files import Finder, Walk
from ...io.text import place
from ...labels import label_key
from ...source import Source
from ..cell_text import NO_LABEL
from ..column_words import LABEL_WORDS
from ..listing.lookup import find_all, missing_file
from ..options import ReadOptions
from ..parsed import AnnotatedPicture, Annotations, Runs, Shape
from ..splits import split_named
from ..tables.columns import named_column
from ..tables.mask_columns import mask_column, run_column, run_numbers
from ..tables.rows import checked_rows, open_table
from ..tables.table import Table
from .file_names import MASK, folder_named
from .folders import refuse_unpaired
from .pairing import Pairs, masks_elsewhere, paired
from .shapes import counted_runs, pixel_runs, pixels_of, source_of_shapes
from .sources import MaskFiles, source_of_files

_PROBED_MASKS = 32
_BY_ROWS = "rle_by_rows"  # A title.
_OBJECT = "object"  # The class, where a table has only one.


def read_mask_tables(format_name: str, paths: Sequence[Path], options: ReadOptions) -> Source:
    """Reads run lengths or the files of masks. A table that names only images gets their masks as a folder does."""
    tables = [open_table(path, options) for path in paths]
    columns = [None if mask_column(table, options) is not None else run_column(table) for table in tables]
    if None not in columns:
        parts = [_parse_runs(table, at, options) for table, at in zip(tables, columns, strict=True) if at is not None]
        source = source_of_shapes(format_name, parts, options)
        if source.sizes is None or _is_titled_by_rows(tables[0], columns[0] or 0):
            return source
        squares = np.flatnonzero(source.sizes[:, 0] == source.sizes[:, 1]).tolist()
        cause = f"if the runs went along the rows. If they do, title their column `{_BY_ROWS}`"
        return question_turns(source, dict.fromkeys(squares, Image.Transpose.TRANSPOSE), cause)
    found = MaskFiles()
    pairs: Pairs = {}
    for table in tables:
        for image, masks in _pairs(table, found, options).items():
            pairs[image] = pairs.get(image, []) + masks
    found.add(list(pairs), pairs)
    top = os.path.commonpath([paths[0].parent, *list(found.masks.values())[:1]])
    return source_of_files(format_name, found, top, options)


def _pairs(table: Table, found: MaskFiles, options: ReadOptions) -> Pairs:
    column, finder = mask_column(table, options), Finder()
    rows = list(checked_rows(table, [column], found, options))
    _, hits, notes = find_all(finder, [cells[table.image] for _, cells in rows], table.folders, options)
    found.notes += notes
    kept = []
    for (line, cells), (path, size) in zip(rows, hits, strict=True):
        if size < 0:
            found.reject(place(table.path, line), missing_file(path) if cells[table.image] else "no image is named")
        elif column is not None and cells[column] in NO_LABEL:
            found.reject(place(table.path, line), f"{cells[table.image]} has no mask")
        else:
            kept.append((line, path, "" if column is None else cells[column]))
            found.cells[path] = {title: by_line[line] for title, by_line in found.groups.items()}
    if column is None and kept:
        images, masks = masks_elsewhere(unique(path for _, path, _ in kept), options)
        refuse_unpaired(table.path, images, masks, pairs := paired(images, masks))
        return {image.path: pairs.get(image.path, []) for image in images}
    within = replace(options, root=options.masks or options.root)
    _, hits, notes = find_all(finder, [name for *_, name in kept], _mask_folders(table, options), within)
    found.notes += [note.replace("images", "masks", 1) for note in notes]
    pairs = {}
    for (line, image, name), (path, size) in zip(kept, hits, strict=True):
        if size < 0 or path == image:
            found.reject(place(table.path, line), f"no such mask: {path if size < 0 else name}")
        else:
            pairs.setdefault(image, []).append(path)
    return pairs


def _mask_folders(table: Table, options: ReadOptions) -> list[Path]:
    """Returns where the masks' paths may start from. Bare names are in a folder for masks, not among the images."""
    above = [Path(options.root).expanduser()] if options.root else [table.path.parent, table.path.parent.parent]
    split = split_named(table.path.name) or options.split
    inner = [Path(child) for folder in above if os.access(folder, os.R_OK) for child in Walk().entries(folder)[0]]
    named = [folder for folder in inner if folder_named(folder.name).role == MASK]
    named = [folder for folder in named if folder_named(folder.name).split in (None, split)]
    if any("/" in name.replace("\\", "/") for name in table.cells(mask_column(table, options) or 0)):
        return [*above, *named, Path.cwd()]
    return [*(place for folder in named for place in (folder, folder / split)), *table.folders]


def _parse_runs(table: Table, column: int, options: ReadOptions) -> Annotations:
    """Reads a row for each object or class of an image. An empty cell says that there is none."""
    annotations, label = Annotations(table.folders), _class_column(table, column, options)
    pictures: dict[str, AnnotatedPicture] = {}
    objects = []
    for line, cells in checked_rows(table, [column, label], annotations, options):
        name, where = cells[table.image], place(table.path, line)
        groups = {title: by_line[line] for title, by_line in annotations.groups.items()}
        picture = pictures.setdefault(name, AnnotatedPicture(name, where, groups=groups))
        if cells[column] not in (*NO_LABEL, "-1", "[]", "1 0"):
            objects.append((picture, _OBJECT if label is None else label_key(cells[label]), cells[column], where))
    texts = [(picture.name, text) for picture, _, text, _ in objects]
    by_rows = _is_titled_by_rows(table, column) or _go_along_rows(texts, table, options)
    way = "along the rows" if by_rows else "down the columns"
    annotations.notes.append(f"the runs in {table.titles([column])} are read {way}")
    named = "all are of one class" if label is None else f"their classes are {table.titles([label])}"
    annotations.notes.append(f"{named}; --label_column names another column")
    for picture, name, text, where in objects:
        runs = _unnamed if name in NO_LABEL else partial(_runs, text, by_rows)
        picture.shapes.append(Shape(None if name in NO_LABEL else name, runs, where))
    annotations.pictures = list(pictures.values())
    return annotations


def _class_column(table: Table, runs: int, options: ReadOptions) -> int | None:
    if options.label_column:
        return None if options.label_column == "none" else named_column(table, options.label_column, "--label_column")
    others = [at for at in range(table.width) if at not in (table.image, runs)]
    if titled := [at for title in LABEL_WORDS for at in table.columns_by_word.get(title, ()) if at in others]:
        return titled[0]
    images = table.cells(table.image)
    for at in others:
        cells = table.cells(at)
        if len(set(zip(images, cells, strict=True))) > len(set(images)) and len(set(cells)) <= len(cells) / 2:
            what = f"{table.titles([at])} differs among an image's rows, and may be their class"
            raise DataError(f"{table.path}: {what}. Pass --label_column={at + 1} if it is, or else --label_column=none")
    return None


def _unnamed(size: tuple[int, int]) -> Runs:
    raise DataError("the row has runs, but no class")


def _runs(text: str, by_rows: bool, size: tuple[int, int]) -> Runs:
    """Returns the runs of `start length start length ...`, whose pixels count from 1."""
    numbers = run_numbers(text)
    if not numbers or len(numbers) % 2:
        raise DataError(f"its runs are not pairs of whole numbers, a start and a length: {text[:40]!r}")
    starts, lengths = np.array(sorted(zip(numbers[::2], numbers[1::2], strict=True)), np.int64).T
    edges = np.concatenate([[0], np.column_stack([starts - 1, starts - 1 + lengths]).ravel(), [size[0] * size[1]]])
    if starts[0] < 1 or edges[-2] > edges[-1]:
        raise DataError(f"its runs go from pixel {starts[0]} to {edges[-2]}, and the image's from 1 to {edges[-1]}")
    if (np.diff(edges) < 0).any():
        raise DataError("its runs overlap. Each start must count from the image's first pixel, not from the last run")
    runs = counted_runs(np.diff(edges).tolist(), size[::-1] if by_rows else size)
    return pixel_runs(pixels_of(runs).T) if by_rows else runs


def _is_titled_by_rows(table: Table, column: int) -> bool:
    return column in table.columns_titled(_BY_ROWS)


def _go_along_rows(objects: list[tuple[str, str]], table: Table, options: ReadOptions) -> bool:
    """Returns whether the runs go along the rows: read the wrong way, an oblong image's objects fall into stripes."""
    probed = objects[:: max(1, len(objects) // _PROBED_MASKS)]
    hits = find_all(Finder(), [name for name, _ in probed], table.folders, options)[1]
    edges = np.zeros(2)
    for (_, text), (path, _) in zip(probed, hits, strict=True):
        with suppress(DataError):
            if len(set(size := upright_size(path))) > 1:
                masks = [pixels_of(_runs(text, by_rows, size)) for by_rows in (False, True)]
                edges += [np.diff(mask, axis=0).sum() + np.diff(mask, axis=1).sum() for mask in masks]
    return bool(1.5 * edges[1] < edges[0])
