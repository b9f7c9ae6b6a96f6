"""Decides which columns of a table hold the images, the labels and the boxes."""

from collections.abc import Collection, Sequence

from ...errors import DataError
from ...labels import some
from ..checks.segmentation import is_mask_column, is_named_as_mask, segmentation_error
from ..listing.column_words import (
    CORNER_WORDS,
    IMAGE_WORDS,
    LABEL_WORDS,
    MORE_SPLIT_WORDS,
    OTHER_WORDS,
    REMARK_WORDS,
    SPLIT_WORDS,
    VALIDATION_FLAGS,
    word,
)
from ..listing.groups import is_no_label, may_hold_groups
from ..listing.lookup import is_url
from ..numbers import answer_in, as_number, is_flag, is_set
from ..options import ReadOptions
from ..splits import split_named
from .box_columns import runs_of_numbers
from .dialect import SPACES, Exists, Table, names_picture


def image_column(table: Table, exists: Exists, options: ReadOptions) -> int:
    if options.image_column is not None:
        return given(table, options.image_column, "--image_column")
    columns = range(table.width)
    named = [column for column in columns if _holds_images(table, column)]
    if len(named) > 1:  # Crops are often grouped by the file that they were cut from.
        named = [column for column in named if column != group_column(table, options)]
        if (worded := _by_word(table, IMAGE_WORDS, named)) is not None and _holds_masks(table, worded):
            named = [column for column in named if not _holds_masks(table, column)] or named
    if len(named) == 1 or (named and table.separator == SPACES):
        return named[0]
    if (column := _by_word(table, IMAGE_WORDS, named or columns)) is not None:
        return column
    if named:
        raise DataError(
            f"{table.path}: {_titles(table, named)} all name images. Masks are segmentation data, which Tapewright "
            "does not train on; otherwise choose one with --image_column"
        )
    found = [sum(map(exists, set(filter(None, _cells(table, column)[:20])))) for column in columns]
    if (urls := url_column(table)) is not None:
        fetched = sum(exists(url.partition("?")[0].rpartition("/")[2]) for url in set(_cells(table, urls)[:20]))
        if not any(found) or fetched + bool(options.root) > max(found):
            return urls
    if not any(found):
        raise DataError(
            f"{table.path}: no column names an image file, or one that is found without its extension. If this is a "
            "list of images, say where they are with --data_root, or name their column with --image_column"
        )
    return found.index(max(found))


def url_column(table: Table) -> int | None:
    return next((at for at in range(table.width) if sum(map(is_url, _cells(table, at))) > len(table.sample) / 2), None)


def label_column(table: Table, image: int, options: ReadOptions, taken: Sequence[int] = ()) -> int | None:
    """`taken` are the columns that are known to hold something else."""
    if options.pictures_only:
        return None
    if options.label_column is not None:
        column = given(table, options.label_column, "--label_column")
        if column == image:
            raise DataError(f"{table.path}: --label_column={options.label_column} is the column of the images")
        return column
    known = (image, *taken, group_column(table, options))
    others = [column for column in range(table.width) if column not in known and any(_cells(table, column))]
    worded = _by_word(table, LABEL_WORDS, [at for at in range(table.width) if at != image])
    if not taken:
        _refuse_masks(table, others, worded)
    if worded is not None:
        others = [worded]
    elif table.header and not is_numbered(table.header):
        others = [column for column in others if word(_title(table, column)) not in OTHER_WORDS]
        split = split_column(table, [image]) if len(others) > 1 else None
        others = [column for column in others if column != split]
    elif others[:1] == [0] and _counts_rows(table, len(others) > 1):
        others = others[1:]
    if worded is None:  # A subject is the label only where there is nothing else to learn.
        subjects = no_label_columns(table, options)
        others = [column for column in others if column not in subjects] or ([] if taken else others)
    if len(others) > 1 and not _is_label_and_extras(table, image, others, options):
        if sum(all(map(is_flag, _cells(table, column))) for column in others) > 1:
            hint = ". If each column of 0 and 1 is a class, name them in a header and remove the other columns"
        else:
            hint = ". If four of them are a box, give their order as --box_format=xyxy, xywh or cxcywh"
            hint *= bool(runs_of_numbers(table, [image, *taken]))
        titles = _titles(table, others)
        raise DataError(f"{table.path}: any of {titles} could be the label; choose with --label_column{hint}")
    if others and _holds_images(table, others[0]):
        raise segmentation_error(table.path, f"its labels, {_titles(table, others[:1])}, are images")
    return others[0] if others else None


