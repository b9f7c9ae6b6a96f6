"""A run's best and latest checkpoints, and resuming from them."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np

from ..errors import DivergedError, SetupError
from ..keras_private import all_layers
from ..step.replicas import Replicas
from .checkpoints import CheckpointFolder, Saved
from .lock import locked, reserved
from .plan import Progress
from .weight_paths import check_paths, paths_of

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Goal:
    """Says which checkpoint is the best: the one with the lowest validation `metric`, or the highest if `maximise`."""

    metric: str = "loss"
    maximise: bool = False
    scope: str = ""  # Names the validation data: values from another scope do not compare.

    def improves(self, metrics: Mapping[str, Any], best: Mapping[str, Any] | None) -> bool:
        """Returns whether these `metrics` are strictly better than those in `best`. NaN and infinity never are."""
        if self.metric not in metrics:
            raise SetupError(f"`{self.metric}` is not one of the metrics: {', '.join(metrics)}.", topic="best_metric")
        value = metrics[self.metric]
        if not (math.isfinite(value) and math.isfinite(metrics["loss"])):
            return False
        if best is None or not math.isfinite(best.get(self.metric, math.nan)):
            return True
        return bool(value > best[self.metric] if self.maximise else value < best[self.metric])


@dataclass(frozen=True)
class Best:
    """The best checkpoint so far: the `step` that it was saved at, and the `value` of the `metric` that chose it."""

    step: int
    metric: str
    value: float


class Keeper:
    """Saves `replicas` to checkpoints, and loads them again to resume a run.

    `folder/latest` holds the `keep` newest checkpoints, and `folder/best` the one that is best by `goal`. A run can
    resume from either. Call `resume` before making the `TrainStep`; a `Loop` then does the saving. In a cluster every
    worker reads the folder, and only the first writes.

    It refuses to write while another keeper does, or once another has saved there since it was made.
    """

    def __init__(self, folder: Path | str, replicas: Replicas, goal: Goal | None = None, keep: int = 3) -> None:
        self.goal = goal or Goal()
        self._folder, self._replicas = Path(folder), replicas
        self._latest = CheckpointFolder(Path(folder) / "latest", keep)
        self._best = CheckpointFolder(Path(folder) / "best")
        self._known = self._digests()
        self._best_step = 0
        self.best_metrics: dict[str, Any] | None = None
        self._rescored = False  # Whether those are no longer the ones in the best checkpoint's own note.
        self._chosen_by = self.goal.metric  # What made the best checkpoint the best.
        self.metric_changed = False  # Since the checkpoint that was resumed.
        self.memory: Callable[[], dict[str, Any]] = dict  # Gives JSON that each note holds as `memory`, unless empty.
        # Both get the evaluated weights as the checkpoint has them: to give more keys for its note, and to check those.
        self.facts: Callable[[Sequence[Any]], dict[str, Any]] = lambda weights: {}
        self.check: Callable[[Sequence[Any], dict[str, Any]], None] = lambda weights, note: None

    @property
    def best(self) -> Best | None:
        """The best checkpoint, with the metric that chose it: an earlier goal's, until one beats it by this one."""
        if self.best_metrics is None or self._chosen_by not in self.best_metrics:
            return None
        return Best(self._best_step, self._chosen_by, self.best_metrics[self._chosen_by])

    def resume(self, expected: bool = False, earlier_metric: str | None = None) -> dict[str, Any] | None:
        """Loads the newest good checkpoint and returns its note, or None if none was ever finished.

        `expected` says that the caller knows of one, so that even a vanished folder is not taken for a new run.
        `earlier_metric` is the goal's metric so far, for checkpoints that do not hold it.
        """
        earlier_metric = earlier_metric or self.goal.metric
        self._known = self._digests()  # Before reading, so that a save in between is not taken for known.
        best = self._best.newest_good(log.warning)
        if best and best.note["scope"] == self.goal.scope:
            self._best_step, self.best_metrics = best.step, best.note["progress"]["val"]
            self._chosen_by = best.note.get("metric", earlier_metric)
        saved = self._latest.newest_good(log.warning) or best
        step = saved.step if saved else -1
        highest, negated_lowest = self._replicas.hardware.agree([step, -step])
        if highest != -negated_lowest:
            raise SetupError(f"The workers see different checkpoints in {self._latest.path}. They must share it.")
        if saved is None:
            if expected or self._latest.listed_steps() or self._best.listed_steps():
                raise SetupError(
                    f"No checkpoint under {self._latest.path.parent} can be read, and nothing was deleted.",
                    "Restore them from a backup, or start a new run in another folder.",
                    topic="lost_checkpoints",
                )
            return None
        self._load(saved)
        self.check(saved.evaluated_weights, saved.note)
        if saved.note["scope"] != self.goal.scope:
            progress = Progress(**saved.note.get("progress", {}))
            progress.forget_scores()
            saved.note["progress"] = asdict(progress)
        elif self.best_metrics and saved.note.get("best", {}).get("step") == self._best_step:
            self.rescore_best(saved.note["best"]["val"])
        self.metric_changed = bool(self.best) and saved.note.get("metric", earlier_metric) != self.goal.metric
        if self.metric_changed:
            log.warning(
                "The best checkpoint, of step %d, was chosen by %s. It stays until one beats it by %s; the weights of "
                "other past evaluations were not kept.",
                *(self._best_step, self._chosen_by, self.goal.metric),
            )
        return saved.note

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Keeps the folder to this keeper during the block. Raises if it is in use, or if another has saved there."""
        if not self._replicas.hardware.is_chief:
            yield
            return
        with locked(self._folder, self):
            self._refuse_unknown(self._digests())
            yield

    def reserving(self) -> AbstractContextManager[None]:
        """Keeps only other processes out during the block, for a loop that may be left unfinished."""
        return reserved(self._folder) if self._replicas.hardware.is_chief else nullcontext()

    def best_weights(self) -> list[np.ndarray]:
        """Returns the evaluated weights of the best checkpoint, in the order of `model.weights`."""
        if self._replicas.hardware.is_chief:
            self._refuse_unknown(self._best.digests())
        return self._best.read(self._best_step).evaluated_weights

    def rescore_best(self, metrics: dict[str, Any]) -> None:
        """Gives the best checkpoint the scores that it has on the present validation data. Later notes keep them."""
        self._rescored = self._rescored or metrics != self.best_metrics
        self.best_metrics = metrics

    def save_latest(self, note: dict[str, Any]) -> None:
        rescored = {"best": {"step": self._best_step, "val": self.best_metrics}} if self._rescored else {}
        self._save(self._latest, note | rescored)

    def set_aside_after(self, step: int) -> None:
        """Sets aside the checkpoints after `step`, whose weights are finite but gave no good step."""
        self._latest.set_aside_after(step)

    def improves_best(self, metrics: Mapping[str, Any]) -> bool:
        """Returns whether `metrics` beat the best on the disk, which after a kill may be ahead of the resumed step."""
        return self.goal.improves(metrics, self.best_metrics)

    def save_best(self, note: dict[str, Any]) -> None:
        self._save(self._best, note)
        self._best_step, self.best_metrics = self._replicas.step, note["progress"]["val"]
        self._chosen_by, self._rescored = self.goal.metric, False

    def _digests(self) -> set[bytes]:
        return self._latest.digests() | self._best.digests()

    def _refuse_unknown(self, digests: set[bytes]) -> None:
        if not digests <= self._known:
            raise SetupError(
                f"Another trainer has saved in {self._folder} since this one was made. Nothing was changed.",
                "Make a new trainer to go on from its checkpoints, or use another folder.",
            )

    def _save(self, folder: CheckpointFolder, note: dict[str, Any]) -> None:
        replicas = self._replicas
        if not replicas.all_finite():
            raise DivergedError(f"the weights are no longer finite at step {replicas.step}")
        if replicas.hardware.is_chief:
            identity = {
                "scope": self.goal.scope,
                "metric": self.goal.metric,
                "optimizer": replicas.rule.name,
                "weights": paths_of(replicas.network.model),
            }
            memory = {"memory": remembered} if (remembered := self.memory()) else {}
            with self.writing():
                try:
                    folder.save(replicas.step, replicas.first.groups(), note | identity | memory, self.facts)
                finally:
                    self._known = self._digests()

    def _load(self, saved: Saved) -> None:
        replicas, groups = self._replicas, saved.groups
        if not replicas.fits("model", groups["model"]):
            raise SetupError(
                f"The checkpoint of step {saved.step} has other weights than this model.",
                "To train it anew, give another folder.",
                topic="other_weights",
            )
        check_paths(saved, replicas.network.model)
        replicas.assign("model", groups["model"])
        _restore_normalization(replicas.network.model, groups["model"])
        replicas.assign("counters", groups["counters"])
        if replicas.first.ema:
            replicas.assign("ema", saved.evaluated_weights)
        if replicas.first.loss_scale.dynamic and "loss_scale" in groups:
            replicas.assign("loss_scale", groups["loss_scale"])
        slots = groups.get("optimizer", [])
        if saved.note["optimizer"] == replicas.rule.name and replicas.fits("optimizer", slots):
            replicas.assign("optimizer", slots)
        else:
            log.warning("The optimizer or the set of trained weights has changed, so the optimizer starts afresh.")


def _restore_normalization(model: keras.Model, values: list[np.ndarray]) -> None:
    """Gives Normalization layers their saved weights. They compute with constants made from their own."""
    by_weight = dict(zip(map(id, model.weights), values, strict=True))
    for layer in all_layers(model):
        if isinstance(layer, keras.layers.Normalization):
            layer.set_weights([by_weight[id(weight)] for weight in layer.weights])
            layer.finalize_state()
