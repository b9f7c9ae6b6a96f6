"""What the set-up of a run works out from any task. None of it is a hook for users to override."""

from collections.abc import Mapping, Sequence

import keras

from ..data.source import Source
from ..data.transforms.rotation import cornerless_crop
from ..errors import UsageError
from ..metric_names import direction_by_name
from .base import RESIZED_CROPS, Task
from .serving.hooks import has_several_inputs


def direction_of(metric: str, declared: Mapping[str, str]) -> str | None:
    """Returns "min" or "max", as a task has `declared` or as a well-known name tells, and otherwise None."""
    if (direction := declared.get(metric) or direction_by_name(metric)) not in ("min", "max", None):
        raise UsageError(f"The task gives {metric} the direction {direction!r}. Give 'min' or 'max'.")
    return direction


def keeps_own_size(task: Task, source: Source) -> bool:
    """Returns whether training images that are all of one small size keep it, where --image_size is not given."""
    return not (task.framing.whole_images or task.framing.windows or task._turns(source))


def default_eval_crop(task: Task, train: Source) -> float:
    """Returns the centred share that evaluation sees without --eval_crop."""
    if train.labels is None and task._turns(train):
        return cornerless_crop(task.config.size)
    return 0.875 if task.config.augment in RESIZED_CROPS else 1.0


def adopt_model(task: Task, model: keras.Model, networks: Sequence[keras.Model]) -> None:
    """Checks the model that `build_model` gave, and notes its inputs and which of --model's `networks` it holds."""
    task.check_outputs(model)
    own = set(map(id, model.weights))
    shared = (network for network in networks if network is not model and not own.isdisjoint(map(id, network.weights)))
    task._built_on, task._several_inputs = next(shared, None), has_several_inputs(model)
