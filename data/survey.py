"""Decodes every picture of a source, to find those that are unreadable, blank or the same."""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from .bad_examples import diagnose
from .blank import is_blank
from .decode import decode
from .errors import Problem
from .pixels import AS_STORED, Conversion
from .scan import Tick, scan
from .source import Source


@dataclass(frozen=True)
class Survey:
    """A row for each example."""

    sizes: np.ndarray  # int64 [examples, 2]; 0 if the picture is unreadable
    fingerprints: np.ndarray  # int64 [examples], of the decoded pixels
    problems: list[Problem]
    levels: np.ndarray | None = None  # int64 [examples, 2]: the least and the greatest decoded value

    @property
    def readable(self) -> np.ndarray:
        return self.sizes[:, 0] > 0

    @property
    def telling(self) -> np.ndarray:
        """Blank images are alike without being copies of each other."""
        return self.readable if self.levels is None else self.readable & ~is_blank(self.levels)


def survey(source: Source, threads: int, tick: Tick | None = None, conversion: Conversion = AS_STORED) -> Survey:
    def describe(data: tf.Tensor) -> tf.Tensor:
        pixels = decode(data, conversion=conversion)
        fingerprint = tf.bitcast(tf.fingerprint(pixels[None])[0], tf.int64)
        height, width, _ = tf.unstack(tf.shape(pixels, tf.int64))
        least, greatest = (tf.cast(pick(pixels), tf.int64) for pick in (tf.reduce_min, tf.reduce_max))
        return tf.stack([height, width, fingerprint, least, greatest])

    ids, picture_of = np.unique(source.image_ids, return_inverse=True)
    facts = np.zeros((len(ids), 5), np.int64)
    for rows, values in scan(source.images, ids, describe, threads, tick):
        facts[rows] = values
    problems = [diagnose(source.images, int(image_id)) for image_id in ids[facts[:, 0] == 0]]
    return Survey(facts[picture_of, :2], facts[picture_of, 2], problems, facts[picture_of, 3:])


def duplicates(source: Source, seen: Survey) -> list[Problem]:
    """Each example whose picture an earlier one has, under another name or the same."""
    problems = []
    firsts: dict[int, int] = {}
    for example in np.flatnonzero(seen.telling).tolist():
        first = firsts.setdefault(int(seen.fingerprints[example]), example)
        if first != example:
            clash = source.labels is not None and source.labels[first] != source.labels[example]
            what = f"duplicate of {source.where(first)}" + ", which has another label" * bool(clash)
            problems.append(Problem(source.where(example), what, fatal=False))
    return problems


def leaks(train: Source, train_seen: Survey, val: Source, val_seen: Survey) -> list[Problem]:
    """The validation pictures that training has too."""
    trained = {int(train_seen.fingerprints[example]): int(example) for example in np.flatnonzero(train_seen.telling)}
    return [
        Problem(val.where(example), f"in both validation and training, as {train.where(twin)}", fatal=False)
        for example in np.flatnonzero(val_seen.telling).tolist()
        if (twin := trained.get(int(val_seen.fingerprints[example]))) is not None
    ]
