"""Finds the marks of ignored boxes and crowds among a box's fields, by the words that tables use."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from ..numbers import is_set
from ..tables.column_words import CROWD_WORDS, IGNORED_WORDS, word

_word = lru_cache(256)(word)  # A million boxes share a few keys.
_MARKS = frozenset(IGNORED_WORDS + CROWD_WORDS)


def marks_of(fields: Mapping[str, Any]) -> tuple[bool, bool]:
    """Whether the box is ignored, and whether it is a crowd. CVAT and Datumaro keep both under `attributes`."""
    inner = fields.get("attributes")
    entries = (*fields.items(), *(inner.items() if isinstance(inner, dict) else ()))
    marks = {_word(key) for key, value in entries if _word(key) in _MARKS and is_set(value)}
    return not marks.isdisjoint(IGNORED_WORDS), not marks.isdisjoint(CROWD_WORDS)
