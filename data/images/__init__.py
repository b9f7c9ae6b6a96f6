"""From an image's number to its pixels."""

from .stores import ArrayImages, FileImages, stamp_files

__all__ = ["ArrayImages", "FileImages", "stamp_files"]
