"""Which value stands for which class, and how that is found from what all the masks hold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ...labels import label_matcher
from .decoding import COLOUR, NEGATIVE, colour_of

IGNORED = -1  # In place of a class: the pixel is neither learned nor scored.
UNKNOWN = -2  # In place of a class: the coding does not have the value.
WHITE, THRESHOLD = 255, 128
NEAR = 16  # Levels of grey, or of each channel, that look alike.
THIN = 0.1  # A value of which a smaller share is solid lies only in lines and specks.
MOST_THIN = 2  # So many classes may be lines, such as cracks and borders, and as many again as are solid.
RARE = 1e-4  # Of all pixels.
Table = Mapping[int, str | None]
"""The class of each value, in the classes' order. Values may share a class, and those without one are ignored."""


@dataclass(frozen=True)
class Coding:
    """How the values in the files become classes."""

    stored: np.ndarray  # int32, sorted: the values that may occur
    positions: np.ndarray  # int16: the class of each, or `IGNORED`
    values: tuple[int, ...]  # The data's own value of each class, or -1.
    in_colour: bool = False  # Whether those are colours, which they may all be although they are greys.
    by_colour: bool = False  # Whether a palette counts by its colours, and not by its indices.

    def classes(self, values: np.ndarray) -> np.ndarray:
        """Returns the class of each value, `IGNORED` or `UNKNOWN`."""
        if values.dtype == np.uint8:
            return self.classes(np.arange(256))[values]
        rows = np.searchsorted(self.stored[:-1], values)
        return np.where(self.stored[rows] == values, self.positions[rows], np.int16(UNKNOWN))

    def renumbered(self, moved_to: np.ndarray, count: int) -> Self:
        """Returns the coding of `count` classes, with each of its own at a new position, or ignored at -1."""
        values = np.full(count + 1, -1)
        values[moved_to] = self.values
        positions = np.append(moved_to, IGNORED)[self.positions].astype(np.int16)
        return replace(self, positions=positions, values=tuple(values[:-1].tolist()))


class Found(NamedTuple):
    """What `find_coding` makes of the masks."""

    names: tuple[str, ...]
    coding: Coding
    note: str  # For the log.
    doubt: tuple[int, str] | None  # A mask whose values may be no classes, and why.


class _Totals(NamedTuple):
    """A row for each value, over all masks."""

    values: np.ndarray
    pixels: np.ndarray
    solid: np.ndarray
    masks: np.ndarray  # How many hold it,
    first: np.ndarray  # and the first that does.


def name_of(value: int, in_colour: bool) -> str:
    """Returns the name of a class that has only its value."""
    return "#{:02x}{:02x}{:02x}".format(*colour_of(value)) if in_colour else str(value)


def find_coding(
    owners: np.ndarray, entries: np.ndarray, lossy: np.ndarray, table: Table, ignore: str | None, known: Sequence[str]
) -> Found:
    """Returns the coding of the masks with these entries of a census. `lossy` marks the masks that are JPEGs.

    `ignore` is a value or a name. `known` are the classes of the training data, if this is other data: it may hold too
    few of them to show how it is coded.
    """

    def reading(by_colour: bool) -> Found:
        held = entries["colour" if by_colour else "value"]
        values, firsts, row_of = np.unique(held, return_index=True, return_inverse=True)
        sums = (np.bincount(row_of, weights) for weights in (entries["pixels"], entries["solid"], None))
        totals, named = _Totals(values, next(sums), next(sums), next(sums), owners[firsts]), table
        if not by_colour and _has_colours(table) and entries["in_palette"].any():
            named = _by_index(table, entries[entries["in_palette"] > 0])
        found = _coded(totals, np.unique(held[lossy[owners]]), named, ignore, known)
        is_open = not (known or ignore == str(WHITE) or WHITE in table)
        doubt = found.doubt or (_two_codings(owners, held) if is_open else None)
        return found._replace(coding=replace(found.coding, by_colour=by_colour), doubt=doubt)

    found = reading(_colours_count(entries))
    if known and entries["in_palette"].any() and not set(found.names) <= set(known):
        other = reading(not found.coding.by_colour)
        return other if set(other.names) <= set(known) else found
    return found


def _colours_count(entries: np.ndarray) -> bool:
    """Returns whether palettes are a mere way to store colours, as programs that shrink files make them.

    They are if a colour has another index from mask to mask, or if the masks without a palette hold their colours.
    """
    paletted, plain = entries[entries["in_palette"] > 0], entries["value"][entries["in_palette"] == 0]
    indices, colours = np.divmod(np.unique(paletted["value"] * 2 * COLOUR + paletted["colour"]), 2 * COLOUR)
    if len(indices) > max(len(np.unique(indices)), len(np.unique(colours))):
        return True
    return bool(np.isin(np.setdiff1d(colours, indices), plain).any())


def _has_colours(table: Table) -> bool:
    return max(table, default=0) >= COLOUR


def _by_index(table: Table, entries: np.ndarray) -> Table:
    """Returns a table of colours as one of the palette's indices."""
    colours, places = dict(entries[["value", "colour"]].tolist()), {value: at for at, value in enumerate(table)}
    listed = sorted((places[colour], index) for index, colour in colours.items() if colour in table)
    return {index: table[colours[index]] for _, index in listed}


