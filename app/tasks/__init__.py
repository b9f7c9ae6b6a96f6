"""The table of tasks. A task picks transforms from `data`, and heads, losses and scorers from `models`."""

from ..config.hints import did_you_mean
from ..data.source import Source
from ..errors import UsageError
from ..models.user.importer import allow, load_symbol
from .base import Task
from .boxes.anchored import Detection
from .boxes.dense import DenseDetection
from .calibration import Calibration
from .classification import Classification
from .multilabel import Multilabel
from .orientation import Orientation
from .presentation import Marks, Overlay, Prediction
from .regression import Regression
from .segmentation.task import Segmentation
from .serving.hooks import Framing

__all__ = [
    "Calibration",
    "Classification",
    "DenseDetection",
    "Detection",
    "Framing",
    "Marks",
    "Multilabel",
    "Orientation",
    "Overlay",
    "Prediction",
    "Regression",
    "Segmentation",
    "Task",
    "find_task",
]

TASKS: dict[str, type[Task]] = {
    "classification": Classification,
    "multilabel": Multilabel,
    "regression": Regression,
    "detection": Detection,
    "dense_detection": DenseDetection,
    "segmentation": Segmentation,
    "calibration": Calibration,
    "orientation": Orientation,
}
TASK_FOR_TARGET = {  # A row for each kind of target.
    "images": "orientation",
    "labels": "classification",
    "tags": "multilabel",
    "values": "regression",
    "boxes": "detection",
    "masks": "segmentation",
}
# What serves most data better than the task that `task_for` gives.
BETTER_RECIPES = {"detection": "detect", "segmentation": "segment"}


def description_of(kind: type[Task]) -> str:
    """Returns the first line of a task's docstring, for `tapewright list`."""
    return (kind.__doc__ or "").partition("\n")[0].removesuffix(".")


def task_for(source: Source) -> str:
    """Returns the task that data is checked for, when the user names none."""
    return TASK_FOR_TARGET[source.target.kind]


def find_task(name: str) -> type[Task]:
    """Returns the class that --task names: a built-in one, or FILE.py:NAME, whose file it runs."""
    if name in TASKS:
        return TASKS[name]
    if ":" not in name:
        hint = did_you_mean(name, list(TASKS))
        raise UsageError(f"--task={name} is not one of {', '.join(TASKS)} or FILE.py:NAME.{hint}")
    task = load_symbol(name)
    if not (isinstance(task, type) and issubclass(task, Task)):
        raise UsageError(f"--task={name} must name a subclass of tapewright.tasks.Task.")
    allow(task.default_model)
    return task
