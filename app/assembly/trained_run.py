"""A run that has been trained, opened for evaluation, prediction or export."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import keras

from ..engine import Hardware
from ..engine.loop.checkpoints import Saved
from ..engine.loop.weight_paths import check_paths
from ..errors import UsageError
from ..models.catalog import is_user_code
from ..models.weights.loading import refresh_normalization
from ..run.checkpoints import read_checkpoint
from ..run.folder import RunFolder, StoredRun
from ..tasks import Task, find_task
from .network.devices import open_devices
from .network.model import build_network
from .network.network_check import NetworkCheck
from .network.resizing import at_other_size, check_other_size
from .network.views import check_flip, with_mirrored_view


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
        """`changes` replace stored settings. Without any, it runs in float32 on the CPU."""
        plain = {"devices": "cpu", "cluster": "none", "precision": "float32", "xla": "off", "cache": "auto"}
        changes["deterministic"] = False  # It is for gradients, and would make prediction read one file at a time.
        changes["image_size"] = image_size or stored.resolved["image_size"]
        config, hardware = open_devices(stored.config().with_values(**plain | changes, ever_asked=stored.asked))
        task = find_task(config.task)(config, stored.classes, stored.class_names)
        if config.image_size != stored.resolved["image_size"]:
            check_other_size(task)
        if tta == "flip":
            check_flip(task)
        saved = read_checkpoint(folder, checkpoint)
        task.restore_memory(saved.note.get("memory", {}))
        return cls(folder, stored, task, hardware, saved, tta)

    def model(self, *, portable: bool = False) -> keras.Model:
        """What evaluation, prediction and export run: `single_view_model`, with any --tta around it."""
        return self.with_views(self.single_view_model(portable=portable))

    def with_views(self, model: keras.Model) -> keras.Model:
        return with_mirrored_view(model, self.task) if self.tta == "flip" else model

    def single_view_model(self, *, portable: bool = False) -> keras.Model:
        """At --image_size, with the checkpoint's weights: the moving average, if the run kept one."""
        build = partial(build_network, for_gpu=self.hardware.on_gpu, portable=portable)
        task, trained_size = self.task, self.stored.resolved["image_size"]
        if resized := task.config.image_size != trained_size:
            task = type(task)(task.config.with_values(image_size=trained_size), task.classes, task.class_names)
        model = build(task)
        weights = self.checkpoint.evaluated_weights
        if [tuple(variable.shape) for variable in model.weights] != [weight.shape for weight in weights]:
            raise UsageError(f"{self.task.config.model} does not build the model that {self.folder.path} trained.")
        check_paths(self.checkpoint, model)
        model.set_weights(weights)
        refresh_normalization(model)
        remedy = "give --model a copy of the code as it was" if is_user_code(task.config.model or "") else "train anew"
        NetworkCheck(task, model).verify(weights, self.checkpoint.note, remedy)
        if resized:
            model = at_other_size(model, build(self.task), trained_size, self.task.config.size)
        return model

    def part_size(self, batch_size: int | None) -> int:
        return max(1, batch_size // self.hardware.replicas) if batch_size else self.stored.resolved["part_size"]
