"""The table of commands. Each has a file here with a `run(options)`, which is imported only when it is called."""

import importlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..config import Config
from ..config import commands as options
from ..config.fields import Settings
from ..console import transcript
from ..errors import explained
from ..safety.inputs import also_reading
from ..safety.trust import trusting


class Command(NamedTuple):
    """A command's class of settings, and the line that describes it in `--help`."""

    options: type[Settings]
    summary: str


COMMANDS = {
    "train": Command(Config, "Train, or continue the run in --model_dir"),
    "tune": Command(options.TuneOptions, "Search over train's flags, with a trial on each GPU at once"),
    "evaluate": Command(options.EvaluateOptions, "Score a run on its own or other validation data"),
    "predict": Command(options.PredictOptions, "Run a trained model on images"),
    "export": Command(options.ExportOptions, "Write a trained model as SavedModel, TFLite, ONNX or Keras"),
    "report": Command(options.ReportOptions, "Write one HTML page for one or more runs"),
    "bench": Command(options.BenchOptions, "Measure throughput for train's flags, and say what limits it"),
    "check": Command(options.CheckOptions, "Read all the data and report every problem"),
    "pack": Command(options.PackOptions, "Write --train_data as TFRecord shards"),
    "find_lr": Command(options.FindLrOptions, "Sweep the learning rate, plot the loss and suggest a rate"),
    "doctor": Command(options.DoctorOptions, "Test this machine's GPUs, their libraries and their links"),
    "list": Command(Settings, "Show the recipes, models, tasks, optimizers and devices"),
}


def run_command(name: str, settings: Settings, also_named: Sequence[str] = (), **objects: Any) -> Any:
    """Runs a command, and returns its result.

    `also_named` are the code and the files that the user named in other ways than by these settings. `objects` go to
    the command's `run`: they are what a script can give and a flag cannot.
    """
    with transcript(), explained(), trusting(settings, also_named), also_reading(also_named):
        return importlib.import_module(f".{name}", __name__).run(settings, **objects)
