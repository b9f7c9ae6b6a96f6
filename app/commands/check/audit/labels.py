"""Judges each label by what the other images say: a linear probe that has not seen it, and its neighbours' votes.

Of a group of copies only the first image teaches, and it teaches nothing about its own group.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .neighbours import nearest_others

VOTERS, VOTE_SHARPNESS, VOTE_WEIGHT = 10, 10.0, 0.3
PENALTY = 1.0  # The ridge's, on features of unit length.
WRONG_SHARE = 0.05  # How many labels are taken to be wrong before the images are seen.
LEAST_SCORE = 0.05
FEWEST, FEWEST_NUMBERS = 3, 20  # Distinct images that a class, or a column of numbers, needs to be judged.
SHARPNESSES = np.geomspace(0.5, 48, 14, dtype=np.float32)
USUAL_ERRORS = 4.0  # A number that is so many usual errors from its estimate scores 0.5.
CELLS_AT_ONCE = 2**22
Estimator = Callable[[np.ndarray], np.ndarray]


class Verdicts(NamedTuple):
    """What the other images say of each example's label."""

    scores: np.ndarray  # From 0 to 1: how likely it is wrong.
    suggested: np.ndarray  # Like the labels.
    unjudged: np.ndarray  # The classes or columns with too few images.
    agreement: float  # From 0 to 1: how much better than chance the features tell the labels.


class Jury:
    """Estimates any targets of each example from the examples outside its group."""

    def __init__(self, features: np.ndarray, groups: np.ndarray) -> None:
        """Takes centred features of unit length, and the first example of each example's group."""
        self.teachers, self._own = np.unique(groups, return_inverse=True)
        cosines, voters = nearest_others(features, features[self.teachers], self._own, VOTERS)
        self.neighbours = np.where(voters < 0, -1, self.teachers[voters])
        self._features, self._voters = np.pad(features, ((0, 0), (0, 1)), constant_values=1), voters
        self._votes = np.exp(VOTE_SHARPNESS * (cosines.clip(-1, 1) - 1)) * (voters >= 0)

    def estimator(self, targets: np.ndarray, weights: np.ndarray) -> Estimator:
        """Returns a function from examples to their estimates. `targets` and `weights` have a row for each teacher.

        The probe is a ridge regression, whose fit without one example has a closed form.
        """
        taught = self._features[self.teachers]
        weighted = taught * weights[:, None].astype(np.float32)
        inverse = np.linalg.inv(weighted.T @ taught + PENALTY * np.eye(taught.shape[1])).astype(np.float32)
        sums = sum(weighted[rows].T @ targets[rows].astype(np.float32) for rows in _chunks(*targets.shape))
        kernel = inverse @ sums

        def estimate(examples: np.ndarray) -> np.ndarray:
            own, features, voters = self._own[examples], self._features[examples], self._voters[examples]
            pull = weighted[own] @ inverse
            errors = (targets[own] - taught[own] @ kernel) / (1 - (pull * taught[own]).sum(1, keepdims=True))
            probed = features @ kernel - (pull * features).sum(1, keepdims=True) * errors
            votes = self._votes[examples] * np.sqrt(weights[voters])
            voted = np.einsum("ev,evt->et", votes / (votes.sum(1, keepdims=True) + 1e-30), targets[voters])
            return ((1 - VOTE_WEIGHT) * probed + VOTE_WEIGHT * voted).astype(np.float32)

        return estimate


def judge_classes(jury: Jury, labels: np.ndarray, classes: int) -> Verdicts:
    """Returns each label's chance of being wrong, if wrong labels were picked at random."""
    counts = np.bincount(labels[jury.teachers], minlength=classes)
    scores, suggested, is_judged = np.zeros(len(labels)), labels.copy(), counts >= FEWEST
    if is_judged.sum() < 2:
        return Verdicts(scores, suggested, np.arange(classes), 0.0)
    # Rare classes weigh more, or the probe would doubt all their examples.
    weights = (counts[is_judged].mean() / counts.clip(FEWEST))[labels[jury.teachers]]
    estimate = jury.estimator(np.eye(classes, dtype=bool)[labels[jury.teachers]], weights / weights.mean())
    priors = (counts + 0.5) / (counts + 0.5).sum()
    sample = np.random.default_rng(0).permutation(jury.teachers)[: CELLS_AT_ONCE // classes]
    sharpness, biases = _calibration(estimate(sample), labels[sample], priors)
    right = np.zeros(len(labels))
    for rows in _chunks(len(labels), classes):
        chances, own = _softmax(sharpness * estimate(rows) + biases), (np.arange(len(rows)), labels[rows])
        right[rows], chances[own] = chances[own], 0
        suggested[rows] = chances.argmax(1)
    by_mistake, as_truth = _ways_to_a_label(right, priors[labels])
    scores = np.where(is_judged[labels], by_mistake / (by_mistake + as_truth), 0)
    by_class = np.bincount(labels, (right - priors[labels]) / (1 - priors[labels])) / np.bincount(labels).clip(1)
    return Verdicts(scores, suggested, np.flatnonzero(~is_judged), float(by_class[is_judged[: len(by_class)]].mean()))


def judge_tags(jury: Jury, tags: np.ndarray, count: int) -> Verdicts:
    """Judges each tag as two classes. An example has the score of its most doubtful tag."""
    by_tag = [judge_classes(jury, tags[:, tag].astype(np.int64), 2) for tag in range(count)]
    scores = np.stack([verdicts.scores for verdicts in by_tag], 1)
    unjudged = np.flatnonzero([len(verdicts.unjudged) for verdicts in by_tag])
    agreement = max(verdicts.agreement for verdicts in by_tag)
    doubted = (scores >= 0.5) | (scores == scores.max(1, keepdims=True))
    # Each tag is one more chance of a false alarm.
    is_listed = scores.max(1) >= min(0.5, count * LEAST_SCORE)
    return Verdicts(scores.max(1) * is_listed, tags ^ doubted, unjudged, agreement)


def judge_numbers(jury: Jury, values: np.ndarray, columns: int) -> Verdicts:
    """Scores each example by its number that is the most usual errors away from its estimate."""
    if len(jury.teachers) < FEWEST_NUMBERS:
        return Verdicts(np.zeros(len(values)), values, np.arange(columns), 0.0)
    # One wild number must not drag its neighbours' estimates with it.
    tamed = values.clip(*np.quantile(values, [0.02, 0.98], axis=0)).astype(np.float64)
    middle = tamed.mean(0)
    estimate = jury.estimator((tamed - middle)[jury.teachers], np.ones(len(jury.teachers)))
    estimates = middle + np.concatenate([estimate(rows) for rows in _chunks(*values.shape)])
    errors = np.abs(values - estimates)
    usual = np.quantile(errors, 0.9, axis=0) / 1.645  # The deviation, if errors were normal.
    is_judged = usual > 1e-6 * np.abs(middle)
    excess = (errors / np.where(is_judged, USUAL_ERRORS * usual, np.inf)) ** 4
    scores = excess / (1 + excess)
    explained = 1 - ((tamed - estimates) ** 2).mean(0)[is_judged] / tamed.var(0)[is_judged]
    suggested = np.where(scores >= 0.5, estimates, values)
    scores = np.where(scores >= 0.5, scores, 0).max(1)
    return Verdicts(scores, suggested, np.flatnonzero(~is_judged), float(explained.max(initial=0)))


def _calibration(estimates: np.ndarray, labels: np.ndarray, priors: np.ndarray) -> tuple[float, np.ndarray]:
    """Returns the factor and the biases that make logits of the estimates, under which the labels are likeliest."""
    tried, rows = [], np.arange(len(labels))
    for sharpness in SHARPNESSES:
        biases = np.log(priors).astype(np.float32)
        for _ in range(6):  # Each class must be expected as often as it is there.
            biases += np.log((priors * len(labels) + 0.1) / (_softmax(sharpness * estimates + biases).sum(0) + 0.1))
        right = _softmax(sharpness * estimates + biases)[rows, labels]
        tried.append((np.log(sum(_ways_to_a_label(right, priors[labels]))).sum(), sharpness, biases))
    return max(tried, key=lambda one: one[0])[1:]


def _ways_to_a_label(right: np.ndarray, priors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the chances of getting a label by mistake and rightly, from the chance that the image is of its class."""
    return WRONG_SHARE * priors * (1 - right), (1 - WRONG_SHARE * (1 - priors)) * right


def _softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def _chunks(rows: int, columns: int) -> list[np.ndarray]:
    return np.array_split(np.arange(rows), rows * max(columns, 256) // CELLS_AT_ONCE + 1)
