"""Which value stands for which class, and how that is found from what all the masks hold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ...labels import some
from . import signs
from .decoding import COLOUR, NEGATIVE, WHITE, name_of, values_named
from .signs import Doubt, Totals

IGNORED = -1  # In place of a class: the pixel is neither learned nor scored.
UNKNOWN = -2  # In place of a class: the coding does not have the value.
THRESHOLD = 128  # Of soft black and white.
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
    doubt: Doubt


def find_coding(
    owners: np.ndarray, entries: np.ndarray, lossy: np.ndarray, table: Table, ignore: str | None, known: Sequence[str]
) -> Found:
    """Returns the coding of the masks with these entries of a census. `lossy` marks the masks that are JPEGs.

    `ignore` is a value or a name. `known` are the classes of the training data, if this is other data: it may hold too
    few of them to show how it is coded.
    """
    in_palette = entries["in_palette"] > 0

    def reading(by_colour: bool) -> Found:
        held = entries["colour" if by_colour else "value"]
        is_indexed = not by_colour and in_palette.any()
        named = _by_index(table, entries[in_palette]) if is_indexed and _has_colours(table) else table
        found = _coded(Totals.of(owners, held, entries, lossy), named, ignore, known)
        doubt = found.doubt or (signs.recoloured(owners[in_palette], entries[in_palette]) if is_indexed else None)
        if ignore != str(WHITE) and WHITE not in table and found.coding.classes(np.array(WHITE)) == IGNORED:
            doubt = doubt or signs.white_object(owners, held)
        if not (doubt or table or known or found.coding.in_colour):
            is_class = found.coding.classes(held) >= 0
            doubt = signs.instances(owners[is_class], held[is_class])
        return found._replace(coding=replace(found.coding, by_colour=by_colour), doubt=doubt)

    found = reading(signs.colours_count(entries, _has_colours(table)))
    if known and in_palette.any() and not set(found.names) <= set(known):
        other = reading(not found.coding.by_colour)
        return other if set(other.names) <= set(known) else found
    return found


def _has_colours(table: Table) -> bool:
    return max(table, default=0) >= COLOUR


def _by_index(table: Table, entries: np.ndarray) -> Table:
    """Returns a table of colours as one of the palette's indices."""
    colours, places = dict(entries[["value", "colour"]].tolist()), {value: at for at, value in enumerate(table)}
    listed = sorted((places[colour], index) for index, colour in colours.items() if colour in table)
    return {index: table[colours[index]] for _, index in listed}


def _coded(totals: Totals, table: Table, ignore: str | None, known: Sequence[str]) -> Found:
    values = totals.values.tolist()
    in_colour = _has_colours(table) or values[-1] >= COLOUR or (not table and any(name[:1] == "#" for name in known))
    is_soft = table.keys() <= {0, 1, WHITE} and not in_colour and signs.is_soft(totals)
    cut = {value: WHITE * (value >= THRESHOLD) for value in range(WHITE + 1)} if is_soft else {}
    present = sorted({cut.get(value, value) for value in values} - {NEGATIVE})
    classes = _classes(present, table, in_colour, () if is_soft else known)
    unwanted = [] if ignore is None else values_named(ignore, dict.fromkeys(values) | classes)
    classes |= dict.fromkeys(unwanted)
    names = tuple(dict.fromkeys(name for name in classes.values() if name is not None))
    own = {name: value for value, name in reversed(classes.items())}
    classes |= {NEGATIVE: None} | {value: classes[to] for value, to in cut.items() if to in classes}
    position_of = {None: IGNORED} | {name: at for at, name in enumerate(names)}
    positions = np.array([position_of[classes[value]] for value in sorted(classes)]).astype(np.int16)
    coding = Coding(np.array(sorted(classes), np.int32), positions, tuple(own[name] for name in names), in_colour)
    # Validation data may lack the id, and 255 is passed out of habit.
    is_idle = not (unwanted or known or ignore in (None, str(WHITE)))
    idle = (0, f"no mask holds --ignore_label={ignore}; their classes are {some(names)}") if is_idle else None
    if is_soft:
        return Found(names, coding, f"the masks are black and white, and are cut at {THRESHOLD}", idle)
    coded = coding.classes(totals.values)
    ignored = [name_of(value, in_colour) for value in totals.values[coded == IGNORED].tolist()]
    note = f"the masks hold {'colours' if in_colour else 'ids'}"
    note += f"; neither learned nor scored: {', '.join(ignored[:8])}" if ignored else ""
    doubt = signs.compressed(totals) or idle
    if not (doubt or table or known):
        doubt = signs.stray(totals, coded >= 0, in_colour)
        doubt = doubt or (None if in_colour or WHITE in unwanted else signs.white_among_greys(totals))
    return Found(names, coding, note, doubt)


def _classes(present: list[int], table: Table, in_colour: bool, known: Sequence[str]) -> dict[int, str | None]:
    """Returns the table that holds for masks with these values. It differs from the data's own in what 255 is."""
    if not table:
        keeps_white = in_colour or (str(WHITE) in known if known else signs.white_is_a_class(present))
        return {value: name_of(value, in_colour) for value in present} | ({} if keeps_white else {WHITE: None})
    if table.keys() == {0, 1} and WHITE in present and set(present) <= {0, WHITE}:
        return {0: table[0], WHITE: table[1]}
    return dict(table) if in_colour else {**table, WHITE: table.get(WHITE)}
