"""The old place of `direction_of`."""

from .base import direction_of

__all__ = ["direction_of"]
