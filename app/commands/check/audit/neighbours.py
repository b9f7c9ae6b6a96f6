"""Finds each image's nearest neighbours among features, exactly or, in large data, by faiss's inverted index."""

import math

import faiss
import numpy as np

MOST_EXACT = 50_000
CELLS_SEARCHED = 16


def centred(features: np.ndarray) -> np.ndarray:
    """Returns unit rows without their mean, so that what all images share does not count as likeness."""
    rows = features - features.mean(0)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-6)


def nearest(queries: np.ndarray, among: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the cosines and the rows of each query's nearest, nearest first. Where there are too few, rows are -1.

    An inverted index's k-means is seeded, so unlike a graph that threads build, it gives the same answer every time.
    """
    kind = "Flat" if len(among) <= MOST_EXACT else f"IVF{math.isqrt(len(among))},Flat"
    index = faiss.index_factory(among.shape[1], kind, faiss.METRIC_INNER_PRODUCT)
    index.train(among)
    index.add(among)
    if isinstance(index, faiss.IndexIVF):
        index.nprobe = CELLS_SEARCHED
    return index.search(queries, count)


def nearest_others(
    queries: np.ndarray, among: np.ndarray, own: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns what `nearest` does, without each query's `own` row."""
    cosines, rows = nearest(queries, among, int(count) + 1)
    others = np.argsort(rows == own[:, None], axis=1, kind="stable")[:, :count]
    return np.take_along_axis(cosines, others, 1), np.take_along_axis(rows, others, 1)
