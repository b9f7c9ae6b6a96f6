import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tapewright import Config
from tapewright.results import EvaluateResult
from tapewright.tasks import Classification

metrics = pytest.importorskip("sklearn.metrics")


def summary_of(logits, labels, task=None):
    task = task or Classification(Config(), [f"c{label}" for label in range(logits.shape[1])])
    targets = {"label": tf.constant(labels), "shares": tf.one_hot(labels, logits.shape[1])}
    records = {name: rows.numpy() for name, rows in task.records(tf.constant(logits, tf.float32), targets).items()}
    return task.summarise(records), records


@given(st.integers(2, 7), st.integers(1, 30), st.integers(0, 1000))
def test_the_scores_are_scikit_learns_with_ties_and_absent_classes(classes, examples, seed):
    rng = np.random.default_rng(seed)
    labels, logits = rng.integers(0, classes, examples), rng.integers(0, 3, (examples, classes))
    found, records = summary_of(logits, labels)
    predicted, probabilities = logits.argmax(1), records["probabilities"]
    expected = metrics.precision_recall_fscore_support(labels, predicted, labels=range(classes), zero_division=0)
    np.testing.assert_allclose([list(row.values()) for row in found["per_class"].values()], np.transpose(expected))
    assert found["macro_f1"] == pytest.approx(metrics.f1_score(labels, predicted, average="macro"))
    present = np.unique(labels)
    if len(present) == 1:
        assert found["auc"] is None
    elif classes == 2:
        assert found["auc"] == pytest.approx(metrics.roc_auc_score(labels, probabilities[:, 1]))
    elif len(present) == classes:
        assert found["auc"] == pytest.approx(metrics.roc_auc_score(labels, probabilities, multi_class="ovr"))
    else:
        assert found["auc"] == pytest.approx(
            metrics.roc_auc_score(labels[:, None] == present, probabilities[:, present])
        )


def test_very_many_classes_keep_no_probabilities_and_print_a_short_table():
    task, labels = Classification(Config(), [f"c\x1b{label}" for label in range(3000)]), np.arange(4)
    task.observe_validation(range(50_000))
    found, records = summary_of(np.eye(4, 3000), labels, task)
    assert {rows.shape for rows in records.values()} == {(4,)}
    assert (found["auc"], found["macro_f1"], len(found["per_class"])) == (None, 1, 3000)
    text = EvaluateResult.of(step=1, examples=4, classes=[], loss=0.0, **found).describe()
    assert "2,960 more classes" in text and "\x1b" not in text
