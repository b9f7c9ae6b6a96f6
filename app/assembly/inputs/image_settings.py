"""The rules for the settings of images, which follow from the data and from the first weights."""

import logging
import re
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from ...config.fields import as_text
from ...config.recipes import RECIPES
from ...data.images.conversions import ground_for, range_for
from ...data.images.joined import array_conversions
from ...data.images.sample import Sample
from ...data.look.mirroring import mirrored_classes
from ...data.pipeline.cache import sample_sizes
from ...data.source import Source
from ...models.pretrained import Pretrained
from ...run.stored import StoredRun
from ...tasks import Task
from ...tasks.base import RESIZED_CROPS, overrides
from ...tasks.run_setup import keeps_own_size
from ..datasets.reading import usual_side
from ..datasets.sides import Sides

log = logging.getLogger(__name__)

Value = TypeVar("Value")
MOST_CUT, MOST_LONG_IMAGES = 0.4, 0.1  # A crop may cut more than this share of an image, from this share of them.
ONE_SHAPE = 1.1  # Aspects within this factor count as one.
CROPS = ("crop", *RESIZED_CROPS)
SIDES = {"left", "right"}
OPPOSITES = (
    *(("left", "right"), ("east", "west"), ("links", "rechts"), ("gauche", "droite"), ("izquierda", "derecha")),
    *(("counterclockwise", "clockwise"), ("anticlockwise", "clockwise"), ("ccw", "cw"), ("左", "右")),
)


def choose_pixel_range(source: Source, sample: Sample) -> tuple[float, float] | str:
    """Returns the range that the images' values fill. Arrays were converted as they were read, by the same rule."""
    ends = next((each.pixel_range for each in array_conversions(source.images) if each.pixel_range), None)
    if not ends:
        ends = range_for(sample.deep, [1 if any(image.dtype.kind == "f" for image in sample.deep) else 65535])
    return _chosen("pixel_range", ends or "full", ends and "which is what the images' values fill")


def choose_alpha(source: Source, sample: Sample) -> str:
    """Returns the background that shows the transparent images best."""
    of_arrays = (each.alpha for each in array_conversions(source.images) if each.alpha != "white")
    alpha = next(of_arrays, None) or ground_for(sample.transparent)
    matters = sample.transparent or alpha != "white"
    return _chosen("alpha", alpha, matters and "which shows the transparent images best")


def choose_size(task: Task, source: Source, stored: StoredRun | None) -> tuple[int, int]:
    """Returns --image_size, else the model's or the images' own, as the task fits it. A run keeps its own."""
    size = task.config.image_size
    if not size:
        side = usual_side(task)
        sizes = set(sample_sizes(source)) if keeps_own_size(task, source) and not task.config.init_from else set()
        size = next(iter(sizes)) if len(sizes) == 1 and max(*next(iter(sizes))) <= side else (side, side)
    return size if stored and size == stored.resolved["image_size"] else task.fit_size(size, source)


def fitted_augment(task: Task, source: Source, stored: StoredRun | None) -> str:
    """Returns --augment, or one without crops where a recipe's would cut off what the labels depend on."""
    augment, labels = task.config.augment, _whole_image_labels(task, source)
    if not (labels and augment in CROPS and augment != task.augmentations[0] and _is_recipes("augment", task, stored)):
        return augment
    instead = "flip" if labels == "tags" and "flip" in task.augmentations else task.augmentations[0]
    return _chosen("augment", instead, f"since the recipe's {augment} may cut off what the {labels} depend on")


def choose_resize(task: Task, source: Source, sample: Sample) -> str:
    """Returns `crop` where little is lost, and else a mode that keeps the whole of each image."""
    if task.framing.resize or _has_own_frame(task):  # The user's two hooks agree on a crop.
        return task.framing.resize or "crop"
    (height, width), labels = task.config.size, _whole_image_labels(task, source)
    aspects = np.array([across * height / (down * width) for down, across in sample.sizes] or [1.0])
    cut = 1 - np.minimum(aspects, 1 / aspects)
    if labels == "numbers" and aspects.max() > ONE_SHAPE * aspects.min():
        return _chosen("resize", "pad", "which keeps the whole of each image, and its proportions")
    if labels:
        return _chosen("resize", "stretch", cut.any() and f"since the {labels} may depend on any part of an image")
    if np.mean(cut > MOST_CUT) > MOST_LONG_IMAGES:
        return _chosen("resize", "stretch", f"since a crop would cut up to {cut.max():.0%} of an image")
    return _chosen("resize", "crop", cut.any() and f"which cuts {cut.mean():.0%} of an image on average")


