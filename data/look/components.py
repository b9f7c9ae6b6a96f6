"""Joins rows that are linked, directly or through others."""

import numpy as np

NO_PAIRS = np.zeros((0, 2), np.int64)


def components(count: int, pairs: np.ndarray) -> np.ndarray:
    """Returns for each of `count` rows the lowest row that a chain of `pairs` leads to."""
    lowest = np.arange(count)
    while len(pairs := pairs[lowest[pairs[:, 0]] != lowest[pairs[:, 1]]]):
        ends = lowest[pairs]
        np.minimum.at(lowest, ends.max(1), ends.min(1))
        while not np.array_equal(lowest, further := lowest[lowest]):
            lowest = further
    return lowest


def equal_pairs(keys: np.ndarray, none: object = 0) -> np.ndarray:
    """Returns int64 [pairs, 2] that link all rows with the same key. Rows whose key is `none` are not linked."""
    order = np.argsort(keys, kind="stable")
    is_same = (keys[order][1:] == keys[order][:-1]) & (keys[order][1:] != none)
    return np.stack([order[:-1][is_same], order[1:][is_same]], 1)
