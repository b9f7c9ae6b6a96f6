"""JSON lines as a table, such as the `metadata.jsonl` of a Hugging Face image folder."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from ...errors import DataError
from ...io.text import content_lines, place
from .dialect import Row, Table

EXTENSIONS = (".jsonl", ".ndjson")
_SAMPLE_ROWS = 200


class ListCell(str):
    """A list as a cell. Its text has bars between the items, which it also keeps apart."""

    items: tuple[str, ...]

    def __new__(cls, items: Iterable[str]) -> "ListCell":
        items = tuple(items)
        cell = super().__new__(cls, "|".join(items))
        cell.items = items
        return cell


class JsonLines(Table):
    """A table whose rows are JSON objects, and whose header is their keys."""

    def rows(self) -> Iterator[Row]:
        return ((line, [record.get(key, "") for key in self.header]) for line, record in _records(self.path))


def read_json_lines(path: Path) -> Table:
    header = list(dict.fromkeys(key for _, record in islice(_records(path), _SAMPLE_ROWS) for key in record))
    table = JsonLines(path, ",", header=header, width=len(header))
    return replace(table, sample=[cells for _, cells in islice(table.rows(), _SAMPLE_ROWS)])


def _records(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    for line, text in content_lines(path):
        try:
            if not isinstance(record := json.loads(text), dict):
                raise ValueError("it is another kind of value")
            rows = [{key: _cell(value) for key, value in row.items()} for row in _row_for_each_box(record)]
        except (ValueError, RecursionError, TypeError) as error:
            raise DataError(f"{place(path, line)}: not a JSON object that describes one image: {error}") from None
        yield from ((line, row) for row in rows)


def _row_for_each_box(record: dict[str, Any]) -> list[dict[str, Any]]:
    """`objects` holds a list for each field, or is a list of objects. An image without any keeps one row."""
    objects = record.pop("objects", None) or []
    if isinstance(objects, dict):
        objects = [dict(zip(objects, values, strict=True)) for values in zip(*objects.values(), strict=True)]
    return [{**entry, **record} for entry in objects] or [record]


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return ListCell(map(_cell, value))
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else " ".join(str(value).split("\n")).strip()
