"""Gives a source the tags or numbers that a task wants: from cells, from arrays, or from labels and boxes."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ...errors import DataError, Problem, doubt
from ...label_matrix import TAGS, VALUES, matrix_kind, with_matrix
from ...labels import label_key, some
from ...source import Source
from ..options import ReadOptions
from .parsed import Column, Doubt, Matrix
from .tags import read_tags
from .values import LARGEST, names_for, question_values, read_values


def with_cells(
    source: Source,
    columns: Sequence[Column],
    where: str,
    options: ReadOptions,
    place_of: Callable[[int], str] | None = None,
    *,
    commas_likely: bool = False,
) -> Source:
    """Examples whose cells are faulty become problems, at `place_of` each, or else at its image."""
    if options.wanted == VALUES:
        matrix = read_values(columns, where, options, commas_likely=commas_likely)
    else:
        # A folder's name is one tag, and so is a cell of a table that has a row for each of an image's tags.
        repeats = len(np.unique(source.image_ids)) < 0.95 * len(source)
        matrix = read_tags(columns, where, options, spaced=source.format != "folders" and not repeats)
    return _with(source, matrix, where, options, place_of)


def with_arrays(source: Source, arrays: Sequence[tuple[str, np.ndarray]], where: str, options: ReadOptions) -> Source:
    """Each array has its title, if it needs one, and a row for each example."""
    for title, array in arrays:
        if array.shape[:1] != (len(source),) or array.ndim > 3 or (array.ndim == 3 and array.shape[2] > 3):
            raise DataError(
                f"{where}: {title or 'the labels'} of shape {array.shape} do not fit {len(source):,} images"
            )
    flat = [(title, array.reshape(len(source), -1)) for title, array in arrays]
    if options.wanted == VALUES and all(array.dtype.kind in "biuf" for _, array in flat):
        rows = np.concatenate([array for _, array in flat], 1, dtype=np.float64)
        sound = np.abs(rows) < LARGEST
        faults = {int(row): f"it has the value {rows[row, column]}" for row, column in np.argwhere(~sound)}
        names = [name for title, array in flat for name in names_for(title, array.shape[1])]
        return _with(source, Matrix(names, np.where(sound, rows, 0), faults=faults), where, options)
    if len(flat) == 1 and (rows := flat[0][1]).shape[1] > 1 and np.isin(rows, (0, 1)).all():
        return _with(source, Matrix(list(map(str, range(rows.shape[1]))), rows), where, options)
    columns = [
        Column(title, [row[0] if len(row) == 1 else tuple(row) for row in array.astype(str).tolist()])
        for title, array in flat
    ]
    return with_cells(source, columns, where, options)


def as_wanted(source: Source, where: str, options: ReadOptions) -> Source:
    """The last step for every format. A label becomes a cell, and an image has the tags of its boxes."""
    if source.labels is not None:
        cells = [source.label_names[label] for label in source.labels.tolist()]
        source = with_cells(source, [Column("", cells)], where, options)
    elif (boxes := source.boxes) is not None and options.wanted == TAGS:
        rows = np.zeros((len(source), len(source.label_names)), bool)
        rows[np.repeat(np.arange(len(source)), np.diff(boxes.offsets)), boxes.labels] = True
        source = replace(source, notes=(*source.notes, "an image's tags are the classes of its boxes"))
        source = with_matrix(source, TAGS, source.label_names, rows, ordered=source.ordered)
    return _one_example_an_image(source) if matrix_kind(source) == TAGS else source


def _with(
    source: Source, matrix: Matrix, where: str, options: ReadOptions, place_of: Callable[[int], str] | None = None
) -> Source:
    place_of = place_of or source.where
    sound = np.setdiff1d(np.arange(len(source)), np.array(list(matrix.faults), np.int64))
    doubts = matrix.doubts + (question_values(matrix, sound) if options.wanted == VALUES else _absent(matrix, options))
    problems = [Problem(place_of(example), what) for example, what in sorted(matrix.faults.items())]
    problems += [doubt(check, where if at is None else place_of(at), what) for check, at, what in doubts]
    source = replace(
        source, notes=(*source.notes, *matrix.notes), problems=(*source.problems, *problems), units=matrix.units
    )
    source = with_matrix(source, options.wanted, matrix.names, matrix.rows, ordered=matrix.ordered)
    return source.take(sound)


def _absent(matrix: Matrix, options: ReadOptions) -> list[Doubt]:
    """Returns a doubt if the data has a column for each tag, but not for each of training's."""
    has = set(map(label_key, matrix.names))
    if not (matrix.ordered and (absent := [name for name in options.known_labels if label_key(name) not in has])):
        return []
    return [("incomplete", None, f"it has no column for the tags {some(absent)}, so no image counts as having them")]


def _one_example_an_image(source: Source) -> Source:
    """An image that is listed several times has the tags of all its entries."""
    _, firsts, image_of = np.unique(source.image_ids, return_index=True, return_inverse=True)
    tags = source.targets[TAGS].copy()
    examples, columns = np.nonzero(tags)
    tags[firsts[image_of[examples]], columns] = True
    source = replace(source, targets={**source.targets, TAGS: tags}).take(np.sort(firsts))
    untagged = np.count_nonzero(~source.targets[TAGS].any(1))
    return replace(source, notes=(*source.notes, *[f"{untagged:,} image(s) have no tag"] * bool(untagged)))
