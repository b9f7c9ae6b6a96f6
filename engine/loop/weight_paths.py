"""Checks by their stored paths that a checkpoint's weights, which are loaded by position, still mean the same."""

import logging
import re
from collections.abc import Sequence

import keras

from ..errors import SetupError
from .checkpoints import Saved

log = logging.getLogger(__name__)

COUNTER = re.compile(r"_\d+(?=/)")  # Keras numbers unnamed layers by how many the process has made so far.


def paths_of(model: keras.Model) -> list[str]:
    return [variable.path for variable in model.weights]


def check_paths(saved: Saved, model: keras.Model) -> None:
    """Refuses layers that have changed places, and warns of new names. A checkpoint without paths passes."""
    stored, built = saved.note.get("weights"), paths_of(model)
    if not stored or len(stored) != len(built):
        return
    bare = [[COUNTER.sub("", path) for path in paths] for paths in (stored, built)]
    shuffled = stored != built and sorted(stored) == sorted(built)
    if shuffled or _changed_places(*bare):
        raise SetupError(
            f"The checkpoint of step {saved.step} has this model's weights in another order: "
            f"{_first_difference(stored, built) if shuffled else _first_difference(*bare)}.",
            "Build the layers in the order that they had.",
        )
    if bare[0] != bare[1]:
        log.warning("Weights are loaded by position, but their names have changed: %s.", _first_difference(*bare))


def _changed_places(stored: Sequence[str], built: Sequence[str]) -> bool:
    """Returns whether some name has left one place and come to another, whatever else was renamed."""
    changes = [(old, new) for old, new in zip(stored, built, strict=True) if old != new]
    return not {old for old, _ in changes}.isdisjoint(new for _, new in changes)


def _first_difference(stored: Sequence[str], built: Sequence[str]) -> str:
    old, new = next(pair for pair in zip(stored, built, strict=True) if pair[0] != pair[1])
    return f"the model has {new} where the checkpoint has {old}"
