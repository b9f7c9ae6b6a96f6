"""Compares a loaded export with the checkpoint, as `predict` runs it, and refuses one that differs."""

import logging
import statistics
import timeit
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ...assembly.datasets.reading import refuse_unaccepted
from ...assembly.predictor import Predictor
from ...data.errors import refusal
from ...data.transforms import Transform
from ...data.transforms.geometry import Size
from ...errors import TapewrightError
from ...tasks.presentation import rows_at
from ...tasks.serving.preprocessing import FIXED_SHAPES
from .serving import Runner, switched

log = logging.getLogger(__name__)

# In float32 every image must be within this. Quantising moves an uncertain image far, so there the mean must be.
TOLERANCES = {None: 1e-3, "float16": 0.02, "int8": 0.1}
REMEDIES = {None: "Try another --format", "float16": "Leave out --quantize", "int8": "Use --quantize=float16"}
MOST_ACCURACY_LOST = 0.02
UNSHRUNK_TOLERANCE = TOLERANCES["int8"]
TIMED_RUNS = 8


class Gaps(NamedTuple):
    """How far an export is from the checkpoint: each image's `difference`, and the mean `accuracy_lost` if known."""

    differences: np.ndarray
    accuracy_lost: float | None


def compare(run: Runner, predictor: Predictor, pictures: Sequence[np.ndarray], fixed: bool) -> Gaps:
    """Compares each image. Unless shapes are `fixed`, the last goes through in a batch, beside its mirror image."""
    batches = [picture[None] for picture in pictures]
    if not fixed:
        batches[-1] = np.stack([pictures[-1], pictures[-1][:, ::-1]])
    return _gaps(run, predictor, zip(batches, batches, strict=True), fixed)


def shrinking(run: Runner, predictor: Predictor, pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> float | None:
    """Returns the mean difference between the export on each whole image and the checkpoint on its shrunk one."""
    batches = [(whole[None], shrunk[None]) for whole, shrunk in pairs]
    return float(_gaps(run, predictor, batches, False).differences.mean()) if pairs else None


def latency_ms(run: Runner, picture: np.ndarray) -> float:
    """Returns the quickest of some runs. The first at a new size allocates, and other processes interrupt others."""
    return 1000 * min(timeit.repeat(lambda: run(picture[None]), repeat=TIMED_RUNS, number=1))


def require_agreement(gaps: Gaps, quantize: str | None, origin: str, accept: Sequence[str]) -> None:
    """Raises if the export differs too much. --accept=quantize lets pass what rounding can cause."""
    difference = gaps.differences.mean() if quantize else gaps.differences.max()
    if not difference <= TOLERANCES[quantize]:
        how = f"the difference is {difference:.2g}, and {TOLERANCES[quantize]:g} is allowed"
    elif (gaps.accuracy_lost or 0) > MOST_ACCURACY_LOST:
        how = f"its accuracy is about {gaps.accuracy_lost:.2g} lower, and {MOST_ACCURACY_LOST:g} is allowed"
    else:
        return
    message = f"The export disagrees with the checkpoint on {origin}: {how}."
    may_accept = quantize and np.isfinite(difference)
    if not (may_accept and "quantize" in accept):
        or_else = f", or keep it all the same with --accept={','.join([*accept, 'quantize'])}" if may_accept else ""
        raise TapewrightError(f"{message} It was not kept. {REMEDIES[quantize]}{or_else}.")
    log.warning(message)


def check_shrinking(difference: float | None, decoder: Transform, fixed: Size | None, accept: Sequence[str]) -> None:
    """Logs what an export loses by not shrinking its images, which is what `shrinking` returned. Refuses too much."""
    side = decoder.decoded_side
    if decoder.shrink_to:
        cause, advice = f"--shrink_to={side}", f"shrink yours to a short side of {side} first"
    else:
        cause, advice = "scaled decoding", f'open large JPEGs with Pillow\'s draft("RGB", ({side}, {side}))'
    if difference is None:
        if decoder.shrink_to and (not fixed or min(fixed) > side):
            log.warning("The run shrinks larger images than these, and an export cannot. To match, %s.", advice)
    elif difference <= UNSHRUNK_TOLERANCE:
        log.info("Without %s, answers differ by %.2g in the mean. To match, %s.", cause, difference, advice)
    else:
        what = f"an export cannot shrink images, and unshrunk ones change its answers by {difference:.2g} in the mean"
        refuse_unaccepted([refusal("shrink_to", cause, f"{what}. To match, {advice}")], accept)


def _gaps(run: Runner, predictor: Predictor, batches: Iterable[tuple[np.ndarray, np.ndarray]], fixed: bool) -> Gaps:
    """Compares the export on the first batch of each pair with the checkpoint on the second."""
    differences, losses = [], []
    for exported, predicted in batches:
        with switched(FIXED_SHAPES, fixed):  # At the model's own size, neither side resizes.
            ready = [predictor.ready(tf.constant(image)).numpy() for image in predicted]
        actual, expected = run(exported), predictor(ready)
        if actual.keys() != expected.keys() or any(actual[name].shape != rows.shape for name, rows in expected.items()):
            return Gaps(np.array([np.inf]), None)
        pairs = [(rows_at(expected, at), rows_at(actual, at)) for at in range(len(exported))]
        differences += [predictor.task.difference(*pair) for pair in pairs]
        losses += [lost for pair in pairs if (lost := predictor.task.accuracy_lost(*pair)) is not None]
    return Gaps(np.array(differences), statistics.fmean(losses) if losses else None)
