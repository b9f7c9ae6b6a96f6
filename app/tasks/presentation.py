"""How a task's examples and results are shown: in `predict`'s output, on `check`'s sheet and in the report."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from PIL import Image

from ..data.transforms import geometry

Rows = dict[str, np.ndarray]  # Named arrays, with a row for each example.
Line = dict[str, Any]  # What `predict` says of one image, as JSON.
CAPTION_CELLS = 4
CORNERS = ("xmin", "ymin", "xmax", "ymax")


class Judged(NamedTuple):
    """A box on one of the report's mistakes: a detection, or a true box that none matched."""

    corners: Sequence[float]  # As in `Marks`.
    label: int  # The position of its class, which gives its colour.
    mistake: str = ""  # Its tag. A right detection has none, and a thinner line.
    is_missed: bool = False  # It is then dashed.


class Marks(NamedTuple):
    """What to draw on an example in `check`'s sheet or the report. `Task.marks` returns it.

    Boxes are (ymin, xmin, ymax, xmax), as fractions of the image. True ones are green, and found ones red.
    `true_labels` has a class name for each true box, or is empty. Such a box has its class's colour: that of its place
    in `box_classes`, or without those, among the names on `check`'s sheet.
    A mask has the position of each pixel's class, and covers the image at any size.
    """

    caption: str
    true_boxes: Sequence[Sequence[float]] = ()
    found_boxes: Sequence[Sequence[float]] = ()
    true_labels: Sequence[str] = ()
    mask: np.ndarray | None = None
    mask_classes: Sequence[str] = ()
    found_mask: np.ndarray | None = None
    box_classes: Sequence[str] = ()
    judged: Sequence[Judged] = ()


class Prediction(NamedTuple):
    """What the model said of one image of `predict`'s input. `Task.line` gets it."""

    found: Rows  # What `decode` gave: one row for the image, or one for each of its windows.
    size: geometry.Size  # The upright image's own, before any --shrink_to.
    windows: np.ndarray | None = None  # As fractions of the image, like the boxes of `Marks`.

    def in_pixels(self, boxes: np.ndarray) -> list[list[float]]:
        """Converts (ymin, xmin, ymax, xmax) as fractions to (xmin, ymin, xmax, ymax) in this image's pixels."""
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
    box_classes: Sequence[int] = ()  # The position of each box's class, which gives its colour. Without any, red.


class Presentation:
    """The hooks of a `Task` that show things to people. They are plain Python on NumPy arrays, and change no result."""

    classes: tuple[str, ...]
    class_names: tuple[str, ...]
    gives_masks: ClassVar[bool] = False  # It has a `mask_image`, so `predict --output` may be a folder.
    _for_charts: tuple[Rows | None, Any] = (None, None)

    def minor_metrics(self) -> tuple[str, ...]:
        """Returns the metrics that the live display has no room for. `evaluate` prints them."""
        return ()

    def line(self, prediction: Prediction) -> Line:
        """Returns the JSON object that `predict` writes for an image. The image's path is added to it."""
        return {name: rows[0].tolist() for name, rows in prediction.found.items()}

    def table_rows(self, line: Line) -> list[dict[str, Any]]:
        """Turns what `line` returned into rows of cells by column, for `predict --output=FILE.csv`.

        There must be at least one row, and all rows of a run must have the same columns.
        """
        row: dict[str, Any] = {}
        for name, value in line.items():
            row |= {f"{name}_{i}": cell for i, cell in enumerate(np.ravel(value))} if np.ndim(value) else {name: value}
        return [row]

    def overlay(self, line: Line) -> Overlay:
        """Turns what `line` returned into what `predict --draw` draws on the image."""
        cells = list(self.table_rows(line)[0].items())[:CAPTION_CELLS]
        return Overlay(", ".join(f"{k} {v:.3g}" if isinstance(v, float) else f"{k} {v}" for k, v in cells))

    def mask_image(self, prediction: Prediction) -> Image.Image:
        """Returns what `predict --output=DIR` saves as an image's PNG, if the task `gives_masks`."""
        raise NotImplementedError

    def painted(self, pixels: np.ndarray, prediction: Prediction) -> np.ndarray:
        """Returns the picture on which `predict --draw` draws the `overlay`. By default it is the image itself."""
        return pixels

    def marks(self, example: Rows, record: Rows | None = None) -> Marks:
        """Returns the caption and the boxes for one example, which is as `transform` gave it.

        `check` calls it for its sheet of samples. The report calls it for each mistake that it shows, and also gives
        that example's row of `records`.
        """
        return Marks(self.class_names[int(example["label"])] if "label" in example and self.classes else "")

    def badness(self, records: Rows) -> np.ndarray:
        """Returns a number for each of the best evaluation's `records`. The report shows the highest, if above 0."""
        return records["loss"]

    def charts(self, records: Rows) -> dict[str, Any]:
        """Returns the report's charts, from the best evaluation's `records`.

        They are those that docs/run-format.md lists, such as `confusion`, `precision_recall` and `scores`.
        """
        return {}

    def _keep_for_charts(self, records: Rows, scores: Any) -> Any:
        """Returns what `summarise` has computed from the records, and keeps it so that `charts` need not."""
        self._for_charts = records, scores
        return scores

    def _kept_for_charts(self, records: Rows) -> Any:
        """Returns what was last kept, if it is of these very records, and otherwise None."""
        return self._for_charts[1] if self._for_charts[0] is records else None


def rows_at(rows: Rows, index: Any) -> Rows:
    """Returns each array at this NumPy index."""
    return {name: column[index] for name, column in rows.items()}


def by_name(names: Sequence[str], columns: Mapping[str, np.ndarray]) -> dict[str, dict[str, Any]]:
    """Returns {name: {key: score}}, from a column for each key that has a score for each name."""
    return {name: {key: column[at].item() for key, column in columns.items()} for at, name in enumerate(names)}


def box_rows(line: Line) -> list[dict[str, Any]]:
    """Returns a row for each box, or an empty one for an image without any."""
    boxes = zip(line["labels"], line["scores"], line["boxes"], strict=True)
    rows = [(label, score, *box) for label, score, box in boxes] or [("",) * 6]
    return [dict(zip(("label", "score", *CORNERS), row, strict=True)) for row in rows]


def score_table(of: str, remark: str, rows: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Returns a table with a row for each class, tag or column, for `charts`."""
    return {"scores": {"of": of, "remark": remark, "rows": rows}}


def spread(title: str, values: np.ndarray, low: float, high: float) -> dict[str, Any]:
    """Returns a histogram, for `charts`."""
    counts, edges = np.histogram(values[np.isfinite(values)], 36, (low, high))
    return {"spread": {"title": title, "edges": edges.tolist(), "counts": counts.tolist()}}
