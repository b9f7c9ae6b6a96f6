"""Whether a task can feed a model's inputs, and score its outputs."""

from typing import TYPE_CHECKING

import keras

from ..errors import UsageError
from ..models.surgery.graph import tensors_of

if TYPE_CHECKING:
    from .base import Task

BUILT_IN = __name__.rpartition(".")[0] + "."
DOCS = "docs/models.md has an example"


def is_users(task: "Task", hook: str) -> bool:
    """Whether the user's own class defines this method."""
    return not getattr(type(task), hook).__module__.startswith(BUILT_IN)


def check_connections(task: "Task", model: keras.Model) -> None:
    config = task.config
    inputs, outputs = (tensors_of(getattr(model, side, None)) for side in ("input", "output"))
    if len(inputs) > 1 and not is_users(task, "prepare"):
        raise UsageError(
            f"--model={config.model} takes {len(inputs)} inputs ({', '.join(tensor.name for tensor in inputs)}), and "
            f"--task={config.task} gives only the images. Subclass the task, return all inputs from its `prepare`, and "
            f"pass --task=FILE.py:NAME; {DOCS}."
        )
    if len(outputs) > 1 and not (task.auxiliary_heads or is_users(task, "score")):
        raise UsageError(
            f"--model={config.model} gives {len(outputs)} outputs, and --task={config.task} scores one. Return only "
            f"that one, or pass --task=FILE.py:NAME for a task whose `score` takes them all; {DOCS}."
        )