def group_column(table: Table, options: ReadOptions) -> int | None:
    """Returns the column that --group_column names."""
    if options.named_groups is None:
        return None
    try:
        return given(table, options.named_groups, "--group_column")
    except DataError:
        if options.needs_groups:
            raise
        return None


def group_columns(table: Table, taken: Collection[int | None], options: ReadOptions) -> dict[str, int]:
    """Returns the columns that may hold groups, by title. `taken` are those of the images and the labels."""
    if (column := group_column(table, options)) is None:  # Validation data may have another title for a named one.
        return {
            title: at for at, title in enumerate(table.header) if may_hold_groups(title, options) and at not in taken
        }
    if column in taken:
        raise DataError(
            f"{table.path}: --group_column={options.group_column} is the column of the labels or the images. Name "
            "the column of the patient, the site or the like"
        )
    return {str(options.named_groups): column}


def no_label_columns(table: Table, options: ReadOptions) -> set[int | None]:
    """Returns the column of groups, and any like `patient_id` or `notes`. A `video` of yes and no is a tag."""
    subjects = (at for at, title in enumerate(table.header) if is_no_label(title) or word(title) in REMARK_WORDS)
    are_ids = (at for at in subjects if word(table.header[at]).endswith("id") or not _holds_answers(table, at))
    return {group_column(table, options), *are_ids}


def _holds_answers(table: Table, column: int) -> bool:
    return all(answer_in(cell) is not None for cell in _cells(table, column))


def _refuse_masks(table: Table, others: list[int], label: int | None) -> None:
    """Mask files may come with a label for the whole image. Run-length codes come with their own class."""
    for column in (column for column in others if is_mask_column(word(_title(table, column)))):
        is_coded = any(len(cell.split()) > 3 for cell in _cells(table, column))
        if is_coded or (label is None and _holds_images(table, column)):
            remedy = "If another column holds a class for the whole image, name it with --label_column"
            raise segmentation_error(table.path, f"{_titles(table, [column])} holds masks", remedy * (len(others) > 1))


def corner_columns(table: Table) -> list[int] | None:
    """Those of xmin, ymin, xmax and ymax."""
    words = [word(cell) for cell in table.header]
    return [words.index(side) for side in CORNER_WORDS] if set(CORNER_WORDS) <= set(words) else None


def is_face_table(table: Table, image: int) -> bool:
    """Whether the rows are AFLW's: an image, then x, y, width and height."""
    if table.header and not is_numbered(table.header):
        return [word(cell)[:1] for cell in table.header[image + 1 :]] == list("xywh")
    rows = [[as_number(cell) or 0 for cell in cells[3:]] for cells in table.sample if len(cells) == 5]
    numeric = all(_is_numeric(table, column) for column in range(1, 5))
    return image == 0 and table.width == 5 and numeric and sum(min(row) > 1 for row in rows) > len(table.sample) / 2


def split_column(table: Table, taken: Collection[int | None]) -> int | None:
    free = [column for column in range(table.width) if column not in taken]
    for words in (SPLIT_WORDS, *((title,) for title in (*MORE_SPLIT_WORDS, *VALIDATION_FLAGS))):
        if (column := _by_word(table, words, free)) is None:
            continue
        cells = _cells(table, column)
        if words[0] == "isvalid":  # It may instead say that an image is sound, which most are.
            marks = [is_set(row[column]) for _, row in table.rows() if column < len(row)]
            cells = cells if sum(marks) <= len(marks) / 2 else []
        if sum(split_in_cell(table, column, cell) is not None for cell in cells) > len(cells) / 2:
            return column
    return None


