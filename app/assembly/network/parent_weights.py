"""The weights of another run, with its head and its task's memory fitted to this run's classes by name."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import keras
import numpy as np

from ...config import Resolved
from ...data.labels import label_matcher, some
from ...engine.loop.weight_paths import check_paths
from ...models import pretrained
from ...models.catalog import describe
from ...models.weights.head_rows import with_head_rows
from ...models.weights.loading import load_arrays
from ...run.checkpoints import read_checkpoint
from ...run.folder import RunFolder
from ...run.stored import StoredRun
from ...tasks import find_task


def weights_of_run(
    folder: RunFolder, config: Resolved, names: Sequence[str], build: Callable[[Sequence[str]], keras.Model]
) -> pretrained.Pretrained:
    """Returns the run's best weights for a model of these classes. `build` makes that model for any others."""
    stored, saved = folder.require(), read_checkpoint(folder, None)
    origin, rows = f"step {saved.step} of {folder.path}", _rows(stored, names)
    ours = describe(config.model, config.model_option).architecture
    theirs = ours and describe(stored.resolved["model"], stored.resolved.get("model_option")).architecture
    notes = pretrained.check_architecture(ours, theirs, origin) if ours and theirs else []
    is_same, knows_any = rows.tolist() == list(range(len(stored.classes))), bool((rows >= 0).any())

    def load(model: keras.Model) -> list[str]:
        check_paths(saved, model)
        arrays, is_backbone = saved.evaluated_weights, bool(getattr(model, "unused_weight_ids", ()))
        if knows_any and not (is_same or is_backbone) and len(arrays) == len(model.weights):
            rivals = find_task(config.task).target_kind in ("labels", "masks")
            larger = partial(build, [*names, "one more"])
            if moved := with_head_rows(model, arrays, rows, len(stored.classes), larger, rivals=rivals):
                return load_arrays(model, moved, origin) + _head_notes(stored, names, rows) + notes
        return load_arrays(model, arrays, origin, "" if is_same else "that run has other classes") + notes

    memory = saved.note.get("memory") if is_same or knows_any else None
    memory = memory if is_same or not memory else _moved(memory, rows, len(stored.classes))
    return pretrained.Pretrained(stored.resolved["normalize"], load, memory, stored.resolved["interpolation"])


def completed(memory: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """Returns another run's memory, with what this run's task has for the classes that are new."""
    whole = {}
    for key, value in memory.items():
        if not (isinstance(value, list) and None in value):
            whole[key] = value
        elif len(own.get(key) or ()) == len(value):
            whole[key] = [ours if theirs is None else theirs for theirs, ours in zip(value, own[key], strict=True)]
    return whole


def _rows(stored: StoredRun, names: Sequence[str]) -> np.ndarray:
    """Returns each name's place among the run's names, or among its labels if more are there, or -1."""
    found = [
        np.array(list(map(label_matcher(theirs), names)), np.int64) for theirs in (stored.class_names, stored.classes)
    ]
    return max(found, key=lambda rows: np.count_nonzero(rows >= 0))


def _moved(memory: Mapping[str, Any], rows: np.ndarray, classes: int) -> dict[str, Any]:
    """Returns the memory with each list that has an entry a class in the new order, and None for a new class."""
    by_class = {key: value for key, value in memory.items() if isinstance(value, list) and len(value) == classes}
    return {**memory, **{key: [[*value, None][row] for row in rows] for key, value in by_class.items()}}


def _head_notes(stored: StoredRun, names: Sequence[str], rows: np.ndarray) -> list[str]:
    new = [name for name, row in zip(names, rows, strict=True) if row < 0]
    dropped = [stored.class_names[row] for row in np.setdiff1d(np.arange(len(stored.classes)), rows)]
    note = f"The head keeps its trained rows for {len(names) - len(new):,} of the {len(names):,} classes."
    note += f" New: {some(new)}." if new else ""
    return [note + (f" Not in this data, and so dropped: {some(dropped)}." if dropped else "")]
