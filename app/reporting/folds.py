"""Finds the cross-validations among the runs, and gives the mean and spread of their scores over the folds."""

import math
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..config import Config
from .confusion import scores_card
from .formatting import MISSING, number, title_of
from .markup import Html, card, join, note, section, table, tag
from .paths import shown_text
from .run_history import RunHistory

# The fold itself, and settings that change no score beyond rounding.
MAY_DIFFER = (
    *("fold", "cache", "cache_features", "data_threads", "augment_on", "devices", "cluster", "collective_timeout"),
    *("xla", "accum_steps", "part_size", "steps_per_loop", "deterministic"),
    *("log_every", "save_every", "keep_checkpoints"),
)
DONE = ("finished", "stopped_early")
MOST_METRICS, MOST_FOLD_COLUMNS = 12, 10


class CrossValidation:
    """Runs that each held out one fold, in the order of their folds."""

    def __init__(self, runs: list[RunHistory]) -> None:
        self.folds = max(run.folds for run in runs)
        self.scored = [run for run in runs if run.result()]
        self.missing = sorted(set(range(self.folds)) - {run.fold for run in self.scored})
        self.setup, *others = map(_setup, runs)
        self.differing = [name for name, value in self.setup.items() if any(other[name] != value for other in others)]

    def spreads(self, *, last: bool = False) -> dict[str, dict[str, Any]]:
        """Returns each metric's statistics over the runs, at each one's best step or at its `last` evaluation."""
        results = [run.last_result() if last else run.result() for run in self.scored]
        keys = dict.fromkeys(key for result in results for key in result)
        return {key: _spread([result.get(key, math.nan) for result in results]) for key in keys}

    def warnings(self) -> Iterator[str]:
        if self.missing:
            yield f"Missing from the means: fold {_listed(self.missing)}, of the folds 0 to {self.folds - 1}."
        if differing := self.differing:
            yield f"The runs differ in more than the fold, so they are not one cross-validation: {_listed(differing)}."
        if repeated := [fold for fold, count in Counter(run.fold for run in self.scored).items() if count > 1]:
            yield f"These folds have several runs, and each run counts: {_listed(repeated)}."
        if unfinished := [run.name for run in self.scored if run.status not in DONE]:
            yield f"These runs have not finished, so their scores may change: {_listed(unfinished)}."

    def as_json(self) -> dict[str, Any]:
        return {
            "folds": self.folds,
            "runs": [{"run": str(run.folder.path), "fold": run.fold} for run in self.scored],
            "missing_folds": self.missing,
            "differing_settings": self.differing,
            "best": self.spreads(),
            "last": self.spreads(last=True),
            "warnings": list(self.warnings()),
        }


def cross_validations(runs: Sequence[RunHistory]) -> list[CrossValidation]:
    """Groups the runs that have folds: all in one, or if a fold has several runs, by their settings."""
    folded = sorted((run for run in runs if run.folds), key=lambda run: run.fold)
    compared = len({run.fold for run in folded}) < len(folded)
    sets: dict[str, list[RunHistory]] = {}
    for run in folded:
        sets.setdefault(repr(_setup(run)) if compared else "", []).append(run)
    return [CrossValidation(members) for members in sets.values()]


def folds_section(found: Sequence[CrossValidation]) -> Html:
    """Lists the scores of each cross-validation, if there are any."""
    how = (
        "The spread is the standard deviation over the folds. Each run's best step was chosen on the fold that scores "
        "it, which flatters it a little; its last evaluation was not."
    )
    return section("Cross-validation", note(how), (_cards(one, found) for one in found)) if found else Html()


def _cards(one: CrossValidation, all_found: Sequence[CrossValidation]) -> Html:
    best, last = one.spreads(), one.spreads(last=True)
    shown = one.scored if len(one.scored) <= MOST_FOLD_COLUMNS else []
    head = ("metric", "best step", "last evaluation", "lowest", "highest", *(f"fold {run.fold}" for run in shown))
    rows = [
        (
            title_of(key),
            tag("b", _mean_and_spread(spread)),
            _mean_and_spread(last[key]) if key in last else MISSING,
            *map(number, (spread["min"], spread["max"], *spread["values"][: len(shown)])),
        )
        for key, spread in list(best.items())[:MOST_METRICS]
    ]
    apart = [name for name, value in one.setup.items() if any(other.setup[name] != value for other in all_found)]
    remark = ", ".join(f"{name} {shown_text(str(one.setup[name]))}" for name in apart)
    title = f"{one.folds - len(one.missing)} of {one.folds} folds"
    means = card(title, table(head, rows, "numbers"), remark=remark[:300])
    return join((note(text, "alert") for text in one.warnings()), tag("div", means, _pooled(one), class_="stack folds"))


def _pooled(one: CrossValidation) -> Html:
    """Lists each class's scores over the held-out examples of all folds together."""
    cells = [run.findings.confusion for run in one.scored if run.findings and run.findings.confusion is not None]
    if len(cells) != len(one.scored) or len({run.stored.class_names for run in one.scored}) != 1:
        return Html()
    return scores_card(np.concatenate(cells), one.scored[0].stored.class_names, "these folds together")


def _setup(run: RunHistory) -> dict[str, Any]:
    """Returns what the folds of one cross-validation have in common: their settings, and the data's size."""
    stored = run.stored
    settings = {name: stored.resolved[name] for name in Config.names("fixed", "free") if name not in MAY_DIFFER}
    examples = sum(facts["examples"] for split, facts in stored.data.items() if split in ("train", "val"))
    return settings | {"data": f"of {examples:,} examples in {len(stored.classes):,} classes"}


def _spread(values: list[float]) -> dict[str, Any]:
    """Returns the statistics of the finite values. A fold may lack a metric, as one with a single class lacks AUC."""
    known = [value for value in values if math.isfinite(value)]
    return {
        "mean": statistics.fmean(known) if known else None,
        "std": statistics.stdev(known) if len(known) > 1 else None,
        "min": min(known, default=None),
        "max": max(known, default=None),
        "values": [value if math.isfinite(value) else None for value in values],
    }


def _mean_and_spread(spread: dict[str, Any]) -> str:
    return number(spread["mean"]) + ("" if spread["std"] is None else f" ± {spread['std']:.2g}")


def _listed(items: Sequence[object]) -> str:
    return ", ".join(map(str, items[:20])) + (", …" if len(items) > 20 else "")
