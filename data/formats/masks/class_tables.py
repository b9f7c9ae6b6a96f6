"""Reads a table beside the masks that names their ids or their colours."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ImageColor

from ...errors import DataError
from ...images.stores import FileImages
from ...io.files import files_ending
from ...io.text import is_comment, place, read_text
from ...labels import tidy_label, whole_number
from ...targets.masks import value_of
from ...targets.masks.census import ENTRY, count_values
from ...targets.masks.decoding import COLOUR
from ..column_words import word
from ..documents import read_json, read_yaml
from ..listing.class_names import read_names
from ..options import ReadOptions
from ..parsed import Findings
from ..tables.table import IMAGE_EXTENSION, quoted_fields

Colour = tuple[int, int, int]
Table = dict[int, str | None]  # A name for each of the masks' values.
_FILE_NAMES = re.compile(
    r"(class(es)?|labels?)(dict|map|names?|list|colou?rs?|colou?rmap|palette|ids?|mapping)?(seg)?"
    r"|colou?r(s|map)|palette|legend|codes|categories|id2label"
)
_EXTENSIONS = (".csv", ".tsv", ".txt", ".names", ".json", ".yaml", ".yml")
_HEX = re.compile(r"#[0-9a-fA-F]{6}")
_CHANNELS = ({"r", "red"}, {"g", "green"}, {"b", "blue"})
_NAME_TITLES = ("name", "classname", "classnames", "labelname", "title", "readable", "label", "class", "category")
_ID_TITLES = ("id", "classid", "labelid", "index", "value", "pixelvalue", "label", "class")
_COLOUR_KEYS = ("color", "colour", "rgb")
_TRIPLE = re.compile(r"""(?:"?(?:rgb)?[(\[]|")(\d+)[, ]+(\d+)[, ]+(\d+)(?:[)\]]"?|")""")  # `(0, 0, 0)` or `"0,0,0"`.
_PIECE = re.compile(r"""(?:^|[,;:|\t=]) *("(?:[^"]|"")*"|[^,;:|\t=]*)""")
_PROBED_MASKS, _VOID, _TITLE_LINES = 16, 255, 3


class Entry(NamedTuple):
    """A class, with its id or else its place in the table."""

    name: str
    id: int
    colour: Colour


