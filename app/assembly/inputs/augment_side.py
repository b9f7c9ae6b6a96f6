"""Where a training stream's random stage runs: the rules of --augment_on and --cache=device."""

import logging

import tensorflow as tf

from ...config import Config
from ...data.pipeline.cache import Cache
from ...data.pipeline.stream import Side
from ...data.source import Source
from ...data.transforms import Transform
from ...errors import UsageError
from ...tasks.base import RESIZED_CROPS

log = logging.getLogger(__name__)


def may_use_device(config: Config, source: Source, transform: Transform) -> bool:
    """Before a cache is filled. It raises if the device was asked for and cannot serve."""
    if config.augment_on == "host" or (config.augment_on == "auto" and not uses_gpus(config)):
        return False
    able = transform.varies_on_device and source.boxes is None
    if config.augment_on == "device" and not able:
        raise UsageError(
            f"With --task={config.task} and --augment={config.augment}, this data can only be augmented on the host. "
            f"Pass {_instead(config)}."
        )
    return able


def side_of(config: Config, source: Source, transform: Transform, cache: Cache | None) -> Side:
    """Once the cache is filled, or it is known that there is none."""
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
    cache = ["--cache=memory"] * (config.cache == "device")
    return " and ".join([*cache, "--augment_on=auto"] if "augment_on" in config.ever_asked else cache)
