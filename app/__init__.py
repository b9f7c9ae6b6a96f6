"""An exact, resumable and fast training engine for image models. Importing it does not load TensorFlow."""

import importlib
from types import ModuleType

from . import moved
from .api import available, bench, check, doctor, evaluate, export, find_lr, pack, predict, report, train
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
    "pack",
    "predict",
    "report",
    "train",
]

moved.install()


def __getattr__(name: str) -> ModuleType:
    """Imports a module on first use: `engine` and `tasks`, which load TensorFlow, and those that have moved."""
    if name in ("engine", "tasks"):
        return importlib.import_module(f".{name}", __name__)
    return moved.old_attributes(__name__)(name)