def table_near(masks: Sequence[str], top: str, found: Findings, options: ReadOptions) -> Table | None:
    """Returns the classes in the table that is nearest to the masks, at most as far up as `top`, or None."""
    folders = (folder for folder in Path(masks[0]).parents if folder.is_relative_to(top))
    for files in (list(filter(_is_class_table, files_ending(folder, _EXTENSIONS))) for folder in folders):
        coloured = [(file, entries) for file in files if (entries := read_colours(file))]
        if files:
            seen = _values_in(masks[:: max(1, len(masks) // _PROBED_MASKS)])
            if not coloured and (seen["value"] >= COLOUR).any():
                found.warn(files[0], "it gives no colours, so it does not name the classes of these masks")
                return None
            found.notes.append(f"class names are from {coloured[0][0] if coloured else files[0]}")
            return _by_colour_or_id(*coloured[0], seen) if coloured else _by_id(files[0], seen, options)
    return None


def _is_class_table(file: Path) -> bool:
    """Returns whether the file is named for classes. A `labels.csv` that names images is something else."""
    if not _FILE_NAMES.fullmatch(word(file.stem)):
        return False
    start = read_text(file, characters=2**12)
    return bool(start.strip()) and not re.search(IMAGE_EXTENSION, start, re.IGNORECASE)


def _values_in(masks: Sequence[str]) -> np.ndarray:
    """Returns the `value`, the `colour` and the `pixels` of all that these masks hold."""
    store, found = FileImages(masks), [np.zeros(0, ENTRY)]
    for index in range(len(store)):
        with suppress(DataError):  # It is reported with the other faulty masks.
            found.append(count_values(store.read(index))[1])
    return np.concatenate(found)


def _by_colour_or_id(file: Path, entries: list[Entry], seen: np.ndarray) -> Table:
    """Returns the classes by their colours, or by their ids if that names more pixels."""
    by_colour: Table = {}
    by_id: Table = {entry.id: entry.name for entry in entries if entry.id >= 0}
    colours = [value_of(entry.colour) for entry in entries]
    pixels = seen["pixels"]
    if pixels[np.isin(seen["value"], list(by_id))].sum() > pixels[np.isin(seen["colour"], colours)].sum():
        return by_id
    for entry, colour in zip(entries, colours, strict=True):
        if (first := by_colour.setdefault(colour, entry.name)) != entry.name:
            raise DataError(f"{file}: {first!r} and {entry.name!r} have the same colour; give each its own")
    return by_colour


def _by_id(file: Path, seen: np.ndarray, options: ReadOptions) -> Table:
    names = read_names(file)
    ids = set(seen["value"].tolist()) - {_VOID, options.ignore_label}
    if isinstance(names, dict):
        table: Table = {number: name for key, name in names.items() if (number := whole_number(key)) is not None}
        return {0: "background"} | table if 0 in ids else table
    names = [name for name in names if name != "__ignore__"]  # LabelMe's, whose id is -1.
    if len(names) in ids:
        raise DataError(
            f"{file}: it has {len(names)} names, and the masks have ids up to {len(names)}. Add a first line for the "
            f"background, write each line as `id name`, or pass --ignore_label={len(names)}"
        )
    return dict(enumerate(names))


def read_colours(file: Path) -> list[Entry]:
    """Returns the classes of a table with colours, as three numbers or as `#3c1098`; none for any other file."""
    is_document = file.suffix.lower() in (".json", ".yaml", ".yml")
    rows = list(_rows_of_document(file) if is_document else _rows_of_text(file))
    first = next((at for at, (_, cells) in enumerate(rows) if _is_row(cells)), len(rows))
    headers = (
        [word(cell) for cell in cells] for _, cells in reversed(rows[:first]) if len(list(filter(None, cells))) > 1
    )
    titles = next(headers, [])
    entries: list[Entry] = []
    faulty = []
    for line, cells in rows[first:]:
        if entry := _entry(cells, titles, len(entries)):
            entries.append(entry)
        elif list(map(word, cells)) != titles:
            faulty.append(line)
    if len(faulty) + first > len(entries) + _TITLE_LINES or not entries:
        return []
    if faulty:
        raise DataError(f"{place(file, faulty[0])}: a class needs a name, and a colour: three numbers from 0 to 255")
    return entries


def _is_row(cells: list[str]) -> bool:
    """Returns whether the cells are meant as a class with its colour, and not as a title."""
    return sum(whole_number(cell) is not None for cell in cells) > 1 or any(map(_HEX.fullmatch, cells))


def _rows_of_text(file: Path) -> Iterator[tuple[int, list[str]]]:
    """Yields each line's cells. A colour's numbers are three cells however they are joined."""
    text = re.sub('"[^"]*"', lambda quoted: " ".join(quoted[0].split()), read_text(file))
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip(",;| \t") and not is_comment(line):
            pieces = _PIECE.findall(_TRIPLE.sub(r"\1 \2 \3", line.strip()))
            yield number, [cell for piece in pieces for cell in _cells(piece, alone=len(pieces) == 1)]


def _cells(piece: str, *, alone: bool) -> list[str]:
    """Cuts numbers at their spaces. Where the piece is `alone` on its line, cuts them off a name too."""
    words = quoted_fields(piece)
    texts = [at for at, each in enumerate(words) if whole_number(each) is None and not _HEX.fullmatch(each)]
    if not texts:
        return words or [""]
    start, end = (texts[0], texts[-1] + 1) if alone else (0, len(words))
    return [*words[:start], " ".join(words[start:end]), *words[end:]]


def _rows_of_document(file: Path) -> Iterator[tuple[int, list[str]]]:
    """Yields a header and rows for a list of classes with a `color`, or for a map between names and colours."""

    def cells(value: Any) -> list[str]:
        return [cell for item in value for cell in cells(item)] if isinstance(value, list) else [str(value)]

    content = read_json(file) if file.suffix.lower() == ".json" else read_yaml(file)
    if isinstance(content, dict):
        content = next((content[key] for key in ("classes", "labels", "categories") if key in content), content)
    if isinstance(content, dict):
        content = [
            {"name": key} | (item if isinstance(item, dict) else {"color": item}) for key, item in content.items()
        ]
    for item in content if isinstance(content, list) else ():
        fields = {word(str(key)): value for key, value in item.items()} if isinstance(item, dict) else {}
        name, colour = (
            next((fields[key] for key in keys if key in fields), "") for keys in (_NAME_TITLES, _COLOUR_KEYS)
        )
        yield 1, [*cells(fields.get("id", [])), str(name), *cells(colour)]


def _colour_in(cells: list[str], titles: list[str]) -> tuple[Colour, list[int]] | None:
    """Returns a row's colour and its columns: those titled so, a `#3c1098`, or the last three numbers in a row."""
    numbers = [whole_number(cell) for cell in cells]
    if hexes := [at for at, cell in enumerate(cells) if _HEX.fullmatch(cell)]:
        red, green, blue = ImageColor.getrgb(cells[hexes[0]])[:3]
        return (red, green, blue), hexes[:1]
    titled = [at for names in _CHANNELS for at, title in enumerate(titles) if title in names]
    for columns in [titled] if len(titled) == 3 else ([at - 2, at - 1, at] for at in range(len(cells) - 1, 1, -1)):
        values = [value for at in columns if at < len(cells) and (value := numbers[at]) is not None]
        if len(values) == 3 and min(values) >= 0 and max(values) <= 255:
            return (values[0], values[1], values[2]), columns
    return None


def _entry(cells: list[str], titles: list[str], position: int) -> Entry | None:
    if not (found := _colour_in(cells, titles)):
        return None
    free = [at for at, cell in enumerate(cells) if cell and at not in found[1]]
    texts, numbers = ([at for at in free if (whole_number(cells[at]) is None) == is_text] for is_text in (True, False))
    named, ids = (
        [at for title in wanted for at in among if titles[at : at + 1] == [title]]
        for wanted, among in ((_NAME_TITLES, texts), (_ID_TITLES, numbers))
    )
    ids = ids or ([] if titles else numbers)
    names = named or texts or ids or numbers
    number = whole_number(cells[ids[0]]) if ids else None
    return Entry(tidy_label(cells[names[0]]), position if number is None else number, found[0]) if names else None
