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
    """`tapewright.engine` loads TensorFlow, so it is imported on first use."""
    if name != "engine":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(".engine", __name__)
