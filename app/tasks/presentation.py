"""How a task's examples and results are shown: in `predict`'s output, on `check`'s sheet and in the report."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..data.transforms import geometry

Rows = dict[str, np.ndarray]  # Named arrays, with a row for each example.
Line = dict[str, Any]  # What `predict` says of one image, as JSON.
CAPTION_CELLS = 4
CORNERS = ("xmin", "ymin", "xmax", "ymax")


class Marks(NamedTuple):
    """What to draw on an example in `check`'s sheet or the report. `Task.marks` returns it.

    Boxes are (ymin, xmin, ymax, xmax), as fractions of the image. True ones are green, and found ones red.
    `true_labels` has a class name for each true box, or is empty. On `check`'s sheet, each class gets its own colour.
    """

    caption: str
    true_boxes: Sequence[Sequence[float]] = ()
    found_boxes: Sequence[Sequence[float]] = ()
    true_labels: Sequence[str] = ()


class Prediction(NamedTuple):
    """What the model said of one image of `predict`'s input. `Task.line` gets it."""

    found: Rows  # What `decode` gave: one row for the image, or one for each of its windows.
    size: geometry.Size  # The upright image's own, before any --shrink_to.
    windows: np.ndarray | None = None  # As fractions of the image, like the boxes of `Marks`.

    def in_pixels(self, boxes: np.ndarray) -> list[list[float]]:
        """From (ymin, xmin, ymax, xmax) as fractions to (xmin, ymin, xmax, ymax) in this image's pixels."""
        return (boxes * np.tile(self.size, 2))[:, [1, 0, 3, 2]].tolist()


class Overlay(NamedTuple):
    """What `predict --draw` does to an image. `Task.overlay` returns it.

    Boxes are (xmin, ymin, xmax, ymax) in the image's pixels. `given_boxes` are those that came with the input.
    """

    caption: str = ""
    boxes: Sequence[Sequence[float]] = ()
    box_captions: Sequence[str] = ()
    given_boxes: Sequence[Sequence[float]] = ()
    turn: float = 0.0  # Degrees, counter-clockwise.


class Presentation:
    """The hooks of a `Task` that show things to people. They are plain Python on NumPy arrays, and change no result."""

    classes: tuple[str, ...]
    class_names: tuple[str, ...]

    def idle_metrics(self) -> tuple[str, ...]:
        """Returns the metrics that are of no use for this data. Only the JSON and the report give them."""
        return ()

    def minor_metrics(self) -> tuple[str, ...]:
        """Returns the metrics that the live display has no room for. `evaluate` prints them."""
        return ()

    def line(self, prediction: Prediction) -> Line:
        """`predict` calls it for each image. Returns the JSON object to write; the image's path is added to it."""
        return {name: rows[0].tolist() for name, rows in prediction.found.items()}

    def table_rows(self, line: Line) -> list[dict[str, Any]]:
        """For `predict --output=FILE.csv`: turns what `line` returned into rows of cells by column.

        There must be at least one row, and all rows of a run must have the same columns.
        """
        row: dict[str, Any] = {}
        for name, value in line.items():
            row |= {f"{name}_{i}": cell for i, cell in enumerate(np.ravel(value))} if np.ndim(value) else {name: value}
        return [row]

    def overlay(self, line: Line) -> Overlay:
        """For `predict --draw`: turns what `line` returned into what is drawn on the image."""
        cells = list(self.table_rows(line)[0].items())[:CAPTION_CELLS]
        return Overlay(", ".join(f"{k} {v:.3g}" if isinstance(v, float) else f"{k} {v}" for k, v in cells))

    def marks(self, example: Rows, record: Rows | None = None) -> Marks:
        """Returns the caption and the boxes for one example, which is as `transform` gave it.

        `check` calls it for its sheet of samples. The report calls it for each mistake that it shows, and also gives
        that example's row of `records`.
        """
        return Marks(self.class_names[int(example["label"])] if "label" in example and self.classes else "")

    def badness(self, records: Rows) -> np.ndarray:
        """After an evaluation that is a new best: from the `records` of all examples, returns a number for each.

        The report shows the examples with the highest. Those at 0 are not mistakes.
        """
        return records["loss"]

    def charts(self, records: Rows) -> dict[str, Any]:
        """After an evaluation that is a new best: from the `records` of all examples, returns the report's charts.

        They are any of `confusion`, `precision_recall`, `spread`, `scores` and `scatter`: see docs/run-format.md.
        """
        return {}


def box_rows(line: Line) -> list[dict[str, Any]]:
    """A row for each box, or an empty one for an image without any."""
    boxes = zip(line["labels"], line["scores"], line["boxes"], strict=True)
    rows = [(label, score, *box) for label, score, box in boxes] or [("",) * 6]
    return [dict(zip(("label", "score", *CORNERS), row, strict=True)) for row in rows]


def spread(title: str, values: np.ndarray, low: float, high: float) -> dict[str, Any]:
    """A histogram, for `charts`."""
    counts, edges = np.histogram(values[np.isfinite(values)], 36, (low, high))
    return {"spread": {"title": title, "edges": edges.tolist(), "counts": counts.tolist()}}
