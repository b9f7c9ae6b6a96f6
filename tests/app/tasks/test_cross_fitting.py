from dataclasses import replace

import numpy as np
import pytest

from tapewright import Config
from tapewright.data import synthetic
from tapewright.tasks import Task
from tapewright.tasks.cross_fitting import cross_fitted_scores

VAL = synthetic.shapes((4, 4), "val").take(np.arange(23))
VALUES = np.random.default_rng(0).normal(size=len(VAL))


class Centred(Task):
    """Fits an offset, as a user's task might."""

    offset = 0.0

    def fit_to_validation(self, records):
        self.offset = records["value"].mean()

    def summarise(self, records):
        errors = records["value"] - self.offset
        nested = {"squared": [np.square(errors).mean()], "above": int((errors > 0).sum())}
        return {"range": np.ptp(records["value"]), "offset": self.offset, "name": "text", "errors": nested}

    def to_remember(self):
        return {"offset": self.offset}

    def restore_memory(self, memory):
        self.offset = memory["offset"]


@pytest.mark.parametrize("grouped", [False, True])
def test_a_users_score_comes_from_fits_to_the_other_folds(grouped):
    units = np.arange(len(VAL)) // (3 if grouped else 1)
    val = replace(VAL, targets={"group/patient": units.astype(str)}) if grouped else VAL
    task = Centred(Config(fit_folds=4))
    scores = cross_fitted_scores(task, {"value": VALUES}, val, keeps_fit=True)
    errors = VALUES - [VALUES[units % 4 != unit % 4].mean() for unit in units]
    assert scores["errors"] == {"squared": [pytest.approx(np.square(errors).mean())], "above": (errors > 0).sum()}
    assert (scores["range"], scores["name"]) == (np.ptp(VALUES), "text")
    assert scores["offset"] == task.offset == VALUES.mean()


def test_evaluate_keeps_the_stored_fit_and_one_example_is_never_fitted():
    task = Centred(Config())
    task.offset = 7.0
    assert cross_fitted_scores(task, {"value": VALUES}, VAL, keeps_fit=False)["offset"] == task.offset == 7
    alone = cross_fitted_scores(task, {"value": VALUES[:1]}, VAL.take(np.arange(1)), keeps_fit=True)
    assert alone["errors"]["squared"] == [(VALUES[0] - 7) ** 2]
