"""Keeps a `Trainer` from comparing scores on different validation data.

A data set is recognised by scoring known weights on it, so it may be shuffled, augmented or made on the fly.
"""

import logging
import math
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from ..loop.evaluate import Evaluator
from ..loop.keeper import Keeper
from ..loop.plan import Progress
from ..step.replicas import Replicas

log = logging.getLogger(__name__)

Scores = dict[str, Any]

SAME_PASS, SAME_DATA = 1e-6, 5e-3  # How far a loss may move: with the order of the examples, and with the hardware.
NOISY_PASSES, DEVIATIONS = 5, 12  # Few passes underrate the noise, and a best score was a lucky draw.


class Validation:
    """Tracks which data set the best checkpoint's scores and the patience belong to."""

    def __init__(self, replicas: Replicas, keeper: Keeper | None, evaluator_of: Callable[[Any], Evaluator]) -> None:
        self._replicas, self._keeper, self._evaluator_of = replicas, keeper, evaluator_of
        self._data: tf.data.Dataset | None = None
        self._step = -1
        self._evaluations: list[tuple[tf.data.Dataset, Scores]] = []  # Of that step, the last first.
        self.may_change = True  # Whether `choose` may turn to other data.

    def use(self, dataset: tf.data.Dataset, progress: Progress) -> None:
        """Makes `dataset` the validation data, until this is called again or `may_change` is set."""
        if dataset is not self._data:
            self._data = None  # In case the scoring fails half way.
            self._rescore_all(dataset, progress)
        self._data, self.may_change = dataset, False

    def record(self, step: int, dataset: tf.data.Dataset, scores: Scores) -> None:
        earlier = [entry for entry in self._evaluations if entry[0] is not dataset] if step == self._step else []
        self._step, self._evaluations = step, [(dataset, scores), *earlier]

    def choose(self, step: int, progress: Progress) -> Scores | None:
        """Returns which of this step's evaluations to hold against the best checkpoint, if any.

        That is the one on the data that chose the best, or else the last, whose data then takes that place if
        it `may_change`.
        """
        if step != self._step:
            return None
        has_best = self._keeper and self._keeper.best_metrics
        same = (entry for entry in self._evaluations if entry[0] is self._data)
        equal = (entry for entry in self._evaluations if has_best and self._rescore_best(entry[0])[1])
        chosen = next(same, None) or next(equal, None) or (self._evaluations[0] if self.may_change else None)
        if chosen is None:
            return None
        self.use(chosen[0], progress)
        return chosen[1]

    def _rescore_all(self, dataset: tf.data.Dataset, progress: Progress) -> None:
        """Scores the best and the last evaluated weights on `dataset`, and resets patience if it is other data."""
        keeper, replicas, matches = self._keeper, self._replicas, []
        best = keeper and keeper.best
        if keeper and keeper.best_metrics:
            scores, is_same = self._rescore_best(dataset)
            keeper.rescore_best(scores)
            matches.append(is_same)
        if progress.val and progress.evaluated_step == replicas.step:
            progress.val, is_same = _rescore(self._evaluator_of(dataset), replicas.evaluated_variables(), progress.val)
            matches.append(is_same)
        if matches and all(matches):
            return
        progress.forget_scores()
        if best:
            remark = "It stays until one beats it on this data."
            log.warning("The best checkpoint, of step %d, was chosen on other validation data. %s", best.step, remark)

    def _rescore_best(self, dataset: tf.data.Dataset) -> tuple[Scores, bool]:
        assert self._keeper and self._keeper.best_metrics
        variables = self._replicas.copies_of(self._keeper.best_weights())
        return _rescore(self._evaluator_of(dataset), variables, self._keeper.best_metrics)


def _rescore(evaluator: Evaluator, variables: Sequence[Sequence[tf.Variable]], stored: Scores) -> tuple[Scores, bool]:
    """Returns the scores of `variables` on the evaluator's data, and whether `stored` are theirs on the same data.

    Where the two differ only by the order of the examples or by chance, the stored ones stay.
    """

    def score() -> Scores:
        evaluation = evaluator.run(variables)
        assert evaluation is not None
        return evaluation.numbers

    now, before = score(), stored["loss"]
    if math.isclose(now["loss"], before, rel_tol=SAME_PASS):
        unmoved = [name for name in now.keys() & stored if math.isclose(now[name], stored[name], rel_tol=SAME_PASS)]
        return now | {name: stored[name] for name in unmoved}, True
    losses = [now["loss"], score()["loss"]]
    if math.isclose(*losses, rel_tol=SAME_PASS):
        return now, math.isclose(now["loss"], before, rel_tol=SAME_DATA)
    losses += [score()["loss"] for _ in range(NOISY_PASSES - len(losses))]
    if not all(map(math.isfinite, losses)):
        return now, False
    noise = max(DEVIATIONS * statistics.stdev(losses), SAME_DATA * abs(before))
    is_same = abs(statistics.mean(losses) - before) <= noise
    return (now | stored if is_same else now), is_same
