"""Which validation data a `Trainer`'s scores belong to, as it is given one data set or another."""

import logging
from collections.abc import Callable

import tensorflow as tf

from ..loop.evaluate import Evaluator
from ..loop.keeper import Keeper
from ..loop.plan import Progress
from ..loop.validation import Scores, adopt, rescore_best
from ..step.replicas import Replicas

log = logging.getLogger(__name__)


class Scoreboard:
    """Sees to it that only scores on the same data are compared. A data set is known by the scores that it gives."""

    def __init__(self, replicas: Replicas, keeper: Keeper | None) -> None:
        self._replicas, self._keeper = replicas, keeper
        self._data: tf.data.Dataset | None = None  # What the best checkpoint's scores and the progress belong to.
        self._step = -1
        self._evaluations: list[tuple[tf.data.Dataset, Scores]] = []  # Of that step, the last first.
        self.may_change = True  # Whether `choose` may turn to other data.

    def use(self, dataset: tf.data.Dataset, evaluator: Evaluator, progress: Progress) -> None:
        """Makes `dataset` the validation data, until this is called again or `may_change` is set."""
        if dataset is not self._data:
            before = self._keeper and self._keeper.best
            self._data = None
            if not adopt(evaluator, self._replicas, self._keeper, progress) and before:
                log.warning(
                    "The best checkpoint, of step %d, was chosen on other validation data. It stays until one beats "
                    "it on this data.",
                    before.step,
                )
        self._data, self.may_change = dataset, False

    def record(self, step: int, dataset: tf.data.Dataset, scores: Scores) -> None:
        earlier = [entry for entry in self._evaluations if entry[0] is not dataset] if step == self._step else []
        self._step, self._evaluations = step, [(dataset, scores), *earlier]

    def choose(
        self, step: int, evaluator_of: Callable[[tf.data.Dataset], Evaluator], progress: Progress
    ) -> Scores | None:
        """Of this step's evaluations, the one to hold against the best checkpoint.

        That is the one on the data that chose the best, or else the last, whose data then takes that place if
        it `may_change`.
        """
        keeper = self._keeper
        assert keeper is not None
        if step != self._step:
            return None
        same = (entry for entry in self._evaluations if entry[0] is self._data)
        equal = (
            entry
            for entry in (self._evaluations if keeper.best_metrics else ())
            if rescore_best(evaluator_of(entry[0]), self._replicas, keeper)[1]
        )
        chosen = next(same, None) or next(equal, None) or (self._evaluations[0] if self.may_change else None)
        if chosen is None:
            return None
        self.use(chosen[0], evaluator_of(chosen[0]), progress)
        return chosen[1]
