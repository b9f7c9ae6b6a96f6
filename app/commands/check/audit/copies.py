"""Groups near copies. Features name the candidates, and their pixels decide, since features only say "alike"."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorflow as tf

from ....data.images.decode import decode
from ....data.images.pillow import AS_STORED, Conversion
from ....data.images.scan import Tick, scan
from ....data.images.stores import ArrayImages
from ....data.look.components import NO_PAIRS, components
from ....data.look.near_copies import near_pairs
from ....data.look.signatures import signatures_of
from ....data.source import Source
from .alignment import SIDE, mismatch
from .neighbours import centred, nearest_others

MOST_MISMATCH = 0.1
# Copies must also be far closer than look-alikes are, as measured on an image's neighbours of these ranks.
LOOKALIKES, SHARE_OF_LOOKALIKES = np.array([15, 31, 47]), 0.18
FEWEST_FOR_LOOKALIKES = 8
FEWEST_CANDIDATES, MOST_CANDIDATES, CANDIDATES_IN_ALL = 3, 16, 10_000  # Small data can afford more for each image.
PAIRS_A_TASK = 256


def thumbnails_of(source: Source, conversion: Conversion, threads: int) -> np.ndarray:
    """Returns uint8 [examples, SIDE, SIDE]."""

    def thumbnail(data: tf.Tensor) -> tf.Tensor:
        grey = tf.image.rgb_to_grayscale(tf.cast(decode(data, 2 * SIDE, conversion), tf.float32))
        return tf.saturate_cast(tf.round(tf.image.resize(grey, (SIDE, SIDE), antialias=True)[..., 0]), tf.uint8)

    found = np.zeros((len(source), SIDE, SIDE), np.uint8)
    for rows, thumbnails in scan(source.images, source.image_ids, thumbnail, threads):
        found[rows] = thumbnails
    return found


def near_copies(features: np.ndarray, thumbnails: np.ndarray, threads: int = 1, tick: Tick | None = None) -> np.ndarray:
    """Returns for each image the first of its group of near copies."""
    count, features = len(features), centred(features)
    _, neighbours = nearest_others(features, features, np.arange(count), min(count - 1, LOOKALIKES[-1] + 1))

    def compared(pairs: np.ndarray, tick: Tick | None = None) -> np.ndarray:
        found, starts = np.ones(len(pairs)), range(0, len(pairs), PAIRS_A_TASK)
        with ThreadPoolExecutor(threads) as pool:
            results = pool.map(lambda start: mismatch(thumbnails, pairs[start : start + PAIRS_A_TASK]), starts)
            for start, values in zip(starts, results, strict=True):
                found[start : start + len(values)] = values
                if tick:
                    tick(start + len(values), len(pairs))
        return found

    candidates = neighbours[:, : np.clip(CANDIDATES_IN_ALL // count, FEWEST_CANDIDATES, MOST_CANDIDATES)]
    # Features change when an image is turned, and these signatures do not.
    signatures = signatures_of(ArrayImages(thumbnails[..., None], ""), np.arange(count), AS_STORED, threads)
    pairs = np.concatenate([NO_PAIRS, _with_each(np.arange(count), candidates), near_pairs(signatures)])
    pairs = np.unique(np.sort(pairs[pairs[:, 1] >= 0], 1), axis=0)
    found = compared(pairs, tick)
    pairs, found = pairs[found <= MOST_MISMATCH], found[found <= MOST_MISMATCH]
    usual, involved = np.ones(count), np.unique(pairs)
    if count >= FEWEST_FOR_LOOKALIKES:
        lookalikes = neighbours[involved][:, np.minimum(LOOKALIKES, (count - 2) * np.array([2, 3, 4]) // 4)]
        usual[involved] = np.median(compared(_with_each(involved, lookalikes)).reshape(lookalikes.shape), 1)
    return components(count, pairs[found <= SHARE_OF_LOOKALIKES * usual[pairs].min(1)])


def _with_each(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.column_stack([np.repeat(rows, others.shape[1]), others.ravel()])
