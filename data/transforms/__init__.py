"""From an image and its annotations to one example for a model."""

from .base import Example, Transform
from .boxes import BoxCrop, NativeSize
from .crops import Fitted, ResizedCrop
from .letterbox import Letterbox, ScaledCrop
from .rotation import RandomTurn, Turn
from .windows import Stretched, Window

__all__ = [
    "BoxCrop",
    "Example",
    "Fitted",
    "Letterbox",
    "NativeSize",
    "RandomTurn",
    "ResizedCrop",
    "ScaledCrop",
    "Stretched",
    "Transform",
    "Turn",
    "Window",
]
