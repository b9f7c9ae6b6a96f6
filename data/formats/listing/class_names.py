"""Reads a file of class names in any of its usual forms: lines, a table, JSON, YAML or a label map."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ...errors import DataError, Problem, refusal
from ...io.files import has_image_extension
from ...io.text import is_comment, read_lines, read_text, unquote
from ...labels import label_key, some, tidy_label, told_apart, whole_number
from ..column_words import word
from ..documents import read_json, read_yaml

_TITLE_LINES = 4
_HEADER_OR_CLASS = ("name", "class", "label", "category", "species", "breed", "type", "object", "labels", "categories")
Names = list[str] | dict[str, str]  # In the order of their labels, or by `label_key`.
_REMEDY = "write each line as `label name`"

_SECTIONS = ("names", "id2label", "label2id", "categories", "classes", "class_names", "class_to_idx", "labels")
_ID_TITLE = re.compile(r"(class|label|category|target)?(id|idx|index|no|num|number|code)|class|label|target|#")
_NAME_TITLES = ("display", "name", "description", "title", "label", "class", "category")
_HEADING = re.compile(r"(class|label|category|object|display)(names?|list)|names|classes")
_LABEL_FIRST = re.compile(r"""["']?(?P<label>[^\s:,;=|"']+?)["'.)]?(?:\s*[:,;=|]\s*|\s+)(?P<name>.+)""")
_LABEL_LAST = re.compile(r"""(?P<name>.*?[^\s:,;=|])(?P<gap>\s*[:,;=|\t]\s*|\s+)["']?(?P<label>[^\s:,;=|"']+)["']?""")
_FILLER = re.compile(r"""|[-=,;|"\s]{2,}|"?sep=.?"?[,;]*""")  # Empty rows, rules, and Excel's hint.
_NO_NAME = re.compile(r"^<.+>$|\w\s*=\s*\S|::|\t|[{}].|.[{}]")


def read_class_names(
    path: str | Path,
    classes: Sequence[str],
    *,
    labels: Sequence[str] = (),
    partial: bool = False,
    refusals: list[Problem] | None = None,
) -> tuple[str, ...]:
    """Returns a display name for each class, and adds to `refusals` if some names are left over.

    `labels` are all those of the data, if `classes` is a choice among them. `partial` says that there may be more in
    other files, so their number is no guide to whether the first line is a header.
    """
    path = Path(path)
    names = read_names(path, classes)
    if isinstance(names, list):
        if set(classes) <= set(names) and not _are_numbers(classes):
            return tuple(classes)
        names = _without_header(path, names, labels if set(classes) <= set(labels) else classes, partial, refusals)
        return told_apart(classes, _by_position(path, names, classes))
    if missing := [label for label in classes if label_key(label) not in names]:
        raise DataError(f"{path}: no name for the labels {some(missing)}; {_REMEDY}")
    return told_apart(classes, [names[label_key(label)] for label in classes])


def may_be_header(names: Sequence[str]) -> bool:
    """Returns whether the first name is a word that heads columns. Pandas heads one without a name with `0`."""
    unnamed = len(names) > 1 and names[0] == "0" and all(whole_number(name) is None for name in names[1:])
    return unnamed or (len(names) > 1 and (word(names[0]) in _HEADER_OR_CLASS or _is_heading(names[0])))


def header_error(path: Path, names: Sequence[str]) -> DataError:
    return DataError(
        f"{path}: it has more lines than the data has classes, and {names[0]!r} could be a header or the first class. "
        f"Remove a header, or {_REMEDY}"
    )


def _without_header(
    path: Path, names: list[str], labels: Sequence[str], partial: bool, refusals: list[Problem] | None
) -> list[str]:
    numbers = [number for label in labels if (number := whole_number(label)) is not None]
    last = max(numbers, default=0) if len(numbers) == len(labels) else len(labels) - 1
    from_zero = len(numbers) < len(labels) or 0 in numbers
    spare = len(names) - last - from_zero
    if 0 < spare <= _TITLE_LINES and may_be_header(names[spare - 1 :]) and not partial:
        return names[spare:]
    if (may_be_header(names) and spare > 0) or (spare == 1 and 0 in numbers and not partial):
        raise header_error(path, names)
    if spare > 0 and 0 in numbers and not partial and refusals is not None:
        what = f"it has {spare} names more than the labels need, and label 0 would be {names[0]!r}. If not, {_REMEDY}"
        refusals.append(refusal("incomplete", str(path), what))
    return names


