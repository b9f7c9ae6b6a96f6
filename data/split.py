"""Holds part of a source out for validation."""

import hashlib
import os

import numpy as np

from .errors import DataError
from .images.stores import FileImages
from .source import Source


def split_source(
    source: Source, val_fraction: float, seed: int, groups: np.ndarray | None = None, stratify: bool = True
) -> tuple[Source, Source]:
    """Training and validation examples, each in their old order.

    Examples that share an image or a group stay on one side, and every class keeps an example for training.
    """
    if not 0 < val_fraction < 1:
        raise DataError(f"--val_fraction must be between 0 and 1, not {val_fraction}")
    _, firsts, unit_of, sizes = np.unique(
        _units(source.image_ids, groups), return_index=True, return_inverse=True, return_counts=True
    )
    labels = source.labels if stratify and source.labels is not None else np.zeros(len(source), np.int32)
    strata = labels[firsts]
    # RandomState's stream is frozen, so a newer NumPy does not move examples across the split.
    shuffled = np.random.RandomState(seed % 2**32).permutation(len(firsts))
    if isinstance(source.images, FileImages):
        shuffled = shuffled[np.argsort(_name_ranks(source, firsts[shuffled], seed), kind="stable")]
    by_stratum = shuffled[np.argsort(strata[shuffled], kind="stable")]

    held_out = np.zeros(len(firsts), bool)
    owed = 0.0  # Rounding is carried from class to class, so that many small classes still add up to the fraction.
    for units in np.split(by_stratum, np.flatnonzero(np.diff(strata[by_stratum])) + 1):
        if len(units) < 2:
            continue
        totals = np.concatenate([[0], np.cumsum(sizes[units])])
        owed += val_fraction * totals[-1]
        count = int(np.argmin(np.abs(totals[:-1] - owed)))
        held_out[units[:count]] = True
        owed = float(np.clip(owed - totals[count], -1, 1))

    in_val = held_out[unit_of]
    for label in np.setdiff1d(labels[in_val], labels[~in_val]):  # Possible when a group holds several classes.
        in_val &= unit_of != unit_of[np.argmax(labels == label)]
    if not in_val.any():
        raise DataError(
            f"--val_fraction={val_fraction} of {len(source):,} examples leaves none for validation; "
            "give --val_data, raise it if a class has several examples, or pass --val_fraction=0"
        )
    return source.take(np.flatnonzero(~in_val)), source.take(np.flatnonzero(in_val))


def _name_ranks(source: Source, examples: np.ndarray, seed: int) -> np.ndarray:
    """Files are ranked by their names, so that adding or removing one moves hardly any other across the split."""
    names = (os.fsencode(os.path.basename(source.where(example))) for example in examples.tolist())
    key = str(seed).encode()
    return np.frombuffer(b"".join(hashlib.blake2b(name, digest_size=8, key=key).digest() for name in names), "<u8")


def _units(image_ids: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """One number for all the examples that are linked through images and groups."""
    if groups is None:
        return image_ids
    links = [np.unique(keys, return_inverse=True)[1] for keys in (image_ids, groups)]
    units = np.arange(len(image_ids))
    while True:
        before = units
        for keys in links:
            lowest = np.full(len(units), len(units))
            np.minimum.at(lowest, keys, units)
            units = lowest[keys]
        units = units[units]
        if np.array_equal(units, before):
            return units
