"""The run that --init_from names, and the settings that a new run takes over from it."""

import logging
import os
from pathlib import Path
from typing import Any

from ...config import Config
from ...config.fields import as_flags
from ...config.files import ADOPTED, OF_THE_FRAME, OF_THE_PIXELS
from ...config.recipes import RECIPES
from ...errors import UsageError
from ...models import pretrained
from ...models.families import hub
from ...run.folder import RunFolder
from ...run.stored import StoredRun
from ...run.study import read_study
from ...tasks import find_task

log = logging.getLogger(__name__)

CHOSEN_WITH = {"eval_crop": "resize", "shrink_to": "image_size"}  # If the user gives the second, the first is open.
OPTIONS = {"model_option": "model", "task_option": "task"}  # With the setting that each belongs to.
FOLLOW_THE_DATA = ("max_boxes",)  # Options that the new data decides again.


def run_at(init_from: str) -> RunFolder | None:
    """Returns the run that --init_from names, or None for other weights. A TensorFlow 1 checkpoint goes first."""
    path = Path(init_from)
    if not (path.is_absolute() and path.is_dir()) or pretrained.tf1_checkpoint(init_from):
        return None
    folder = RunFolder(path)
    if (path / hub.WEIGHTS).exists() and not folder.checkpoints.exists():
        raise UsageError(
            f"--init_from={path} is a folder of timm's or transformers', not a run. Give its weights, "
            f"--init_from={path / hub.WEIGHTS}, with a --model of that architecture."
        )
    if not (folder.config_file.exists() or read_study(path)):
        raise UsageError(
            f"--init_from={path} holds no run (it has no config.json) and no TensorFlow 1 checkpoint (it has no .index "
            "file). Give the folder that has one of those, or a weights file."
        )
    return folder


def adopted_settings(config: Config, stored: StoredRun | None = None, *, quietly: bool = False) -> dict[str, Any]:
    """Returns the task, the model and the preprocessing of --init_from's run, where the user gives no others.

    They outrank a recipe's, but for its task. A resumed run has its own, so that run may be gone.
    """
    if stored:
        return _of_its_own(config, stored) if os.path.isabs(config.init_from or "") else {}
    if not (config.init_from and (folder := run_at(config.init_from))):
        return {}
    adopted = _of_parent(config, folder.require())
    if (news := {name: value for name, value in adopted.items() if value != getattr(config, name)}) and not quietly:
        log.info("From %s: %s", folder.path, " ".join(as_flags(news)))
    # The rules fit a recipe's size and crop to the data, and leave alone those that were asked for.
    as_asked = {name: adopted[name] for name in ("image_size", "eval_crop") if name in adopted}
    return adopted | {"ever_asked": config.ever_asked | as_asked}


def _of_its_own(config: Config, stored: StoredRun) -> dict[str, Any]:
    unasked = [name for name in ADOPTED if config.ever_asked.get(name) is None]
    kept = {name: stored.resolved[name] for name in unasked if getattr(config, name) == stored.settings[name]}
    for name, owner in OPTIONS.items():
        is_same = kept.get(owner, getattr(config, owner)) == stored.resolved[owner]
        own = kept.pop(name, getattr(config, name))
        kept |= {name: {**stored.resolved[name], **own}} if is_same else {}
    return kept


def _of_parent(config: Config, parent: StoredRun) -> dict[str, Any]:
    asked = {name: value for name, value in config.ever_asked.items() if value is not None}
    theirs = parent.resolved
    recipe = RECIPES[config.recipe].settings if config.recipe else {}
    names = ["model", *OF_THE_PIXELS]
    if config.task == theirs["task"] or not ("task" in asked or "task" in recipe):
        names += ["task", *(name for name in OF_THE_FRAME if CHOSEN_WITH.get(name) not in asked)]
    elif "image_size" not in recipe and find_task(config.task).target_kind not in ("boxes", "masks"):
        names += ["image_size"]
    adopted = {name: theirs[name] for name in names if name not in asked and theirs[name] not in (None, "auto")}
    for name, owner in OPTIONS.items():
        if adopted.get(owner, getattr(config, owner)) == theirs[owner]:
            given = parent.asked.get(name, {})
            own = {key: value for key, value in theirs[name].items() if key in given or key not in FOLLOW_THE_DATA}
            of_recipe = getattr(config, name) if getattr(config, owner) == theirs[owner] else {}
            adopted[name] = {**of_recipe, **own, **asked.get(name, {})}
    return adopted
