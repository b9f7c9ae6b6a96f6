"""Writes predictions as JSON lines, as a table, or in FDDB's submission format."""

import csv
import json
import re
import tempfile
import weakref
from array import array
from collections.abc import Callable, Sequence
from typing import Any, TextIO

from ...errors import UsageError
from ...results import plain
from ...safety.outputs import Kind, start_of

Line = dict[str, Any]
Writer = Callable[[str, Line], None]  # Takes an image's place and its line.

# A number such as -1 is no formula, and stays as it is.
FORMULA = re.compile(r"(?![-+]?\d+(\.\d+)?\Z)(\s*[-+=@\uff0d\uff0b\uff1d\uff20]|[\t\r\n])")
# How a table, JSON lines, COCO's results and FDDB's begin.
OWN_START = re.compile(rb'file,.*\r\n"?/|\{"file": "|\[\n(\{"image_id": |\])|.+\n\d+\n')
PREDICTIONS = Kind("prediction", lambda file: bool(OWN_START.match(start_of(file, 2**20))), corrected_by_hand=True)


def json_lines(file: TextIO) -> Writer:
    return lambda where, line: print(_as_json(where, line), file=file)


def table(file: TextIO, rows_of: Callable[[Line], list[dict[str, Any]]]) -> Writer:
    writer, started = csv.writer(file), False

    def write(where: str, line: Line) -> None:
        nonlocal started
        rows = rows_of(line)
        header = [] if started else [["file", *rows[0]]]
        writer.writerows(map(_escaped, cells) for cells in [*header, *([where, *row.values()] for row in rows)])
        started = True

    return write


def fddb(file: TextIO, name_of: Callable[[str], str]) -> Writer:
    def write(where: str, line: Line) -> None:
        if not {"boxes", "scores"} <= line.keys():
            raise UsageError("A .txt --output is FDDB's format for boxes, and this run gives none. Use .csv or .jsonl.")
        print(name_of(where), len(line["boxes"]), sep="\n", file=file)
        for box, score in zip(line["boxes"], line["scores"], strict=True):
            left, top, right, bottom = map(round, box)
            print(left, top, right - left, bottom - top, score, file=file)

    return write


class Spool(Sequence[Line]):
    """The lines of a prediction without --output, kept in a temporary file so that their number costs no memory."""

    def __init__(self) -> None:
        self._file, self._ends = tempfile.TemporaryFile(), array("q", [0])  # noqa: SIM115  Closed with this object.
        weakref.finalize(self, self._file.close)

    def write(self, where: str, line: Line) -> None:
        self._ends.append(self._ends[-1] + self._file.write(_as_json(where, line).encode()))

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __reduce__(self) -> tuple[type, tuple[list[Line]]]:
        return list, (list(self),)

    def __getitem__(self, index: Any) -> Any:
        place = range(len(self))[index]
        if isinstance(place, range):
            return [self[one] for one in place]
        self._file.seek(self._ends[place])
        return json.loads(self._file.read(self._ends[place + 1] - self._ends[place]))


def _as_json(where: str, line: Line) -> str:
    return json.dumps(plain({"file": where, **line}))


def _escaped(cell: Any) -> Any:
    """Quotes text that begins like a formula, which a spreadsheet would run."""
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell
