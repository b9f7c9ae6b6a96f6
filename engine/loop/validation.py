"""Answers questions about validation data by scoring weights that are known on it.

Nothing here reads the data itself, so it may be shuffled, augmented at random or made on the fly.
"""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ..errors import SetupError
from ..step.replicas import Replicas
from .evaluate import Evaluation, Evaluator
from .keeper import Keeper
from .plan import Progress

Scores = dict[str, Any]
Variables = Sequence[Sequence[tf.Variable]]

SAME_PASS, SAME_DATA = 1e-6, 5e-3  # How far a loss may move: with the order of the examples, and with the hardware.
NOISY_PASSES, DEVIATIONS = 5, 12  # Few passes underrate the noise, and a best score was a lucky draw.
EXAMPLES_NAMED = 3


def numbers_of(evaluation: Evaluation) -> Scores:
    """The metrics that a log line and a checkpoint hold."""
    return {name: value for name, value in evaluation.metrics.items() if isinstance(value, int | float)}


def on_devices(replicas: Replicas, weights: Sequence[np.ndarray]) -> Variables:
    """Copies of `weights` for an evaluator, apart from those that are being trained."""
    copies = []
    for device in replicas.hardware.devices:
        with tf.device(device):
            copies.append([tf.Variable(value, trainable=False) for value in weights])
    return copies


def rescore(evaluator: Evaluator, variables: Variables, stored: Scores) -> tuple[Scores, bool]:
    """The scores of `variables` on the evaluator's data, and whether `stored` are theirs on the same data.

    Where the two differ only by the order of the examples or by chance, the stored ones stay.
    """

    def score() -> Scores:
        evaluation = evaluator.run(variables)
        assert evaluation is not None
        return numbers_of(evaluation)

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


def rescore_best(evaluator: Evaluator, replicas: Replicas, keeper: Keeper) -> tuple[Scores, bool]:
    """`rescore` for the best checkpoint, which must exist."""
    assert keeper.best_metrics is not None
    return rescore(evaluator, on_devices(replicas, keeper.best_weights()), keeper.best_metrics)


def adopt(evaluator: Evaluator, replicas: Replicas, keeper: Keeper | None, progress: Progress) -> bool:
    """Makes the best checkpoint's scores and `progress` those of the evaluator's data. True if they were already."""
    verdicts = []
    if keeper and keeper.best_metrics:
        scores, is_same = rescore_best(evaluator, replicas, keeper)
        keeper.rescore_best(scores)
        verdicts.append(is_same)
    if progress.val and progress.evaluated_step == replicas.step:
        progress.val, is_same = rescore(evaluator, replicas.evaluated_variables(), progress.val)
        verdicts.append(is_same)
    if verdicts and all(verdicts):
        return True
    progress.forget_scores()
    return False


def fault_of_data(
    evaluator: Evaluator, replicas: Replicas, failed: Evaluation, is_last: bool, name_of: Callable[[int], str]
) -> SetupError | None:
    """For an evaluation whose loss is not finite: the error to raise, unless the weights may be the cause.

    Before the last evaluation only a few bad examples count, since young batch-norm statistics can overflow for all
    and recover. `name_of` names an example by its place in the data.
    """
    losses = failed.records.get("loss", np.zeros(0))
    bad = np.flatnonzero(~np.isfinite(losses)).tolist()
    are_few = 0 < len(bad) <= len(losses) / 2
    if not (len(losses) and (are_few or is_last)):
        return None
    at_first = evaluator.run(on_devices(replicas, replicas.network.model.get_weights()))
    assert at_first is not None
    if not math.isfinite(at_first.metrics["loss"]):
        cause = "It is not with the weights from before these steps either, so the cause is in the validation data."
    elif are_few and is_last:
        cause = "For the others it is, so training did not diverge."
    else:
        return None
    named = ", ".join(map(name_of, bad[:EXAMPLES_NAMED])) + ", …" * (len(bad) > EXAMPLES_NAMED)
    which = f" for {len(bad):,} of {len(losses):,} examples ({named})" * bool(bad)
    return SetupError(
        f"The validation loss at step {replicas.step} is not finite{which}. {cause}",
        "Look for NaN, infinity or extreme values in the inputs and targets, or a label out of range. No step is lost.",
    )
