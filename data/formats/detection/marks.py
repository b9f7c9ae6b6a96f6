"""Finds the marks of ignored boxes, crowds and turns among a box's fields, by the words that tables use."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from ...errors import Problem, doubt
from ..listing.column_words import CROWD_WORDS, IGNORED_WORDS, word
from ..numbers import as_number, is_set

TURN_WORDS = ("rotation", "angle", "theta")
_word = lru_cache(256)(word)  # A million boxes share a few keys.
_MARKS = frozenset(IGNORED_WORDS + CROWD_WORDS)


def marks_of(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a `Box`'s `ignored`, `crowd` and `turn`. CVAT and Datumaro keep them under `attributes`."""
    inner = fields.get("attributes")
    entries = (*fields.items(), *(inner.items() if isinstance(inner, dict) else ()))
    marks = {_word(key) for key, value in entries if _word(key) in _MARKS and is_set(value)}
    turn = (as_number(inner.get("rotation")) if isinstance(inner, dict) else 0.0) or 0.0
    return {"ignored": not marks.isdisjoint(IGNORED_WORDS), "crowd": not marks.isdisjoint(CROWD_WORDS), "turn": turn}


def turn_doubt(where: str, title: str) -> Problem:
    """For a turn whose unit and pivot no format states."""
    what = f"its {title!r} may turn the box, which is read as upright. Write the upright box around each turned one"
    return doubt("boxes", where, what)
