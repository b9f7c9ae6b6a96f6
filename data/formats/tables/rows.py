"""Opens a table that names images, and gives the rows that can be trusted."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from ...errors import DataError
from ...io.files import Finder
from ...io.text import place
from ..listing.lookup import candidate_roots, folders_near, refuse_urls
from ..options import ReadOptions
from ..parsed import Findings
from .columns import group_columns, image_column, split_column, split_in_cell, url_column
from .dialect import read_table
from .mask_columns import MASK_TITLES, recut, with_image_column
from .table import JSON_LINES, SPACES, Row, Table, cell_at, names_picture, read_box_list, read_json_lines

_IMAGE_FOLDERS = ("Images", "jpg", "JPEGImages", "{0}_images", "{0}/{0}")  # With the split's name.


def open_table(path: Path, options: ReadOptions) -> Table:
    """Returns the file's table, with its column of images and the folders that they may be in."""
    if path.is_dir():
        raise DataError(f"{path} is a folder; with --data_format={options.format}, name the list file")
    folders = [*folders_near(path, path.stem, options, _IMAGE_FOLDERS), Path.cwd()]
    if options.wanted == "masks" and path.parent.parent.name == "ImageSets":
        folders.insert(1, path.parents[2] / "JPEGImages")
    finder, roots = Finder(), candidate_roots(folders, options)

    def exists(name: str) -> bool:
        return any(finder.find(root, name)[1] >= 0 for root in roots)

    if path.suffix.lower() in JSON_LINES:
        table = read_json_lines(path)
    else:
        named: tuple[str | None, ...] = (
            options.image_column,
            options.label_column,
            *options.label_columns,
            options.named_groups,
        )
        named += MASK_TITLES if options.wanted == "masks" else ()
        table = read_box_list(path) or read_table(path, exists, [name for name in named if name])
    if not table.sample:
        raise DataError(f"{path}: the file {'has a header, but no entries' if table.header else 'is empty'}")
    table = recut(table)
    image = image_column(table, exists, with_image_column(table, options) if options.wanted == "masks" else options)
    if options.root is None and url_column(table) == image:
        refuse_urls([cells[image] for cells in table.sample if image < len(cells)], path)
    return replace(table, image=image, folders=folders)


def checked_rows(table: Table, labels: Collection[int | None], found: Findings, options: ReadOptions) -> Iterator[Row]:
    """Yields the rows of the wanted split, padded to the table's width. Rows that were cut wrongly become problems.

    `labels` are the columns of the labels. Each row's groups are noted in `found`.
    """
    taken = {table.image, *labels}
    groups = group_columns(table, taken, options)
    found.groups = {title: {} for title in groups}
    if table.title_lines:
        found.notes.append(f"passed over {table.title_lines} lines of title at the top of {table.path.name}")
    split = split_column(table, taken)
    rows = table.rows() if split is None else _rows_of_split(table, split, found, options)
    delimited, width = table.separator != SPACES, table.width
    for line, cells in rows:
        if delimited and (fault := _cutting_fault(cells, width)):
            found.reject(place(table.path, line), fault)
        else:
            for title, column in groups.items():
                found.groups[title][line] = cell_at(cells, column)
            yield line, cells if len(cells) >= width else cells + [""] * (width - len(cells))


def _rows_of_split(table: Table, column: int, found: Findings, options: ReadOptions) -> Iterator[Row]:
    marks = {cell for _, cells in table.rows() for cell in cells[column : column + 1]}
    split_of = {cell: split_in_cell(table, column, cell) for cell in marks}
    marked = f"the rows whose {table.header[column]!r} column marks them as"
    wanted = found.take_split(set(split_of.values()) - {None}, lambda split: f"{marked} {split}", options.purpose)
    for line, cells in table.rows():
        if (split := split_of[cells[column]] if column < len(cells) else None) == wanted:
            yield line, cells
        elif split is None:
            found.reject(place(table.path, line), f"its {table.header[column]!r} cell is not train, val or test")


def _cutting_fault(cells: list[str], width: int) -> str | None:
    if len(cells) > width:
        return f"the row has {len(cells)} cells, and the table {width}; quote any cell that holds the separator"
    if "\n" in (text := " ".join(cells)):  # A remark may run over several lines, but it does not hold entries.
        later = text.partition("\n")[2].replace(",", " ").replace(";", " ").split()
        if width <= 2 or sum(map(names_picture, later)) > sum(map(names_picture, cells[1:])):
            return f"a quotation mark is not closed on this line, and swallows {text.count(chr(10)):,} more lines"
    return None
