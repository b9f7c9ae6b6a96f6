"""Gives a source the tags or numbers that a task wants: from cells, from arrays, or from labels and boxes."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ...errors import DataError, Problem, refusal
from ...labels import label_key, some
from ...source import Source
from ...targets.numbers import Numbers
from ...targets.tags import Tags
from ..options import ReadOptions
from ..parsed import Column, Matrix, with_findings
from .tags import read_tags
from .values import LARGEST, column_names, outliers, read_values


def with_cells(
    source: Source,
    columns: Sequence[Column],
    where: str,
    options: ReadOptions,
    place_of: Callable[[int], str] | None = None,
    *,
    commas_likely: bool = False,
) -> Source:
    """Returns the source with the tags or numbers in these cells. Faulty examples are reported at `place_of` each."""
    if options.wanted == "values":
        matrix = read_values(columns, where, options, commas_likely=commas_likely)
    else:
        # A folder's name is one tag, and so is a cell of a table that has a row for each of an image's tags.
        repeats = len(np.unique(source.image_ids)) < 0.95 * len(source)
        matrix = read_tags(columns, where, options, spaced=source.format != "folders" and not repeats)
    return _with(source, matrix, where, options, place_of)


def with_arrays(source: Source, arrays: Sequence[tuple[str, np.ndarray]], where: str, options: ReadOptions) -> Source:
    """Returns the source with the tags or numbers in these arrays, which have a title and a row for each example."""
    for title, array in arrays:
        if array.shape[:1] != (len(source),) or array.ndim > 3 or (array.ndim == 3 and array.shape[2] > 3):
            what = f"{title or 'the labels'} of shape {array.shape}"
            raise DataError(f"{where}: {what} do not fit {len(source):,} images")
    flat = [(title, array.reshape(len(source), -1)) for title, array in arrays]
    if options.wanted == "values" and all(array.dtype.kind in "biuf" for _, array in flat):
        rows = np.concatenate([array for _, array in flat], 1, dtype=np.float64)
        sound = np.abs(rows) < LARGEST
        faults = {int(row): f"it has the value {rows[row, column]}" for row, column in np.argwhere(~sound)}
        names = [name for title, array in flat for name in column_names([title] * array.shape[1])]
        return _with(source, Matrix(names, np.where(sound, rows, 0), faults=faults), where, options)
    if len(flat) == 1 and (rows := flat[0][1]).shape[1] > 1 and np.isin(rows, (0, 1)).all():
        return _with(source, Matrix(list(map(str, range(rows.shape[1]))), rows), where, options)
    columns = [
        Column(title, [row[0] if len(row) == 1 else tuple(row) for row in array.astype(str).tolist()])
        for title, array in flat
    ]
    return with_cells(source, columns, where, options)


def as_wanted(source: Source, where: str, options: ReadOptions) -> Source:
    """Turns labels into tags or numbers, and the classes of boxes into tags, as the task wants."""
    if source.labels is not None:
        cells = [source.label_names[label] for label in source.labels.tolist()]
        source = with_cells(source, [Column("", cells)], where, options)
    elif (boxes := source.boxes) is not None and options.wanted == "tags":
        rows = np.zeros((len(source), len(source.label_names)), bool)
        rows[boxes.owners(), boxes.labels] = True
        source = with_findings(source, ["an image's tags are the classes of its boxes"])
        source = source.with_target(Tags(source.label_names, rows), sizes=None)
    return _one_example_an_image(source) if source.target.kind == "tags" else source


def _with(
    source: Source, matrix: Matrix, where: str, options: ReadOptions, place_of: Callable[[int], str] | None = None
) -> Source:
    """Returns the source with the matrix as its target, and without the examples that it finds fault with."""
    place_of = place_of or source.where
    sound = np.setdiff1d(np.arange(len(source)), np.array(list(matrix.faults), np.int64))
    are_numbers, has = options.wanted == "values", set(map(label_key, matrix.names))
    if are_numbers:
        matrix.refusals += outliers(matrix, sound)
    elif matrix.ordered and (absent := [name for name in options.known_labels if label_key(name) not in has]):
        what = f"it has no column for the tags {some(absent)}, so no image counts as having them"
        matrix.refusals.append(("incomplete", None, what))
    problems = [Problem(place_of(example), what) for example, what in sorted(matrix.faults.items())]
    problems += [refusal(check, where if at is None else place_of(at), what) for check, at, what in matrix.refusals]
    target = (Numbers if are_numbers else Tags)(tuple(matrix.names), matrix.rows)
    source = source.with_target(target, ordered=matrix.ordered, units=matrix.units, sizes=None)
    return with_findings(source, matrix.notes, problems).take(sound)


def _one_example_an_image(source: Source) -> Source:
    """Merges the examples of an image that is listed several times. It has the tags of them all."""
    _, firsts, image_of = np.unique(source.image_ids, return_index=True, return_inverse=True)
    tags = source.targets["tags"].copy()
    examples, columns = np.nonzero(tags)
    tags[firsts[image_of[examples]], columns] = True
    source = replace(source, targets={**source.targets, "tags": tags}).take(np.sort(firsts))
    untagged = np.count_nonzero(~source.targets["tags"].any(1))
    return with_findings(source, [f"{untagged:,} image(s) have no tag"] if untagged else [])
