"""The one table of settings that have no effect beside others, so that none is dropped in silence."""

import logging
import math
from collections.abc import Callable, Collection
from pathlib import Path

from ..config import Config, Resolved
from ..models.catalog import describe, is_user_code
from ..run.folder import RunFolder
from ..tasks import Task
from ..tasks.base import RESIZED_CROPS
from ..tasks.cross_fitting import fits_to_validation
from ..tasks.serving.hooks import resize_mode

log = logging.getLogger(__name__)

Reason = Callable[[Resolved], str | None]
"""Returns why a setting has no effect in a resolved config, or None if it has one."""


def _only_with(other: str, *values: str) -> Reason:
    def reason(config: Resolved) -> str | None:
        value = getattr(config, other)
        is_used = str(value).lower() in map(str.lower, values)
        return None if is_used else f"with --{other}={value}; it is for {', '.join(values)}"

    return reason


def _momentum(config: Resolved) -> str | None:
    if "momentum" in config.optimizer_option:
        return "beside --optimizer_option=momentum"
    if config.optimizer_option.get("inner") == "SGDW":
        return None
    return _only_with("optimizer", "momentum", "nesterov", "muon", "addons.SGDW")(config)


def _learning_rate(config: Resolved) -> str | None:
    first = config.lr_values[0] if config.lr_schedule == "piecewise" and config.lr_values else config.learning_rate
    return None if math.isclose(config.learning_rate, first) else f"beside --lr_values, which begin at {first:g}"


def _init_map(config: Resolved) -> str | None:
    path = Path(config.init_from or "")  # Judged by its name: when a run resumes, the weights may be gone.
    is_other = path.suffix in (".safetensors", ".keras", ".h5") or RunFolder(path).history_file.exists()
    by_name = path.is_absolute() and not is_other
    return None if by_name else "unless --init_from names a TensorFlow 1 checkpoint"


def _stochastic_depth(config: Resolved) -> str | None:
    architecture = describe(config.model, config.model_option).architecture
    has_effect = architecture and architecture.HAS_BRANCHES
    return None if has_effect else f"with --model={config.model}; it is for ViTs, ConvNeXts, resnet18 and resnet50"


def _alternate_mirror(config: Resolved) -> str | None:
    return _only_with("mirror", "on")(config) or _only_with("augment", "flip", "crop", *RESIZED_CROPS)(config)


def _needs_validation(config: Resolved) -> str | None:
    return "without validation data" if config.val_fraction == 0 and not config.val_data else None


UNUSED: dict[str, Reason] = {
    **dict.fromkeys(("decay_for", "end_learning_rate"), _only_with("lr_schedule", "polynomial", "cosine")),
    "lr_power": _only_with("lr_schedule", "polynomial"),
    **dict.fromkeys(("decay_every", "decay_rate", "staircase"), _only_with("lr_schedule", "exponential")),
    **dict.fromkeys(("lr_boundaries", "lr_values"), _only_with("lr_schedule", "piecewise")),
    "learning_rate": _learning_rate,
    "momentum": _momentum,
    "init_map": _init_map,
    **dict.fromkeys(("teacher_weight", "temperature"), lambda config: None if config.teacher else "without --teacher"),
    "stochastic_depth": _stochastic_depth,
    "alternate_mirror": _alternate_mirror,
    "max_shift": _only_with("augment", "crop"),
    "min_crop_area": _only_with("augment", *RESIZED_CROPS),
    "canvas": _only_with("augment", *RESIZED_CROPS),
    "max_bad_fraction": _only_with("on_bad_example", "skip"),
    "split_seed": lambda config: None if config.holds_out else "when no validation data is held out",
    "val_root": lambda config: "when validation data is held out" if config.holds_out else _needs_validation(config),
    "val_masks": lambda config: "when validation data is held out" if config.holds_out else _needs_validation(config),
    "group_column": lambda config: None if config.group_column == "none" else _needs_validation(config),
    "group_pattern": lambda config: None if config.group_pattern == "none" else _needs_validation(config),
    "best_metric": _needs_validation,
    "eval_every": _needs_validation,
}
FOR_BATCH_NORM = ("freeze_bn", "bn_momentum", "bn_momentum_per")
FOR_MASKS = ("masks", "val_masks", "ignore_label")
FOR_IMAGE_STREAMS = ("cache", "augment_on")
FOR_FORMATS = {
    "image_column": ("list", "csv", "aflw", "tfrecord", "npz"),
    "label_column": ("list", "csv", "tfrecord", "npz"),
    "box_format": ("csv", "aflw", "coco", "yolo"),
}


def warn_of_unused(task: Task, has_batch_norm: bool, formats: Collection[str] = ()) -> None:
    """Warns of each setting that the user gave and that has no effect. `formats` are those of the data.

    A config file may list every setting, so there only what differs from usual counts.
    """
    config, formats = task.config, [name for joined in formats for name in joined.split(" + ")]
    usual = Config(recipe=config.recipe, train_data=config.train_data)
    for name, value in config.asked.items():
        if value is None or (name not in config.given and value == getattr(usual, name, value)):
            continue
        if name in task.unused_settings or (name == "resize" and value not in ("auto", resize_mode(task))):
            option = f"; it has --task_option={name}=VALUE" if hasattr(task.options, name) else ""
            reason: str | None = f"with --task={config.task}{option}"
        elif name in FOR_MASKS and task.wanted() != "masks":
            reason = f"with --task={config.task}; it is for segmentation"
        elif name == "max_shift" and task.wanted() in ("boxes", "masks"):
            reason = f"with --task={config.task}, which crops in its own way"
        elif name == "fit_folds" and not fits_to_validation(task):
            reason = f"with --task={config.task}, which fits nothing to the validation data"
        elif name in FOR_BATCH_NORM or (name == "norm_size" and not is_user_code(config.model)):
            reason = None if has_batch_norm else "on a model without batch norm"
        elif name in FOR_IMAGE_STREAMS and config.cache_features == "on":
            reason = "while a frozen backbone's features are cached; see --cache_features"
        elif name in FOR_FORMATS and formats and set(formats).isdisjoint(FOR_FORMATS[name]):
            reason = f"on data read as {' and '.join(dict.fromkeys(formats))}; it is for {', '.join(FOR_FORMATS[name])}"
        else:
            reason = UNUSED[name](config) if name in UNUSED else None
        if reason:
            log.warning("--%s has no effect %s.", name, reason)
