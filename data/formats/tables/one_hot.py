"""Tables with a column for each class, and a 1 in the column of each row's class."""

from collections.abc import Iterable

from ...errors import DataError
from ...labels import some
from ..listing.column_words import LABEL_WORDS, OTHER_WORDS, VALIDATION_FLAGS, word
from ..numbers import is_flag, is_set
from ..options import ReadOptions
from ..parsed import Listing
from .columns import no_label_columns
from .dialect import Row, Table

_ROBOFLOW = "_classes.csv"
_TOLERATED_SHARE = 0.1  # More rows with several classes than this are no slips.


def class_columns(table: Table, image: int, options: ReadOptions) -> list[int]:
    """Empty unless nothing else could be the label."""
    if options.label_column or options.pictures_only:
        return []
    taken = {image, *no_label_columns(table, options)}
    titles = {at: word(title) for at, title in enumerate(table.header) if at not in taken}
    filled = {at: cells for at in titles if (cells := [row[at] for row in table.sample if at < len(row) and row[at]])}
    flags = [
        at
        for at, cells in filled.items()
        if table.header[at]
        and titles[at] not in ("unnamed0", *VALIDATION_FLAGS)
        and sum(map(is_flag, cells)) > 0.75 * len(cells)
    ]
    flagged = set(flags)
    others = [at for at in filled if at not in flagged and titles[at] not in OTHER_WORDS]
    if table.path.name != _ROBOFLOW and (worded := {at for at, title in titles.items() if title in LABEL_WORDS}):
        # A class may be called `target`, but then every row has exactly one.
        one_each = all(sum(map(is_set, (row[at] for at in flags if at < len(row)))) == 1 for row in table.sample)
        flags = flags if len(flags) > 2 and worded <= set(flags) and one_each else []
    return flags if len(flags) > 1 and not others else []


def add_one_hot(listing: Listing, table: Table, rows: Iterable[Row], image: int, columns: list[int]) -> None:
    listing.notes.append(f"the classes are the columns {some([table.header[at] for at in columns])}")
    count = several = 0
    for line, cells in rows:
        names = [table.header[at] for at in columns if is_set(cells[at])]
        count, several = count + 1, several + (len(names) > 1)
        if odd := [cells[at] for at in columns if cells[at] and not is_flag(cells[at])]:
            listing.reject(line, f"{odd[0]!r} is neither 0 nor 1")
        elif len(names) > 1:
            listing.reject(line, f"{cells[image]} has several classes: {some(names)}")
        else:
            is_blank = not names or (names == ["Unlabeled"] and table.path.name == _ROBOFLOW)
            listing.add(cells[image], "" if is_blank else names[0], line)
    if several > _TOLERATED_SHARE * count:
        raise DataError(
            f"{table.path}: {several:,} of its {count:,} rows mark several classes. For such multi-label data, pass "
            f"--task=multilabel. --label_column={columns[0] + 1} learns just one column, "
            f"{table.header[columns[0]]!r}, as yes or no"
        )
