"""`--output=FILE.json`: COCO's results format, with the ids of the annotation file."""

import functools
import json
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TextIO

import numpy as np

from ...assembly.datasets.reading import read_options, refuse_unaccepted
from ...config.commands import PredictOptions
from ...data.errors import DataError, Problem, refusal
from ...data.formats.coco_ids import CocoIds, read_coco_ids
from ...data.formats.detection.annotations import annotated_size
from ...data.formats.options import ReadOptions
from ...data.formats.parsed import AnnotatedPicture
from ...data.images.pillow import upright_size
from ...data.labels import label_matcher, some
from ...data.source import Source
from ...data.synthetic import SYNTHETIC
from ...errors import UsageError
from ...tasks import Task
from .inputs import common_folder, short_namer
from .writers import Line, Writer

log = logging.getLogger(__name__)

CHECK = "coco_results"


@contextmanager
def coco_results(file: TextIO, options: PredictOptions, task: Task, source: Source) -> Iterator[Writer]:
    """A JSON list with an object for each box, written as the boxes come."""
    separator = "\n"

    @functools.cache  # Not before the first line has shown that the run gives boxes.
    def ids() -> tuple[dict[str, list[AnnotatedPicture]], dict[str, Any]]:
        files = _annotation_files(options, task, source)
        images = _images((read() for read in files), options, source)
        categories = _categories((read() for read in files), task)
        problems = list(_misfits(images))
        if missing := [name for name in task.class_names if name not in categories]:
            what = f"it has no category for {some(missing)}, so those boxes would be left out"
            problems.insert(0, refusal(CHECK, "the annotation file", what))
        refuse_unaccepted(problems, options.accept)
        return images, categories

    def write(where: str, line: Line) -> None:
        nonlocal separator
        if not {"boxes", "scores", "labels"} <= line.keys():
            raise UsageError(
                "A .json --output is COCO's format for boxes, and this run gives none. Use .csv or .jsonl."
            )
        images, categories = ids()
        for entry in images[where]:
            boxes = np.reshape(line["boxes"], (-1, 4))
            with suppress(DataError):  # It has been accepted.
                boxes = boxes * _to_annotated_size(where, entry)
            boxes[:, 2:] -= boxes[:, :2]
            for box, score, label in zip(boxes.tolist(), line["scores"], line["labels"], strict=True):
                if label in categories:
                    result = {"image_id": entry.id, "category_id": categories[label], "bbox": box, "score": score}
                    file.write(separator + json.dumps(result))
                    separator = ",\n"

    file.write("[")
    yield write
    file.write("\n]\n")


def _annotation_files(options: PredictOptions, task: Task, source: Source) -> list[Callable[[], CocoIds]]:
    """Readers of --input's, and then of the run's own. A training file is large, and seldom needed."""

    def of_the_run(spec: str, split: str) -> CocoIds:
        try:
            return CocoIds() if spec == SYNTHETIC else read_coco_ids(spec, read_options(task, split))
        except DataError:  # It may be gone.
            return CocoIds()

    config = task.config
    readers = [
        *[
            functools.partial(
                read_coco_ids,
                options.input or "",
                ReadOptions(options.data_root, options.data_format, split="val", encoding=options.encoding),
            )
        ]
        * (source.format == "coco"),
        functools.partial(of_the_run, config.val_data or config.train_data, "val"),
        functools.partial(of_the_run, config.train_data, "train"),
    ]
    return list(map(functools.cache, readers))


def _images(known: Iterable[CocoIds], options: PredictOptions, source: Source) -> dict[str, list[AnnotatedPicture]]:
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
        shared = common_folder(source)
        names = [os.path.relpath(place, shared) if shared else place for place in places]
    elif all(name.isascii() and name.isdecimal() for name in names) and len({*map(int, names)}) == len({*names}):
        names = list(map(int, names))  # As in COCO, whose files are named by their ids.
    return {place: [AnnotatedPicture(place, place, id=name)] for place, name in zip(places, names, strict=True)}


def _categories(known: Iterable[CocoIds], task: Task) -> dict[str, Any]:
    """By the names that `Task.line` gives."""
    stated = next((ids.categories for ids in known if ids.categories), None)
    if stated is None:
        if all(label.isascii() and label.isdecimal() for label in task.classes):  # The data had ids and no names.
            return dict(zip(task.class_names, map(int, task.classes), strict=True))
        log.info("category_id counts the run's classes from 1: %s.", some(task.class_names))
        return {name: number for number, name in enumerate(task.class_names, 1)}
    position_of, ids = label_matcher(list(stated)), list(stated.values())
    pairs = zip(task.classes, task.class_names, strict=True)
    found = {name: ids[at] for label, name in pairs for at in map(position_of, (name, label)) if at >= 0}
    if not found:
        raise UsageError(
            f"The annotation file has none of the run's classes ({some(task.class_names)}) among its categories "
            f"({some(list(stated))}), so no box would have an id. Rename them, or write .csv or .jsonl."
        )
    return found


def _misfits(images: dict[str, list[AnnotatedPicture]]) -> Iterator[Problem]:
    for path, entries in images.items():
        for entry in (entry for entry in entries if entry.stated_size):
            try:
                size = upright_size(path)
            except DataError:
                continue  # It gets no prediction, and is named for that.
            try:
                annotated_size(entry, size)
            except DataError as error:
                yield refusal(CHECK, path, f"{error}; its boxes would be in its own upright pixels")


def _to_annotated_size(path: str, entry: AnnotatedPicture) -> np.ndarray:
    """An image may have been resized since. The factors for x, y, x and y."""
    if not entry.stated_size:
        return np.ones(4)
    size = upright_size(path)
    return np.tile(np.divide(annotated_size(entry, size), size)[::-1], 2)
