"""The top of the page: how a run ended and what it scored, or a table of that for several."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain

from .charts import line_style, swatch
from .formatting import MISSING, counted, number, number_or_missing, shortened, title_of
from .markup import Html, grid, join, note, table, tag
from .run_history import RunHistory
from .speed import throughput, time_spent

STATUSES = {
    "finished": "Finished",
    "stopped_early": "Stopped early",
    "paused": "Paused",
    "failed": "Failed",
    "unfinished": "Still training, or killed",
}
CHOSEN_THERE = (
    "On validation data, at each run's best step. That step was chosen on the same data, by the metric in bold, which "
    "flatters it. The last evaluation gives that metric without the choice."
)
MOST_METRICS = 12
LISTED_RESUMES = 5


def run_summary(history: RunHistory) -> Html:
    return tag(
        "header",
        tag("h1", history.name, _badge(history)),
        note(" · ".join(_facts(history)), "facts"),
        history.message and note(shortened(history.message, 2000), "alert"),
        _result(history),
        (note(text, "alert") for text in _incidents(history)),
    )


def comparison_summary(histories: Sequence[RunHistory]) -> Html:
    results = [history.result() for history in histories]
    deciding = [history.best.metric for history in histories if history.best]
    keys = list(dict.fromkeys(chain(deciding, *results)))[:MOST_METRICS]
    rows = [
        (
            join(swatch(line_style(index)), history.name),
            _badge(history),
            *(_metric_cell(history, result, key) for key in keys),
            f"{history.best.step:,}" if history.best else MISSING,
            number_or_missing(history.last_result().get(history.metric)),
            f"{history.step:,}",
            MISSING if (rate := throughput(history)) is None else _rate(rate),
            time_spent(history),
        )
        for index, (history, result) in enumerate(zip(histories, results, strict=True))
    ]
    head = ("run", "status", *map(title_of, keys), "best step", "last evaluation", "steps", "images/s", "time")
    digests = {str(history.stored.data.get("val")) for history in histories if history.val}
    mixed = len(digests) > 1 and not all(
        history.stored.resolved["folds"] for history in histories
    )  # Folds always differ.
    return tag(
        "header",
        tag("h1", f"{len(histories)} runs compared"),
        note(CHOSEN_THERE, "facts"),
        tag("div", table(head, rows, "numbers results"), class_="card"),
        note("These runs were scored on different validation data.", "alert") if mixed else "",
    )


def _metric_cell(history: RunHistory, result: dict[str, float], key: str) -> str:
    if key not in result:
        return MISSING
    return tag("b", number(result[key])) if history.best and key == history.best.metric else number(result[key])


def _badge(history: RunHistory) -> Html:
    return tag("span", STATUSES[history.status], class_=f"badge {history.status}")


def _rate(images_per_second: float) -> str:
    return f"{images_per_second:,.{int(images_per_second < 100)}f}"


def _facts(history: RunHistory) -> Iterator[str]:
    stored = history.stored
    yield from (shortened(str(stored.resolved[name]).rpartition("/")[2], 60) for name in ("task", "model"))
    if stored.resolved["folds"]:
        yield f"fold {stored.resolved['fold']} of {stored.resolved['folds']}, counted from 0"
    if math.isfinite(history.parameters):
        yield f"{history.parameters:,.0f} parameters"
    yield f"step {history.step:,} of {stored.train_steps:,}"
    if len(history.resumes) > LISTED_RESUMES:
        yield f"resumed {len(history.resumes):,} times"
    elif history.resumes:
        yield "resumed at " + " and ".join(f"{step:,}" for step in history.resumes)
    if history.seconds:
        yield time_spent(history)
    if (rate := throughput(history)) is not None:
        yield f"{_rate(rate)} images/s"
    if "devices" in stored.environment:
        yield str(stored.environment["devices"])


def _result(history: RunHistory) -> Html:
    step, values = history.result_step, history.result()
    if values:
        source = f"Validation at {'the best step,' if history.best else 'step'} {step:,}"
        source += f", on {counted(history.evidence.examples, 'example')}." if history.evidence else "."
        if history.best and history.metric in history.val:
            last = history.val[history.metric]
            source += " That step was chosen on these examples, which flatters it."
            source += (
                f" At the last evaluation, step {last.x[-1]:,.0f}, {title_of(history.metric)} was {number(last.y[-1])}."
            )
    else:
        source = "No evaluation yet." if "val" in history.stored.data else "This run has no validation data."
        measured = {key: history.train[key] for key in (history.metric, "loss") if key in history.train}
        values = {f"training {key}": float(series.y[-1]) for key, series in measured.items()}
    tiles = [
        tag("div", tag("b", number(value)), tag("span", title_of(key)), class_="card")
        for key, value in list(values.items())[:MOST_METRICS]
    ]
    return join(grid(tiles, class_="tiles"), note(source))


def _incidents(history: RunHistory) -> Iterator[str]:
    for key, text in (
        ("skipped_steps", "Steps skipped for a loss or gradient that was not finite: {:,.0f}."),
        ("bad_examples", "Bad examples that were replaced: at least {:,.0f}. `tapewright check` lists them."),
    ):
        if key in history.train and (count := history.train[key].finite_values().max(initial=0)):
            yield text.format(count)
