"""Reads --unlabelled, and leaves out what a student must not train on, or has a label for."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import tensorflow as tf

from ...config import Config
from ...data.errors import DataError
from ...data.fingerprint import UNREAD
from ...data.formats.discovery import ReadOptions, read_source
from ...data.formats.listing.groups import groups_of
from ...data.images.decode import decode
from ...data.images.scan import available_cores, scan
from ...data.look.related import Traits, overlap
from ...data.pipeline.bad_examples import diagnose
from ...data.source import Source
from ...errors import UsageError
from ...tasks import Task
from .joined import has_test
from .reading import Validate, announce, conversion_of, requests
from .sides import Sides, look

log = logging.getLogger(__name__)

WITH_COLUMNS = ("csv", "tfrecord")


def read_unlabelled(task: Task, sides: Sides, validate: Validate) -> tuple[Source, Traits]:
    """Returns the images of --unlabelled that are neither labelled nor related to any that score, with traits."""
    config, val = task.config, sides.val
    source = _read(config, with_groups=val is not None and groups_of(val) is not None)
    if not len(source):
        raise UsageError(f"--unlabelled={config.unlabelled} holds no images.")
    (traits,) = look(task, None, source, thorough=True)
    unreadable = _unreadable(config, source, traits)
    problems = (diagnose(source.images, image) for image in source.image_ids[unreadable].tolist())
    source = replace(source, problems=(*source.problems, *problems))
    announce(source.take(np.flatnonzero(~unreadable)), "--unlabelled", config, validate)

    labelled = _are_among(source, traits, sides) & ~unreadable
    if labelled.any():
        log.info("  %s are among the labelled images, and keep their labels.", f"{labelled.sum():,}")
    is_kept = ~(unreadable | labelled)
    for kind, scored in [*([("validation", val)] if val else []), *(("test", part) for part in _test_parts(task))]:
        twins = overlap(look(task, None, scored, thorough=True)[0], traits)
        if (leaks := (twins >= 0) & is_kept).any():
            log.info(
                "  %s are %s images, copies of those, or images of the same subjects, and are left out: %s goes "
                "with %s.",
                *(f"{leaks.sum():,}", kind, source.where(first := int(leaks.argmax())), scored.where(twins[first])),
            )
        is_kept &= ~leaks
    kept = np.flatnonzero(is_kept)
    if not len(kept):
        log.warning("--unlabelled adds no image to the labelled ones.")
    return source.take(kept), traits.take(kept)


def _read(config: Config, *, with_groups: bool) -> Source:
    """Returns the images alone. A table keeps its column of groups, if it has the one that validation has."""
    spec, root = str(config.unlabelled), config.data_root if isinstance(config.data_root, str) else None
    options = ReadOptions(
        root, encoding=config.encoding, alpha=config.alpha, pixel_range=config.pixel_range, wanted="images"
    )
    source = read_source(spec, replace(options, pictures_only=True))
    if with_groups and source.format in WITH_COLUMNS:
        with suppress(DataError):
            source = read_source(spec, replace(options, group_column=config.group_column))
    return source


def _test_parts(task: Task) -> Iterator[Source]:
    """Yields the test split of each data set that the run names, --unlabelled too, if it has labels to score by."""
    labelled = [*requests(task, "train"), *requests(task, "val")]
    named = {str(task.config.unlabelled): replace(labelled[0][1], format=None)} | dict(labelled)
    for spec, options in named.items():
        of_test = replace(options, split="val", prefers_test=True)
        with suppress(DataError, UsageError):  # It need not be a data set, nor one of the run's classes.
            if has_test(read_source(spec, replace(options, split="train")), (spec, of_test)):
                test = read_source(spec, of_test)
                if not test.target.is_empty and len(task.select(test)):
                    yield test


def _unreadable(config: Config, source: Source, traits: Traits) -> np.ndarray:
    """Marks the images that cannot be decoded. They are among those that have no signature."""
    suspects = np.flatnonzero(~traits.signatures.any(1))
    marked, conversion = np.isin(np.arange(len(source)), suspects), conversion_of(config)
    if len(suspects):
        ids, threads = source.image_ids[suspects], config.data_threads or available_cores()
        for rows, _ in scan(source.images, ids, lambda data: tf.reduce_max(decode(data, 0, conversion)), threads):
            marked[suspects[rows]] = False
    return marked


def _are_among(source: Source, traits: Traits, sides: Sides) -> np.ndarray:
    """Marks the images that training has with a label: by content, or by place if there are too many to read."""
    places = set(map(sides.train.where, range(len(sides.train))))
    same_place = np.array([source.where(example) in places for example in range(len(source))])
    is_read = (traits.contents != UNREAD) & sides.traits.contents.all()
    return np.where(is_read, np.isin(traits.contents, sides.traits.contents), same_place)
