"""Compares a loaded export with the checkpoint, as `predict` runs it, and refuses one that differs."""

import logging
import statistics
import timeit
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from ...assembly.datasets.reading import refuse_unaccepted
from ...data.errors import refusal
from ...errors import TapewrightError
from ...tasks.presentation import rows_at
from ..predict.predictor import Predictor
from .serving import Runner

log = logging.getLogger(__name__)

# In float32 every image must be within this. Quantising moves an uncertain image far, so there the mean must be.
TOLERANCES = {None: 1e-3, "float16": 0.02, "int8": 0.1}
REMEDIES = {None: "Try another --format", "float16": "Leave out --quantize", "int8": "Use --quantize=float16"}
UNSHRUNK_TOLERANCE = TOLERANCES["int8"]
TIMED_RUNS = 5


def differences(run: Runner, predictor: Predictor, pictures: Sequence[np.ndarray]) -> np.ndarray:
    """Returns a difference for each image. The last goes through in a batch, beside its mirror image."""
    batches = [*(picture[None] for picture in pictures[:-1]), np.stack([pictures[-1], pictures[-1][:, ::-1]])]
    return np.array([gap for batch in batches for gap in _gaps(run, predictor, batch, batch)])


def shrinking(run: Runner, predictor: Predictor, pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> float | None:
    """Returns the mean difference between the export on each whole image and the checkpoint on its shrunk one."""
    gaps = [gap for whole, shrunk in pairs for gap in _gaps(run, predictor, whole[None], shrunk[None])]
    return statistics.fmean(gaps) if gaps else None


def latency_ms(run: Runner, picture: np.ndarray) -> float:
    seconds = timeit.repeat(lambda: run(picture[None]), repeat=1 + TIMED_RUNS, number=1)
    return 1000 * statistics.median(seconds[1:])  # The first run at a new size allocates.


def require_agreement(gaps: np.ndarray, quantize: str | None, origin: str) -> None:
    if not (difference := gaps.mean() if quantize else gaps.max()) <= TOLERANCES[quantize]:
        raise TapewrightError(
            f"The export disagrees with the checkpoint on {origin}: the difference is {difference:.2g}, and "
            f"{TOLERANCES[quantize]:g} is allowed. It was not kept. {REMEDIES[quantize]}."
        )


def check_shrinking(difference: float | None, shrink_to: int, accept: Sequence[str]) -> None:
    """Logs what an export loses by not shrinking its images, which is what `shrinking` returned. Refuses too much."""
    advice = f"yours to a short side of {shrink_to} first"
    if difference is not None and not difference <= UNSHRUNK_TOLERANCE:
        what = f"an export cannot shrink images, and unshrunk ones change its answers by {difference:.2g} in the mean"
        refuse_unaccepted([refusal("shrink_to", f"--shrink_to={shrink_to}", f"{what}. Shrink {advice}")], accept)
    elif difference is not None:
        log.info("Without --shrink_to, answers differ by %.2g in the mean. To match, shrink %s.", difference, advice)
    elif shrink_to:
        log.warning("The run shrinks images larger than these examples, and an export cannot. Shrink %s.", advice)


def _gaps(run: Runner, predictor: Predictor, exported: np.ndarray, predicted: np.ndarray) -> list[float]:
    """Returns each image's difference between the export on one batch and the checkpoint on the other."""
    actual, expected = run(exported), predictor([predictor.ready(tf.constant(image)).numpy() for image in predicted])
    expected.pop("the logits' soundness", None)
    if actual.keys() != expected.keys() or any(actual[name].shape != rows.shape for name, rows in expected.items()):
        return [np.inf]
    return [predictor.task.difference(rows_at(expected, at), rows_at(actual, at)) for at in range(len(exported))]
