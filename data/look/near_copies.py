"""Finds the pairs of signatures that are nearly equal, at a cost that grows with their number and not its square."""

import numpy as np

from .components import NO_PAIRS, components
from .signatures import COLOUR, FREQUENCIES, IS_PLAIN, MIRRORED, SIDE, TRANSPOSED, UPSIDE_DOWN

LIKENESSES = (0.96, 0.98, 0.99, 0.995, 0.998)  # The least cosine between near copies; the later ones for alike images.
PLAIN_LIKENESS, PLAIN_COLOUR = 0.98, 1  # Plain images must be this close, unturned, and in their colour.
ORDERS, NEIGHBOURS = 8, 8
MOST_OTHER_BITS = 0.22  # The share of their projections in which near copies may differ.
CROWD, CROWD_SHARE = 50, 0.005
ROWS_AT_ONCE = 2**14
_SIGNS = np.stack([np.ones_like(MIRRORED), MIRRORED, UPSIDE_DOWN, MIRRORED * UPSIDE_DOWN], 1).astype(np.float32)


def near_pairs(signatures: np.ndarray) -> np.ndarray:
    """Returns int64 [pairs, 2]: rows that are near copies, also when mirrored or turned by quarters.

    Images such as digits or products on white resemble each other without being copies. They show as a long,
    loose chain of rows from all over the data, and the demand is then raised until there is none. Rows that follow
    each other, as a clip's frames do, are always held to the lowest.
    """
    rows = np.flatnonzero(signatures.any(1))
    if len(rows) < 2:
        return NO_PAIRS
    whole = signatures[rows]
    signatures = whole[:, FREQUENCIES]
    pairs = _without_lookalikes(whole, _candidates(signatures))
    likeness = _likeness(signatures, pairs)
    is_next = (pairs[:, 1] - pairs[:, 0] == 1) & (likeness >= LIKENESSES[0])
    in_a_run = np.isin(np.arange(len(rows)), pairs[is_next])
    for least in LIKENESSES:
        near = pairs[is_next | (likeness >= least)]
        if not _has_loose_crowd(signatures, components(len(rows), near), in_a_run, least):
            break
    return rows[near]


def _candidates(signatures: np.ndarray) -> np.ndarray:
    """Returns the pairs to compare: each row with the next, and with its neighbours by random projections."""
    count = len(signatures)
    # RandomState's stream is frozen, so a newer NumPy finds the same pairs.
    planes = np.random.RandomState(0).normal(size=(SIDE**2, ORDERS * 64)).astype(np.float32)
    centre = _turnless(signatures[:: -(-count // ROWS_AT_ONCE)]).mean(0)
    chunks = np.array_split(signatures, -(-count // ROWS_AT_ONCE))
    codes = np.concatenate([np.packbits((_turnless(chunk) - centre) @ planes > 0, 1) for chunk in chunks])
    found = [np.arange(count - 1) * (count + 1) + 1]
    for code in codes.view(">u4").T:
        order = np.argsort(code, kind="stable")
        in_order = codes.view(np.uint64)[order]
        for gap in range(1, min(NEIGHBOURS + 1, count)):
            other_bits = np.bitwise_count(in_order[:-gap] ^ in_order[gap:]).sum(1)
            firsts = np.flatnonzero(other_bits <= MOST_OTHER_BITS * planes.shape[1])
            ends = np.sort(np.stack([order[firsts], order[firsts + gap]]), 0)
            found.append(ends[0] * count + ends[1])
    return np.stack(np.divmod(np.unique(np.concatenate(found)), count), 1)


def _without_lookalikes(signatures: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Drops pairs with a plain image unless they match closely: under some turn, such images match by chance."""
    has_plain = signatures[:, IS_PLAIN][pairs].any(1)
    colours = signatures[:, COLOUR].astype(np.int16)[pairs[has_plain]]
    plain = pairs[has_plain][(np.abs(colours[:, 0] - colours[:, 1]) <= PLAIN_COLOUR).all(1)]
    is_same = _likeness(signatures[:, FREQUENCIES], plain, turned=False) >= PLAIN_LIKENESS
    return np.concatenate([pairs[~has_plain], plain[is_same]])


def _turnless(signatures: np.ndarray) -> np.ndarray:
    """Returns signatures that are invariant to mirrors and quarter turns."""
    sizes = np.abs(signatures.astype(np.float32))
    return sizes + sizes[:, TRANSPOSED]


def _likeness(signatures: np.ndarray, pairs: np.ndarray, *, turned: bool = True) -> np.ndarray:
    """Returns each pair's cosine, under the turn that suits it best."""
    found = []
    for chunk in np.array_split(pairs, len(pairs) // ROWS_AT_ONCE + 1):
        one, other = (signatures[rows].astype(np.float32) for rows in chunk.T)
        by_turn = np.concatenate([(one * other) @ _SIGNS, (one * other[:, TRANSPOSED]) @ _SIGNS], 1)
        products = by_turn.max(1) if turned else by_turn[:, 0]
        found.append(products / np.sqrt(np.einsum("ij,ij->i", one, one) * np.einsum("ij,ij->i", other, other)))
    return np.concatenate(found)


def _has_loose_crowd(signatures: np.ndarray, group_of: np.ndarray, in_a_run: np.ndarray, least: float) -> bool:
    for group in np.flatnonzero(np.bincount(group_of) > max(CROWD, CROWD_SHARE * len(group_of))):
        members = np.flatnonzero(group_of == group)
        any_two = np.random.RandomState(0).choice(members, (256, 2))
        if in_a_run[members].mean() < 0.5 and np.median(_likeness(signatures, any_two)) < least:
            return True
    return False
