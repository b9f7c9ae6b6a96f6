"""The commands as functions. Each takes settings as an object, a mapping or keywords, and returns its result.

A `Config` serves them all: `evaluate(config)` scores the run that `train(config)` made.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .commands import COMMANDS, run_command
from .config import Config
from .config.data_parts import each_of
from .config.fields import Settings
from .config.layering import overlay
from .models.user.functions import FunctionName
from .models.user.importer import using

if TYPE_CHECKING:
    from .commands.bench import BenchResult
    from .commands.check import CheckResult
    from .commands.doctor import DoctorResult
    from .commands.export import ExportResult
    from .commands.find_lr import FindLrResult
    from .commands.pack import PackResult
    from .commands.predict import PredictResult
    from .commands.predict.loaded import LoadedModel
    from .commands.report import ReportResult
    from .commands.tune import TuneResult
    from .engine import Observer
    from .results import EvaluateResult, ListResult, TrainResult

Given = Settings | Mapping[str, Any] | None
Work = Callable[[Any, list[str]], Any]  # Gets the settings, and the code and files that a `Config` named.

SHARED_WITH_EVALUATE = ("devices", "val_data", "val_root", "data_root")
DECIDE_OTHERS = ("config", "train_data", "recipe")

# The functions that this process has trained each run with, by setting, for later commands on that run.
_functions_of_runs: dict[Path, dict[str, FunctionName]] = {}


def train(config: Given = None, /, *, observers: Iterable[Observer] = (), **settings: Any) -> TrainResult:
    """Trains, or continues the run in `model_dir`. `model` and `augment` also take the function itself.

    Each of the `observers` hears of the run's rows, evaluations and checkpoints; in a cluster, on the first worker
    only. If one raises, the run is saved and the error passed on.

    With `folds` and no `fold` it trains them all, each in a process of its own, and returns a `FoldsResult`.
    """
    return _run("train", config, settings, observers=observers or ())


def tune(config: Given = None, /, **settings: Any) -> TuneResult:
    """Searches over `train`'s settings, or continues the study in `model_dir`. Each trial has a process of its own.

    `search` maps names to lists of choices or to ranges, as in `{"learning_rate": "1e-4..1e-2", "mixup": [0, 0.2]}`.
    """
    return _run("tune", config, settings)


def evaluate(config: Given = None, /, **settings: Any) -> EvaluateResult:
    """Scores a run's checkpoint on its own validation data, or on `val_data`."""
    return _run("evaluate", config, settings)


def predict(config: Given = None, /, **settings: Any) -> PredictResult:
    """Runs a trained model on the images of `input`, and writes what it finds to `output`."""
    return _run("predict", config, settings)


def load(run: str | os.PathLike[str] | Given = None, /, **settings: Any) -> LoadedModel:
    """Returns a run's model in memory, whose `predict` takes arrays, Pillow images, paths and bytes in any thread.

    `run` is its folder or its `Config`. The settings are those of `predict` that name no input or output.
    """
    from .commands.predict.loading import load_run

    return _run("predict", {"model_dir": run} if isinstance(run, str | os.PathLike) else run, settings, load_run)


def export(config: Given = None, /, **settings: Any) -> ExportResult:
    """Writes a trained model in `format`, with its preprocessing, and checks the file against the checkpoint."""
    return _run("export", config, settings)


def report(*runs: str | os.PathLike[str] | Config, **settings: Any) -> ReportResult:
    """Writes one HTML page for these runs, each given as its folder or its `Config`."""
    folders = [type(run)(**_keywords(run)).folder if isinstance(run, Config) else run for run in runs]
    return _run("report", {"runs": folders}, settings)


def bench(config: Given = None, /, **settings: Any) -> BenchResult:
    """Measures the throughput that `train` would have with these settings, and says what limits it."""
    return _run("bench", config, settings)


def check(config: Given = None, /, **settings: Any) -> CheckResult:
    """Reads and decodes all the data that `train` would, and returns every problem."""
    return _run("check", config, settings)


def pack(config: Given = None, /, **settings: Any) -> PackResult:
    """Writes `train_data` into the folder `output` as TFRecord shards."""
    return _run("pack", config, settings)


def find_lr(config: Given = None, /, **settings: Any) -> FindLrResult:
    """Trains briefly at a rising learning rate, plots the loss and suggests a rate. It writes no run."""
    return _run("find_lr", config, settings)


def doctor(config: Given = None, /, **settings: Any) -> DoctorResult:
    """Tests this machine's GPUs, their libraries and their links."""
    return _run("doctor", {"devices": config.devices} if isinstance(config, Config) else config, settings)


def available() -> ListResult:
    """Returns the recipes, models, tasks, optimizers and devices, as the `list` command shows them."""
    return _run("list", None, {})


def _run(command: str, config: Given, settings: dict[str, Any], work: Work | None = None, **objects: Any) -> Any:
    """Runs the command with these settings, or in its place the `work` that takes the same ones."""
    options, named = COMMANDS[command].options, []
    given = _keywords(config) if isinstance(config, Settings) else config or {}
    of_config = config.parse(given) if isinstance(config, Config) else {}
    if isinstance(config, Config) and not issubclass(options, Config):
        named = [text for value in given.values() for text in each_of(value) if isinstance(text, str)]
        shared = ("trust_code", *(SHARED_WITH_EVALUATE if command == "evaluate" else ()))
        given = {name: given[name] for name in shared if name in given} | {"model_dir": type(config)(**given).folder}
    elif isinstance(config, Settings):
        given = {name: value for name, value in given.items() if name in options.declared()}
    chosen = options(**{**given, **settings})
    model_dir = chosen.folder if isinstance(chosen, Config) else chosen.values().get("model_dir")
    folder = Path(os.path.realpath(model_dir or ""))
    latest = _functions_of_runs.get(folder, {}) | of_config | chosen.given
    functions = {name: value for name, value in latest.items() if isinstance(value, FunctionName)}
    teacher = chosen.values().get("teacher")
    of_teacher = _functions_of_runs.get(Path(os.path.realpath(teacher)), {}) if teacher else {}
    with using([*functions.values(), *of_teacher.values()]):
        result = work(chosen, named) if work else run_command(command, chosen, named, **objects)
    if command in ("train", "tune"):
        _functions_of_runs[folder] = functions
    return result


def _keywords(settings: Settings) -> dict[str, Any]:
    """Returns the keywords that the object was made from, and whatever has been changed in it since."""
    kind, values, given = type(settings), settings.values(), settings.given
    if isinstance(settings, Config) and given.keys() == values.keys():
        # `dataclasses.replace` passes every field, though most came from the defaults, the recipe or a config file.
        given = {}
        for names in (*([name] for name in DECIDE_OTHERS), list(values)):
            made = kind(**given).values()
            given |= {name: values[name] for name in names if values[name] != made[name]}
    changes = kind.parse({name: values[name] for name in values if name in settings.changed})
    return overlay(given, changes) | changes
