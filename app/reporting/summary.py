"""The top of the page: how a run ended and what it scored, or a table of that for several."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain

from .charts import line_style, swatch
from .formatting import MISSING, counted, number, number_or_missing, shortened, title_of
from .markup import Html, grid, join, note, table, tag
from .run_history import Story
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


def run_summary(story: Story) -> Html:
    return tag(
        "header",
        tag("h1", story.name, _badge(story)),
        note(" · ".join(_facts(story)), "facts"),
        story.message and note(shortened(story.message, 2000), "alert"),
        _result(story),
        (note(text, "alert") for text in _incidents(story)),
    )


def comparison_summary(stories: Sequence[Story]) -> Html:
    results = [story.result() for story in stories]
    deciding = [story.best.metric for story in stories if story.best]
    keys = list(dict.fromkeys(chain(deciding, *results)))[:MOST_METRICS]
    rows = [
        (
            join(swatch(line_style(index)), story.name),
            _badge(story),
            *(_metric_cell(story, result, key) for key in keys),
            f"{story.best.step:,}" if story.best else MISSING,
            number_or_missing(story.last_result().get(story.metric)),
            f"{story.step:,}",
            MISSING if (rate := throughput(story)) is None else _rate(rate),
            time_spent(story),
        )
        for index, (story, result) in enumerate(zip(stories, results, strict=True))
    ]
    head = ("run", "status", *map(title_of, keys), "best step", "last evaluation", "steps", "images/s", "time")
    digests = {str(story.stored.data.get("val")) for story in stories if story.val}
    mixed = len(digests) > 1 and not all(story.stored.resolved["folds"] for story in stories)  # Folds always differ.
    return tag(
        "header",
        tag("h1", f"{len(stories)} runs compared"),
        note(CHOSEN_THERE, "facts"),
        tag("div", table(head, rows, "numbers results"), class_="card"),
        note("These runs were scored on different validation data.", "alert") if mixed else "",
    )


def _metric_cell(story: Story, result: dict[str, float], key: str) -> str:
    if key not in result:
        return MISSING
    return tag("b", number(result[key])) if story.best and key == story.best.metric else number(result[key])


def _badge(story: Story) -> Html:
    return tag("span", STATUSES[story.status], class_=f"badge {story.status}")


def _rate(images_per_second: float) -> str:
    return f"{images_per_second:,.{int(images_per_second < 100)}f}"


def _facts(story: Story) -> Iterator[str]:
    stored = story.stored
    yield from (shortened(str(stored.resolved[name]).rpartition("/")[2], 60) for name in ("task", "model"))
    if stored.resolved["folds"]:
        yield f"fold {stored.resolved['fold']} of {stored.resolved['folds']}, counted from 0"
    if math.isfinite(story.parameters):
        yield f"{story.parameters:,.0f} parameters"
    yield f"step {story.step:,} of {stored.train_steps:,}"
    if len(story.resumes) > LISTED_RESUMES:
        yield f"resumed {len(story.resumes):,} times"
    elif story.resumes:
        yield "resumed at " + " and ".join(f"{step:,}" for step in story.resumes)
    if story.seconds:
        yield time_spent(story)
    if (rate := throughput(story)) is not None:
        yield f"{_rate(rate)} images/s"
    if "devices" in stored.environment:
        yield str(stored.environment["devices"])


def _result(story: Story) -> Html:
    step, values = story.result_step, story.result()
    if values:
        source = f"Validation at {'the best step,' if story.best else 'step'} {step:,}"
        source += f", on {counted(story.evidence.examples, 'example')}." if story.evidence else "."
        if story.best and story.metric in story.val:
            last = story.val[story.metric]
            source += " That step was chosen on these examples, which flatters it."
            source += (
                f" At the last evaluation, step {last.x[-1]:,.0f}, {title_of(story.metric)} was {number(last.y[-1])}."
            )
    else:
        source = "No evaluation yet." if "val" in story.stored.data else "This run has no validation data."
        measured = {key: story.train[key] for key in (story.metric, "loss") if key in story.train}
        values = {f"training {key}": float(series.y[-1]) for key, series in measured.items()}
    tiles = [
        tag("div", tag("b", number(value)), tag("span", title_of(key)), class_="card")
        for key, value in list(values.items())[:MOST_METRICS]
    ]
    return join(grid(tiles, class_="tiles"), note(source))


def _incidents(story: Story) -> Iterator[str]:
    for key, text in (
        ("skipped_steps", "Steps skipped for a loss or gradient that was not finite: {:,.0f}."),
        ("bad_examples", "Bad examples that were replaced: at least {:,.0f}. `tapewright check` lists them."),
    ):
        if key in story.train and (count := story.train[key].finite_values().max(initial=0)):
            yield text.format(count)
