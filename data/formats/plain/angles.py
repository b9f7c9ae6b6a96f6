"""Labels that are angles."""

import math
import re
from dataclasses import replace
from itertools import compress

import numpy as np

from ...errors import Problem, refusal
from ...source import Source
from ..numbers import as_number
from ..parsed import with_findings

_DEGREES = re.compile(r"\s*(°|º|deg(rees?)?)$", re.IGNORECASE)
_MANY_ANGLES = 20


def as_degrees(label: str) -> float | None:
    """Returns the number in `12.5`, `12,5°` or `12.5 deg`."""
    return as_number(_DEGREES.sub("", label).replace("−", "-"))


def with_angles(source: Source) -> Source:
    """Fills `label_degrees`. If most labels are angles, or their column says so, the other examples are rejected."""
    if source.labels is None:
        return source
    degrees = tuple(map(as_degrees, source.label_names))
    numeric = np.array([angle is not None for angle in degrees])
    sound = numeric[source.labels]
    if sound.mean() < 0.5 and not re.search("angle|rotation|degree", source.label_title, re.IGNORECASE):
        return replace(source, label_degrees=degrees)
    problems = [
        Problem(source.where(example), f"its label {source.label_names[source.labels[example]]!r} is no angle")
        for example in np.flatnonzero(~sound).tolist()
    ]
    names, degrees = tuple(compress(source.label_names, numeric)), tuple(compress(degrees, numeric))
    if sound.any() and _look_like_radians(np.array(degrees), source.label_title):
        what = "the angles look like radians, yet are taken as degrees. Multiply them by 180 / π"
        problems.append(refusal("outliers", source.where(int(np.argmax(sound))), what))
    labels = (np.cumsum(numeric) - 1).astype(np.int32)[source.labels]
    source = replace(source, label_names=names, labels=labels, label_degrees=degrees)
    return with_findings(source, problems=problems).take(np.flatnonzero(sound))


def _look_like_radians(angles: np.ndarray, title: str) -> bool:
    largest = np.abs(angles).max()
    fills_a_turn = len(angles) >= _MANY_ANGLES and any(0.9 < largest / turn < 1.001 for turn in (math.pi, math.tau))
    return fills_a_turn or re.search(r"(?<![a-z])rad(ians?)?(?![a-z])", title.lower()) is not None
