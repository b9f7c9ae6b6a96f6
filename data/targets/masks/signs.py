"""Signs of how masks were saved: smoothed, compressed, as black and white, or with palettes that mean nothing."""

from typing import NamedTuple

import numpy as np

from .decoding import COLOUR, WHITE, colour_of, name_of

NEAR, NEAR_END = 4, 32  # Levels within which two colours look alike, and a grey looks black or white.
THIN = 0.1  # A value of which a smaller share is solid lies only in lines and specks.
MOST_THIN = 2  # So many classes may be lines, such as cracks and borders, or as many as are solid.
RARE, FAR_RARER = 1e-4, 20  # As a share of all pixels, and as a factor.
SPECK = 4  # Pixels in a mask.
OPPOSITE = -0.995  # A cosine.
MOST_COMPARED = 1024  # Colours.
VISIBLE = 16  # Levels between greys that were chosen to be told apart, as ids are not.
MOST_NESTED = 4  # So many classes may each occur only with the one before, as a tumour does with its organ.
PER_CLASS = 1000  # Cityscapes and KITTI count each class's objects from a multiple of this.
Doubt = tuple[int, str] | None
"""A mask whose values may be no classes, and why."""


class Totals(NamedTuple):
    """A row for each value, over all masks."""

    values: np.ndarray
    pixels: np.ndarray
    solid: np.ndarray
    masks: np.ndarray  # How many hold it,
    jpegs: np.ndarray  # how many of those are JPEGs,
    first: np.ndarray  # and the first of them, which is a JPEG if any is.

    @classmethod
    def of(cls, owners: np.ndarray, held: np.ndarray, entries: np.ndarray, lossy: np.ndarray) -> "Totals":
        """Sums a census's entries, each of which has its mask in `owners` and its value in `held`."""
        order = np.argsort(~lossy[owners], kind="stable")
        values, firsts, row_of = np.unique(held[order], return_index=True, return_inverse=True)
        columns = (entries["pixels"], entries["solid"], np.ones(len(held)), lossy[owners])
        pixels, solid, masks, jpegs = (np.bincount(row_of, column[order]) for column in columns)
        return cls(values, pixels, solid, masks, jpegs, owners[order][firsts])

    def solid_share(self, rows: np.ndarray) -> float:
        return float(self.solid[rows].sum() / max(1, self.pixels[rows].sum()))


def is_soft(totals: Totals) -> bool:
    """Returns whether the masks are black and white, with greys where compression or smoothing has left them."""
    values = totals.values
    is_grey = (values > 0) & (values < WHITE)
    if values[0] < 0 or not WHITE - NEAR_END < values[-1] <= WHITE:
        return False
    if totals.solid_share((values >= NEAR_END) & (values <= WHITE - NEAR_END)) > 2 * THIN:
        return False
    if totals.jpegs.any() and (totals.jpegs == totals.masks)[is_grey].all():
        return True
    return bool(np.sum(is_grey & (values >= NEAR_END)) > MOST_THIN and totals.solid_share(is_grey) < 4 * THIN)


def white_is_a_class(present: list[int]) -> bool:
    """Returns whether 255 is the last of widely spread greys, such as black and white, or an id amid others."""
    steps = _steps_to_white(present)
    return bool(len(steps) and (np.ptp(steps) <= 2 or steps.min() >= VISIBLE)) or {254, 256} <= set(present)


def white_among_greys(totals: Totals) -> Doubt:
    """Doubts that 255 is a class, where the greys below it are spread widely but not evenly."""
    steps = _steps_to_white(totals.values.tolist())
    if not len(steps) or np.ptp(steps) <= 2 or steps.min() < VISIBLE:
        return None
    what = "it holds 255 beside other greys, and that would be a class. If it means unlabelled, pass --ignore_label=255"
    return int(totals.first[-1]), what


def _steps_to_white(present: list[int]) -> np.ndarray:
    return np.diff([0, *(value for value in present if value > 0)] if present[-1:] == [WHITE] else [0])


def instances(owners: np.ndarray, ids: np.ndarray) -> Doubt:
    """Doubts ids that number objects: each mask counts up to another number, or has ids that no other has."""
    owners, ids = owners[ids > 0], ids[ids > 0]
    counts, masks_with = np.bincount(owners), np.unique(ids, return_counts=True)[1]
    if len(masks_with) <= MOST_NESTED:
        return None
    keys = owners * COLOUR + ids
    follows = np.isin(keys - 1, keys)
    counts_up = (follows | (ids % PER_CLASS <= 1)).all() and follows.any() and len(np.unique(counts[counts > 0])) > 2
    if not counts_up and not (masks_with.max() == 1 and np.sum(counts > 1) > 2):
        return None
    what = f"its {counts.max():,} ids seem to number objects, and each would be a class. Give a class's objects one id"
    return int(counts.argmax()), what


