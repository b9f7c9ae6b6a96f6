"""The section on throughput, and on where the time went."""

from collections.abc import Sequence

import numpy as np

from .curves import SPEED_KEYS, TRAINING, curve_card
from .formatting import MISSING, duration, title_of
from .markup import Html, card, grid, note, section, table, tag
from .run_history import RunHistory

ACTIVITIES = {
    "train": "training",
    "input_wait": "waiting for input",
    "evaluate": "evaluating",
    "save": "saving",
    "compile": "compiling",
}


def speed_section(histories: Sequence[RunHistory]) -> Html:
    charts = [curve_card(histories, key, [TRAINING], from_zero=True) for key in SPEED_KEYS]
    if not any(charts) and not any(history.seconds for history in histories):
        return Html()
    return section("Speed", grid(charts, _time_card(histories[0]) if len(histories) == 1 else _time_table(histories)))


def throughput(history: RunHistory) -> float | None:
    """The run's median rate in images a second, if it logged any."""
    series = history.train.get("images_per_second")
    return float(np.median(rates)) if series and len(rates := series.finite_values()) else None


def time_spent(history: RunHistory) -> str:
    return duration(sum(history.seconds.values())) + _timed_part(history) if history.seconds else MISSING


def _timed_part(history: RunHistory) -> str:
    return f" to step {history.timed_step:,}" if history.timed_step < history.step else ""


def _time_card(history: RunHistory) -> Html:
    if not history.seconds:
        return card("where the time went", note("It is recorded when a run pauses or finishes."))
    total = sum(history.seconds.values())
    rows = [
        (_activity(name), _share_bar(spent / total), duration(spent), f"{spent / total:.0%}")
        for name, spent in sorted(history.seconds.items(), key=lambda entry: -entry[1])
    ]
    return card("where the time went", table((), rows, "numbers"), remark=time_spent(history))


def _time_table(histories: Sequence[RunHistory]) -> Html:
    timed = [history for history in histories if history.seconds]
    names = list(dict.fromkeys(name for history in timed for name in history.seconds))
    rows = [
        (history.name, *(duration(history.seconds.get(name, 0)) for name in names), time_spent(history))
        for history in timed
    ]
    head = ("run", *map(_activity, names), "in all")
    return card("where the time went", table(head, rows, "numbers"), class_="whole") if timed else Html()


def _activity(name: str) -> str:
    return ACTIVITIES.get(name, title_of(name))


def _share_bar(share: float) -> Html:
    return tag("span", tag("i", style=f"width:{share:.1%}"), class_="share")
