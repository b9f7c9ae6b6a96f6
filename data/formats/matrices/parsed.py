"""Moved to `../parsed.py`."""

from ..parsed import Cell, Column

__all__ = ["Cell", "Column"]
