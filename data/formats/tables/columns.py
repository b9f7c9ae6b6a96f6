"""Decides which columns of a table hold the images, the labels, the groups and the split."""

from collections.abc import Collection, Sequence

from ...errors import DataError
from ...labels import some
from ..cell_text import answer_in, is_flag, is_number, is_set
from ..checks.segmentation import TO_SEGMENT, HoldsMasks, is_mask_column, is_named_as_mask, segmentation_error
from ..column_words import IMAGE_WORDS, LABEL_WORDS, OTHER_WORDS, SPLIT_WORDS, VALIDATION_FLAGS, word
from ..listing.groups import is_no_label, may_hold_groups
from ..listing.lookup import is_url
from ..options import ReadOptions
from ..splits import split_named
from .dialect import CellTest
from .table import SPACES, Table, cell_at, names_picture

_MORE_SPLIT_WORDS = ("usage", "phase", "stage", "fold", "mode", "splitname", "traintest")
_REMARK_WORDS = ("remark", "remarks", "note", "notes", "comment", "comments")


def image_column(table: Table, exists: CellTest, options: ReadOptions) -> int:
    """Returns the column of the images: the user's, else by their extensions, the titles, or the files that exist."""
    if options.image_column is not None:
        return named_column(table, options.image_column, "--image_column")
    columns = range(table.width)
    named = [at for at in columns if _holds_images(table, at)]
    if len(named) > 1:  # Crops are often grouped by the file that they were cut from.
        named = [at for at in named if at != group_column(table, options)]
        if (worded := _by_word(table, IMAGE_WORDS, named)) is not None and table.mostly(worded, is_named_as_mask):
            named = [at for at in named if not table.mostly(at, is_named_as_mask)] or named
    if len(named) == 1 or (named and table.separator == SPACES):
        return named[0]
    if (column := _by_word(table, IMAGE_WORDS, named or columns)) is not None:
        return column
    if named:
        raise HoldsMasks(
            f"{table.path}: {table.titles(named)} all name images; choose one with --image_column. If another holds "
            f"masks, {TO_SEGMENT}"
        )
    found = [sum(map(exists, set(filter(None, table.cells(at)[:20])))) for at in columns]
    if (urls := url_column(table)) is not None:
        fetched = sum(exists(url.partition("?")[0].rpartition("/")[2]) for url in set(table.cells(urls)[:20]))
        if not any(found) or fetched + bool(options.root) > max(found):
            return urls
    if not any(found):
        raise DataError(
            f"{table.path}: no column names an image file, or one that is found without its extension. If this is a "
            "list of images, say where they are with --data_root, or name their column with --image_column"
        )
    return found.index(max(found))


def url_column(table: Table) -> int | None:
    return next((at for at in range(table.width) if table.mostly(at, is_url)), None)


def label_column(table: Table, options: ReadOptions, taken: Sequence[int] = ()) -> int | None:
    """Returns the column of the labels, if there is one. `taken` are those that are known to hold something else."""
    if options.pictures_only:
        return None
    if options.label_column is not None:
        column = named_column(table, options.label_column, "--label_column")
        if column == table.image:
            raise DataError(f"{table.path}: --label_column={options.label_column} is the column of the images")
        return column
    known = (table.image, *taken, group_column(table, options))
    others = [at for at in range(table.width) if at not in known and any(table.cells(at))]
    worded = _by_word(table, LABEL_WORDS, [at for at in range(table.width) if at != table.image])
    if not taken:
        _refuse_masks(table, others, worded)
    others = _left_for_labels(table, others, bool(taken), options) if worded is None else [worded]
    if len(others) > 1 and not _is_label_and_extras(table, others, options):
        what = f"{table.path}: any of {table.titles(others)} could be the label; choose with --label_column"
        if sum(all(map(is_flag, table.cells(at))) for at in others) > 1:
            what += ". If each column of 0 and 1 is a class, name them in a header and remove the other columns"
        elif table.runs_of_numbers([table.image, *taken]):
            what += ". If four of them are a box, give their order as --box_format=xyxy, xywh or cxcywh"
        raise DataError(what)
    if others and _holds_images(table, others[0]):
        raise segmentation_error(table.path, f"its labels, {table.titles(others[:1])}, are images")
    return others[0] if others else None


def _left_for_labels(table: Table, others: list[int], has_boxes: bool, options: ReadOptions) -> list[int]:
    """Leaves out row numbers, sizes and splits, and subjects unless there is nothing else to learn."""
    if table.has_titles:
        others = [at for at in others if at >= len(table.words) or table.words[at] not in OTHER_WORDS]
        split = split_column(table, [table.image]) if len(others) > 1 else None
        others = [at for at in others if at != split]
    elif others[:1] == [0] and _counts_rows(table.cells(0), len(others) > 1):
        others = others[1:]
    subjects = no_label_columns(table, options)
    return [at for at in others if at not in subjects] or ([] if has_boxes else others)


