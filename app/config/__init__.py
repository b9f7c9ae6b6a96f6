"""Settings: their defaults, parsers and help, and the recipes and files that they come from."""

from .resolved import Resolved
from .train import (
    ALTERNATIVES,
    AUGMENTATIONS,
    PRECISIONS,
    SCHEDULES,
    Config,
    overlay,
)

__all__ = ["ALTERNATIVES", "AUGMENTATIONS", "PRECISIONS", "SCHEDULES", "Config", "Resolved", "overlay"]
