"""The rules by which --pixel_range, --alpha, --resize and --mirror follow from the data, and
--interpolation and --eval_crop from the first weights.
"""

import logging
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...config import Config
from ...config.fields import as_text
from ...config.recipes import RECIPES
from ...data.images.conversions import ground_for, range_for
from ...data.images.sample import Sample
from ...data.images.stores import ArrayImages
from ...data.label_matrix import TAGS, matrix_kind
from ...data.look.mirroring import mirrored_classes
from ...data.source import Source
from ...run.folder import StoredRun
from ...tasks import Task
from ...tasks.base import RESIZED_CROPS
from ...tasks.connections import is_users
from ..datasets.sides import Sides

log = logging.getLogger(__name__)

MOST_CUT, MOST_LONG_IMAGES = 0.4, 0.1  # A crop may cut more than this share of an image, from this share of them.
ONE_SHAPE = 1.1  # Aspects within this factor count as one.
CROPS = ("crop", *RESIZED_CROPS)
SIDES = {"left", "right"}
OPPOSITES = (
    *(("left", "right"), ("east", "west"), ("links", "rechts"), ("gauche", "droite"), ("izquierda", "derecha")),
    *(("counterclockwise", "clockwise"), ("anticlockwise", "clockwise"), ("ccw", "cw"), ("左", "右")),
)


def settle_conversion(config: Config, source: Source, sample: Sample) -> Config:
    """Works out --pixel_range and --alpha. Arrays were converted as they were read, by the same rules."""
    if isinstance(source.images, ArrayImages):
        alpha, ends = source.images.conversion.alpha, source.images.conversion.pixel_range
    else:
        has_floats = any(image.dtype.kind == "f" for image in sample.deep)
        alpha, ends = ground_for(sample.transparent), range_for(sample.deep, [1 if has_floats else 65535])
    if config.pixel_range == "auto":
        _say("pixel_range", ends, ends and "which is what the images' values fill")
        config = config.with_values(pixel_range=ends or "full")
    if config.alpha == "auto":
        _say("alpha", alpha, (sample.transparent or alpha != "white") and "which shows the transparent images best")
        config = config.with_values(alpha=alpha)
    return config


def settle_framing(task: Task, source: Source, sample: Sample, stored: StoredRun | None) -> Config:
    """Works out --resize, and drops a recipe's crops where they would cut off what the labels depend on."""
    config, labels = task.config, _whole_image_labels(task, source)

    def is_recipes(name: str) -> bool:
        return name not in config.ever_asked and not (stored and getattr(config, name) == stored.resolved[name])

    if labels and config.augment in CROPS and config.augment != task.augmentations[0] and is_recipes("augment"):
        instead = "flip" if labels == "tags" and "flip" in task.augmentations else task.augmentations[0]
        _say("augment", instead, f"since the recipe's {config.augment} may cut off what the {labels} depend on")
        config = config.with_values(augment=instead)
    if config.resize == "auto":
        resize, reason = _resize(task, labels, sample.sizes)
        _say("resize", resize, reason)
        config = config.with_values(resize=resize)
    if not task.own_resize and (labels or config.resize != "crop") and is_recipes("eval_crop"):
        config = config.with_values(eval_crop=1.0)
    return config


def settle_interpolation(config: Config, trained_with: str | None) -> Config:
    """Works out --interpolation, from what the first weights say of theirs."""
    if config.interpolation:
        return config
    _say("interpolation", trained_with, trained_with == "bicubic" and "as the first weights were trained")
    return config.with_values(interpolation=trained_with or "bilinear")


def settle_eval_crop(task: Task, source: Source, published: float | None) -> float | None:
    """Returns --eval_crop: the first weights' own, if a classifier crops its images and nothing else gives one."""
    config = task.config
    is_given = "eval_crop" in config.ever_asked or (config.recipe and "eval_crop" in RECIPES[config.recipe].settings)
    is_plain = task.classes and source.labels is not None and not (task.own_resize or _has_own_frame(task))
    if not published or is_given or not is_plain or config.resize != "crop" or _whole_image_labels(task, source):
        return config.eval_crop
    _say("eval_crop", published, published != config.eval_crop and "as the first weights were evaluated")
    return published


