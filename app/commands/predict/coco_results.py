"""`--output=FILE.json`: COCO's results format, with the ids of the annotation file."""

import functools
import itertools
import json
import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TextIO

import numpy as np

from ...assembly.datasets.reading import refuse_unaccepted, requests
from ...config.commands import PredictOptions
from ...data.errors import DataError, Problem, refusal
from ...data.formats.detection.annotations import drawn_size
from ...data.formats.discovery import read_coco_ids
from ...data.images.pillow import upright_size
from ...data.labels import label_matcher, some
from ...data.source import CocoIds, CocoImage, Source
from ...data.synthetic import SYNTHETIC
from ...errors import UsageError
from ...tasks import Task
from .inputs import common_folder, short_namer
from .writers import Line, Writer

log = logging.getLogger(__name__)

CHECK = "coco_results"


@contextmanager
def coco_results(file: TextIO, options: PredictOptions, task: Task, source: Source) -> Iterator[Writer]:
    """Gives a writer of a JSON list with an object for each box, which is written as the boxes come."""
    separator = "\n"

    @functools.cache  # Not before the first line has shown that the run gives boxes.
    def ids() -> tuple[dict[str, list[tuple[Any, np.ndarray]]], dict[str, Any]]:
        for_images, for_categories = itertools.tee(_known_ids(task, source))
        entries, categories = _images(for_images, options, source), _categories(for_categories, task)
        problems: list[Problem] = []
        if missing := [name for name in task.class_names if name not in categories]:
            what = f"it has no category for {some(missing)}, so those boxes would be left out"
            problems.append(refusal(CHECK, "the annotation file", what))
        images = {path: [(one.id, _scale(path, one, problems)) for one in own] for path, own in entries.items()}
        refuse_unaccepted(problems, options.accept)
        return images, categories

    def write(where: str, line: Line) -> None:
        nonlocal separator
        if not {"boxes", "scores", "labels"} <= line.keys():
            raise UsageError(
                "A .json --output is COCO's format for boxes, and this run gives none. Use .csv or .jsonl."
            )
        images, categories = ids()
        for image_id, scale in images[where]:
            boxes = np.reshape(line["boxes"], (-1, 4)) * scale
            boxes[:, 2:] -= boxes[:, :2]
            for box, score, label in zip(boxes.tolist(), line["scores"], line["labels"], strict=True):
                if label in categories:
                    result = {"image_id": image_id, "category_id": categories[label], "bbox": box, "score": score}
                    file.write(separator + json.dumps(result))
                    separator = ",\n"

    file.write("[")
    yield write
    file.write("\n]\n")


def _known_ids(task: Task, source: Source) -> Iterator[CocoIds]:
    """Yields the ids of --input, and then those of the run's files. A training file is large, and seldom needed."""
    if source.coco:
        yield source.coco
    for spec, options in (*requests(task, "val"), *requests(task, "train")):
        with suppress(DataError):  # It may be gone.
            if spec != SYNTHETIC and (ids := read_coco_ids(spec, options)):
                yield ids


def _images(known: Iterable[CocoIds], options: PredictOptions, source: Source) -> dict[str, list[CocoImage]]:
    """Returns each image's entries. Ids from two files could clash, so all come from one."""
    places = [source.where(example) for example in range(len(source))]
    for ids in known:
        listed: dict[str, list[CocoImage]] = defaultdict(list)
        for path, entries in ids.images.items():
            listed[os.path.realpath(path)] += entries
        if all(os.path.realpath(place) in listed for place in places):
            return {place: listed[os.path.realpath(place)] for place in places}
    log.info(
        "No COCO file lists all these images, so each one's image_id is its name. Give one as --input for its ids."
    )
    names: list[Any] = list(map(short_namer(source, options), places))
    if len(set(names)) < len(set(places)):
        shared = common_folder(source)
        names = [os.path.relpath(place, shared) if shared else place for place in places]
    elif all(name.isascii() and name.isdecimal() for name in names) and len({*map(int, names)}) == len({*names}):
        names = list(map(int, names))  # As in COCO, whose files are named by their ids.
    return {place: [CocoImage(name)] for place, name in zip(places, names, strict=True)}


def _categories(known: Iterable[CocoIds], task: Task) -> dict[str, Any]:
    """Returns each class's category id, by the name that `Task.line` gives."""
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


def _scale(path: str, entry: CocoImage, problems: list[Problem]) -> np.ndarray:
    """Returns the factors for x, y, x and y from an image to its annotated size. Adds a problem if there are none."""
    with suppress(DataError):  # An unreadable image gets no prediction, and is named for that.
        size = upright_size(path) if entry.stated_size else (1, 1)
        try:
            return np.tile(np.divide(drawn_size(entry.stated_size, size), size)[::-1], 2)
        except DataError as error:
            problems.append(refusal(CHECK, path, f"{error}; its boxes would be in its own upright pixels"))
    return np.ones(4)
