"""Holds part of a source out for validation: a share of it, or one fold of a cross-validation."""

import hashlib
import os

import numpy as np

from .errors import DataError
from .formats.listing.groups import groups_of
from .images.stores import FileImages
from .look.components import components, equal_pairs
from .source import Source

SMALL_GROUP, MOST_MADE_UP = 4, 0.5
MOST_HELD_OUT, MOST_TRIED = 0.6, 64
Strata = bool | np.ndarray  # Whether each class gives up the same share, or a number for each example in its place.


def held_out(
    source: Source, val_fraction: float, seed: int, groups: np.ndarray | None = None, stratify: Strata = True
) -> np.ndarray:
    """Marks about `val_fraction` of the examples. Those that share an image or a group stay on one side.

    Every class keeps an example for training, and the others make up for a class that has only one to give. Strata
    that stand in for classes, such as rare tags, have no such claim.
    """
    if not 0 < val_fraction < 1:
        raise DataError(f"--val_fraction must be between 0 and 1, not {val_fraction}")
    labels, unit_of, _ = _shuffled_units(source, None, groups, stratify)
    firsts = np.unique(unit_of, return_index=True)[1]
    is_alone = np.bincount(labels[firsts], minlength=labels.max() + 1)[labels[firsts][unit_of]] == 1
    share = val_fraction
    if source.labels is None and isinstance(stratify, np.ndarray):
        stratify = np.where(is_alone, labels.max() + 1, labels)
    elif not is_alone.all():
        share = max(share, min(MOST_MADE_UP, share / np.mean(~is_alone)))
    has_large_groups = np.bincount(unit_of).max() > max(SMALL_GROUP, val_fraction * len(source) / 4)
    in_val = by_strata(source, share, seed, groups, stratify, deal=groups_of(source) is not None or has_large_groups)
    if has_large_groups:
        in_val = _topped_up(in_val, labels, unit_of, val_fraction / 2)
    if not in_val.any():
        is_grouped = len(firsts) < len(source)
        examples = f"{len(source):,} examples" + (f" in {len(firsts):,} group(s)" if is_grouped else "")
        raise DataError(
            f"--val_fraction={val_fraction} of {examples} leaves none for validation; give --val_data, raise it if a "
            f"class has several {'groups' if is_grouped else 'examples'}, or pass --val_fraction=0"
        )
    return in_val


def _topped_up(in_val: np.ndarray, labels: np.ndarray, unit_of: np.ndarray, least_share: float) -> np.ndarray:
    """Adds the smallest unit that brings a sliver up to `least_share`, where training keeps its classes."""
    sizes = np.bincount(unit_of[~in_val])
    wanted = least_share * len(in_val) - in_val.sum()
    enough = np.flatnonzero(sizes >= wanted) if wanted > 0 else np.zeros(0, np.int64)
    for unit in enough[np.argsort(sizes[enough], kind="stable")][:MOST_TRIED]:
        more = in_val | (unit_of == unit)
        if more.mean() <= MOST_HELD_OUT and np.isin(labels[more], labels[~more]).all():
            return more
    return in_val


def by_strata(
    source: Source, share: float, seed: int, groups: np.ndarray | None, stratify: Strata, deal: bool
) -> np.ndarray:
    """Marks a share of each stratum: its first units, or if `deal` those that leave the classes most even.

    A run of format 1 finds its hold-out again by this, so it must never change.
    """
    labels, unit_of, by_stratum = _shuffled_units(source, seed, groups, stratify)
    if not deal:
        chosen = _first_of_each_stratum(labels, unit_of, by_stratum, share)
    else:
        chosen = _deal(labels, unit_of, by_stratum, np.array([1 - share, share])) == 1
        if not chosen.any():  # Every group is far larger than the share.
            chosen[by_stratum[np.argmin(np.bincount(unit_of)[by_stratum])]] = True
    in_val = chosen[unit_of]
    for label in np.setdiff1d(labels[in_val], labels[~in_val]):  # Possible when a group holds several classes.
        in_val &= unit_of != unit_of[np.argmax(labels == label)]
    return in_val


def assign_folds(
    source: Source, folds: int, seed: int, groups: np.ndarray | None = None, stratify: Strata = True
) -> np.ndarray:
    """Returns each example's fold, from 0. No fold is empty, and examples that share an image or a group share one.

    Each class is spread over the folds as evenly as its groups allow.
    """
    labels, unit_of, by_stratum = _shuffled_units(source, seed, groups, stratify)
    if len(by_stratum) < folds:
        raise DataError(
            f"--folds={folds} needs as many groups or images, and the data has {len(by_stratum):,}. "
            + ("Give fewer folds" if len(by_stratum) > 1 else "Give more data, or another --group_column")
        )
    if len(by_stratum) < len(source):
        return _deal(labels, unit_of, by_stratum, np.full(folds, 1 / folds))[unit_of]
    # Dealing in turn gives the counts. A class then fills its folds one by one, so that a new file moves few others.
    in_turn, fold_of = np.arange(len(source)) % folds, np.empty(len(source), np.int64)
    fold_of[by_stratum] = in_turn[np.lexsort((in_turn, np.sort(labels)))]
    return fold_of[unit_of]