def group_column(table: Table, options: ReadOptions) -> int | None:
    """Returns the column that --group_column names."""
    try:
        return None if options.named_groups is None else named_column(table, options.named_groups, "--group_column")
    except DataError:
        if options.needs_groups:
            raise
        return None


def group_columns(table: Table, taken: Collection[int | None], options: ReadOptions) -> dict[str, int]:
    """Returns the columns that may hold groups, by title. `taken` are those of the images and the labels."""
    if (column := group_column(table, options)) is None:  # Validation data may have another title for a named one.
        titles = enumerate(table.header)
        return {title: at for at, title in titles if may_hold_groups(title, options) and at not in taken}
    if column in taken:
        raise DataError(
            f"{table.path}: --group_column={options.group_column} is the column of the labels or the images. Name "
            "the column of the patient, the site or the like"
        )
    return {str(options.named_groups): column}


def no_label_columns(table: Table, options: ReadOptions) -> set[int | None]:
    """Returns the column of groups, and any like `patient_id` or `notes`. A `video` of yes and no is a tag."""
    subjects = (at for at, title in enumerate(table.header) if is_no_label(title) or word(title) in _REMARK_WORDS)
    are_ids = (at for at in subjects if table.words[at].endswith("id") or None in map(answer_in, table.cells(at)))
    return {group_column(table, options), *are_ids}


def _refuse_masks(table: Table, others: list[int], label: int | None) -> None:
    """Refuses a column of run-length codes, or one of mask files unless the whole image has a label too."""
    remedy = "If another column holds a class for the whole image, name it with --label_column"
    for at in (at for at in others if is_mask_column(cell_at(table.words, at))):
        if any(len(cell.split()) > 3 for cell in table.cells(at)) or (label is None and _holds_images(table, at)):
            raise segmentation_error(table.path, f"{table.titles([at])} holds masks", remedy if others[1:] else "")


def split_column(table: Table, taken: Collection[int | None]) -> int | None:
    """Returns the column that marks each row as train, val or test, if there is one."""
    free = [column for column in range(table.width) if column not in taken]
    for words in (SPLIT_WORDS, *((title,) for title in (*_MORE_SPLIT_WORDS, *VALIDATION_FLAGS))):
        if (column := _by_word(table, words, free)) is None:
            continue
        cells = table.cells(column)
        if words[0] == "isvalid":  # It may instead say that an image is sound, which most are.
            marks = [is_set(row[column]) for _, row in table.rows() if column < len(row)]
            cells = cells if sum(marks) <= len(marks) / 2 else []
        if sum(split_in_cell(table, column, cell) is not None for cell in cells) > len(cells) / 2:
            return column
    return None


def split_in_cell(table: Table, column: int, cell: str) -> str | None:
    if (answers := VALIDATION_FLAGS.get(table.words[column])) is None:
        return split_named(cell)
    return answers[not is_set(cell)] if is_flag(cell) else None


def named_column(table: Table, name: str, flag: str) -> int:
    """Returns the column that a flag gives by its title or its number."""
    if len(found := table.columns_titled(name)) > 1:
        raise DataError(f"{table.path}: several columns are named {name!r}; give {flag} a number, from 1")
    if found or (name.isdecimal() and 1 <= int(name) <= table.width):
        return found[0] if found else int(name) - 1
    titles_text = f"its columns are {some(table.header, 20)}" if table.header else "it has no header"
    if flag == "--label_column" and "," in name:
        raise DataError(f"{table.path}: {flag} names several columns, which needs --task=multilabel or regression")
    raise DataError(f"{table.path}: no column fits {flag}={name}; {titles_text}, or give a number, 1 to {table.width}")


def _by_word(table: Table, words: Sequence[str], among: Sequence[int]) -> int | None:
    for wanted in words:
        columns = [column for column in table.columns_by_word.get(wanted, ()) if column in among]
        if len({tuple(table.cells(column)) for column in columns}) > 1:
            flag = "--image_column" if words is IMAGE_WORDS else "--label_column"
            raise DataError(f"{table.path}: several columns are named {wanted!r}; give {flag} a number, from 1")
        if columns:
            return columns[0]
    return None


def _is_label_and_extras(table: Table, others: list[int], options: ReadOptions) -> bool:
    """Returns whether a list's label follows its image. Not if the fields could be a box, or a flag a class."""
    if others[0] != table.image + 1:
        return False
    if options.format == "list":
        return True
    if table.separator != SPACES or len(table.header) > table.image + 2:
        return False
    flags = all(cell in ("0", "1", "-1") for column in others for cell in table.cells(column))
    return not (flags and len(others) > 2) and sum(table.mostly(column, is_number) for column in others) < 4


def _counts_rows(cells: list[str], has_other: bool) -> bool:
    if not all(map(str.isdecimal, cells)) or len(set(cells)) < len(cells):
        return False
    return has_other or (len(cells) > 10 and [int(cell) - int(cells[0]) for cell in cells] == list(range(len(cells))))


def _holds_images(table: Table, column: int) -> bool:
    return sum(map(names_picture, table.cells(column))) >= max(1, len(table.sample) / 2)
