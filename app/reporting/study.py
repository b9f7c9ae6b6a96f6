"""The page of a search: its winner, the score against each setting, the trials, and the command for the best."""

from collections import Counter
from pathlib import Path

import numpy as np

from ..config.search import Axis
from ..run.folder import RunFolder
from ..run.study import Study, Trial
from .charts import Dots, Line, Scale, dot_chart, line_chart
from .formatting import MISSING, counted, number, shortened, title_of
from .markup import COLOURS, Html, card, grid, line_style, note, page, section, swatch, table, tag
from .paths import shown_text, without_names
from .series import Series
from .settings import ABOUT_PATHS, command_block

LOOKS = {"finished": "dot colour0", "pruned": "hollow"}
EDGE = 0.05  # Of a range's length.
MOST_CURVES = 100


def caveats(study: Study) -> list[str]:
    """Returns the sentences that belong beside the best score: how it was chosen, and what the test data says."""
    if not (best := study.best):
        return []
    examples = counted(study.data["val"]["examples"], "example")
    said = [f"It was chosen on the validation data ({examples}), which flatters that score."]
    if test := study.test:
        score = number(test.get(study.metric))
        examples = counted(test["examples"], "example")
        said.append(f"On the test data ({examples}), which chose nothing, {title_of(study.metric)} is {score}.")
        if trained_on := test.get("trained_on"):
            said.append(f"That is too good: it has trained on {counted(trained_on, 'image')} of that data.")
        if earlier := sum(other["data"] == study.test_data for other in study.tests) - 1:
            said.append(f"That data has also scored {counted(earlier, 'earlier winner')} of this study.")
    for axis in study.axes:
        if axis.range and (end := _end_reached(axis, best.points[axis.name])):
            said.append(f"Its {axis.name} is at the {end} end of the range, so a better one may lie beyond.")
    return said


def study_page(folder: Path, study: Study) -> str:
    """Returns the whole page."""
    name = "".join(without_names((folder.absolute().name,))) or "study"
    command = study.best and command_block(RunFolder(folder / study.name(study.best)), f"runs/{name}-best")
    ending = section("Train the best again", note(ABOUT_PATHS), command) if command else ""
    return page(name, _summary(name, study), _settings(study), _trials(study), _curves(study), ending)


def _summary(name: str, study: Study) -> Html:
    counts, best, metric = Counter(trial.status for trial in study.ranked()), study.best, title_of(study.metric)
    facts = [counted(study.size, "trial"), *(f"{count:,} {status}" for status, count in counts.items())]
    facts.append(f"the {'lowest' if study.direction == 'min' else 'highest'} {metric} wins")
    tiles = {f"validation {metric}": number(best.value)} if best else {}
    tiles |= {f"test {metric}": number(study.test.get(study.metric))} if study.test else {}
    tiles |= {axis.name: _label(axis, best, 16) for axis in study.axes} if best else {}
    status, words = ("finished", "Finished") if study.is_complete else ("paused", "Not finished")
    return tag(
        "header",
        tag("h1", name, tag("span", words, class_=f"badge {status}")),
        note(" · ".join(facts), "facts"),
        grid(
            (tag("div", tag("b", text), tag("span", of), class_="card") for of, text in tiles.items()), class_="tiles"
        ),
        note(" ".join([f"The best is {study.name(best)}.", *caveats(study)]) if best else "No trial has finished."),
    )


def _settings(study: Study) -> Html:
    """Plots the score against each setting. A failed trial has none, and is a mark along the top."""
    scored = [trial for trial in study.trials if trial.status in LOOKS and trial.value is not None]
    if not scored:
        return Html()
    scale, statuses = Scale.of_curves(np.array([trial.value for trial in scored])), {t.status for t in study.trials}
    signs = {LOOKS["finished"]: "finished", "hollow": "pruned", "broken": "failed"}
    legend = [swatch(style, status) for style, status in signs.items() if status in statuses]
    legend += [swatch("ring best", "best")] if study.best else []
    return section(
        "The score against each setting",
        tag("ul", (tag("li", entry) for entry in legend), class_="legend"),
        grid(_setting_card(study, axis, scored, scale) for axis in study.axes),
    )


