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


def run_summary(run: RunHistory) -> Html:
    """Returns the head of one run's page: its name, status, scores and incidents."""
    counts = {key: run.train[key].finite_values().max(initial=0) for key in INCIDENTS if key in run.train}
    return tag(
        "header",
        tag("h1", run.name, _badge(run)),
        note(" · ".join(_facts(run)), "facts"),
        run.message and note(shortened(run.message, 2000), "alert"),
        _result(run),
        (note(INCIDENTS[key].format(count), "alert") for key, count in counts.items() if count),
    )


def ranked(runs: Sequence[RunHistory]) -> tuple[list[RunHistory], str]:
    """Sorts runs by the metric that decides in most of those with a score. Returns them, and a note on their order."""
    if not (scored := [run for run in runs if run.result()]):
        return list(runs), "No run has been evaluated, so they are in the order given."
    metric = statistics.mode(next(iter(run.result())) for run in scored)
    votes = sum(run.direction() for run in scored if run.best and run.best.metric == metric)
    sign = votes or {"max": 1, "min": -1, None: 0}[direction_by_name(metric)]
    scores = {run: score for run in scored if math.isfinite(score := run.result().get(metric, math.nan))}
    others = [run for run in runs if run not in scores]
    order = f"Sorted by {title_of(metric)}, the {'highest' if sign >= 0 else 'lowest'} first"
    order += "." if sign else ", though these runs do not show which way it improves."
    order += " Runs without that score come last." if others else ""
    return sorted(scores, key=scores.__getitem__, reverse=sign >= 0) + others, f"{order} {CHOSEN_THERE}"


def comparison_summary(runs: Sequence[RunHistory], order: str) -> Html:
    """Returns the head of a comparison: a row of results for each run. `order` says how they are sorted."""
    results, rows = [run.result() for run in runs], []
    deciding = [run.best.metric for run in runs if run.best]
    keys = list(dict.fromkeys(chain(deciding, *results)))[:MOST_METRICS]
    for index, (run, result) in enumerate(zip(runs, results, strict=True)):
        scores = {key: number(result.get(key)) for key in keys}
        cells = [tag("b", text) if run.best and key == run.best.metric else text for key, text in scores.items()]
        cells += [f"{run.best.step:,}" if run.best else MISSING, number(run.last_result().get(run.metric))]
        cells += [f"{run.step:,}", run.throughput(), run.time_spent()]
        rows.append((swatch(line_style(index), run.name), _badge(run), *cells))
    head = ("run", "status", *map(title_of, keys), "best step", "last evaluation", "steps", "images/s", "time")
    digests = {str(run.stored.data.get("val")) for run in runs if run.val}
    mixed = len(digests) > 1 and not all(run.folds for run in runs)  # Folds always differ.
    return tag(
        "header",
        tag("h1", f"{len(runs)} runs compared"),
        note(order, "facts"),
        tag("div", table(head, rows, "numbers results"), class_="card"),
        note("These runs were scored on different validation data.", "alert") if mixed else "",
    )


def _badge(run: RunHistory) -> Html:
    return tag("span", STATUSES[run.status], class_=f"badge {run.status}")


def _facts(run: RunHistory) -> Iterator[str]:
    stored = run.stored
    yield from (shortened(str(stored.resolved[name]).rpartition("/")[2], 60) for name in ("task", "model"))
    if run.folds:
        yield f"fold {run.fold} of {run.folds}, counted from 0"
    if math.isfinite(run.parameters):
        yield f"{run.parameters:,.0f} parameters"
    yield f"step {run.step:,} of {stored.train_steps:,}"
    if len(run.resumes) > LISTED_RESUMES:
        yield f"resumed {len(run.resumes):,} times"
    elif run.resumes:
        yield "resumed at " + " and ".join(f"{step:,}" for step in run.resumes)
    if run.seconds:
        yield run.time_spent()
    if (rate := run.throughput()) != MISSING:
        yield f"{rate} images/s"
    if "devices" in stored.environment:
        yield str(stored.environment["devices"])


def _result(run: RunHistory) -> Html:
    """Returns a tile for each score, and a note on where the scores come from."""
    step, values = run.result_step, run.result()
    if values:
        source = f"Validation at {'the best step,' if run.best else 'step'} {step:,}"
        source += f", on {counted(run.findings.examples, 'example')}." if run.findings else "."
        if run.best and run.metric in run.val:
            steps, scores = run.val[run.metric]
            source += " That step was chosen on these examples, which flatters it. At the last evaluation, "
            source += f"step {steps[-1]:,.0f}, {title_of(run.metric)} was {number(scores[-1])}."
    else:
        source = "No evaluation yet." if "val" in run.stored.data else "This run has no validation data."
        measured = {key: run.train[key] for key in (run.metric, "loss") if key in run.train}
        values = {f"training_{key}": float(series.y[-1]) for key, series in measured.items()}
    tiles = [
        tag("div", tag("b", number(value)), tag("span", title_of(key)), class_="card")
        for key, value in list(values.items())[:MOST_METRICS]
    ]
    return join(grid(tiles, class_="tiles"), note(source))
