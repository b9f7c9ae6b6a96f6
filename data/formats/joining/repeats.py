"""Images that several parts of joined data hold. Each counts once, as the last of those parts has it."""

import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from ...errors import Problem, refusal
from ...fingerprint import MIXER, MOST_READ, hashes, rows_in
from ...images.joined import stores_of
from ...images.records import RecordImages
from ...images.stores import FileImages
from ...source import Source
from ..listing.groups import GROUP_PREFIX
from ..parsed import with_findings

STRAY_SHARE = 0.05  # So many images may have two labels by mistake, as within one data set.


def without_repeats(source: Source, specs: Sequence[str], part_of: np.ndarray) -> Source:
    """Returns joined data without the examples that a later part repeats. `part_of` gives each one's place in `specs`.

    Where many are annotated otherwise there, it also has a refusal.
    """
    images, rows = _image_keys(source), [np.flatnonzero(part_of == at) for at in range(len(specs))]
    examples = images * MIXER + _target_keys(source)
    twins, notes, problems = np.full(len(source), -1), [], []
    for first, second in combinations(range(len(specs)), 2):
        earlier, later = rows[first], rows[second]
        shared, same = (rows_in(keys[earlier], keys[later]) for keys in (images, examples))
        if (differs := (shared >= 0) & (same < 0)).any():
            where, twin = source.where(earlier[differs][0]), source.where(later[shared[differs][0]])
            what = f"{differs.sum():,} image(s) of {specs[first]} have other {source.target.noun} in {specs[second]}"
            what += ", like this one" if twin == where else f", as this one has as {twin}"
            if differs.sum() > STRAY_SHARE * min(len(earlier), len(later)):
                what += ". Correct them, or only the later ones will count"
                problems.append(refusal("conflicts", where, what))
                same = np.where(differs, shared, same)
            else:
                problems.append(Problem(where, f"{what}, and count with both", fatal=False))
        if (is_repeated := same >= 0).any():
            twins[earlier[is_repeated]] = later[same[is_repeated]]
            notes.append(
                f"{is_repeated.sum():,} example(s) of {specs[first]} are in {specs[second]} too, and count once"
            )
    return with_findings(_handed_on(source, twins), notes, problems).take(np.flatnonzero(twins < 0))


def _handed_on(source: Source, twins: np.ndarray) -> Source:
    """Gives each example that has no group that of the one which it replaces."""
    targets, replaced = dict(source.targets), np.flatnonzero(twins >= 0)
    for name in (name for name in source.targets if name.startswith(GROUP_PREFIX)):
        groups = targets[name] = targets[name].copy()
        for example in replaced.tolist():
            groups[twins[example]] = groups[twins[example]] or groups[example]
    return replace(source, targets=targets)


def _image_keys(source: Source) -> np.ndarray:
    """Returns a number for each example that only the same image has: by its bytes, or in large data by its place."""
    stores, keys = stores_of(source.images), []
    all_read = all(store.fingerprint().is_whole for store in stores)
    all_records = all(isinstance(store, RecordImages) for store in stores)
    for store in stores:
        if isinstance(store, FileImages) and not all_read:
            keys.append(hashes(os.fsencode(os.path.realpath(path)) for path in store.paths))
        elif isinstance(store, RecordImages) and not all_records and len(store) <= MOST_READ:
            keys.append(store.content_hashes())
        else:
            keys.append(store.fingerprint().contents)
    return np.concatenate(keys)[source.image_ids]


def _target_keys(source: Source) -> np.ndarray:
    """Returns a number for each example that follows from its classes, tags or numbers, wherever they lie in it."""
    if source.target.by_column:
        return hashes(row.tobytes() for row in source.targets[source.target.kind])
    keys, (examples, labels) = np.zeros(len(source), np.uint64), source.target.occurrences()
    np.add.at(keys, examples, hashes(ascii(name).encode() for name in source.label_names)[labels])
    return keys
