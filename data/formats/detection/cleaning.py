"""Moved to `annotations.py`."""

from .annotations import with_clean_boxes

__all__ = ["with_clean_boxes"]
