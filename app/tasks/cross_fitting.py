"""Scores for a task that fits something to the validation data. No example is scored by a fit that saw it."""

import copy
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from ..data.look.traits import named_groups
from ..data.source import Source
from .base import Task, overrides
from .boxes.base import BoxTask
from .presentation import Rows, rows_at


def fits_to_validation(task: Task) -> bool:
    return type(task).fit_to_validation is not Task.fit_to_validation


def lacks_fit(task: Task) -> bool:
    """Returns whether `evaluate` should fit to the data that it scores: a detector's checkpoint has no threshold."""
    return isinstance(task, BoxTask) and task.best_threshold is None


def cross_fitted_scores(task: Task, records: Rows, val: Source, *, keeps_fit: bool) -> dict[str, Any]:
    """Returns the task's `summarise`, with each of --fit_folds folds judged by a fit to the others.

    If `keeps_fit`, the task is left fitted to all the examples, and otherwise as it was. `records` gains the columns of
    `Task.decisions`, so that the report shows what was scored.
    """
    if not fits_to_validation(task):
        return task.summarise(records)
    records["example"] = np.arange(len(val))
    if task.config.fit_folds == 1 and keeps_fit:
        task.fit_to_validation(records)
    folds = _folds(val, task.config.fit_folds, task.config.group_pattern)
    if len(folds) < 2:
        return task.summarise(records)

    plain, memory = dict(records), copy.deepcopy(task.to_remember())
    # The user's own `summarise` may read the fit itself, so it has to be run under each.
    reads_fit = overrides(task, "summarise")
    decided, on_fold, on_all = [], [], []
    for fold in folds:
        task.fit_to_validation(rows_at(plain, np.setdiff1d(plain["example"], fold)))
        decided.append(task.decisions(rows_at(plain, fold)))
        if reads_fit:
            on_fold.append(task.summarise(rows_at(plain, fold)))
            on_all.append(task.summarise(plain))
    order = np.argsort(np.concatenate(folds))
    records |= {name: np.concatenate([rows[name] for rows in decided])[order] for name in decided[0]}

    if keeps_fit:
        task.fit_to_validation(plain)
    else:
        task.restore_memory(memory)
    if not reads_fit:
        return task.summarise(records)
    fitted = task.summarise(plain)
    return _merged(task.summarise(records), fitted, on_all, on_fold, list(map(len, folds)))


def _folds(val: Source, count: int, pattern: str) -> list[np.ndarray]:
    """Returns the examples of each fold. Those of one group, or else of one image, share a fold."""
    groups = named_groups(val, pattern, trains=False)
    units = val.image_ids if len(np.unique(groups)) < 2 else groups
    # By first appearance, since an image's number depends on what else was read.
    _, firsts, inverse = np.unique(units, return_index=True, return_inverse=True)
    numbers = np.argsort(np.argsort(firsts))[inverse] % count
    return [np.flatnonzero(numbers == number) for number in np.unique(numbers)]


def _merged(score: Any, fitted: Any, on_all: Sequence[Any], on_fold: Sequence[Any], sizes: Sequence[int]) -> Any:
    """Replaces each score that depends on the fit by its mean over the folds, and each such count by its sum.

    `fitted` is its value without `decisions`, and the two lists have its values under each fold's fit.
    """
    if isinstance(score, Mapping | list | tuple) or np.ndim(score):
        keys = list(score) if isinstance(score, Mapping) else range(len(score))
        merged = []
        for key in keys:
            whole, apart = ([_at(scores, key) for scores in by_fit] for by_fit in (on_all, on_fold))
            merged.append(_merged(score[key], _at(fitted, key), whole, apart, sizes))
        return dict(zip(keys, merged, strict=True)) if isinstance(score, Mapping) else merged
    if not all(isinstance(value, Real) for value in (score, fitted, *on_all)):
        return score
    ignores_fit, is_the_fit = all(value == fitted for value in on_all), list(on_all) == list(on_fold)
    if ignores_fit or is_the_fit or score != fitted:  # The last comes from `decisions`, and is fair already.
        return score
    values = np.array([value if isinstance(value, Real) else np.nan for value in on_fold], float)
    if isinstance(score, Integral):
        return int(np.nansum(values))
    known = ~np.isnan(values)
    return float(np.average(values[known], weights=np.compress(known, sizes))) if known.any() else np.nan


def _at(scores: Any, key: Any) -> Any:
    try:
        return scores[key]
    except (LookupError, TypeError):
        return None