def _by_position(path: Path, names: list[str], classes: Sequence[str]) -> list[str]:
    numbers = [number for label in classes if (number := whole_number(label)) is not None]
    if numbers and len(numbers) == len(classes):
        firsts = [first for first in (0, 1) if first <= min(numbers) and max(numbers) < first + len(names)]
        if len(firsts) == 2:
            raise DataError(
                f"{path}: the labels {min(numbers)} to {max(numbers)} could count its {len(names)} names from 0 or "
                f"from 1; {_REMEDY}"
            )
        if firsts:
            return [names[number - firsts[0]] for number in numbers]
    if len(names) != len(classes):
        raise DataError(f"{path}: {len(names)} names do not fit {len(classes)} classes; {_REMEDY}")
    return names


def read_names(path: Path, labels: Sequence[str] = ()) -> Names:
    """Reads the file in whichever form it has. `labels`, where they are known, show which field is the label."""
    wanted = {label_key(label) for label in labels}
    text = read_text(path).strip()
    if re.search(r"(?m)^\s*item\s*:?\s*\{", text):
        return _label_map(text)
    if text[:1] + text[-1:] in ("{}", "[]") or path.suffix.lower() in (".json", ".yaml", ".yml"):
        try:
            content = read_json(path)
        except DataError:
            content = read_yaml(path)  # Python's lists and dictionaries are YAML too.
        return _of_document(path, content, wanted)
    if re.search(r"(?m)^names *:(\s*[\[{]|.*\n +\S+:)|^ *- .*\n *- ", text):
        return _of_document(path, read_yaml(path), wanted)
    return _of_lines(path, _lines(path), wanted)


def _label_map(text: str) -> dict[str, str]:
    """Reads the Object Detection API's label map."""
    names = {}
    for item in re.split(r"\bitem\s*:?\s*\{", text)[1:]:
        number = re.search(r"\bid\s*:\s*(\d+)", item)
        found = (re.search(rf"""{key}\s*:\s*(["'])(.*?)\1""", item) for key in ("display_name", "name"))
        if number and (name := next(filter(None, found), None)):
            names[number[1]] = tidy_label(name[2])
    return names


def _lines(path: Path) -> list[str]:
    """Returns the lines without rules and comments. A lone `#` is a name, unless a comment is next to it."""
    lines = [line.strip() for _, line in read_lines(path) if not _FILLER.fullmatch(line.strip())]
    remarks = {at for at, line in enumerate(lines) if is_comment(line) and line != "#"}
    framing = {at for at, line in enumerate(lines) if line == "#" and {at - 1, at + 1} & remarks}
    return [line for at, line in enumerate(lines) if at not in remarks | framing]


def _bare(name: str) -> str:
    return tidy_label(unquote(name.strip().rstrip(",;").strip()) or name)


def _of_document(path: Path, content: Any, wanted: set[str]) -> Names:
    if isinstance(content, dict):
        for key in _SECTIONS:
            if isinstance(content.get(key), list | dict):
                return _of_document(path, content[key], wanted)
        content = [[key, *value] if isinstance(value, list) else [key, value] for key, value in content.items()]
    if not isinstance(content, list) or not content:
        raise DataError(f"{path}: it holds no list or map of class names; {_REMEDY}")
    header: list[str] = []
    if all(isinstance(entry, dict) for entry in content):
        header = [key for key, value in content[0].items() if isinstance(value, str | int)]
        content = [[entry.get(key) for key in header] for entry in content]
    rows = [entry if isinstance(entry, list) else [entry] for entry in content]
    if not all(row and all(isinstance(cell, str | int | float) and cell != "" for cell in row) for row in rows):
        raise DataError(f"{path}: not every entry is a class name. Quote a name such as '#', or {_REMEDY}")
    return _of_rows(path, header, [list(map(str, row)) for row in rows], wanted)


def _of_lines(path: Path, lines: list[str], wanted: set[str]) -> Names:
    if not lines:
        raise DataError(f"{path}: the file holds no names")
    if wanted <= set(map(_bare, lines)) and not _are_numbers(wanted):
        return {label: label for label in wanted}
    odd = [line for line in lines if _NO_NAME.search(line) or has_image_extension(line)]
    if "::" not in lines[0] and (table := _table(lines)):  # CVAT's colour map is no table of labels.
        return _of_rows(path, *table, wanted)
    if (pairs := _pairs(lines, wanted)) is not None:
        return _by_label(path, pairs, wanted)
    if len(odd) > len(lines) / 2:
        raise DataError(f"{path}: lines such as {odd[0][:60]!r} are not class names; {_REMEDY}")
    if len(lines) == 1 and len(wanted) != 1:
        lines = next(csv.reader([lines[0].rstrip(",;")], delimiter=";" if ";" in lines[0] else ",")) or lines
    names = list(map(_bare, lines))
    return names[1:] if _is_heading(names[0]) else names