def split_in_cell(table: Table, column: int, cell: str) -> str | None:
    if (answers := VALIDATION_FLAGS.get(word(_title(table, column)))) is None:
        return split_named(cell)
    return answers[0] if is_set(cell) else answers[1] if is_flag(cell) else None


def label_runs_on(table: Table, image: int, label: int) -> bool:
    """Whether the label is the rest of the line, as in `a.jpg golden retriever`."""
    last = label >= len(table.header) - 1
    return table.separator == SPACES and label == image + 1 and last and not _is_numeric(table, label)


def given(table: Table, name: str, flag: str) -> int:
    if found := table.columns_titled(name):
        if len(found) > 1:
            raise DataError(f"{table.path}: several columns are named {name!r}; give {flag} a number, from 1")
        return found[0]
    if name.isdecimal() and 1 <= int(name) <= table.width:
        return int(name) - 1
    titles_text = f"its columns are {some(table.header, 20)}" if table.header else "it has no header"
    if flag == "--label_column" and "," in name:
        raise DataError(f"{table.path}: {flag} names several columns, which needs --task=multilabel or regression")
    raise DataError(f"{table.path}: no column fits {flag}={name}; {titles_text}, or give a number, 1 to {table.width}")


def _by_word(table: Table, words: Sequence[str], among: Sequence[int]) -> int | None:
    for wanted in words:
        columns = [column for column in table.columns_by_word.get(wanted, ()) if column in among]
        if len({tuple(_cells(table, column)) for column in columns}) > 1:
            flag = "--image_column" if words is IMAGE_WORDS else "--label_column"
            raise DataError(f"{table.path}: several columns are named {wanted!r}; give {flag} a number, from 1")
        if columns:
            return columns[0]
    return None


def _is_label_and_extras(table: Table, image: int, others: list[int], options: ReadOptions) -> bool:
    """In a plain list the label follows the image, unless the fields could be a box or one flag a class."""
    if others[0] != image + 1:
        return False
    if options.format == "list":
        return True
    if table.separator != SPACES or len(table.header) > image + 2:
        return False
    flags = all(cell in ("0", "1", "-1") for column in others for cell in _cells(table, column))
    return not (flags and len(others) > 2) and sum(_is_numeric(table, column) for column in others) < 4


def _counts_rows(table: Table, has_other: bool) -> bool:
    cells = _cells(table, 0)
    if not all(map(str.isdecimal, cells)) or len(set(cells)) < len(cells):
        return False
    return has_other or (len(cells) > 10 and [int(cell) - int(cells[0]) for cell in cells] == list(range(len(cells))))


def is_numbered(header: list[str]) -> bool:
    """The names that pandas and R make up for columns."""
    return all(not cell or cell.lstrip("VX").isdigit() for cell in header)


def _cells(table: Table, column: int) -> list[str]:
    return [cells[column] if column < len(cells) else "" for cells in table.sample]


def _holds_images(table: Table, column: int) -> bool:
    return sum(map(names_picture, _cells(table, column))) >= max(1, len(table.sample) / 2)


def _holds_masks(table: Table, column: int) -> bool:
    return sum(map(is_named_as_mask, _cells(table, column))) > len(table.sample) / 2


def _is_numeric(table: Table, column: int) -> bool:
    return sum(as_number(cell) is not None for cell in _cells(table, column)) > len(table.sample) / 2


def _title(table: Table, column: int) -> str:
    return table.header[column] if column < len(table.header) else f"column {column + 1}"


def _titles(table: Table, columns: Sequence[int]) -> str:
    return some([_title(table, column) for column in columns])
