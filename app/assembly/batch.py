"""How a batch is split into parts, and whether it fits in memory."""

import logging

import keras

from ..config import Config
from ..data.pipeline import order
from ..data.pipeline.cache import estimated_bytes
from ..data.pipeline.stream import Stream
from ..data.source import Source
from ..engine import Replicas, Split
from ..engine.feed import local_parts
from ..engine.memory import fitting_split, host_memory
from ..engine.staged_feed import DeviceStage
from ..errors import UsageError
from ..models import tuning
from ..tasks import Task
from .augment_side import may_use_device
from .streams import feed_of, transform_of

log = logging.getLogger(__name__)

SMALLEST_GOOD_PART = 8


def refuse_impossible_batch(images: int, config: Config) -> None:
    """The images of a step are in the host's memory together, beside those of the next."""
    most = max(1, host_memory() // (2 * 3 * config.size[0] * config.size[1]))
    if images > most:
        raise UsageError(
            f"A batch of {images:,} images of {config.size[0]}×{config.size[1]} does not fit in this machine's memory, "
            f"where the limit is {most:,}. Lower --batch_size or --image_size."
        )


def split_of(config: Config, replicas: int) -> Split:
    if config.part_size:
        return Split.of_part_size(config.batch_size, replicas, config.part_size)
    return Split(config.batch_size, replicas, int(config.accum_steps or 1))


def fit_recipe_part(config: Config, replicas: int) -> Config:
    """A recipe's part size gives way to a batch that the user made smaller."""
    if config.part_size and "part_size" not in config.asked and config.batch_size < config.part_size * replicas:
        return config.with_values(part_size=None)
    return config


def largest_split(task: Task, train: Source, replicas: Replicas) -> Split:
    """For `--accum_steps=auto`: tries parts on the device until one fits."""
    config, hardware, transform = task.config, replicas.hardware, transform_of(task, train, training=True)
    on_device = may_use_device(config, train, transform) and transform.fixed_size
    feed = feed_of(Stream(train, transform, order.in_order(len(train)), side="device" if on_device else "host"))
    stage, xla = DeviceStage(feed, hardware), config.xla == "on"
    spec = stage.spec(local_parts(hardware, feed, Split(1), 0).element_spec)
    reserved = estimated_bytes(train, transform) if config.cache == "device" else 0
    split = fitting_split(replicas, stage.objective(task, xla), spec, config.batch_size, xla, reserved)
    log.info("--accum_steps=auto: parts of %d fit in memory.", split.part_size)
    return split


def warn_of_small_parts(model: keras.Model, split: Split) -> None:
    if split.part_size < SMALLEST_GOOD_PART and tuning.has_batch_norm(model):
        log.warning(
            "Batch norm sees only one part, here %d examples, and its statistics are poor under %d. "
            "Use larger parts, or --freeze_bn with pretrained weights.",
            split.part_size,
            SMALLEST_GOOD_PART,
        )