def _coded(totals: _Totals, in_jpegs: np.ndarray, table: Table, ignore: str | None, known: Sequence[str]) -> Found:
    values = totals.values.tolist()
    in_colour = _has_colours(table) or max(values) >= COLOUR or (not table and any(n[:1] == "#" for n in known))
    is_soft = not table.keys() - {0, 1, WHITE} and not in_colour and _is_soft(totals, in_jpegs)
    own = {value: WHITE * (value >= THRESHOLD) if is_soft else value for value in values}
    present = sorted(set(own.values()))
    if not table:
        classes: dict[int, str | None] = {value: name_of(value, in_colour) for value in present}
        if not (in_colour or (str(WHITE) in known if known else _white_is_a_class(present))):
            classes[WHITE] = None
    elif set(present) <= {0, WHITE} and table.keys() == {0, 1}:
        classes = {0: table[0], WHITE: table[1]}
    else:
        classes = dict(table) if in_colour else {**table, WHITE: table.get(WHITE)}
    is_ignored = label_matcher([] if ignore is None else [ignore])
    for value, name in classes.items():
        if name is not None and max(map(is_ignored, (name, name_of(value, in_colour)))) == 0:
            classes[value] = None
    classes[NEGATIVE] = None
    names = tuple(dict.fromkeys(name for name in classes.values() if name is not None))
    position_of, value_of = {name: at for at, name in enumerate(names)}, {n: v for v, n in reversed(classes.items())}
    coded = {value: classes[own.get(value, value)] for value in {*classes, *own} if own.get(value, value) in classes}
    if ignore and ignore.isdecimal() and not in_colour:
        coded[int(ignore)] = None  # A table need not have it.
    stored = sorted(coded)
    positions = np.array([position_of.get(coded[value] or "", IGNORED) for value in stored]).astype(np.int16)
    coding = Coding(np.array(stored, np.int32), positions, tuple(value_of[name] for name in names), in_colour)
    ignored = [name_of(value, in_colour) for value in values if value in coded and coded[value] is None]
    note = f"the masks hold {'colours' if in_colour else 'ids'}"
    note = f"the masks are black and white, and are cut at {THRESHOLD}" if is_soft else note
    note += f"; neither learned nor scored: {', '.join(ignored[:8])}" if ignored else ""
    if len(in_jpegs) > 1 and not is_soft:
        what = "the mask is a JPEG that is not just black and white, and its compression has changed the ids"
        return Found(names, coding, note, (int(totals.first[values.index(in_jpegs[-1])]), f"{what}; export it as PNG"))
    counted = _Totals(*(column[coding.classes(totals.values) >= 0] for column in totals))
    doubt = None if table or known or is_soft else _stray(counted, in_colour)
    return Found(names, coding, note, doubt)


def _is_soft(totals: _Totals, in_jpegs: np.ndarray) -> bool:
    """Returns whether the masks are black and white, with greys where compression or smoothing has left them."""
    values, pixels, solid = totals[:3]
    is_grey = (values > 0) & (values < WHITE)
    if values[0] < 0 or values[-1] > WHITE or (values[-1] < WHITE - NEAR and len(values) > 1):
        return False
    is_middle = (values >= 2 * NEAR) & (values <= WHITE - 2 * NEAR)
    if solid[is_middle].sum() > 2 * THIN * pixels[is_middle].sum():
        return False
    if len(in_jpegs):
        return True
    has_many = np.count_nonzero(is_grey & (values >= 2 * NEAR)) > MOST_THIN
    return bool(has_many and solid[is_grey].sum() < 4 * THIN * pixels[is_grey].sum())


def _white_is_a_class(present: list[int]) -> bool:
    """Returns whether 255 is the last of evenly spread greys, such as black and white, or an id amid others."""
    steps = np.diff([0, *(value for value in present if value)])
    return bool(len(steps) and present[-1] == WHITE and np.ptp(steps) <= 2) or bool({254, 256} & set(present))


def _stray(totals: _Totals, in_colour: bool) -> tuple[int, str] | None:
    """Returns the first mask with a value that looks like a blend of classes or a slip of the brush, and says so."""
    values, pixels, solid = totals[:3]
    is_thin = solid < THIN * pixels
    if is_thin.sum() > max(MOST_THIN, int((~is_thin).sum())):
        row = int(np.argmax(is_thin))
        what = (
            f"it holds {name_of(int(values[row]), in_colour)}, one of {is_thin.sum():,} values that lie only along "
            "edges: the masks were smoothed or compressed. Export them again, and resize them by nearest neighbour"
        )
        return int(totals.first[row]), what
    is_stray = is_thin & (pixels < RARE * pixels.sum())
    if in_colour:
        colours = np.array(list(map(colour_of, values.tolist())))
        for row in range(min(len(values), 1024)):
            is_stray[row] |= (np.abs(colours[pixels > 20 * pixels[row]] - colours[row]).max(1) <= NEAR // 4).any()
    else:
        is_stray &= (totals.masks == 1) & ~np.isin(values - 1, values) & (values > 1)
    if not is_stray.any():
        return None
    row = int(np.argmax(is_stray))
    what = f"it holds the stray value {name_of(int(values[row]), in_colour)}, which only {int(pixels[row]):,} pixel(s)"
    return int(totals.first[row]), f"{what} of all masks have. Correct them, or give it as --ignore_label"


def _two_codings(owners: np.ndarray, held: np.ndarray) -> tuple[int, str] | None:
    """Returns a mask of 0 and 255 among masks of 0 and 1, if no mask shows that 1 and 255 differ, and says so."""
    with_one, with_white = owners[held == 1], owners[held == WHITE]
    if np.unique(held).tolist() != [0, 1, WHITE] or np.isin(with_white, with_one).any():
        return None
    what = "it holds 255 and no 1, and other masks hold 1 and no 255, so both may be the object. Save all alike"
    return int(with_white[0]), f"{what}, or pass --ignore_label=255"
