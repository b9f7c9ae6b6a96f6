"""The top of the page: how a run ended and what it scored, or a table of that for several."""

import math
import statistics
from collections.abc import Iterator, Sequence
from itertools import chain

from ..metric_names import direction_by_name
from .formatting import MISSING, counted, number, shortened, title_of
from .markup import Html, grid, join, line_style, note, swatch, table, tag
from .run_history import RunHistory

STATUSES = {
    "finished": "Finished",
    "stopped_early": "Stopped early",
    "paused": "Paused",
    "failed": "Failed",
    "unfinished": "Still training, or killed",
}
CHOSEN_THERE = (
    "Scores are on validation data, at each run's best step. That step was chosen on the same data, by the metric "
    "in bold, which flatters it. The last evaluation gives that metric without the choice."
)
INCIDENTS = {
    "skipped_steps": "Steps skipped for a loss or gradient that was not finite: {:,.0f}.",
    "bad_examples": "Bad examples that were replaced: at least {:,.0f}. `tapewright check` lists them.",
}
MOST_METRICS, LISTED_RESUMES = 12, 5


def run_summary(history: RunHistory) -> Html:
    """Returns the head of one run's page: its name, status, scores and incidents."""
    counts = {key: history.train[key].finite_values().max(initial=0) for key in INCIDENTS if key in history.train}
    return tag(
        "header",
        tag("h1", history.name, _badge(history)),
        note(" · ".join(_facts(history)), "facts"),
        history.message and note(shortened(history.message, 2000), "alert"),
        _result(history),
        (note(INCIDENTS[key].format(count), "alert") for key, count in counts.items() if count),
    )


def ranked(histories: Sequence[RunHistory]) -> tuple[list[RunHistory], str]:
    """Sorts runs by the metric that chose most of their best steps. Returns them, best first, and a sentence on that.

    A run does not store which way its metric improves, but its best step lies at that end of its curve. Where the
    curves do not tell, as after one evaluation, the metric's name does.
    """
    metric, sign = statistics.mode(run.best.metric if run.best else run.metric for run in histories), 0
    for run in histories:
        if run.best and run.best.metric == metric and metric in run.val:
            values = run.val[metric].finite_values()
            sign += int((values < run.best.value).any()) - int((values > run.best.value).any())
    highest = sign > 0 if sign else direction_by_name(metric) != "min"

    def rank(run: RunHistory) -> float:
        score = run.result().get(metric, math.nan)
        return math.inf if math.isnan(score) else -score if highest else score

    return sorted(histories, key=rank), f"Sorted by {title_of(metric)}, the {'highest' if highest else 'lowest'} first."


def comparison_summary(histories: Sequence[RunHistory], order: str) -> Html:
    """Returns the head of a comparison: a row of results for each run. `order` says how they are sorted."""
    results, rows = [history.result() for history in histories], []
    deciding = [history.best.metric for history in histories if history.best]
    keys = list(dict.fromkeys(chain(deciding, *results)))[:MOST_METRICS]
    for index, (run, result) in enumerate(zip(histories, results, strict=True)):
        scores = {key: number(result.get(key)) for key in keys}
        cells = [tag("b", text) if run.best and key == run.best.metric else text for key, text in scores.items()]
        cells += [f"{run.best.step:,}" if run.best else MISSING, number(run.last_result().get(run.metric))]
        cells += [f"{run.step:,}", run.throughput(), run.time_spent()]
        rows.append((swatch(line_style(index), run.name), _badge(run), *cells))
    head = ("run", "status", *map(title_of, keys), "best step", "last evaluation", "steps", "images/s", "time")
    digests = {str(history.stored.data.get("val")) for history in histories if history.val}
    mixed = len(digests) > 1 and not all(history.folds for history in histories)  # Folds always differ.
    return tag(
        "header",
        tag("h1", f"{len(histories)} runs compared"),
        note(f"{order} {CHOSEN_THERE}", "facts"),
        tag("div", table(head, rows, "numbers results"), class_="card"),
        note("These runs were scored on different validation data.", "alert") if mixed else "",
    )


def _badge(history: RunHistory) -> Html:
    return tag("span", STATUSES[history.status], class_=f"badge {history.status}")


def _facts(history: RunHistory) -> Iterator[str]:
    stored = history.stored
    yield from (shortened(str(stored.resolved[name]).rpartition("/")[2], 60) for name in ("task", "model"))
    if history.folds:
        yield f"fold {history.fold} of {history.folds}, counted from 0"
    if math.isfinite(history.parameters):
        yield f"{history.parameters:,.0f} parameters"
    yield f"step {history.step:,} of {stored.train_steps:,}"
    if len(history.resumes) > LISTED_RESUMES:
        yield f"resumed {len(history.resumes):,} times"
    elif history.resumes:
        yield "resumed at " + " and ".join(f"{step:,}" for step in history.resumes)
    if history.seconds:
        yield history.time_spent()
    if (rate := history.throughput()) != MISSING:
        yield f"{rate} images/s"
    if "devices" in stored.environment:
        yield str(stored.environment["devices"])


def _result(history: RunHistory) -> Html:
    """Returns a tile for each score, and a note on where the scores come from."""
    step, values = history.result_step, history.result()
    if values:
        source = f"Validation at {'the best step,' if history.best else 'step'} {step:,}"
        source += f", on {counted(history.findings.examples, 'example')}." if history.findings else "."
        if history.best and history.metric in history.val:
            steps, scores = history.val[history.metric]
            source += " That step was chosen on these examples, which flatters it. At the last evaluation, "
            source += f"step {steps[-1]:,.0f}, {title_of(history.metric)} was {number(scores[-1])}."
    else:
        source = "No evaluation yet." if "val" in history.stored.data else "This run has no validation data."
        measured = {key: history.train[key] for key in (history.metric, "loss") if key in history.train}
        values = {f"training_{key}": float(series.y[-1]) for key, series in measured.items()}
    tiles = [
        tag("div", tag("b", number(value)), tag("span", title_of(key)), class_="card")
        for key, value in list(values.items())[:MOST_METRICS]
    ]
    return join(grid(tiles, class_="tiles"), note(source))
