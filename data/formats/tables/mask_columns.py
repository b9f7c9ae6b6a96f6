"""Finds the column of a table that holds masks, as files or as run lengths."""

import re
from collections.abc import Iterator
from dataclasses import replace

from ...errors import DataError
from ..cell_text import NO_LABEL
from ..checks.segmentation import is_mask_column, is_named_as_mask
from ..column_words import LABEL_WORDS
from ..options import ReadOptions
from .columns import named_column
from .table import IMAGE_EXTENSION, SPACES, Row, Table, cell_at, names_picture

_FILE = re.compile(rf"(\S.*?{IMAGE_EXTENSION})(?:\s+|$)|.+", re.IGNORECASE)
_RUNS = re.compile(r"\[?\s*[0-9]{1,12}(?:[\s,]+[0-9]{1,12})*+\s*\]?")
_IMAGE_AND_CLASS = ("imageidclassid", "imagelabel")  # Kaggle's, for cells such as `0002cc93b.jpg_1`.
MASK_TITLES = ("rle", "rlemask", "rlebyrows", "segmentation", "mask", "maskpath")


def recut(table: Table) -> Table:
    """Parts two files that only a space divides, as in SegNet's lists, and an image from the class behind its name."""

    def files(cells: list[str]) -> list[str]:
        return [*(_files_in(cells[0]) or cells[:1]), *cells[1:]]

    def image_and_class(cells: list[str]) -> list[str]:
        at = joined[0]
        return [*cells[:at], *cell_at(cells, at).rpartition("_")[::2], *cells[at + 1 :]]

    joined = [at for at, title in enumerate(table.words) if title in _IMAGE_AND_CLASS]
    if joined and "encodedpixels" in table.words:
        header, cut = [*table.header[: joined[0]], "image", "class", *table.header[joined[0] + 1 :]], image_and_class
    elif table.separator == SPACES and table.mostly(0, lambda cell: len(_files_in(cell)) > 1):
        header, cut = [], files
    else:
        return table

    def rows() -> Iterator[Row]:
        return ((line, cut(cells)) for line, cells in table.rows())

    sample = list(map(cut, table.sample))
    return replace(table, header=header, sample=sample, width=max(len(header), *map(len, sample)), own_rows=rows)


def _files_in(cell: str) -> list[str]:
    return list(filter(None, _FILE.findall(cell)))  # Its `.+` takes any rest at once, which keeps the search linear.


def files_columns(table: Table) -> list[int]:
    """Returns the columns that name image files, those that seem to be masks last."""
    columns = [
        at for at in range(table.width) if table.mostly(at, lambda cell: cell in NO_LABEL or names_picture(cell))
    ]
    columns = [at for at in columns if any(map(names_picture, table.cells(at)))]
    return sorted(columns, key=lambda at: _seems_masks(table, at))


def with_image_column(table: Table, options: ReadOptions) -> ReadOptions:
    """Returns options that name the column of the images, if the table has a column of masks too."""
    columns = files_columns(table)
    is_plain = len(columns) == 2 and not _seems_masks(table, columns[0])
    return replace(options, image_column=str(columns[0] + 1)) if is_plain and not options.image_column else options


def mask_column(table: Table, options: ReadOptions) -> int | None:
    """Returns the column of the masks' files: the one that --label_column names, or else the only one that can be."""
    others = [at for at in files_columns(table) if at != table.image]
    if options.label_column and others:
        return named_column(table, options.label_column, "--label_column")
    likely = [at for at in others if _seems_masks(table, at)] or ([] if run_column(table) is not None else others)
    if len(likely) > 1:
        raise DataError(f"{table.path}: any of {table.titles(likely)} could be the masks; choose with --label_column")
    return likely[0] if likely else None


def run_column(table: Table) -> int | None:
    """Returns the column of run lengths: one titled so, or else one of lists of whole numbers of unequal lengths."""
    lengths = {
        at: [_count_of_numbers(cell) for cell in table.cells(at) if cell not in NO_LABEL] for at in range(table.width)
    }
    titled = (at for at, title in enumerate(table.words) if is_mask_column(title) and max(lengths[at], default=2) > 1)
    shaped = (
        at for at in lengths if len({count for count in lengths[at] if count > 1}) > 1 or max([0, *lengths[at]]) > 5
    )
    return next((at for at in (*titled, *shaped) if at != table.image), None)


def run_numbers(cell: str) -> list[int]:
    """Returns the whole numbers that the cell lists, or none if it holds anything else."""
    return list(map(int, re.findall("[0-9]+", cell))) if _RUNS.fullmatch(cell) else []


def _count_of_numbers(cell: str) -> int:
    return len(run_numbers(cell[:1000]))  # A cell may hold millions.


def _seems_masks(table: Table, column: int) -> bool:
    title = cell_at(table.words, column)
    is_titled = is_mask_column(title) or title.startswith((*LABEL_WORDS, "ann", "gt", "seg", "groundtruth"))
    return is_titled or table.mostly(column, lambda cell: is_named_as_mask(cell.replace("\\", "/")))
