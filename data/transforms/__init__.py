"""From an image and its annotations to one example for a model."""

from .base import Example, Transform
from .crops import Fitted, ResizedCrop  # noqa: F401

__all__ = ["Example", "Transform"]