def _is_heading(line: str) -> bool:
    """Returns whether the line is one such as `class_name`, which is hardly ever a class."""
    return _HEADING.fullmatch(word(line)) is not None or (line.endswith(":") and len(line) > 1)


def _table(lines: list[str]) -> tuple[list[str], list[list[str]]] | None:
    """Returns the header, if any, and the rows. Two untitled columns are left to `_pairs`: names hold commas."""
    for start, line in enumerate(lines[:4]):  # A spreadsheet may have a title.
        for mark in (mark for mark in "\t;|," if mark in line):
            cells = csv.reader((f"{text}\n" for text in lines[start:]), delimiter=mark, skipinitialspace=True)
            first, *rows = ([cell.strip() for cell in row] for row in cells)
            titles = sum(_is_title(cell) for cell in first)
            if rows and titles > (mark == "," and "" not in first and not _ID_TITLE.fullmatch(word(first[0]))):
                if not any(whole_number(cell) is not None for cell in first):
                    return first, [row for row in rows if any(row) and row != first]
            elif not start and len(first) > 2 and {len(row) for row in rows} == {len(first)}:
                numbered = [_are_numbers(column) for column in zip(first, *rows, strict=True)]
                if any(numbered[1:]):
                    return [], [first, *rows]
    return None


def _is_title(cell: str) -> bool:
    return bool(_ID_TITLE.fullmatch(word(cell) or cell)) or word(cell).endswith(_NAME_TITLES)


def _pairs(lines: list[str], wanted: set[str]) -> list[tuple[str, str]] | None:
    """Returns labels with their names, if the lines are those. A name may itself hold a number, as `20 km/h` does."""
    for pattern in (_LABEL_FIRST, _LABEL_LAST):
        matches = [match for line in lines if (match := pattern.fullmatch(line.rstrip(",; \t")))]
        pairs = [(label_key(match["label"]), _bare(match["name"])) for match in matches]
        if not _are_numbers(wanted) and wanted & dict(pairs).keys() and len(pairs) > len(lines) / 2:
            return pairs
        pairs = [(label, name) for label, name in pairs if whole_number(label) is not None]
        numbers = sorted({int(label) for label, _ in pairs})
        if len(pairs) <= len(lines) / 2 or (len(pairs) > 1 and len({name for _, name in pairs}) <= len(pairs) / 2):
            continue
        counts_up = numbers[0] == 0 or (len(numbers) > 1 and numbers == list(range(1, len(numbers) + 1)))
        set_apart = bool(wanted) if pattern is _LABEL_FIRST else all(match["gap"].strip(" ") for match in matches)
        if counts_up or set_apart or (wanted and wanted <= dict(pairs).keys()):
            return pairs
    return None


def _of_rows(path: Path, header: list[str], rows: list[list[str]], wanted: set[str]) -> Names:
    width = max(len(header), *map(len, rows), 1)
    columns = [[tidy_label(row[at]) if at < len(row) else "" for row in rows] for at in range(width)]
    if width == 1:
        return columns[0]
    titles = [word(title) for title in header] + [""] * (width - len(header))
    numbered = [at for at in range(width) if _are_numbers(columns[at])]
    texts = [at for at in range(width) if at not in numbered and all(columns[at])]
    fitting = [at for at in texts if wanted and wanted <= set(map(label_key, columns[at]))]
    ids = fitting[:1] or [at for at in numbered if _ID_TITLE.fullmatch(titles[at])] or numbered
    named = [at for title in _NAME_TITLES for at in texts if title in titles[at]][:1]
    others = [at for at in texts if at not in ids]
    names = named or (others if header else others[-1:]) or fitting[:1]
    if len(names) != 1 or len({tuple(columns[at]) for at in ids}) > 1 or not (ids or named):
        among = f" among {some(header)}" if header else ""
        raise DataError(f"{path}: cannot tell the column of labels and that of names{among}; {_REMEDY}")
    if not ids:
        return columns[names[0]]
    return _by_label(path, list(zip(map(label_key, columns[ids[0]]), columns[names[0]], strict=True)), wanted)


def _by_label(path: Path, pairs: list[tuple[str, str]], wanted: set[str]) -> dict[str, str]:
    names: dict[str, str] = {}
    for label, name in pairs:
        if names.setdefault(label, name) != name:
            raise DataError(f"{path}: the label {label} is named twice, as {names[label]!r} and {name!r}")
    if wanted and not wanted & names.keys() and wanted <= set(names.values()):
        return {label: label for label in wanted}  # The data has the names already.
    return names


def _are_numbers(cells: Iterable[str]) -> bool:
    return all(whole_number(cell) is not None for cell in cells)
