"""Checks a `Trainer`'s arguments, so that a wrong one gets a message at once."""

import numbers
import os
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from ..devices.determinism import is_deterministic
from ..devices.hardware import Hardware, open_hardware
from ..errors import SetupError, described
from ..loop.keeper import Goal
from ..loop.profiler import StepRange
from ..objective import Objective
from ..optimizers.schedules import as_rate
from .keras_hooks import refuse_compiled, refuse_hooks
from .supervised import Supervised


class Options:
    """The checked arguments that say how a step is made."""

    def __init__(
        self, hardware: Hardware, rate: Any, accum_steps: Any, batch_size: Any, seed: Any, xla: Any, norm_size: Any
    ) -> None:
        self.rate = None if rate is None else as_rate(rate)
        self.accum_steps = whole_number("accum_steps", accum_steps)
        self.batch_size = None if batch_size is None else whole_number("batch_size", batch_size)
        self.seed = whole_number("seed", seed, least=0)
        self.norm_size = norm_size if norm_size == "auto" else whole_number("norm_size", norm_size)
        if not isinstance(xla, bool | str) or xla not in (True, False, "on", "off", "auto"):
            raise SetupError(f"`xla` is {described(xla)}.", "Give True, False or 'auto'.")
        # XLA has no deterministic gradient of max pooling on a GPU.
        self.xla = hardware.on_gpu and not is_deterministic() if xla == "auto" else xla in (True, "on")


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value < least or float(value) % 1 != 0:
        raise SetupError(f"`{name}` is {described(value)}.", f"Give a whole number, at least {least}.")
    return int(value)  # type: ignore[call-overload]


def check_model(model: Any) -> None:
    if not isinstance(model, keras.Model):
        raise SetupError(f"The model is {described(model)}.", "Give a keras.Model, made with `import keras` (Keras 3).")
    if tf.distribute.has_strategy():
        remedy = "Leave `strategy.scope()` out, and give `devices`."
        raise SetupError("The Trainer makes a strategy of its own.", remedy)
    refuse_hooks(model)


def objective_of(model: keras.Model, loss: Any, metrics: Any) -> Objective:
    if not isinstance(loss, Objective):
        refuse_compiled(model, loss)
        return Supervised(model, loss, metrics)
    if type(loss).score is Objective.score:
        remedy = "Write score(self, outputs, targets), to give Terms."
        raise SetupError(f"{type(loss).__name__} has no `score`.", remedy)
    if metrics:
        raise SetupError("An Objective has its own metrics.", "Return them from its `score`, in Terms(metrics=...).")
    return loss


def hardware_of(devices: Any) -> Hardware:
    if not isinstance(devices, str | Hardware):
        raise SetupError(f"`devices` is {described(devices)}.", "Give 'auto', 'gpu', 'gpu:0,1', 'cpu' or 'cpu:2'.")
    return open_hardware(devices) if isinstance(devices, str) else devices


def folder_of(model_dir: Any) -> Path | None:
    """Makes the folder and returns it, so that one that cannot be written is not found out after the training."""
    if model_dir is None:
        return None
    if not isinstance(model_dir, str | os.PathLike) or not str(model_dir) or "://" in str(model_dir):
        raise SetupError(f"`model_dir` is {described(model_dir)}.", "Give the path of a local folder.")
    folder = Path(model_dir).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SetupError(f"`model_dir` {folder} cannot be made a folder: {error.strerror}.", "Give another.") from None
    if not os.access(folder, os.W_OK):
        raise SetupError(f"`model_dir` {folder} cannot be written.", "Give another.")
    return folder


def goal_of(goal: Any, objective: Objective) -> Goal:
    if not isinstance(goal, Goal | None):
        raise SetupError(f"`goal` is {described(goal)}.", "Give a Goal, such as Goal('accuracy', maximise=True).")
    goal = goal or Goal()
    if isinstance(objective, Supervised) and goal.metric not in objective.metric_names:
        raise SetupError(f"The goal's metric, {goal.metric!r}, is not computed.", "Add it to `metrics`.")
    return goal


def profile_of(profile: Any, steps: int, folder: Path | None) -> StepRange | None:
    if profile is None:
        return None
    if not isinstance(profile, list | tuple) or len(profile) != 2:
        raise SetupError(f"`profile` is {described(profile)}.", "Give the first and the last step, as (20, 30).")
    first = whole_number("profile[0]", profile[0])
    if first > steps:
        raise SetupError(f"`profile` begins after the last step, {steps}.", "Steps count from the start of the run.")
    if folder is None:
        raise SetupError("There is nowhere to write the trace.", "Give the Trainer a `model_dir`.")
    return first, whole_number("profile[1]", profile[1], first)
