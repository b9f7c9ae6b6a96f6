"""A table that names images: where they are, and the rows that can be trusted."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from ...errors import DataError, Problem
from ...io.files import Finder
from ...io.text import place
from ..listing.lookup import candidate_roots, refuse_urls
from ..options import ReadOptions
from ..parsed import Annotations, Listing
from ..splits import ValPart, split_named, wanted_and_val
from . import columns, json_lines
from .box_lists import read_box_list
from .dialect import SPACES, Row, Table, names_picture, read_table

_IMAGE_FOLDERS = ("images", "Images", "jpg", "JPEGImages")


@dataclass(frozen=True)
class Layout:
    """A table, with its column of images and the folders that their paths may start from."""

    table: Table
    folders: list[Path]
    image: int  # The column of the images.


def lay_out(path: Path, options: ReadOptions) -> Layout:
    if path.is_dir():
        raise DataError(f"{path} is a folder; with --data_format={options.format}, name the list file")
    folders = _image_folders(path, options)
    finder, roots = Finder(), candidate_roots(folders, options)

    def exists(name: str) -> bool:
        return any(finder.find(root, name)[1] >= 0 for root in roots)

    if path.suffix.lower() in json_lines.EXTENSIONS:
        table = json_lines.read_json_lines(path)
    else:
        named = (options.image_column, options.label_column, *options.label_columns, options.named_groups)
        table = read_box_list(path) or read_table(path, exists, [name for name in named if name])
    if not table.sample:
        raise DataError(f"{path}: the file has a header, but no entries")
    image = columns.image_column(table, exists, options)
    if options.root is None and columns.url_column(table) == image:
        refuse_urls([cells[image] for cells in table.sample if image < len(cells)], path)
    return Layout(table, folders, image)


def _image_folders(path: Path, options: ReadOptions) -> list[Path]:
    """The list's own folder, then the places where well-known data sets keep the images of such a list."""
    own = [path.stem, split_named(path.name) or options.split]
    below = ["", *own, *(f"images/{name}" for name in own), *_IMAGE_FOLDERS]
    below += [f"{own[1]}_images", f"{own[1]}/{own[1]}"]
    return [*(base / name for base in (path.parent, path.parent.parent) for name in below), Path.cwd()]


def checked_rows(
    layout: Layout, labels: Collection[int | None], found: Listing | Annotations, options: ReadOptions
) -> Iterator[Row]:
    """The rows of the wanted split, filled to the table's width. Rows that were cut wrongly become problems.

    `labels` are the columns of the labels. Each row's groups are noted in `found`.
    """
    table, taken = layout.table, {layout.image, *labels}
    groups = columns.group_columns(table, taken, options)
    found.groups = {title: {} for title in groups}
    if table.title_lines:
        found.notes.append(f"passed over {table.title_lines} lines of title at the top of {table.path.name}")
    rows, split = table.rows(), columns.split_column(table, taken)
    if split is not None:
        rows = _rows_of_split(table, split, found, options)
    delimited, width = table.separator != SPACES, table.width
    for line, cells in rows:
        if delimited and (fault := _cutting_fault(cells, width)):
            found.problems.append(Problem(place(table.path, line), fault))
        else:
            for title, column in groups.items():
                found.groups[title][line] = cells[column] if column < len(cells) else ""
            yield line, cells if len(cells) >= width else cells + [""] * (width - len(cells))


def _rows_of_split(table: Table, column: int, found: Listing | Annotations, options: ReadOptions) -> Iterator[Row]:
    marks = {cell for _, cells in table.rows() for cell in cells[column : column + 1]}
    split_of = {cell: columns.split_in_cell(table, column, cell) for cell in marks}
    wanted, for_val = wanted_and_val(filter(None, split_of.values()), options)
    if for_val != wanted:
        name = f"the rows whose {table.header[column]!r} column marks them as {for_val}"
        found.val_part = ValPart(name, for_val == "test")
    found.notes.append(f"took the rows whose {table.header[column]!r} column marks them as {wanted}")
    for line, cells in table.rows():
        if (split := split_of[cells[column]] if column < len(cells) else None) == wanted:
            yield line, cells
        elif split is None:
            what = f"its {table.header[column]!r} cell is not train, val or test"
            found.problems.append(Problem(place(table.path, line), what))


def _cutting_fault(cells: list[str], width: int) -> str | None:
    if len(cells) > width:
        return f"the row has {len(cells)} cells, and the table {width}; quote any cell that holds the separator"
    if "\n" in (text := " ".join(cells)):  # A remark may run over several lines, but it does not hold entries.
        later = text.partition("\n")[2].replace(",", " ").replace(";", " ").split()
        if width <= 2 or sum(map(names_picture, later)) > sum(map(names_picture, cells[1:])):
            return f"a quotation mark is not closed on this line, and swallows {text.count(chr(10)):,} more lines"
    return None
