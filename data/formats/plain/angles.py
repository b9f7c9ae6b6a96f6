"""Labels that are angles."""

import math
import re
from dataclasses import replace

import numpy as np

from ...errors import Problem, doubt
from ...source import Source
from ..numbers import as_number

_DEGREES = re.compile(r"\s*(°|º|deg(rees?)?)$", re.IGNORECASE)
_MANY_ANGLES = 20


def as_degrees(label: str) -> float | None:
    """Returns the number in `12.5`, `12,5°` or `12.5 deg`."""
    return as_number(_DEGREES.sub("", label).replace("−", "-"))


def with_checked_angles(source: Source) -> Source:
    """Where most examples have an angle, or their column says so, reports the others and leaves them out."""
    if source.labels is None:
        return source
    degrees = np.array([as_degrees(name) for name in source.label_names], np.float64)  # NaN for None.
    numeric = ~np.isnan(degrees)
    sound = numeric[source.labels]
    if sound.mean() < 0.5 and not re.search("angle|rotation|degree", source.label_title, re.IGNORECASE):
        return source
    problems = [
        Problem(source.where(example), f"its label {source.label_names[source.labels[example]]!r} is no angle")
        for example in np.flatnonzero(~sound).tolist()
    ]
    if sound.any() and _look_like_radians(degrees[numeric], source.label_title):
        what = "the angles look like radians, yet are taken as degrees. Multiply them by 180 / π"
        problems.append(doubt("outliers", source.where(int(np.argmax(sound))), what))
    names = tuple(name for name, kept in zip(source.label_names, numeric, strict=True) if kept)
    labels = (np.cumsum(numeric) - 1).astype(np.int32)[source.labels]
    source = replace(source, label_names=names, labels=labels, problems=(*source.problems, *problems))
    return source.take(np.flatnonzero(sound))


def _look_like_radians(angles: np.ndarray, title: str) -> bool:
    largest = np.abs(angles).max()
    fills_a_turn = len(angles) >= _MANY_ANGLES and any(0.9 < largest / turn < 1.001 for turn in (math.pi, math.tau))
    return fills_a_turn or re.search(r"(?<![a-z])rad(ians?)?(?![a-z])", title.lower()) is not None
