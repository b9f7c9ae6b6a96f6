"""What a run stores of its examples, and how it tells whether they are the same."""

import os

import numpy as np

from ...data.fingerprint import Fingerprint, digest, hashes, rows_in
from ...data.formats.listing.groups import GROUP_PREFIX
from ...data.images.stores import FileImages
from ...data.look.related import Traits
from ...data.source import Source
from ...run.examples import Side


def _columns(source: Source) -> dict[str, np.ndarray]:
    """Returns the examples' columns as numbers, without those of groups, which act only through the split."""
    names = sorted(name for name in source.targets if not name.startswith(GROUP_PREFIX))
    return {f"columns/{name}": _as_numbers(source.targets[name]) for name in names}


def _as_numbers(column: np.ndarray) -> np.ndarray:
    if column.dtype.kind not in "TU":
        return column
    return hashes(text.encode(errors="replace") for text in column.ravel().tolist()).reshape(column.shape)


def identity(source: Source, images: Fingerprint) -> dict:
    """Returns the count and the digest of these examples, whose `images` have a row for each."""
    targets = source.target.digested() | _columns(source)
    return {"examples": len(source), "digest": digest(images.keys, *targets, *targets.values())}


def side_of(source: Source, images: Fingerprint, traits: Traits | None = None) -> Side:
    """Returns what a run stores of these examples."""
    store, paths = source.images, b""
    if isinstance(store, FileImages):
        paths = b"".join(os.fsencode(store.name(image)) + b"\0" for image in source.image_ids.tolist())
    targets = source.target.arrays() | _columns(source)
    return Side(images, np.frombuffer(paths, np.uint8), targets, vars(traits) if traits else {})


def differences(before: Side, now: Side) -> str:
    """Says in a few words how the examples differ."""
    row = rows_in(now.images.names, before.images.names)
    known = np.flatnonzero(row >= 0)
    found = {
        "added": (now, np.flatnonzero(row < 0)),
        "removed": (before, np.flatnonzero(rows_in(before.images.names, now.images.names) < 0)),
        "rewritten": (now, known[now.images.keys[known] != before.images.keys[row[known]]]),
        "relabelled": (now, known[_target_digests(now, known) != _target_digests(before, row[known])]),
    }
    said = [f"{len(rows):,} {what}, such as {side.path(rows[0])}" for what, (side, rows) in found.items() if len(rows)]
    return "; ".join(said) or "their order, or what the task makes of them"


def _target_digests(side: Side, rows: np.ndarray) -> np.ndarray:
    """Returns a number for each of these examples that changes with its targets."""
    total = np.zeros(len(rows))
    for name, values in side.targets.items():
        if values.dtype.kind in "biuf" and not name.endswith("/offsets") and len(values):
            flat = np.nan_to_num(values.reshape(len(values), -1).astype(np.float64))
            sums = flat @ np.sqrt(np.arange(2, flat.shape[1] + 2))
            if (offsets := side.targets.get(f"{name.partition('/')[0]}/offsets")) is not None:
                counts = np.diff(offsets)
                sums = np.bincount(np.repeat(np.arange(len(counts)), counts), sums, len(counts)).astype(np.float64)
            total += sums[rows]
    return total.round(4)