def _shuffled_units(
    source: Source, seed: int | None, groups: np.ndarray | None, stratify: Strata
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each example's stratum and unit, and the shuffled units by stratum. A unit is never divided."""
    links = [keys for keys in (groups, _column_numbers(source)) if keys is not None]
    _, firsts, unit_of = np.unique(_units(source.image_ids, *links), return_index=True, return_inverse=True)
    labels = stratify if isinstance(stratify, np.ndarray) else source.labels if stratify else None
    labels = np.zeros(len(source), np.int32) if labels is None else labels
    if seed is None:  # The order is not needed.
        return labels, unit_of, firsts
    # RandomState's stream is frozen, so a newer NumPy does not move examples across the split.
    shuffled = np.random.RandomState(seed % 2**32).permutation(len(firsts))
    if isinstance(source.images, FileImages):
        shuffled = shuffled[np.argsort(_name_ranks(source, firsts[shuffled], seed), kind="stable")]
    return labels, unit_of, shuffled[np.argsort(labels[firsts][shuffled], kind="stable")]


def _column_numbers(source: Source) -> np.ndarray | None:
    """Returns a number for each group of --group_column, and one of its own for each example that has none."""
    if (names := groups_of(source)) is None:
        return None
    return np.where(names == "", -1 - np.arange(len(names)), np.unique(names, return_inverse=True)[1])


def _first_of_each_stratum(labels: np.ndarray, unit_of: np.ndarray, by_stratum: np.ndarray, share: float) -> np.ndarray:
    """Marks the units to hold out."""
    _, firsts, sizes = np.unique(unit_of, return_index=True, return_counts=True)
    held_out = np.zeros(len(firsts), bool)
    owed = 0.0  # Rounding is carried from class to class, so that many small classes still add up to the fraction.
    for units in np.split(by_stratum, np.flatnonzero(np.diff(labels[firsts][by_stratum])) + 1):
        if len(units) < 2:
            continue
        totals = np.concatenate([[0], np.cumsum(sizes[units])])
        owed += share * totals[-1]
        count = int(np.argmin(np.abs(totals[:-1] - owed)))
        held_out[units[:count]] = True
        owed = float(np.clip(owed - totals[count], -1, 1))
    return held_out


def _deal(labels: np.ndarray, unit_of: np.ndarray, order: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Returns each unit's side: where it adds least to the chi-squared distance from `shares` of every class.

    All examples together count as one more class, which evens out the sides' sizes.
    """
    kinds = int(labels.max()) + 2
    both = np.concatenate([unit_of * kinds + labels, unit_of * kinds + kinds - 1])
    cells, counts = np.unique(both, return_counts=True)
    classes, starts = cells % kinds, np.searchsorted(cells, np.arange(len(order) + 1) * kinds)
    weights = counts / np.bincount(classes, counts)[classes]
    held, side_of = np.zeros((kinds, len(shares))), np.empty(len(order), np.int64)
    # Large units go first, so that small ones can even them out. Within a factor of two, the seed decides.
    magnitudes = np.frexp(np.bincount(unit_of))[1]
    for unit in order[np.argsort(-magnitudes[order], kind="stable")].tolist():
        own = slice(starts[unit], starts[unit + 1])
        costs = (weights[own, None] * (2 * held[classes[own]] + counts[own, None])).sum(0) / shares
        side_of[unit] = side = costs.argmin()
        held[classes[own], side] += counts[own]
    return side_of


def _name_ranks(source: Source, examples: np.ndarray, seed: int) -> np.ndarray:
    """Returns a hash of each file's name to sort by, so that adding a file moves hardly any other across the split."""
    names = (os.fsencode(os.path.basename(source.where(example))) for example in examples.tolist())
    key = str(seed).encode()
    return np.frombuffer(b"".join(hashlib.blake2b(name, digest_size=8, key=key).digest() for name in names), "<u8")


def _units(image_ids: np.ndarray, *groups: np.ndarray) -> np.ndarray:
    """Returns one number for all the examples that are linked through images and groups."""
    if not groups:
        return image_ids
    links = [np.unique(keys, return_inverse=True)[1] for keys in (image_ids, *groups)]
    return components(len(image_ids), np.concatenate([equal_pairs(keys, -1) for keys in links]))
