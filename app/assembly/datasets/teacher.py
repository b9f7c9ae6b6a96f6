"""The run that --teacher names: which settings it hands on, whether it suits the student, and which weights it has."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ...config import Config, Resolved
from ...config.fields import as_flags
from ...data.fingerprint import digest
from ...data.labels import label_matcher, some
from ...engine.loop.checkpoints import Saved
from ...errors import UsageError
from ...run.checkpoints import read_checkpoint
from ...run.folder import RunFolder
from ...run.stored import StoredRun
from ...tasks import Task, find_task
from ...tasks.teaching import Teachable, is_teachable
from .reading import leaves_validation_open

log = logging.getLogger(__name__)

AnyConfig = TypeVar("AnyConfig", bound=Config)
OF_THE_DATA = (
    *("train_data", "data_root", "data_format", "image_column", "label_column", "encoding", "classes", "class_names"),
    *("group_column", "group_pattern", "split_seed", "on_bad_example", "max_bad_fraction", "alpha", "pixel_range"),
)
OF_THE_VALIDATION = ("val_data", "val_root", "val_fraction", "folds", "fold")
IN_THE_DIGEST = (  # What decides the teacher's pixels. Students have stored the digest, so this list must not change.
    *("image_size", "eval_crop", "normalize", "shrink_to", "resize", "antialias", "interpolation", "alpha"),
    *("pixel_range", "channels"),
)
KINDS = "classes, tags and numbers"


@dataclass(frozen=True)
class Teacher:
    """A teacher's best checkpoint, with its own task. Its model is not built until an answer is needed."""

    folder: RunFolder
    stored: StoredRun
    checkpoint: Saved
    task: Teachable
    columns: np.ndarray  # The place of each of the student's classes among its own.

    @classmethod
    def open(cls, student: Task) -> "Teacher":
        """Opens the student's teacher, or raises if it does not suit."""
        folder, stored = _run_of(student.config)
        name, kind = f"--teacher={folder.path}", find_task(stored.resolved["task"])
        if not (isinstance(student, Teachable) and is_teachable(type(student))):
            raise UsageError(f"--task={student.config.task} cannot learn from a teacher, which is for {KINDS}.")
        if kind.target_kind != student.target_kind:
            raise UsageError(
                f"{name} has learned --task={stored.resolved['task']}, so it cannot teach "
                f"--task={student.config.task}. Leave out --task, or give another teacher."
            )
        exact = {"precision": "float32", "xla": "off"}  # So that it answers alike on any device.
        config = Resolved.as_stored(stored.resolved | exact, stored.asked)
        task, checkpoint = kind(config, stored.classes, stored.class_names), read_checkpoint(folder, None)
        assert isinstance(task, Teachable)
        task.restore_memory(checkpoint.note.get("memory", {}))
        columns = _columns(student, task, name)
        student.check_teacher(task, name)
        return cls(folder, stored, checkpoint, task, columns)

    def digest(self) -> str:
        """Returns a name for all that its answers depend on. Moving or copying the run does not change it."""
        settings = [self.stored.resolved[name] for name in IN_THE_DIGEST]
        return digest(*self.checkpoint.evaluated_weights, self.task.to_remember(), *settings, self.columns)


def following_teacher(config: AnyConfig) -> AnyConfig:
    """Returns a new run's settings, in which the teacher's fill what the user has left open about the task and data.

    With the teacher's split, the student is scored on images that neither has trained on.
    """
    if not config.teacher:
        if config.unlabelled or config.recipe == "distil":
            flag = "--unlabelled" if config.unlabelled else "--recipe=distil"
            raise UsageError(f"{flag} needs --teacher=RUN. Train one on the labelled images, as --recipe=probe does.")
        return config
    _, stored = _run_of(config)
    asked, theirs = config.ever_asked, stored.resolved
    offered: dict[str, Any] = {name: stored.asked[name] for name in ("mirror", "task_option") if name in stored.asked}
    if "task" not in asked and config.task != theirs["task"] and config.task == Config.defaults()["task"]:
        offered["task"] = theirs["task"]
    elif config.task != theirs["task"]:
        offered.pop("task_option", None)
    if not stored.train_steps:  # Its data may be for scoring only.
        if "train_data" not in asked:
            raise UsageError(f"--teacher={config.teacher} has not trained on any data. Give --train_data.")
    elif asked.get("train_data", theirs["train_data"]) == theirs["train_data"]:
        names = (*OF_THE_DATA, *(OF_THE_VALIDATION if leaves_validation_open(config) else ()))
        offered |= {"train_data": theirs["train_data"]} | {n: stored.asked[n] for n in names if n in stored.asked}
    taken = {name: value for name, value in offered.items() if name not in asked and value is not None}
    if taken:
        log.info("As the teacher had it: %s", " ".join(as_flags(taken)))
    return config.also_asking(taken)


def _run_of(config: Config) -> tuple[RunFolder, StoredRun]:
    folder = RunFolder(Path(config.teacher or ""))
    if not (stored := folder.stored()):
        raise UsageError(f"--teacher={folder.path} holds no run. Give the folder that `train` wrote.")
    if config.model_dir and os.path.realpath(folder.path) == os.path.realpath(config.model_dir):
        raise UsageError(f"--teacher={folder.path} is this run's own folder. Give the student another --model_dir.")
    stored.require_worked_out(folder.config_file)
    if not is_teachable(find_task(stored.resolved["task"])):
        raise UsageError(f"--teacher={folder.path} has --task={stored.resolved['task']}. A teacher is for {KINDS}.")
    return folder, stored


def _columns(student: Task, teacher: Task, name: str) -> np.ndarray:
    """Matches the classes as the data spells them, or else as people see them. Raises if the teacher lacks any."""
    by_label, by_name = label_matcher(teacher.classes), label_matcher(teacher.class_names)
    ways = [(by_name, student.class_names), (by_label, student.classes)]
    if teacher.classes != teacher.class_names and student.classes != student.class_names:
        del ways[1]  # Both have names, and two data sets may number them differently.
    columns = max((np.array(list(map(place_of, names))) for place_of, names in ways), key=lambda at: (at >= 0).sum())
    if unknown := [own for own, column in zip(student.class_names, columns, strict=True) if column < 0]:
        raise UsageError(
            f"{name} does not know {some(unknown)}; it has {some(teacher.class_names)}. Train a teacher on this data, "
            "or choose those that it knows with --classes."
        )
    if others := [own for at, own in enumerate(teacher.class_names) if at not in columns]:
        log.info("The teacher also knows %s, which the student does not learn.", some(others))
    return columns
