"""Reads --unlabelled, and leaves out what a student must not train on, or has a label for."""

import logging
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
from .reading import Validate, announce, conversion_of
from .sides import Sides, look

log = logging.getLogger(__name__)

WITH_COLUMNS = ("csv", "tfrecord")


def read_unlabelled(task: Task, sides: Sides, validate: Validate) -> tuple[Source, Traits]:
    """Returns the images of --unlabelled that are neither labelled nor related to validation images, with traits."""
    config, val = task.config, sides.val
    source = _read(config, with_groups=val is not None and groups_of(val) is not None)
    if not len(source):
        raise UsageError(f"--unlabelled={config.unlabelled} holds no images.")
    (traits,) = look(task, None, source, thorough=True)
    unreadable = _unreadable(config, source, traits)
    problems = (diagnose(source.images, image) for image in source.image_ids[unreadable].tolist())
    source = replace(source, problems=(*source.problems, *problems))
    announce(source.take(np.flatnonzero(~unreadable)), "--unlabelled", config, validate)

    twins = np.full(len(source), -1) if val is None else overlap(look(task, None, val, thorough=True)[0], traits)
    labelled = _are_among(source, traits, sides) & ~unreadable
    leaks = (twins >= 0) & ~labelled & ~unreadable
    if labelled.any():
        log.info("  %s are among the labelled images, and keep their labels.", f"{labelled.sum():,}")
    if val is not None and leaks.any():
        log.info(
            "  %s are validation images, copies of those, or images of the same subjects, and are left out: %s goes "
            "with %s.",
            *(f"{leaks.sum():,}", source.where(first := int(leaks.argmax())), val.where(twins[first])),
        )
    kept = np.flatnonzero(~(unreadable | labelled | leaks))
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
