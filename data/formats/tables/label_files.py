"""Finds the tables in a folder that label its images."""

import re
from dataclasses import dataclass
from pathlib import Path

from ...errors import DataError
from ...io.files import IMAGE_EXTENSIONS, Finder, files_ending
from ...io.text import read_text
from ..lookup import find_all
from ..options import ReadOptions
from ..splits import split_named
from . import json_lines
from .box_columns import named_box_columns
from .column_words import LABEL_WORDS, word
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
        names = [cells[self.layout.image] for _, cells in self.table.rows()]
        return {path for path, _ in find_all(Finder(), names, self.layout.folders, options)[1]}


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


def _is_named_for_labels(file: Path) -> bool:
    return bool(_OF_LABELS.search(file.name) or split_named(file.name))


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
