"""A run that has been trained, opened for evaluation, prediction or export."""

import logging
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras

from ..engine.devices.hardware import Hardware
from ..engine.loop.checkpoints import Saved
from ..engine.loop.weight_paths import check_paths
from ..errors import UsageError
from ..models.catalog import is_user_code
from ..models.families.positions import fit_positions
from ..models.surgery.graph import all_layers
from ..models.weights.loading import refresh_normalization
from ..run.checkpoints import read_checkpoint
from ..run.folder import RunFolder
from ..run.stored import StoredRun
from ..tasks import Task, find_task
from ..tasks.serving import views
from .network.model import build_network
from .network_check import NetworkCheck
from .resolve import reopen, variant

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainedRun:
    """One checkpoint of a run, with the task and the devices to run it on. Make one with `open`."""

    folder: RunFolder
    stored: StoredRun
    task: Task
    hardware: Hardware
    checkpoint: Saved
    tta: str = "none"

    @classmethod
    def open(
        cls,
        folder: RunFolder,
        stored: StoredRun,
        checkpoint: str | None,
        *,
        tta: str = "none",
        image_size: tuple[int, int] | None = None,
        **changes: Any,
    ) -> "TrainedRun":
        """Opens a checkpoint, with `changes` in place of stored settings. By default it runs in float32 on the CPU."""
        plain = {"devices": "cpu", "cluster": "none", "precision": "float32", "xla": "off", "cache": "auto"}
        changes.setdefault("deterministic", False)  # It is for gradients, and makes prediction read files in turn.
        changes["image_size"] = image_size or stored.resolved["image_size"]
        config, hardware = reopen(stored, **plain | changes)
        task = find_task(config.task)(config, stored.classes, stored.class_names)
        if config.image_size != stored.resolved["image_size"]:
            _check_other_size(task)
        views.check_views(task, tta)
        saved = read_checkpoint(folder, checkpoint)
        task.restore_memory(saved.note.get("memory", {}))
        return cls(folder, stored, task, hardware, saved, tta)

    def model(self, *, portable: bool = False) -> keras.Model:
        """Returns what evaluation, prediction and export run: `single_view_model`, with any --tta around it."""
        return self.with_views(self.single_view_model(portable=portable))

    def with_views(self, model: keras.Model) -> keras.Model:
        return views.with_views(model, self.task, self.task.model_input_shape, self.tta)

    def single_view_model(self, *, portable: bool = False) -> keras.Model:
        """Returns the model at --image_size, with the checkpoint's weights: their moving average, if there is one."""
        build = partial(build_network, for_gpu=self.hardware.on_gpu, portable=portable)
        task, trained_size = self.task, self.stored.resolved["image_size"]
        if resized := task.config.image_size != trained_size:
            task = variant(task, image_size=trained_size)
        model = build(task)
        weights = self.checkpoint.evaluated_weights
        if [tuple(variable.shape) for variable in model.weights] != [weight.shape for weight in weights]:
            raise UsageError(f"{self.task.config.model} does not build the model that {self.folder.path} trained.")
        check_paths(self.checkpoint, model)
        model.set_weights(weights)
        refresh_normalization(model)
        remedy = "give --model a copy of the code as it was" if is_user_code(task.config.model) else "train anew"
        NetworkCheck(task, model).verify(weights, self.checkpoint.note, remedy)
        if resized:
            model = at_other_size(model, build(self.task), trained_size, self.task.config.size)
        return model

    def part_size(self, batch_size: int | None) -> int:
        return max(1, batch_size // self.hardware.replicas) if batch_size else self.stored.resolved["part_size"]


def _check_other_size(task: Task) -> None:
    config = task.config
    if task.framing.native_size:
        raise UsageError(
            f"--task={config.task} takes each image at its own size, so --image_size has no effect after training. "
            "Leave it out, and resize the images if you want another scale."
        )
    if 0 < config.shrink_to < min(config.size):
        log.warning("The run shrinks images to a short side of %d, so a larger size adds no detail.", config.shrink_to)


def at_other_size(trained: keras.Model, model: keras.Model, old: tuple[int, int], new: tuple[int, int]) -> keras.Model:
    """Gives `model`, which was built for the `new` size, the weights of `trained`. A ViT's positions are resized."""
    weights = fit_positions(model, trained.get_weights())
    shapes = [tuple(variable.shape) for variable in model.weights]
    # A flattened grid of 4×6 has as many values as one of 6×4, but they lie elsewhere.
    if shapes != [weight.shape for weight in weights] or _flattened_grids(trained) != _flattened_grids(model):
        raise UsageError(
            f"This model's weights depend on the size of its images, so those trained at {old[0]}×{old[1]} do not fit "
            f"{new[0]}×{new[1]}. Leave out --image_size."
        )
    model.set_weights(weights)
    refresh_normalization(model)
    return model


def _flattened_grids(model: keras.Model) -> list[tuple[int, ...]]:
    layers = (layer for layer in all_layers(model) if isinstance(layer, keras.layers.Flatten))
    return [tuple((layer.get_build_config() or {}).get("input_shape", ()))[1:] for layer in layers]