def fitted_eval_crop(task: Task, source: Source, stored: StoredRun | None) -> float | None:
    """Returns --eval_crop, or 1 in place of a recipe's where the whole of each image is to be seen."""
    is_whole = not task.framing.resize and (_whole_image_labels(task, source) or task.config.resize != "crop")
    return 1.0 if is_whole and _is_recipes("eval_crop", task, stored) else task.config.eval_crop


def published_eval_crop(task: Task, source: Source, weights: Pretrained | None) -> float:
    """Returns --eval_crop: the first weights' own, if a classifier crops its images and nothing else gives one."""
    config, published = task.config, weights.eval_crop if weights else None
    is_given = "eval_crop" in config.ever_asked or (config.recipe and "eval_crop" in RECIPES[config.recipe].settings)
    is_plain = task.classes and source.labels is not None and not (task.framing.resize or _has_own_frame(task))
    if not published or is_given or not is_plain or config.resize != "crop" or _whole_image_labels(task, source):
        return config.eval_crop
    return _chosen("eval_crop", published, published != config.eval_crop and "as the first weights were evaluated")


def choose_interpolation(weights: Pretrained | None) -> str:
    """Returns the interpolation that the first weights were trained with, else bilinear."""
    chosen = (weights and weights.interpolation) or "bilinear"
    return _chosen("interpolation", chosen, chosen == "bicubic" and "as the first weights were trained")


def choose_mirror(task: Task, sides: Sides) -> str:
    """Returns `off` if the names of the classes or their images suggest that a label has a side, else `on`."""
    config, source, reason = task.config, sides.train, None
    has_classes = task.classes and source.labels is not None
    if sided := sided_name([*task.class_names, *task.classes]):
        reason = f"since {sided!r} names a side"
    elif has_classes and (mirrored := mirrored_classes(sides.traits.signatures, np.asarray(source.labels))):
        reason = "since a mirrored {!r} looks like {!r}".format(*(source.label_names[label] for label in mirrored))
    elif mirrored := task._mirrored_classes(source):
        reason = "since a mirrored {!r} lies where {!r} does".format(*(task.class_names[at] for at in mirrored))
    elif _whole_image_labels(task, source) == "numbers" and config.augment != "flip" and not _has_own_frame(task):
        reason = "since a number may depend on the side"
    said = config.augment in ("flip", *CROPS) and (reason or "since no label seems to have a side")
    return _chosen("mirror", "off" if reason else "on", said)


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
    """Returns `tags` or `numbers`, which may depend on any part of an image, or None for classes and boxes."""
    target = source.target
    if target.spatial or target.by_column:
        return None if target.spatial else target.noun
    has_numbers = any(column.dtype.kind == "f" for column in source.targets.values())
    return "numbers" if has_numbers or (source.labels is not None and not task.classes) else None


def _has_own_frame(task: Task) -> bool:
    return overrides(task, "transform") or overrides(task, "preprocess")


def _is_recipes(name: str, task: Task, stored: StoredRun | None) -> bool:
    """Returns whether the setting is neither the user's choice nor what a resumed run has trained with."""
    return name not in task.config.ever_asked and not (stored and getattr(task.config, name) == stored.resolved[name])


def _chosen(name: str, value: Value, reason: object) -> Value:
    """Returns the value, and logs it if there is a reason to give."""
    if reason:
        shown = [f"{number:g}" for number in value] if isinstance(value, tuple) else value
        log.info("Chose --%s=%s, %s.", name, as_text(shown), reason)
    return value