def settle_mirror(task: Task, sides: Sides) -> Config:
    """Works out --mirror, from the names of the classes and from their images."""
    config, source, reason = task.config, sides.train, None
    has_classes = task.classes and source.labels is not None
    if config.mirror != "auto":
        return config
    if sided := sided_name([*task.class_names, *task.classes]):
        reason = f"since {sided!r} names a side"
    elif has_classes and (mirrored := mirrored_classes(sides.traits.signatures, np.asarray(source.labels))):
        reason = "since a mirrored {!r} looks like {!r}".format(*(source.label_names[label] for label in mirrored))
    elif _whole_image_labels(task, source) == "numbers" and config.augment != "flip" and not _has_own_frame(task):
        reason = "since a number may depend on the side"
    mirror = "off" if reason else "on"
    _say("mirror", mirror, config.augment in ("flip", *CROPS) and (reason or "since no label seems to have a side"))
    return config.with_values(mirror=mirror)


def sided_name(names: Sequence[str]) -> str | None:
    """Returns a name that has the word left or right, or that becomes another when a direction in it is reversed."""
    plain = {re.sub(r"[\W_]", "", name.lower()): name for name in names}
    words = {name: re.findall(r"[a-z]+|\d+", re.sub(r"([a-z])([A-Z])", r"\1 \2", name).lower()) for name in names}
    for text, name in plain.items():
        reversed_ = [text.replace(one, other) for one, other in OPPOSITES if one in text]
        if "l" in words[name] and len(words[name]) > 1:  # As in hand_l. Alone, it is a letter.
            reversed_.append("".join("r" if word == "l" else word for word in words[name]))
        if name.isupper() and text.startswith("l"):  # As in L, or a mammogram's LCC.
            reversed_.append(f"r{text[1:]}")
        if SIDES.intersection(words[name]) or plain.keys() & reversed_:
            return name
    return None


def _whole_image_labels(task: Task, source: Source) -> str | None:
    """`tags` or `numbers`, which may depend on any part of an image. None for a class, which names its subject."""
    if source.boxes is not None:
        return None
    has_numbers = any(column.dtype.kind == "f" for column in source.targets.values())
    if matrix_kind(source) == TAGS:
        return "tags"
    return "numbers" if has_numbers or (source.labels is not None and not task.classes) else None


def _has_own_frame(task: Task) -> bool:
    return is_users(task, "transform") or is_users(task, "preprocess")


def _resize(task: Task, labels: str | None, sizes: Sequence[tuple[int, int]]) -> tuple[str, str | None]:
    """Returns the mode, and the reason if it makes a difference to these images."""
    if task.own_resize or _has_own_frame(task):  # The user's two hooks agree on a crop.
        return task.own_resize or "crop", None
    height, width = task.config.size
    aspects = np.array([across * height / (down * width) for down, across in sizes] or [1.0])
    cut = 1 - np.minimum(aspects, 1 / aspects)
    if labels == "numbers" and aspects.max() > ONE_SHAPE * aspects.min():
        return "pad", "which keeps the whole of each image, and its proportions"
    if labels:
        return "stretch", f"since the {labels} may depend on any part of an image" if cut.any() else None
    if np.mean(cut > MOST_CUT) > MOST_LONG_IMAGES:
        return "stretch", f"since a crop would cut up to {cut.max():.0%} of an image"
    return "crop", f"which cuts {cut.mean():.0%} of an image on average" if cut.any() else None


def _say(name: str, value: Any, reason: object) -> None:
    if reason:
        shown = [f"{number:g}" for number in value] if isinstance(value, tuple) else value
        log.info("Chose --%s=%s, %s.", name, as_text(shown), reason)
