"""Reads findings.json. It may come from anyone, so each part is checked, and a damaged one is left out alone."""

import base64
import io
import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from .series import LARGEST, Series

log = logging.getLogger(__name__)

MOST_MISTAKES, MOST_BARS = 48, 400
MOST_PLOTS, MOST_DOTS, MOST_SCORES = 12, 2000, 8
DAMAGE = (ValueError, TypeError, LookupError, OverflowError, RecursionError, OSError, Image.DecompressionBombError)


Spread = tuple[str, np.ndarray, np.ndarray]  # A histogram of the validation examples: its title, edges and counts.
Scatter = tuple[str, np.ndarray, np.ndarray]  # An estimated number: its title, and true and predicted values.


class ScoreTable(NamedTuple):
    """Scores for each tag, column or whatever `of` names: a number for each of `keys`."""

    of: str
    remark: str
    keys: list[str]
    rows: list[tuple[str, list[float]]]


class Mistake(NamedTuple):
    """A validation example that the model got wrong: its place in the data, what went wrong, and a thumbnail."""

    where: str
    caption: str
    jpeg: bytes
    longer_side: int


class BoxConfusion(NamedTuple):
    """A detector's confusion matrix at a score threshold, and its classes' colours."""

    cells: np.ndarray  # As in `Findings.confusion`. One more class stands for nothing.
    threshold: float
    colours: list[str]


class Findings(NamedTuple):
    """The content of findings.json: charts and the worst examples of the best evaluation. A part may be missing."""

    step: int
    examples: int
    confusion: np.ndarray | None  # Rows of true class, predicted class and count.
    precision_recall: Series | None
    spread: Spread | None
    worst: list[Mistake] | None
    scores: ScoreTable | None
    scatter: list[Scatter] | None
    colours: list[str] | None  # Of each class in the worst examples' masks, as CSS writes them.
    box_confusion: BoxConfusion | None = None


def read_findings(path: Path, classes: int) -> Findings | None:
    """Returns the findings of a run with this many classes, or None if the file is missing or unreadable."""

    def checked(name: str, parse: Callable[[Any], Any], holder: dict[str, Any]) -> Any:
        try:
            return parse(holder[name]) if name in holder else None
        except DAMAGE:
            log.warning("%s: `%s` is damaged, so the report leaves it out.", path, name)
            return None

    if not path.is_file():
        return None
    try:
        document = json.loads(path.read_bytes())
        step, examples, charts = int(document["step"]), int(document["examples"]), dict(document.get("charts", {}))
    except DAMAGE:
        log.warning("%s cannot be read, so the report leaves out the mistakes.", path)
        return None
    return Findings(
        step,
        examples,
        checked("confusion", lambda rows: _confusion(rows, classes), charts),
        checked("precision_recall", _precision_recall, charts),
        checked("spread", _spread, charts),
        checked("worst", lambda entries: list(map(_mistake, entries[:MOST_MISTAKES])), document),
        checked("scores", _score_table, charts),
        checked("scatter", lambda plots: list(map(_scatter, plots[:MOST_PLOTS])), charts),
        checked("colours", lambda rows: _colours(rows, classes), charts),
        checked("box_confusion", lambda chart: _box_confusion(chart, classes), charts),
    )


def _confusion(rows: Any, classes: int) -> np.ndarray | None:
    cells = np.array(rows, np.int64).reshape(len(rows), 3)
    if (cells < 0).any() or (cells[:, :2] >= classes).any():
        raise ValueError("not a count of two of the run's classes")
    return cells[cells[:, 2] > 0] if cells[:, 2].any() else None


def _box_confusion(chart: Any, classes: int) -> BoxConfusion | None:
    cells = _confusion(chart["cells"], classes + 1)
    return (
        None if cells is None else BoxConfusion(cells, float(chart["threshold"]), _colours(chart["colours"], classes))
    )


def _colours(rows: Any, count: int) -> list[str]:
    return [f"#{bytes(rgb).hex()}" for rgb in np.array(rows, np.uint8).reshape(count, 3).tolist()]


def _precision_recall(rows: Any) -> Series:
    points = np.array(rows, float).reshape(len(rows), 2)
    points = points[((points >= 0) & (points <= 1)).all(1)]
    return Series(*points[np.argsort(points[:, 0], kind="stable")].T)


def _spread(spread: Any) -> Spread:
    edges, counts = np.array(spread["edges"], float), np.array(spread["counts"], np.int64)
    fits = counts.ndim == 1 and 0 < len(counts) <= MOST_BARS and edges.shape == (len(counts) + 1,)
    if not (fits and (np.abs(edges) < LARGEST).all() and (np.diff(edges) > 0).all() and (counts >= 0).all()):
        raise ValueError("not a histogram")
    return str(spread["title"]), edges, counts


def _score_table(scores: Any) -> ScoreTable:
    by_name = dict(scores["rows"])
    keys = list(next(iter(by_name.values()), {}))[:MOST_SCORES]
    rows = [(str(name), [_score(row[key]) for key in keys]) for name, row in by_name.items()]
    return ScoreTable(str(scores["of"])[:30], str(scores.get("remark", "")), list(map(str, keys)), rows)


def _score(value: Any) -> float:
    is_count = type(value) is int and abs(value) < LARGEST
    return value if is_count else float("nan" if value is None else value)


def _scatter(plot: Any) -> Scatter:
    points = np.array([plot["true"], plot["predicted"]], float)[:, :MOST_DOTS]
    if points.ndim != 2 or not points.size or not (np.abs(points) < LARGEST).all():
        raise ValueError("not pairs of numbers")
    return str(plot["title"]), points[0], points[1]


def _mistake(entry: Any) -> Mistake:
    jpeg = base64.b64decode(entry["jpeg"], validate=True)
    with Image.open(io.BytesIO(jpeg), formats=["JPEG"]) as image:  # This reads only the header.
        return Mistake(str(entry["where"]), str(entry["caption"]), jpeg, max(image.size))
