"""From an image's number to its pixels."""

from .stores import ArrayImages, FileImages

__all__ = ["ArrayImages", "FileImages"]
