"""An exact, resumable and fast training engine for image models. Importing it does not load TensorFlow."""

from . import moved
from .api import available, bench, check, doctor, evaluate, export, find_lr, pack, predict, report, train
from .config import Config
from .errors import DivergedError, TapewrightError, UsageError

__all__ = [
    "Config",
    "DivergedError",
    "TapewrightError",
    "UsageError",
    "available",
    "bench",
    "check",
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
