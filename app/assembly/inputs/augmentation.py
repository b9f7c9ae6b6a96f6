"""A training stream's random stage: where it runs (--augment_on, --cache=device), and the user's own function."""

import logging

import tensorflow as tf

from ...config import Config, Resolved
from ...data.errors import DataError
from ...data.pipeline.cache import Cache
from ...data.pipeline.stream import Side
from ...data.source import Source
from ...data.targets.stackable import stacks
from ...data.transforms import Transform
from ...data.transforms.custom import Augmentation, Augmented, try_augmentation
from ...errors import UsageError
from ...models.user.importer import explain_failure, load_symbol
from ...tasks.base import RESIZED_CROPS

log = logging.getLogger(__name__)


def device_can_augment(source: Source, transform: Transform) -> bool:
    return transform.varies_on_device and stacks(transform.fix_target(source.target))


def may_use_device(config: Config, source: Source, transform: Transform) -> bool:
    """Returns whether a device could augment this data. Raises if one was asked for and cannot."""
    if config.augment_on == "host" or (config.augment_on == "auto" and not uses_gpus(config)):
        return False
    able = device_can_augment(source, transform)
    if config.augment_on == "device" and not able:
        raise UsageError(
            f"With --task={config.task} and --augment={config.augment}, this data can only be augmented on the host. "
            f"Pass {_instead(config)}."
        )
    return able


def side_of(config: Config, source: Source, transform: Transform, cache: Cache | None) -> Side:
    """Returns where the random stage runs, given the filled cache if there is one."""
    if not may_use_device(config, source, transform):
        return "host"
    one_size = cache.stacked() is not None if cache else bool(transform.fixed_size)
    if config.augment_on == "auto":
        return "device" if cache and one_size else "host"
    if not one_size:
        raise UsageError(
            "A device can only crop images that are all of one size. Give them one with "
            f"--canvas={_usual_canvas(config)}, or pass {_instead(config)}."
        )
    return "resident" if config.cache == "device" else "device"


def warn_of_small_canvas(config: Config) -> None:
    if config.augment in RESIZED_CROPS and 0 < config.canvas < max(config.size):
        log.warning(
            "--canvas=%d is smaller than the %d×%d that the model takes, so training sees blurred images and "
            "evaluation sharp ones. --canvas=%d suits that size.",
            *(config.canvas, *config.size, _usual_canvas(config)),
        )


def uses_gpus(config: Config) -> bool:
    return not config.devices.lower().startswith("cpu") and bool(tf.config.get_visible_devices("GPU"))


def _usual_canvas(config: Config) -> int:
    return round(max(config.size) / 0.875)


def _instead(config: Config) -> str:
    cache = ["--cache=memory"] if config.cache == "device" else []
    return " and ".join([*cache, "--augment_on=auto"] if "augment_on" in config.ever_asked else cache)


def with_own_augmentation(transform: Transform, config: Resolved) -> Transform:
    """Returns a task's training transform, followed by the user's function if there is one."""
    return Augmented.after(transform, _function(config)) if config.has_own_augmentation else transform


def try_own_augmentation(config: Resolved) -> None:
    """Traces any function that --augment names, and explains its failure."""
    if not config.has_own_augmentation:
        return
    function, name = _function(config), f"--augment={config.augment}"
    try:
        try_augmentation(function, name, config.size)
    except DataError:
        raise
    except Exception as error:
        raise UsageError(
            f"{name} failed. It is traced, and gets tensors: a uint8 image of shape {(*config.size, 3)}, and an int32 "
            f"seed of shape (2,). Fix this error: {explain_failure(error)}"
        ) from error


def _function(config: Resolved) -> Augmentation:
    function = load_symbol(config.augment)
    if not callable(function):
        raise UsageError(f"--augment={config.augment} is not a function. Name one that takes (image, seed).")
    return function
