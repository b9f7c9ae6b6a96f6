"""`--output=FILE.json`: COCO's results format, with the ids of the annotation file."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TextIO

import numpy as np

from ...assembly.datasets import read_options
from ...config.commands import PredictOptions
from ...data.classes import label_matcher
from ...data.errors import DataError
from ...data.formats.coco_ids import CocoIds, read_coco_ids
from ...data.formats.parsed import AnnotatedPicture
from ...data.images.pillow import upright_size
from ...data.labels import some
from ...data.source import Source
from ...data.synthetic import SYNTHETIC
from ...errors import UsageError
from ...tasks import Task
from .inputs import input_options, short_namer
from .writers import Line, Writer

log = logging.getLogger(__name__)


@contextmanager
def coco_results(file: TextIO, options: PredictOptions, task: Task, source: Source) -> Iterator[Writer]:
    """A JSON list with an object for each box, written as the boxes come."""
    known = _annotation_files(options, task, source)
    images, categories = _images(known, options, source), _categories(known, task)
    separator = "\n"

    def write(where: str, line: Line) -> None:
        nonlocal separator
        if not {"boxes", "scores", "labels"} <= line.keys():
            raise UsageError(
                "A .json --output is COCO's format for boxes, and this run gives none. Use .csv or .jsonl."
            )
        for entry in images[where]:
            boxes = np.reshape(line["boxes"], (-1, 4)) * _to_annotated_size(where, entry)
            boxes[:, 2:] -= boxes[:, :2]
            for box, score, label in zip(boxes.tolist(), line["scores"], line["labels"], strict=True):
                if label in categories:
                    result = {"image_id": entry.id, "category_id": categories[label], "bbox": box, "score": score}
                    file.write(separator + json.dumps(result))
                    separator = ",\n"

    file.write("[")
    yield write
    file.write("\n]\n")


def _annotation_files(options: PredictOptions, task: Task, source: Source) -> list[CocoIds]:
    """--input's, then the run's own if they are still there."""
    known, config = [], task.config
    if source.format == "coco":
        known.append(read_coco_ids(options.input or "", input_options(options)))
        if known[0].categories:
            return known
    for spec, split in ((config.val_data or config.train_data, "val"), (config.train_data, "train")):
        with suppress(DataError):
            known += [read_coco_ids(spec, read_options(task, split))] if spec != SYNTHETIC else []
    return known


def _images(known: list[CocoIds], options: PredictOptions, source: Source) -> dict[str, list[AnnotatedPicture]]:
    """Ids from two files could clash, so all come from one."""
    places = [source.where(example) for example in range(len(source))]
    for ids in known:
        if all(os.path.realpath(place) in ids.images for place in places):
            return {place: ids.images[os.path.realpath(place)] for place in places}
    log.info(
        "No COCO file lists all these images, so each one's image_id is its name. Give one as --input for its ids."
    )
    names: list[Any] = list(map(short_namer(source, options), places))
    if len(set(names)) < len(set(places)):
        names = places
    elif all(name.isascii() and name.isdecimal() for name in names) and len({*map(int, names)}) == len({*names}):
        names = list(map(int, names))  # As in COCO, whose files are named by their ids.
    return {place: [AnnotatedPicture(place, place, id=name)] for place, name in zip(places, names, strict=True)}


def _categories(known: list[CocoIds], task: Task) -> dict[str, Any]:
    """By the names that `Task.line` gives."""
    stated = next((ids.categories for ids in known if ids.categories), None)
    if stated is None:
        log.info("category_id counts the run's classes from 1: %s.", some(task.class_names))
        return {name: number for number, name in enumerate(task.class_names, 1)}
    position_of, ids = label_matcher(list(stated)), list(stated.values())
    pairs = zip(task.classes, task.class_names, strict=True)
    found = {name: ids[at] for label, name in pairs for at in map(position_of, (name, label)) if at >= 0}
    if missing := [name for name in task.class_names if name not in found]:
        if not found:
            raise UsageError(
                f"The annotation file has none of the run's classes ({some(missing)}) among its categories "
                f"({some(list(stated))}), so no box would have an id. Rename them, or write .csv or .jsonl."
            )
        log.warning("The annotation file has no category for %s, so those boxes are left out.", some(missing))
    return found


def _to_annotated_size(path: str, entry: AnnotatedPicture) -> np.ndarray:
    """An image may have been resized since. The factors for x, y, x and y."""
    if not entry.stated_size or min(entry.stated_size) <= 0:
        return np.ones(4)
    return np.tile(np.divide(entry.stated_size, upright_size(path))[::-1], 2)
