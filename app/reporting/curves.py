"""The section of curves: one chart for each key that the runs logged."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from .axes import linear_axis, value_axis
from .charts import MOST_POINTS, Line, Mark, Plot, legend, line_style
from .formatting import counted, title_of
from .markup import Html, card, grid, note, section
from .run_history import RunHistory

SPEED_KEYS = ("images_per_second", "input_wait")  # They have their own section.
INCIDENTAL_KEYS = ("penalty", "loss_scale", "skipped_steps", "bad_examples")  # Drawn last, and only if not all 0.
MOST_KEYS = 24
TRAINING, VALIDATION = "training", "validation"


def curves_section(histories: Sequence[RunHistory]) -> Html:
    keys = _keys(histories)
    if not keys:
        return section("Curves", note("Nothing has been logged yet."))
    charts = [chart for key in keys[:MOST_KEYS] for chart in _charts_of(histories, key)]
    left_out = len(keys) - MOST_KEYS
    more = note(f"metrics.jsonl has {counted(left_out, 'more key')}.") if left_out > 0 else ""
    return section("Curves", legend(_legend_entries(histories)), grid(charts), more)


def curve_card(histories: Sequence[RunHistory], key: str, splits: Sequence[str], *, from_zero: bool = False) -> Html:
    """The chart of one logged key. Colours tell one run's splits apart, or else several runs."""
    alone, lines = len(histories) == 1, []
    marks: list[Mark] = []
    for index, history in enumerate(histories):
        for split, curves in ((TRAINING, history.train), (VALIDATION, history.val)):
            if split in splits and key in curves:
                style = line_style(split == VALIDATION if alone else index)
                lines.append(Line(split if alone else history.name, curves[key], style))
        marks += _marks(history, key if VALIDATION in splits else None, "" if alone else line_style(index))
    if not lines:
        return Html()
    across = linear_axis(0, max(1, *(history.step for history in histories)), whole=True)
    up = value_axis(np.concatenate([line.series.finite_values() for line in lines]), from_zero=from_zero)
    named_split = splits[0] if len(splits) == 1 and any(key in history.val for history in histories) else ""
    remark = ", ".join(filter(None, (named_split, "log scale" * up.logarithmic)))
    chart = Plot(f"{title_of(key)} by step", across, up, "step").lines(lines, marks, ranges=alone)
    return card(title_of(key), chart, remark=remark)


def _keys(histories: Sequence[RunHistory]) -> list[str]:
    logged = [(key, series) for history in histories for key, series in (*history.val.items(), *history.train.items())]
    present = dict.fromkeys(key for key, series in logged if key not in INCIDENTAL_KEYS or series.finite_values().any())
    leading = ["loss", *(history.metric for history in histories), "learning_rate"]
    others = [key for key in present if key not in SPEED_KEYS and not _said_by_the_result(histories, key)]
    ordered = dict.fromkeys([*leading, *sorted(others, key=INCIDENTAL_KEYS.__contains__)])
    return [key for key in ordered if key in present]


def _said_by_the_result(histories: Sequence[RunHistory], key: str) -> bool:
    """A validation metric that never moved, as after one evaluation, is not worth a chart."""
    unmoved = all(len(np.unique(history.val[key].y)) == 1 for history in histories if key in history.val)
    return unmoved and not any(key in history.train for history in histories)


def _charts_of(histories: Sequence[RunHistory], key: str) -> list[Html]:
    """One chart for one run. Several runs get a chart for each split, as both in one would be a tangle."""
    splits = [[TRAINING, VALIDATION]] if len(histories) == 1 else [[TRAINING], [VALIDATION]]
    return [curve_card(histories, key, shown) for shown in splits]


def _marks(history: RunHistory, val_key: str | None, run_style: str) -> Iterator[Mark]:
    owner = f"{history.name}: " if run_style else ""
    for step in history.resumes:
        yield Mark(f"{owner}resumed at step {step:,}", f"resume {run_style}".strip(), step)
    if best := history.best:
        label = f"{owner}best at step {best.step:,}"
        if not run_style:
            yield Mark(label, "best", best.step)
        value = history.val[val_key].at(best.step) if val_key in history.val else None
        if value is not None and math.isfinite(value):
            yield Mark(label, run_style or "best", best.step, value)


def _legend_entries(histories: Sequence[RunHistory]) -> Iterator[tuple[str, str]]:
    alone = histories[0] if len(histories) == 1 else None
    every_series = [series for history in histories for series in (*history.train.values(), *history.val.values())]
    if alone:
        yield TRAINING, line_style(0)
        if alone.val:
            yield VALIDATION, line_style(1)
        if any(len(series.x) > MOST_POINTS for series in every_series):
            yield "lowest to highest, behind the mean", "range colour0"
    else:
        yield from ((history.name, line_style(index)) for index, history in enumerate(histories))
    if any(history.best for history in histories):
        yield ("best step", "ring best") if alone else ("best step", "ring")
    if any(history.resumes for history in histories):
        yield "resumed", "rule resume"
    if any(np.isnan(series.y).any() for series in every_series):
        yield "not finite", "broken"
