"""The sections of curves: a chart for each key that the runs logged, and their speed."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from .charts import MOST_POINTS, Line, Mark, Scale, line_chart
from .formatting import counted, duration, title_of
from .markup import Html, card, grid, line_style, note, section, swatch, table, tag
from .run_history import RunHistory

SPEED_KEYS = ("images_per_second", "input_wait")
INCIDENTAL_KEYS = ("penalty", "loss_scale", "skipped_steps", "bad_examples")  # Drawn last, and only if not all 0.
MOST_KEYS = 24
TRAINING, VALIDATION = "training", "validation"
ACTIVITIES = {"train": "training", "evaluate": "evaluating", "save": "saving", "compile": "compiling"}
ACTIVITIES |= {"input_wait": "waiting for input"}


def curves_section(runs: Sequence[RunHistory]) -> Html:
    """Draws a chart for each key. Several runs get one for each split, as both in one would be a tangle."""
    if not (keys := _keys(runs)):
        return section("Curves", note("Nothing has been logged yet."))
    splits = [[TRAINING, VALIDATION]] if len(runs) == 1 else [[TRAINING], [VALIDATION]]
    charts = [_curve_card(runs, key, shown) for key in keys[:MOST_KEYS] for shown in splits]
    legend = tag("ul", (tag("li", entry) for entry in _legend(runs)), class_="legend")
    more = note(f"metrics.jsonl has {counted(len(keys) - MOST_KEYS, 'more key')}.") if len(keys) > MOST_KEYS else ""
    return section("Curves", legend, grid(charts), more)


def speed_section(runs: Sequence[RunHistory]) -> Html:
    """Draws the throughput, and lists where the time went."""
    charts = [_curve_card(runs, key, [TRAINING]) for key in SPEED_KEYS]
    if not any(charts) and not any(run.seconds for run in runs):
        return Html()
    return section("Speed", grid(charts, _time_card(runs[0]) if len(runs) == 1 else _time_table(runs)))


def _curve_card(runs: Sequence[RunHistory], key: str, splits: Sequence[str]) -> Html:
    """Draws one logged key. Colours tell one run's splits apart, or else several runs."""
    alone, lines = len(runs) == 1, []
    marks: list[Mark] = []
    for index, run in enumerate(runs):
        for split, curves in ((TRAINING, run.train), (VALIDATION, run.val)):
            if split in splits and key in curves:
                style = f"{line_style(split == VALIDATION)} banded" if alone else line_style(index)
                lines.append(Line(split if alone else run.name, curves[key], style))
        marks += _marks(run, key if VALIDATION in splits else None, "" if alone else line_style(index))
    if not lines:
        return Html()
    steps = Scale(0, max(1, *(run.step for run in runs)), "whole")
    values = np.concatenate([line.series.finite_values() for line in lines])
    scale = Scale.around(np.r_[0, values]) if key in SPEED_KEYS else Scale.of_curves(values)
    remarks = [splits[0]] if len(splits) == 1 and any(key in run.val for run in runs) else []
    remarks += ["log scale"] if scale.kind == "log" else []
    chart = line_chart(f"{title_of(key)} by step", "step", steps, scale, lines, marks)
    return card(title_of(key), chart, remark=", ".join(remarks))


def _keys(runs: Sequence[RunHistory]) -> list[str]:
    """Returns the keys that are worth a chart, the most important first."""
    logged = [(key, series) for run in runs for key, series in (*run.val.items(), *run.train.items())]
    present = dict.fromkeys(key for key, series in logged if key not in INCIDENTAL_KEYS or series.finite_values().any())
    # A validation metric that never moved, as after one evaluation, is told by its tile.
    moved = {key for run in runs for key, series in run.val.items() if len(np.unique(series.y)) > 1}
    others = [key for key in present if key not in SPEED_KEYS and (key in moved or any(key in r.train for r in runs))]
    first = ["loss", *(run.metric for run in runs), "learning_rate"]
    return [key for key in dict.fromkeys(first + sorted(others, key=INCIDENTAL_KEYS.__contains__)) if key in present]


def _marks(run: RunHistory, val_key: str | None, run_style: str) -> Iterator[Mark]:
    """Yields the marks of the resumes and the best step. `run_style` is empty for a run that is alone."""
    owner = f"{run.name}: " if run_style else ""
    for step in run.resumes:
        yield Mark(f"{owner}resumed at step {step:,}", f"resume {run_style}".strip(), step)
    if best := run.best:
        label = f"{owner}best at step {best.step:,}"
        if not run_style:
            yield Mark(label, "best", best.step)
        value = run.val[val_key].at(best.step) if val_key in run.val else None
        if value is not None and math.isfinite(value):
            yield Mark(label, run_style or "best", best.step, value)


def _legend(runs: Sequence[RunHistory]) -> list[Html]:
    alone, curves = len(runs) == 1, [series for run in runs for series in (*run.train.values(), *run.val.values())]
    splits = [TRAINING, VALIDATION] if runs[0].val else [TRAINING]
    signs = [
        ("range colour0", "lowest to highest, behind the mean", alone and any(len(c.x) > MOST_POINTS for c in curves)),
        ("ring best" if alone else "ring", "best step", any(run.best for run in runs)),
        ("rule resume", "resumed", any(run.resumes for run in runs)),
        ("broken", "not finite", any(np.isnan(series.y).any() for series in curves)),
    ]
    names = splits if alone else [run.name for run in runs]
    lines = [swatch(line_style(index), name) for index, name in enumerate(names)]
    return lines + [swatch(style, name) for style, name, is_drawn in signs if is_drawn]


def _time_card(run: RunHistory) -> Html:
    if not run.seconds:
        return card("where the time went", note("It is recorded when a run pauses or finishes."))
    rows, total = [], sum(run.seconds.values())
    for name, spent in sorted(run.seconds.items(), key=lambda entry: -entry[1]):
        bar = tag("span", tag("i", style=f"width:{spent / total:.1%}"), class_="share")
        rows.append((ACTIVITIES.get(name, title_of(name)), bar, duration(spent), f"{spent / total:.0%}"))
    return card("where the time went", table((), rows, "numbers"), remark=run.time_spent())


def _time_table(runs: Sequence[RunHistory]) -> Html:
    timed = [run for run in runs if run.seconds]
    names = list(dict.fromkeys(name for run in timed for name in run.seconds))
    rows = [(run.name, *(duration(run.seconds.get(name, 0)) for name in names), run.time_spent()) for run in timed]
    head = ("run", *(ACTIVITIES.get(name, title_of(name)) for name in names), "in all")
    return card("where the time went", table(head, rows, "numbers"), class_="whole") if timed else Html()
