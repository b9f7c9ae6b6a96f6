"""The rules of `resolve`'s table that follow from the task and the labels. Each returns a setting's value."""

import logging
from collections.abc import Mapping
from typing import Any

from ..config import Config
from ..config.recipes import RECIPES
from ..data.source import Source
from ..data.synthetic import SYNTHETIC
from ..errors import UsageError
from ..run.stored import StoredRun
from ..tasks import Task
from ..tasks.regression import drops_smoothing, require_same_columns
from ..tasks.run_setup import direction_of
from .datasets.job_data import Datasets
from .datasets.reading import display_names, leaves_validation_open

log = logging.getLogger(__name__)

DEFAULT_VAL_FRACTION = 0.1


def check_metric_and_fold(config: Config, kind: type[Task]) -> None:
    if kind.metrics and config.best_metric not in ("loss", *kind.metrics):
        raise UsageError(f"--best_metric={config.best_metric} is not one of loss, {', '.join(kind.metrics)}.")
    if config.folds is None and config.fold is not None:
        raise UsageError(f"--fold={config.fold} needs --folds, the number of folds, such as --folds=5.")
    if config.folds and config.fold not in range(config.folds):
        raise UsageError(
            f"--folds={config.folds} needs a --fold from 0 to {config.folds - 1}. Only `train` takes all folds at once."
        )


def choose_label_smoothing(config: Config, kind: type[Task]) -> float:
    """Returns 0 in place of a recipe's value, for a task to which it means nothing."""
    is_dropped = drops_smoothing(kind) and "label_smoothing" not in config.ever_asked
    return 0.0 if is_dropped else config.label_smoothing


def choose_best_metric(task: Task, stored: StoredRun | None) -> str:
    """Returns the task's --best_metric, or `loss` if nothing says which way that improves. A run keeps its own."""
    metric = task.config.best_metric
    if direction_of(metric, task.directions) or (stored and metric == stored.resolved["best_metric"]):
        return metric
    unknown = f"The task does not say which way {metric} improves"
    remedy = f"Say so in the task: directions = {{{metric!r}: 'max'}}, or 'min'."
    if task.config.ever_asked.get("best_metric"):
        raise UsageError(f"{unknown}. {remedy}")
    log.warning("%s, so the loss picks the best checkpoint. %s", unknown, remedy)
    return "loss"


def choose_val_data(config: Config, source: Source) -> str | None:
    """Returns generated validation data for generated training data, unless other validation is asked for."""
    is_open = leaves_validation_open(config) and not source.val_part
    return SYNTHETIC if config.train_data == SYNTHETIC and is_open else None


def default_val_fraction(config: Config) -> float | None:
    """Returns the usual share to hold out, or None if the settings name other validation."""
    return DEFAULT_VAL_FRACTION if leaves_validation_open(config) else None


def choose_val_fraction(config: Config, source: Source, stored: StoredRun | None) -> float | None:
    """Returns the usual share, unless the data has a validation split of its own. A test split does not count."""
    if config.folds and source.val_part:
        log.info("The folds are cut from the training part alone, so %s can serve as a test set.", source.val_part)
    if source.val_is_test and not stored and leaves_validation_open(config):
        log.info(
            "  %s is the test split, so it chooses nothing: a tenth of the training data validates. After training, "
            "score it with `tapewright evaluate --split=test`.",
            source.val_part,
        )
        return DEFAULT_VAL_FRACTION
    return None if source.val_part else default_val_fraction(config)


def usable_classes(config: Config, source: Source) -> tuple[str, ...]:
    """Returns --classes, or none if they are a recipe's and the data has none of them."""
    from_recipe = config.recipe and "classes" in RECIPES[config.recipe].settings and "classes" not in config.asked
    if not (from_recipe and config.classes) or set(config.classes) & set(source.label_names):
        return config.classes
    log.info("The data has none of the recipe's classes (%s), so all of its own are used.", ",".join(config.classes))
    return ()


def classes_and_names(task: Task, source: Source, stored: StoredRun | None) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Returns the classes as the data spells them, and as people see them. A run keeps its own."""
    config, names = task.config, None
    if stored and config.classes == stored.resolved["classes"]:
        classes, names = stored.classes, None if "class_names" in config.asked else stored.class_names
        require_same_columns(task, source, classes)
    else:
        classes = task.choose_classes(source)
    return classes, names or display_names(config, classes, source.label_names)


def choose_task_options(task: Task, data: Datasets, stored: StoredRun | None) -> Mapping[str, Any]:
    """Returns --task_option with the keys that the task takes from the examples. A run keeps its own."""
    given = task.config.task_option
    is_kept = stored and given == stored.resolved["task_option"]
    return given if is_kept else {**task._options_for(data.train, data.val), **given}
