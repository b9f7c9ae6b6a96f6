"""An exact, resumable and fast training engine for image models. Importing it does not load TensorFlow."""

import importlib
from types import ModuleType

from .api import available, bench, check, doctor, evaluate, export, find_lr, load, pack, predict, report, train, tune
from .config import Config
from .config.flags import config_from_flags, define_flags
from .errors import DivergedError, TapewrightError, UsageError

__all__ = [
    "Config",
    "DivergedError",
    "TapewrightError",
    "UsageError",
    "available",
    "bench",
    "check",
    "config_from_flags",
    "define_flags",
    "doctor",
    "evaluate",
    "export",
    "find_lr",
    "load",
    "pack",
    "predict",
    "report",
    "train",
    "tune",
]


def __getattr__(name: str) -> ModuleType:
    """Imports `engine` and `tasks`, which load TensorFlow, on first use."""
    if name in ("engine", "tasks"):
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
