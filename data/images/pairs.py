"""Joins images and their masks into one source, and leaves out the pairs that cannot be used."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..errors import DataError, Problem, refusal
from ..labels import some
from ..source import Source
from ..store import Images
from ..targets.masks import Masks
from ..targets.masks.census import MOST_VALUES, Census, count_values
from ..targets.masks.coding import UNKNOWN, Table, find_coding
from ..targets.masks.decoding import name_of
from .outlines import question_exif_turns
from .pillow import upright_size
from .stores import FileImages


def with_masks(
    source: Source,
    store: Images,
    ids: np.ndarray | None = None,
    *,
    table: Table | None = None,
    ignore: int | str | None = None,
    known: Sequence[str] = (),
) -> Source:
    """Returns the source with these masks as its target. It finds their coding, and says it in a note.

    Args:
        source: The images. Their sizes are read unless it has them.
        store: The masks.
        ids: Each example's number in the store. By default, its own.
        table: The class of each id or colour, if the data says. Any other value is then a fault, but for 255.
        ignore: A further id, colour or name that is neither learned nor scored.
        known: For validation data, the classes that training found.
    """
    ids = np.arange(len(source)) if ids is None else np.asarray(ids, np.int64)
    census = Census.of(store, ids)
    rows = census.masks[ids]
    faults = {}
    for example in range(len(source)):
        if problem := _mismatch(source, example, store, int(ids[example]), tuple(rows["size"][example].tolist())):
            faults[example] = problem
    kept = np.setdiff1d(np.arange(len(source)), list(faults))
    source, ids, rows = _without(source, faults), ids[kept], rows[kept]
    if not len(ids):
        if not faults:
            return source
        first, others = next(iter(faults.values())), f" None of the other {len(faults) - 1:,} pairs can be used either."
        raise DataError(f"{first.where}: {first.what}.{others if len(faults) > 1 else ''}")
    label = None if ignore is None else str(ignore)
    found = find_coding(*census.entries_of(ids), rows["lossy"] > 0, table or {}, label, known)
    doubts = (refusal("classes", store.where(int(ids[found.doubt[0]])), found.doubt[1]),) if found.doubt else ()
    if len(found.names) > MOST_VALUES:
        where, what = (doubts[0].where, doubts[0].what) if doubts else (store.where(int(ids[0])), "they are no classes")
        raise DataError(f"{where}: the masks hold {len(found.names):,} different values; {what}")
    masks = Masks(found.names, store, ids, found.coding, census)
    notes, problems = (*source.notes, found.note), (*source.problems, *doubts)
    source = source.with_target(
        masks, sizes=rows["size"].astype(np.int32), ordered=True, notes=notes, problems=problems
    )
    source = _without(source, _unknown_values(masks))
    return question_exif_turns(source) if type(source.images) is FileImages else source


def _mismatch(source: Source, example: int, store: Images, index: int, size: tuple[int, ...]) -> Problem | None:
    """Returns why an image cannot be used with its mask, whose size is zeros if it was unreadable."""
    if not all(size):
        try:
            count_values(store.read(index))
        except DataError as error:
            return Problem(store.where(index), str(error))
        return Problem(store.where(index), "the mask changed while it was read")
    try:
        if source.sizes is not None:
            wanted = tuple(source.sizes[example].tolist())
        else:
            wanted = upright_size(source.where(example) if type(source.images) is FileImages else source.read(example))
    except DataError as error:
        return Problem(source.where(example), str(error))
    if size == wanted:
        return None
    what = f"the mask is {size[0]}×{size[1]}, but its image, {source.where(example)}, is {wanted[0]}×{wanted[1]}"
    if size == wanted[::-1]:
        return Problem(store.where(index), f"{what} as a viewer shows it; turn the mask to match")
    return Problem(store.where(index), f"{what}; resize the mask to that, by nearest neighbour")


def _unknown_values(masks: Masks) -> dict[int, Problem]:
    """Returns a problem for each mask with a value that the table lacks."""
    examples, values, _ = masks.held()
    is_unknown = masks.coding.classes(values) == UNKNOWN
    unknown: dict[int, list[str]] = {}
    for example, value in zip(examples[is_unknown].tolist(), values[is_unknown].tolist(), strict=True):
        unknown.setdefault(example, []).append(name_of(value, masks.in_colour))
    remedy = "which the table of classes lacks; correct the mask or the table"
    remedy += "" if masks.in_colour else ", or give it as --ignore_label"
    return {at: Problem(masks.where(at), f"it holds {some(names, 3)}, {remedy}") for at, names in unknown.items()}


def _without(source: Source, faults: dict[int, Problem]) -> Source:
    kept = np.setdiff1d(np.arange(len(source)), list(faults))
    return replace(source, problems=(*source.problems, *faults.values())).take(kept) if faults else source
