"""What each mask of a store holds. Finding it out reads every mask once, and is remembered."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from ...errors import DataError
from ...fingerprint import digest
from ...io.memo import remembered
from ...store import Images
from .decoding import decode_mask

LAYOUT = 2  # Part of the key under which a census is remembered: raise it when its content changes.
MOST_VALUES = 4096  # In one mask.
MOST_THREADS = 8  # Each holds a few copies of a mask.
MASK = np.dtype([("size", "<i8", 2), ("way", "<i8"), ("start", "<i8"), ("lossy", "<i8"), ("entries", "<i8")])
# `colour` is a palette's for the index `value`, and else the value again. A solid pixel lies in a 2×2 block of it.
ENTRY = np.dtype([(name, "<i8") for name in ("value", "colour", "in_palette", "pixels", "solid")])


@dataclass(frozen=True, eq=False)
class Census:
    """A row for each mask of a store, and end to end their entries: one for each value that a mask holds."""

    masks: np.ndarray  # `MASK`; zeros for one that is unreadable, or was not asked for
    entries: np.ndarray  # `ENTRY`
    stamp: str  # The store's, when it was read.

    @classmethod
    def of(cls, store: Images, ids: np.ndarray) -> Self:
        """Returns the census of these masks."""
        ids, stamp = np.unique(ids), store.stamp()

        def read_all() -> np.ndarray:
            with ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_THREADS)) as pool:
                chunks = pool.map(partial(_counted, store), np.array_split(ids, 1 + len(ids) // 8))
                found = [pair for chunk in chunks for pair in chunk]
            masks = np.zeros(len(store), MASK)
            masks[ids] = [mask for mask, _ in found]
            return np.concatenate([masks.view("<i8"), *(entries.view("<i8") for _, entries in found)])

        numbers = remembered(digest("masks", LAYOUT, stamp, len(store), ids), read_all)
        start = len(store) * MASK.itemsize // 8
        failed = ids[numbers[:start].view(MASK)["entries"][ids] == 0]
        if any(len(entries) for _, entries in _counted(store, failed)):  # The disk had failed, and not the file.
            numbers = read_all()
        return cls(numbers[:start].view(MASK), numbers[start:].view(ENTRY), stamp)

    def entries_of(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the entries of these masks, and before them the position in `ids` that each belongs to."""
        lengths = self.masks["entries"]
        counts, starts = lengths[ids], (np.cumsum(lengths) - lengths)[ids]
        rows = np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
        return np.repeat(np.arange(len(ids)), counts), self.entries[rows]


def count_values(data: bytes | np.ndarray) -> tuple[tuple, np.ndarray]:
    """Returns one mask's row and its entries. Raises `DataError` with the cause if it is no mask."""
    found = decode_mask(data)
    values, solid = found.values, np.zeros(found.values.shape, bool)
    across = values[:, 1:] == values[:, :-1]
    solid[1:, 1:] = across[1:] & across[:-1] & (values[1:, 1:] == values[:-1, 1:])
    # Sorting the runs of equal values is far quicker than sorting the pixels.
    flat = values.ravel()
    starts = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1])
    distinct, run_of = np.unique(flat[starts], return_inverse=True)
    if len(distinct) > MOST_VALUES:
        raise DataError(f"it has {len(distinct):,} different values, so it is a photograph, or a smoothed mask")
    entries = np.zeros(len(distinct), ENTRY)
    entries["value"], entries["in_palette"] = distinct, found.palette is not None
    entries["colour"] = distinct if found.palette is None else found.palette[distinct]
    entries["pixels"] = np.bincount(run_of, np.diff(starts, append=flat.size))
    entries["solid"] = np.bincount(run_of, np.add.reduceat(solid.ravel(), starts, dtype=np.int32))
    return (values.shape, found.way, found.start, found.lossy, len(entries)), entries


def _counted(store: Images, ids: np.ndarray) -> list[tuple[tuple, np.ndarray]]:
    found = []
    for index in ids.tolist():
        try:
            found.append(count_values(store.read(index)))
        except DataError:
            found.append((((0, 0), 0, 0, 0, 0), np.zeros(0, ENTRY)))
    return found