def _setting_card(study: Study, axis: Axis, scored: list[Trial], scores: Scale) -> Html:
    def dots(trials: list[Trial], style: str, radius: float) -> Dots:
        # Trials of one choice stand a little apart, so that equal scores all show.
        x = [t.points[axis.name] + (0 if axis.range else 0.4 * (t.number * 0.618 % 1) - 0.2) for t in trials]
        hints = [f"{study.name(t)}: {_label(axis, t, 60)}, {t.status}, {number(t.value)}" for t in trials]
        return Dots(x, [trial.value or 0 for trial in trials], style, hints, radius)

    groups = [dots([t for t in scored if t.status == status], style, 3.5) for status, style in LOOKS.items()]
    groups += [dots([study.best], "ring best", 7)] if study.best else []
    failed = dots([trial for trial in study.trials if trial.status == "failed"], "broken", 0)
    if span := axis.range:
        x, names = Scale(span.low, span.high, "log" if span.log else "whole" if span.whole else "linear"), []
    else:
        x, room = Scale(-0.5, len(axis.choices) - 0.5), max(3, 46 // len(axis.choices))
        names = [shortened(shown_text(axis.label(point)).rpartition("/")[2], room) for point in axis.landmarks()]
    title = f"{axis.name}, in epochs" if span and span.unit else axis.name
    chart = dot_chart(f"{title_of(study.metric)} by {axis.name}", title, x, scores, [*groups, failed], names)
    return card(axis.name, chart, remark=title_of(study.metric) + (", log scale" if scores.kind == "log" else ""))


def _trials(study: Study) -> Html:
    rows, failures = [], []
    for trial in study.ranked():
        badge = tag("span", trial.status.capitalize(), class_=f"badge {trial.status}")
        score = number(None if trial.status == "failed" else trial.value)
        reached = f"{trial.scores[-1][0]:.0%}" if trial.scores else MISSING
        cells = [_label(axis, trial, 40) for axis in study.axes]
        rows.append((study.name(trial), badge, tag("b", score) if trial is study.best else score, reached, *cells))
        failures += [f"{study.name(trial)}: {shortened(shown_text(trial.message), 600)}"] if trial.message else []
    head = ("trial", "status", title_of(study.metric), "trained", *(axis.name for axis in study.axes))
    listed = tag("div", table(head, rows, "numbers results"), class_="card")
    return section("Trials", listed, (note(failure, "alert") for failure in failures))


def _curves(study: Study) -> Html:
    """Draws each trial's evaluations against the share of its own length, as the pruning compares them."""
    trials = [trial for trial in study.ranked() if trial.scores][:MOST_CURVES]
    if not any(len(trial.scores) > 1 for trial in trials):
        return Html()
    lines = []
    for place, trial in enumerate(trials):
        shares, scores = np.array(trial.scores).T
        style = line_style(place) if place < COLOURS // 2 else "faint"
        lines.append(Line(study.name(trial), Series(np.round(100 * shares, 1), scores), style))
    named = {line.style: "the others" if line.style == "faint" else line.name for line in lines}
    scale, metric = Scale.of_curves(np.concatenate([line.series.y for line in lines])), title_of(study.metric)
    chart = line_chart(f"{metric} during each trial", "% of the trial", Scale(0, 100), scale, lines[::-1])
    legend = tag("ul", (tag("li", swatch(style, name)) for style, name in named.items()), class_="legend")
    return section("Curves", legend, grid(card(metric, chart, remark="validation")))


def _label(axis: Axis, trial: Trial, length: int) -> str:
    return shortened(shown_text(axis.label(trial.points[axis.name])), length)


def _end_reached(axis: Axis, point: float) -> str:
    """Returns `low` or `high` if the point is at that end of the range, and there are numbers beyond it."""
    assert axis.range is not None
    low, at, high = (np.log if axis.range.log else np.asarray)([axis.range.low, point, axis.range.high])
    share = (at - low) / (high - low)
    return "low" if share < EDGE and axis.range.low else "high" if share > 1 - EDGE else ""
