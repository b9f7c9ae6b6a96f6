"""The section on throughput, and on where the time went."""

from collections.abc import Sequence

import numpy as np

from .curves import SPEED_KEYS, TRAINING, curve_card
from .formatting import MISSING, duration, title_of
from .markup import Html, card, grid, note, section, table, tag
from .run_history import Story

ACTIVITIES = {
    "train": "training",
    "input_wait": "waiting for input",
    "evaluate": "evaluating",
    "save": "saving",
    "compile": "compiling",
}


def speed_section(stories: Sequence[Story]) -> Html:
    charts = [curve_card(stories, key, [TRAINING], from_zero=True) for key in SPEED_KEYS]
    if not any(charts) and not any(story.seconds for story in stories):
        return Html()
    return section("Speed", grid(charts, _time_card(stories[0]) if len(stories) == 1 else _time_table(stories)))


def throughput(story: Story) -> float | None:
    """The run's median rate in images a second, if it logged any."""
    series = story.train.get("images_per_second")
    return float(np.median(rates)) if series and len(rates := series.finite_values()) else None


def time_spent(story: Story) -> str:
    return duration(sum(story.seconds.values())) + _timed_part(story) if story.seconds else MISSING


def _timed_part(story: Story) -> str:
    return f" to step {story.timed_step:,}" if story.timed_step < story.step else ""


def _time_card(story: Story) -> Html:
    if not story.seconds:
        return card("where the time went", note("It is recorded when a run pauses or finishes."))
    total = sum(story.seconds.values())
    rows = [
        (_activity(name), _share_bar(spent / total), duration(spent), f"{spent / total:.0%}")
        for name, spent in sorted(story.seconds.items(), key=lambda entry: -entry[1])
    ]
    return card("where the time went", table((), rows, "numbers"), remark=time_spent(story))


def _time_table(stories: Sequence[Story]) -> Html:
    timed = [story for story in stories if story.seconds]
    names = list(dict.fromkeys(name for story in timed for name in story.seconds))
    rows = [
        (story.name, *(duration(story.seconds.get(name, 0)) for name in names), time_spent(story)) for story in timed
    ]
    head = ("run", *map(_activity, names), "in all")
    return card("where the time went", table(head, rows, "numbers"), class_="whole") if timed else Html()


def _activity(name: str) -> str:
    return ACTIVITIES.get(name, title_of(name))


def _share_bar(share: float) -> Html:
    return tag("span", tag("i", style=f"width:{share:.1%}"), class_="share")
