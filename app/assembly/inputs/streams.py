"""Opens the streams of a run, with the cache that its settings and the machine call for."""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import tensorflow as tf

from ...config import Config
from ...console import progress
from ...data.images.scan import available_cores, scan
from ...data.pipeline import cache as caches
from ...data.pipeline import order
from ...data.pipeline.bad_examples import BadExamples
from ...data.pipeline.disk_cache import on_disk
from ...data.pipeline.features import Features, FeatureStream
from ...data.pipeline.stream import Stream
from ...data.source import Source
from ...data.synthetic import blank_source
from ...data.transforms import Transform
from ...engine.devices.determinism import parallel_input
from ...engine.feed.feed import Feed, Share
from ...engine.feed.staged_feed import StagedFeed
from ...engine.step.memory import host_memory
from ...errors import UsageError
from ...tasks import Task
from ...tasks.serving.hooks import resampling_of
from ..datasets.reading import conversion_of
from .augmentation import may_use_device, side_of, with_own_augmentation
from .intervals import StepIntervals

log = logging.getLogger(__name__)

AUTO_MEMORY_SHARE, MOST_MEMORY_SHARE = 0.25, 0.8
AUTO_MOST_PICTURES = 100_000  # A cache is filled before the first step, which should not be long in coming.
AUTO_LEAST_VISITS = 2
FeaturesOf = Callable[[Source, Transform], Features]
"""Computes the features that a stream gives in place of its images."""


def feed_of(stream: Stream) -> Feed:
    """Returns the stream as the engine reads it."""

    def parts(share: Share) -> tf.data.Dataset:
        return stream.parts(share.example_numbers())

    return parts if stream.side == "host" else StagedFeed(parts, stream.finish, stream.resident)


def transform_of(task: Task, source: Source, training: bool) -> Transform:
    """Returns the task's transform, with the run's decoding, resampling, mirroring and own augmentation."""
    config = task.config
    transform = task.transform(source, training).following(
        conversion_of(config), resampling_of(config), config.mirror != "off"
    )
    return with_own_augmentation(transform, config) if training else transform


def decoder_of(task: Task) -> Transform:
    """Returns evaluation's transform for a new image. `predict` and the check of an export decode as it does."""
    with suppress(Exception), tf.init_scope():  # A user's own may need annotations, which a new image lacks.
        return transform_of(task, blank_source(), training=False)
    return Transform(shrink_to=task.config.shrink_to, conversion=conversion_of(task.config))


def training_stream(
    task: Task, source: Source, uses: float, *, exact: bool = True, features: FeaturesOf | None = None
) -> Stream:
    """Returns the shuffled stream, for about `uses` examples. Unless `exact`, it replaces any bad example."""
    config, transform = task.config, transform_of(task, source, training=True)
    is_balanced = config.balance == "sample"
    in_turn = order.balanced_classes(source, config.seed) if is_balanced else order.shuffled(len(source), config.seed)
    options: dict = {"seed": config.seed, "threads": config.data_threads, "tolerated_share": _tolerated_share(config)}
    options["alternate_mirror"] = config.alternate_mirror
    if features:
        return FeatureStream(source, transform, in_turn, cache=features(source, transform), **options)
    if may_use_device(config, source, transform) and (uses or config.augment_on == "device"):
        # The side follows the cache, and a run that resumes near its end must not change sides.
        uses = max(uses, StepIntervals(config, len(source)).train_steps * config.batch_size)
    cache = _open_cache(config, source, transform, uses, str(config.train_data))
    stops, side = exact and config.on_bad_example == "error", side_of(config, source, transform, cache)
    return Stream(source, transform, in_turn, cache=cache, stop_at_bad=stops, side=side, **options)


def validation_stream(task: Task, source: Source, passes: float, features: FeaturesOf | None = None) -> Stream:
    """Returns the examples in order. A bad one that is skipped is left out: a stand-in would be scored twice."""
    config, transform = task.config, transform_of(task, source, training=False)
    origin, uses = f"{config.val_data or config.train_data} for validation", passes * len(source)
    cache = features(source, transform) if features else _open_cache(config, source, transform, uses, origin)
    if config.on_bad_example == "skip":
        unreadable = cache.unreadable(source) if cache else _unreadable(config, source, transform)
        bad = BadExamples(source, _tolerated_share(config))
        for example in np.flatnonzero(unreadable).tolist():
            bad.report(example)
        bad.check()
        source = source.take(np.flatnonzero(~unreadable))
    kind = FeatureStream if features else Stream
    return kind(source, transform, order.in_order(len(source)), cache=cache, threads=config.data_threads)


def _tolerated_share(config: Config) -> float:
    return config.max_bad_fraction if config.on_bad_example == "skip" else 0.0


@parallel_input()
def _unreadable(config: Config, source: Source, transform: Transform) -> np.ndarray:
    ids, threads = np.unique(source.image_ids), config.data_threads or available_cores()
    with progress("Checking images") as tick:
        batches = scan(source.images, ids, lambda data: tf.reduce_max(transform.fix(data)), threads, tick)
        good = [ids[rows] for rows, _ in batches]
    is_faulty = np.isin(np.arange(len(source)), list(source.target.faults()))
    return ~np.isin(source.image_ids, np.concatenate([ids[:0], *good])) | is_faulty


@parallel_input()
def _open_cache(config: Config, source: Source, transform: Transform, uses: float, origin: str) -> caches.Cache | None:
    if config.cache == "none":
        return None
    threads, automatic = config.data_threads or available_cores(), config.cache == "auto"
    if not automatic and config.cache not in ("memory", "device"):
        with progress("Caching images") as tick:
            return on_disk(source, transform, threads, Path(config.cache), origin, tick)
    if automatic and not _worth_caching(config, source, transform, uses):
        return None
    limit = int(host_memory() * (AUTO_MEMORY_SHARE if automatic else MOST_MEMORY_SHARE))
    needed, cache = caches.estimated_bytes(source, transform), None
    if needed <= limit:
        with progress("Caching images") as tick:
            cache = caches.in_memory(source, transform, threads, limit, tick)
    if cache is None and not automatic:
        raise UsageError(
            f"--cache={config.cache} needs about {max(needed, limit) / 2**30:.1f} GiB, too much for this machine. "
            "Give --cache a folder, or make the images smaller with --shrink_to."
        )
    return cache


def _worth_caching(config: Config, source: Source, transform: Transform, uses: float) -> bool:
    if caches.is_copied(source.images, transform):
        return True
    images = len(np.unique(source.image_ids))
    # A worker that filled a cache would decode every image, not only its own.
    return config.cluster == "none" and images <= AUTO_MOST_PICTURES and uses >= AUTO_LEAST_VISITS * images
