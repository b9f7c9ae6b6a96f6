"""How a batch is divided into parts, and into batch norm's groups."""

import logging
import math
from collections.abc import Container

from ...config import Config, Resolved
from ...config.recipes import RECIPES
from ...data.pipeline import order
from ...data.pipeline.cache import estimated_bytes
from ...data.pipeline.stream import Stream
from ...data.source import Source
from ...engine import Replicas, Split, TrainStep
from ...engine.devices.hardware import Hardware
from ...engine.feed.feed import local_parts
from ...engine.feed.staged_feed import DeviceStage
from ...engine.network.network import Network
from ...engine.step.groups import auto_norm_size, cut, group_size, norm_size_of, split_as_asked
from ...engine.step.memory import fitting_split
from ...errors import UsageError
from ...tasks import Task
from .augmentation import may_use_device
from .streams import feed_of, transform_of

log = logging.getLogger(__name__)

SMALLEST_GOOD_GROUP = 8


def check_batch(config: Config) -> None:
    """Refuses what does not divide the batch, on any devices and with any model."""
    if config.part_size:
        Split.of_part_size(config.batch_size, 1, config.part_size)
    elif config.accum_steps != "auto":
        Split(config.batch_size, 1, int(config.accum_steps or 1))
    norm_size_of(config.norm_size, config.batch_size)


def fitted_batch_size(config: Config, examples: int, kept: Container[str]) -> int:
    """Returns --batch_size. A recipe's is halved, down to one group, while an epoch has fewer steps than it wants."""
    size, steps = config.batch_size, RECIPES[config.recipe].epoch_steps if config.recipe else 0
    if "batch_size" in kept or "batch_size" in config.ever_asked:
        return size
    group = 1 if config.norm_size == "auto" else int(config.norm_size)
    parts = config.accum_steps if isinstance(config.accum_steps, int) else 1
    while examples < steps * size and size % (2 * math.lcm(group, config.part_size or parts)) == 0:
        size //= 2
    if size < config.batch_size:
        log.info("Chose --batch_size=%d, since the recipe's would leave an epoch too few steps.", size)
    return size


def fitted_norm_size(config: Config, kept: Container[str]) -> int | str:
    """Returns --norm_size, or `auto` if it is a recipe's and does not divide the user's batch or part."""
    size, own_part = config.norm_size, config.part_size if "part_size" in config.ever_asked else None
    is_recipes = size != "auto" and "norm_size" not in config.ever_asked and "norm_size" not in kept
    return "auto" if is_recipes and (own_part or config.batch_size) % int(size) else size


def fitted_part_size(config: Config, kept: Container[str]) -> int | None:
    """Returns --part_size, or None if it is a recipe's and the user has a smaller batch or chose the groups."""
    size, asked = config.part_size, config.ever_asked
    is_recipes = "part_size" not in asked and "norm_size" not in kept  # A run that keeps its groups keeps its parts.
    return None if size and is_recipes and (config.batch_size < size or "norm_size" in asked) else size


def choose_norm_size(config: Config, network: Network) -> int:
    """Returns --norm_size as a number. Under `auto` it divides any --part_size, and is the batch without batch norm."""
    size, part = norm_size_of(config.norm_size, config.batch_size), config.part_size
    if config.norm_size != "auto":
        if part and part % size and network.has_batch_norm:
            raise UsageError(
                f"--part_size={part} would split batch norm's groups of {size}. Give a multiple of {size}, or a "
                f"--norm_size that divides {part}."
            )
        return size
    if not network.has_batch_norm:
        return config.batch_size
    return auto_norm_size(part) if part and part % size else size


def norm_size_for_engine(config: Config, network: Network) -> int | str:
    """Returns --norm_size if it was chosen, else `auto`: a number lets the engine cut a model that mixes examples."""
    is_unused = config.norm_size == config.batch_size and not network.has_batch_norm
    usual = is_unused or config.norm_size == auto_norm_size(config.batch_size)
    return "auto" if usual and "norm_size" not in config.ever_asked else config.norm_size


def choose_part_size(task: Task, train: Source, replicas: Replicas, *, resumed: bool) -> int:
    """Returns the size of a part: as small as the settings say, unless that would split a group."""
    config, hardware = task.config, replicas.hardware
    group = group_size(replicas.network, task, config.norm_size)
    if config.accum_steps == "auto":
        return _largest_part(task, train, replicas)
    if not config.part_size:
        return split_as_asked(config.batch_size, hardware, int(config.accum_steps or 1), group).part_size
    if group == 1 and not resumed and "part_size" in config.asked:
        return Split.of_part_size(config.batch_size, hardware.replicas, config.part_size).part_size
    return cut(config.batch_size, hardware, config.part_size, group).part_size


def split_of(config: Resolved, hardware: Hardware) -> Split:
    """Returns the split of a job whose `part_size` has been worked out."""
    return cut(config.batch_size, hardware, config.part_size, config.part_size)


def _largest_part(task: Task, train: Source, replicas: Replicas) -> int:
    """Returns the largest part that fits in memory, by trying parts on the device."""
    config, hardware, transform = task.config, replicas.hardware, transform_of(task, train, training=True)
    on_device = may_use_device(config, train, transform) and transform.fixed_size
    feed = feed_of(Stream(train, transform, order.in_order(len(train)), side="device" if on_device else "host"))
    stage, xla = DeviceStage(feed, hardware), config.xla == "on"
    spec = stage.spec(local_parts(hardware, feed, Split(1), 0).element_spec)
    reserved = estimated_bytes(train, transform) if config.cache == "device" else 0
    objective = stage.objective(task, xla)
    split = fitting_split(replicas, objective, spec, config.batch_size, config.norm_size, xla, reserved)
    log.info("--accum_steps=auto: parts of %d fit in memory.", split.part_size)
    return split.part_size


def describe_batch(config: Resolved, step: TrainStep) -> None:
    split, has_batch_norm = step.split, step.replicas.network.has_batch_norm
    log.info(
        "Batch    %d = %d device(s) × %d accumulation step(s) × parts of %d%s",
        *(split.batch_size, split.replicas, split.accum_steps, split.part_size),
        f"; batch norm in groups of {config.norm_size}" if has_batch_norm else "",
    )
    if step.whole_batch:
        log.info("The loss compares examples, so each part runs twice and the loss sees the whole batch.")
    if idle := idle_devices(step):
        log.warning("%s", idle)
    if has_batch_norm and config.norm_size < SMALLEST_GOOD_GROUP:
        log.warning(
            "Batch norm takes %d example(s) together, and its statistics are poor under %d. Use a larger "
            "--batch_size, --part_size or --norm_size, or --freeze_bn with pretrained weights.",
            *(config.norm_size, SMALLEST_GOOD_GROUP),
        )


def idle_devices(step: TrainStep) -> str | None:
    """Returns a warning that the step leaves devices idle, with a batch that would not; or None."""
    if not step.idle:
        return None
    return f"{step.idle.cause} {' or '.join(f'--batch_size={size}' for size in step.idle.sizes)} would use them all."
