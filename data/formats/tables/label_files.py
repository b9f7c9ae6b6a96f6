"""Finds the tables in a folder that label its images."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ...errors import DataError
from ...io.files import IMAGE_EXTENSIONS, Finder, files_ending
from ...io.text import read_text
from ...source import Source
from ..listing.column_words import LABEL_WORDS, OTHER_WORDS, word
from ..listing.groups import group_targets
from ..listing.lookup import find_all
from ..options import ReadOptions
from ..splits import split_named
from . import json_lines
from .box_columns import named_box_columns
from .columns import group_columns, no_label_columns, split_column
from .dialect import Table
from .layout import Layout, lay_out
from .one_hot import class_columns

_EXTENSIONS = (".csv", ".tsv", ".txt", *json_lines.EXTENSIONS)
_UNREAD = (".json", ".parquet", ".xlsx", ".xls", ".ods", ".mat")
_NAMES_IMAGE = re.compile("|".join(map(re.escape, IMAGE_EXTENSIONS)), re.IGNORECASE)
_OF_LABELS = re.compile(r"label|^_classes|annotation|ground.?truth|solution", re.IGNORECASE)
_OF_RESULTS = re.compile(r"submi|pred|result", re.IGNORECASE)
_PROBED_FILES, _PROBED_ROWS = 20, 24


@dataclass(frozen=True)
class LabelFile:
    """A table in a folder that names the folder's images, and so may label them."""

    layout: Layout
    states_labels: bool  # Its name or its header says so. Otherwise it may hold captions or credits.

    @property
    def table(self) -> Table:
        return self.layout.table

    @property
    def path(self) -> Path:
        return self.table.path

    @property
    def split(self) -> str | None:
        return split_named(self.path.name)

    def images(self, options: ReadOptions) -> set[str]:
        return set(self._rows_by_image(options))

    def may_label(self, options: ReadOptions) -> bool:
        """Returns whether a column could be other labels than the folders' names. Captions and sizes could not."""
        titles = dict(enumerate(map(word, self.table.header)))
        if not options.needs_labels:
            return options.angles and "angle" in titles.values()
        rows = self._rows_by_image(options)
        folders = [os.path.basename(os.path.dirname(image)) for image in rows]
        taken = {self.layout.image, split_column(self.table, ()), *no_label_columns(self.table, options)}
        could = False
        for at in (at for at in range(self.table.width) if at not in taken and titles.get(at, "?") not in OTHER_WORDS):
            cells = [row[at] if at < len(row) else "" for row in rows.values()]
            if 1 < len(set(cells)) == len(set(folders)) == len(set(zip(cells, folders, strict=True))):
                return False
            could |= 1 < len(set(cells)) <= len(cells) / 2
        return could or self.states_labels

    def groups_of(self, source: Source, options: ReadOptions) -> dict[str, np.ndarray]:
        """Returns the columns that may hold groups, as targets for the source's examples."""
        if not (columns := group_columns(self.table, [self.layout.image], replace(options, split="val"))):
            return {}
        by_image = self._rows_by_image(options)
        rows = [by_image.get(source.where(example), []) for example in range(len(source))]
        return group_targets({title: ["".join(row[at : at + 1]) for row in rows] for title, at in columns.items()})

    def _rows_by_image(self, options: ReadOptions) -> dict[str, list[str]]:
        rows = [cells for _, cells in self.table.rows() if self.layout.image < len(cells)]
        hits = find_all(Finder(), [cells[self.layout.image] for cells in rows], self.layout.folders, options)[1]
        return {path: cells for (path, size), cells in zip(hits, rows, strict=True) if size >= 0}


def label_files(folder: Path, options: ReadOptions) -> list[LabelFile]:
    """Those that name images which are here. A table of one column only says which split they are in."""
    files = [
        file
        for file in files_ending(folder, _EXTENSIONS)
        if not _OF_RESULTS.search(file.name) and (file.suffix.lower() != ".txt" or _is_named_for_labels(file))
    ]
    files.sort(key=lambda file: not (_is_named_for_labels(file) or file.stem == "metadata"))
    return [found for file in files[:_PROBED_FILES] if (found := _probe(file, options))]


def unread_label_files(folder: Path) -> list[Path]:
    """Those in formats that are not read as tables. A JSON file that names no image is a list of classes."""
    files = [file for file in files_ending(folder, _UNREAD) if _is_named_for_labels(file) or file.stem == "metadata"]
    return [file for file in files if file.suffix != ".json" or _NAMES_IMAGE.search(read_text(file, characters=2**12))]


def says_labels(file: Path) -> bool:
    return _OF_LABELS.search(file.name) is not None


def _is_named_for_labels(file: Path) -> bool:
    return bool(says_labels(file) or split_named(file.name))


def _probe(file: Path, options: ReadOptions) -> LabelFile | None:
    try:
        layout = lay_out(file, options)
        table, image = layout.table, layout.image
        names = [row[image] for row in table.sample[:_PROBED_ROWS] if image < len(row) and row[image]]
        _, hits, _ = find_all(Finder(), names, layout.folders, options)
    except DataError:
        return None
    if sum(size >= 0 for _, size in hits) <= len(hits) / 2:
        return None
    label_words = {*LABEL_WORDS, *map(word, (options.label_column or "label", *options.label_columns))}
    has_column = any(word(title) in label_words for title in table.header) or class_columns(table, image, options)
    return LabelFile(layout, bool(has_column or named_box_columns(table) or _is_named_for_labels(file)))