def colours_count(entries: np.ndarray, has_table: bool) -> bool:
    """Returns whether palettes are a mere way to store colours, as programs that shrink files make them.

    They are if masks without a palette hold their colours; or if an index changes its colour from mask to mask, and
    either a colour changes its index too or there is a table of colours.
    """
    paletted, plain = entries[entries["in_palette"] > 0], entries["value"][entries["in_palette"] == 0]
    indices, colours = np.divmod(np.unique(paletted["value"] * 2 * COLOUR + paletted["colour"]), 2 * COLOUR)
    if len(np.unique(indices)) < len(indices) and (has_table or len(np.unique(colours)) < len(colours)):
        return True
    return bool(np.isin(np.setdiff1d(colours, indices), plain).any())


def recoloured(owners: np.ndarray, entries: np.ndarray) -> Doubt:
    """Doubts palettes that differ, unless a mask skips an index, which one that is made for its colours never does."""
    _, firsts, row_of = np.unique(entries["value"], return_index=True, return_inverse=True)
    differs = entries["colour"] != entries["colour"][firsts][row_of]
    if not differs.any() or (entries["value"] >= np.bincount(owners)[owners]).any():
        return None
    what = f"its palette gives index {entries['value'][differs][0]} another colour than an earlier mask's does. The "
    return int(owners[differs][0]), f"{what}indices would be the classes; if the colours are, save the masks as RGB"


def compressed(totals: Totals) -> Doubt:
    """Doubts JPEGs with more than one value. Call it unless they are black and white."""
    if len(rows := np.flatnonzero(totals.jpegs)) < 2:
        return None
    what = "the mask is a JPEG that is not just black and white, so compression has changed its ids; export it as PNG"
    return int(totals.first[rows[-1]]), what


def stray(totals: Totals, is_class: np.ndarray, in_colour: bool) -> Doubt:
    """Doubts a class whose value looks like a blend of others, or like a slip of the brush."""
    values, pixels = totals.values, totals.pixels
    is_solid = totals.solid >= THIN * pixels
    is_thin, colours = is_class & ~is_solid, np.array(list(map(colour_of, values.tolist())), float)
    is_blend = is_thin
    if is_thin.sum() <= max(MOST_THIN, int(is_solid.sum())):
        is_blend = is_thin & (colours.max(1) >= NEAR_END)
        is_blend[is_blend] = [_is_between(colour, colours[is_solid][:MOST_COMPARED]) for colour in colours[is_blend]]
    if is_blend.any():
        row = int(np.argmax(is_blend))
        return int(totals.first[row]), (
            f"it holds {name_of(int(values[row]), in_colour)}, one of {is_blend.sum():,} value(s) that lie only along "
            "edges: the masks were smoothed or compressed. Export them again, and resize them by nearest neighbour"
        )
    is_stray = is_thin & ((pixels < RARE * pixels.sum()) | (pixels < SPECK * totals.masks))
    if in_colour:  # Dark colours may be ids in one channel, which do lie close together.
        for row in np.flatnonzero(is_class & (is_thin | (colours.max(1) > 2 * NEAR_END)))[:MOST_COMPARED]:
            is_stray[row] |= (np.abs(colours[pixels > FAR_RARER * pixels[row]] - colours[row]).max(1) <= NEAR).any()
    else:  # A rare class would have the next id.
        is_stray &= ~np.isin(values - 1, values) & (values > 1)
    if not is_stray.any():
        return None
    row = int(np.argmax(is_stray))
    what = f"it holds the stray value {name_of(int(values[row]), in_colour)}, which only {int(pixels[row]):,} pixel(s)"
    return int(totals.first[row]), f"{what} of all masks have. Correct them"


def _is_between(colour: np.ndarray, others: np.ndarray) -> bool:
    """Returns whether the colour is a mixture of two others, and looks like neither."""
    ways = others - colour
    lengths = np.linalg.norm(ways, axis=1, keepdims=True)
    directions = (ways / lengths.clip(1))[lengths[:, 0] > 2 * NEAR]
    return bool((directions @ directions.T < OPPOSITE).any())


def white_object(owners: np.ndarray, held: np.ndarray) -> Doubt:
    """Doubts that 255 is to be ignored, where the object is 1 and no mask has both."""
    with_one, with_white = owners[held == 1], owners[held == WHITE]
    if not len(with_white) or not np.isin(held, (0, 1, WHITE)).all() or np.isin(with_white, with_one).any():
        return None
    what = "it is black and white, and other masks hold 0 and 1, so 255 may be the object. Save all masks alike"
    return int(with_white[0]), f"{what}, or pass --ignore_label=255"
