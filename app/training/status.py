"""How a run's progress is put into words: two live lines on a terminal, and a log line for each row."""

import math
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from ..display import GAP, Activity, Column, clock, redraw

TITLES = {"compile": "Compiling", "train": "Training", "evaluate": "Evaluating", "save": "Saving"}
NUMBER_WIDTH = 7
FORMATS = {
    "learning_rate": "rate {:.2e}",
    "images_per_second": "{:>7,.0f} images/s",
    "input_wait": "input wait {:>4.0%}",
    "skipped_steps": "skipped_steps {}",
    "bad_examples": "bad_examples {}",
    "loss_scale": "loss_scale {:g}",
}
QUIET_AT_ZERO = ("penalty", "skipped_steps")
NEW_BEST = "* best"


def number(value: float) -> str:
    """Formats a value in exactly `NUMBER_WIDTH` characters, with as many digits as fit."""
    if value == 0 or 1e-3 <= abs(value) < 1e5:
        texts = [f"{value:.{digits}f}" for digits in range(5, -1, -1)]
    else:
        texts = [f"{value:.{digits}e}" for digits in (1, 0)]
    return next(text for text in texts if len(text) <= NUMBER_WIDTH).rjust(NUMBER_WIDTH)


@dataclass(frozen=True)
class Length:
    """How long a run is, which decides how wide its columns are."""

    steps: int
    steps_per_epoch: Fraction

    def epoch(self, step: int) -> str:
        """Formats the epochs done, as wide at any step as at the last."""
        return f"{self._epochs_at(step):.2f}".rjust(len(f"{self._epochs_at(self.steps):.2f}"))

    def _epochs_at(self, step: int) -> float:
        # Epochs end at whole steps, rounded down, and the last step of the third should still read 3.
        exact = step / self.steps_per_epoch
        return math.ceil(exact) if int(math.ceil(exact) * self.steps_per_epoch) == step else float(exact)


def row_columns(row: Mapping[str, Any], length: Length, left_out: Collection[str], main: str = "") -> list[Column]:
    """Returns a row of metrics.jsonl as columns of fixed widths. `main` names the metric that is never left out."""
    columns = [
        Column(f"step {row['step']:>{len(str(length.steps))}}"),
        Column(f"epoch {length.epoch(row['step'])}", 2),
        Column(f"{row['split']:<5} loss {number(row['loss'])}", 0 if main == "loss" else 1),
    ]
    return columns + [
        Column(FORMATS[name].format(value) if name in FORMATS else f"{name} {number(value)}", 0 if name == main else 3)
        for name, value in row.items()
        if name not in ("step", "split", "loss", *left_out) and (value or name not in QUIET_AT_ZERO)
    ]


def describe_row(row: Mapping[str, Any], length: Length, left_out: Collection[str] = ()) -> str:
    """Returns the log line of a row of metrics.jsonl."""
    return GAP.join(column.text for column in row_columns(row, length, left_out))


class Status(Activity):
    """The live lines of a run: where it is, and how it is doing."""

    def __init__(self, length: Length, first_step: int, left_out: Collection[str] = ()) -> None:
        super().__init__(TITLES["compile"])
        self.done, self.total = first_step, length.steps
        self.means: Mapping[str, float] = {}
        self.images_per_second = 0.0
        self.best: tuple[str, float] | None = None  # The metric that decides, and its best value so far.
        self._length, self._left_out, self._share = length, left_out, ""

    def turn_to(self, activity: str, done: int = 0, total: int = 0) -> None:
        """Shows the loop's current activity as the title."""
        before, self.title = self.title, TITLES[activity]
        self._share = f"{done / total:.0%}" if total else ""
        if self.title != before:
            redraw()

    def lines(self) -> list[list[Column]]:
        detail = clock(time.monotonic() - self.started) if self.title == TITLES["compile"] else self._share
        epochs = f"epoch {self._length.epoch(self.done)}/{self._length.epoch(self.total).removesuffix('.00')}"
        bar, count, left = self.progress()
        title = f"{self.title} {detail}".ljust(len("Evaluating 100%"))
        where = [Column(title), Column(bar, 4), Column(epochs, 1), Column(count, 3), Column(left, 2)]
        means = {name: value for name, value in self.means.items() if name not in ("penalty", *self._left_out)}
        # The loss and the task's first metric matter most. Its further terms are the first to go.
        how = [Column(f"{name} {number(means[name])}", 4 if place > 1 else 0) for place, name in enumerate(means)]
        if self.images_per_second:
            how.append(Column(FORMATS["images_per_second"].format(self.images_per_second), 2))
        if self.best:
            how.append(Column(f"best val {self.best[0]} {number(self.best[1])}", 3))
        return [where, how] if how else [where]
