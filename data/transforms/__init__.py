"""From an image and its annotations to one example for a model."""

from .base import Example, Transform

__all__ = ["Example", "Transform"]
