"""A run's settings are decided in one table, and nowhere else."""

import re
from pathlib import Path

import pytest
from runs import TINY

from tapewright import Config
from tapewright.assembly.job import open_job, prepare_job
from tapewright.assembly.resolve import RULES, draft_task, variant
from tapewright.config import Resolved

APP = Path(__file__).parents[3] / "app"
OPTIONAL = {
    *("model_dir", "recipe", "config", "stop_after", "profile", "init_from", "init_map", "bn_momentum", "class_names"),
    *("data_root", "val_root", "folds", "fold", "masks", "val_masks", "ignore_label", "teacher", "unlabelled"),
}
# A run stores these as they were given. Each reader, stream or optimizer finds what suits it.
LEFT_TO_THEIR_USER = {
    *("data_format", "image_column", "label_column", "box_format", "encoding", "group_pattern"),
    *("cache", "devices", "weight_decay"),
}


def test_nothing_else_decides_a_setting():
    deciding = re.compile(r"with_values\(|Resolved\.of\(|(?<!self)\.config = ")
    files = {file.relative_to(APP).as_posix() for file in APP.rglob("*.py") if deciding.search(file.read_text("utf-8"))}
    assert {file for file in files if not file.startswith("config/")} == {"assembly/resolve.py"}


def test_every_setting_that_is_left_open_has_a_rule():
    left_open = {name for name, default in Config.defaults().items() if default in (None, "auto")}
    assert left_open - {rule.setting for rule in RULES} == OPTIONAL | LEFT_TO_THEIR_USER


def test_a_job_has_nothing_left_open_and_its_request_is_untouched():
    request = Config(**TINY)
    config = open_job(request)[0].config
    assert isinstance(config, Resolved) and request == Config(**TINY)
    still_open = {rule.setting for rule in RULES if getattr(config, rule.setting) in (None, "auto")}
    assert still_open == {"val_fraction", "accum_steps"}  # `val_data` and `part_size` stand for them.
    with pytest.raises(AttributeError):
        config.seed = 1


def test_a_variant_leaves_its_task_alone():
    task = prepare_job(Config(**TINY)).task
    task.learned = 1
    uncached, larger = variant(task, cache="none"), variant(task, image_size=(20, 20))
    assert (uncached.config.cache, uncached.learned, task.config.cache) == ("none", 1, "auto")
    assert (larger.model_input_shape, larger.classes, task.config.size) == ((20, 20, 3), task.classes, (12, 12))


def test_a_recipes_label_smoothing_is_dropped_only_for_numbers():
    smoothing = [
        draft_task(Config(recipe="finetune", task=task)).config.label_smoothing for task in ("regression", "multilabel")
    ]
    assert smoothing == [0, 0.1]
