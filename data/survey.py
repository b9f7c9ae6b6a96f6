"""Decodes every image of a source, to find those that are unreadable, blank or the same."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import tensorflow as tf

from .errors import Problem
from .images.blank import is_blank
from .images.decode import LEAST_SIDE, decode, decode_with_size
from .images.pillow import AS_STORED, Conversion
from .images.scan import Tick, scan
from .pipeline.bad_examples import diagnose
from .source import Source


@dataclass(frozen=True)
class Survey:
    """What decoding showed, with a row for each example."""

    sizes: np.ndarray  # int64 [examples, 2]; 0 if the image or its target is unreadable
    fingerprints: np.ndarray  # int64 [examples], of the decoded pixels
    problems: list[Problem]
    levels: np.ndarray  # int64 [examples, 2]: the least and the greatest decoded value

    @property
    def readable(self) -> np.ndarray:
        return self.sizes[:, 0] > 0


def survey(source: Source, threads: int, tick: Tick | None = None, conversion: Conversion = AS_STORED) -> Survey:
    """Decodes every image, and reads whatever the target keeps in files."""

    def describe(data: tf.Tensor) -> tf.Tensor:
        pixels, size = decode_with_size(data, LEAST_SIDE, conversion)
        height, width = tf.unstack(tf.cast(size, tf.int64))
        levels = _levels(pixels)
        # A smaller scale would hide a few stars in a black sky.
        may_hide = is_blank(levels) & (tf.shape(pixels)[0] < size[0])
        least, greatest = tf.unstack(tf.cond(may_hide, lambda: _levels(decode(data, 0, conversion)), lambda: levels))
        # Images that decoding left blank are alike without being copies, so their files are compared.
        print_of = tf.cond(
            is_blank(tf.stack([least, greatest])), *(partial(tf.fingerprint, x[None]) for x in (data, pixels))
        )
        return tf.stack([height, width, tf.bitcast(print_of[0], tf.int64), least, greatest])

    ids, image_of = np.unique(source.image_ids, return_inverse=True)
    facts = np.zeros((len(ids), 5), np.int64)
    for rows, values in scan(source.images, ids, describe, threads, tick):
        facts[rows] = values
    problems = [diagnose(source.images, int(image_id)) for image_id in ids[facts[:, 0] == 0]]
    facts, faults = facts[image_of], source.target.faults()
    facts[list(faults)] = 0
    return Survey(facts[:, :2], facts[:, 2], [*problems, *faults.values()], facts[:, 3:])


def _levels(pixels: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.stack([tf.reduce_min(pixels), tf.reduce_max(pixels)]), tf.int64)


def duplicates(source: Source, seen: Survey) -> list[Problem]:
    """Returns a problem for each example whose image an earlier one has, under another name or the same."""
    problems = []
    firsts: dict[int, int] = {}
    for example in np.flatnonzero(seen.readable).tolist():
        first = firsts.setdefault(int(seen.fingerprints[example]), example)
        if first != example:
            clash = source.labels is not None and source.labels[first] != source.labels[example]
            what = f"duplicate of {source.where(first)}" + (", which has another label" if clash else "")
            problems.append(Problem(source.where(example), what, fatal=False))
    return problems


def leaks(train: Source, train_seen: Survey, val: Source, val_seen: Survey) -> list[Problem]:
    """Returns a problem for each of the validation images that training has too."""
    trained = {int(train_seen.fingerprints[example]): int(example) for example in np.flatnonzero(train_seen.readable)}
    return [
        Problem(val.where(example), f"in both validation and training, as {train.where(twin)}", fatal=False)
        for example in np.flatnonzero(val_seen.readable).tolist()
        if (twin := trained.get(int(val_seen.fingerprints[example]))) is not None
    ]
