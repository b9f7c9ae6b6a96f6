"""A run that has been trained, opened for evaluation, prediction or export."""

from dataclasses import dataclass
from typing import Any

import keras

from ..engine import Hardware
from ..engine.checkpoints import Saved
from ..engine.weight_paths import check_paths
from ..errors import UsageError
from ..models.weights.loading import refresh_normalization
from ..run.checkpoints import read_checkpoint
from ..run.folder import RunFolder, StoredRun
from ..tasks import Task, find_task
from .devices import open_devices
from .model import build_network


@dataclass(frozen=True)
class TrainedRun:
    """One checkpoint of a run, with the task and the devices to run it on. Make one with `open`."""

    folder: RunFolder
    stored: StoredRun
    task: Task
    hardware: Hardware
    checkpoint: Saved

    @classmethod
    def open(cls, folder: RunFolder, stored: StoredRun, checkpoint: str | None, **changes: Any) -> "TrainedRun":
        """`changes` replace stored settings. Without any, it runs in float32 on the CPU."""
        plain = {"devices": "cpu", "cluster": "none", "precision": "float32", "xla": "off", "cache": "auto"}
        changes["deterministic"] = False  # It is for gradients, and would make prediction read one file at a time.
        config, hardware = open_devices(stored.config().with_values(**plain | changes))
        task = find_task(config.task)(config, stored.classes, stored.class_names)
        return cls(folder, stored, task, hardware, read_checkpoint(folder, checkpoint))

    def model(self, *, portable: bool = False) -> keras.Model:
        """With the checkpoint's weights: the moving average, if the run kept one."""
        model = build_network(self.task, for_gpu=self.hardware.on_gpu, portable=portable)
        weights = self.checkpoint.evaluated_weights
        if [tuple(variable.shape) for variable in model.weights] != [weight.shape for weight in weights]:
            raise UsageError(f"{self.task.config.model} does not build the model that {self.folder.path} trained.")
        check_paths(self.checkpoint, model)
        model.set_weights(weights)
        refresh_normalization(model)
        return model

    def part_size(self, batch_size: int | None) -> int:
        return max(1, batch_size // self.hardware.replicas) if batch_size else self.stored.resolved["part_size"]
