"""Labels that are angles."""

import math
import re
from dataclasses import replace
from functools import lru_cache
from itertools import compress

import numpy as np

from ...errors import Problem, refusal
from ...source import Source
from ..cell_text import as_number
from ..parsed import with_findings

_DEGREES = re.compile(r"\s*(°|º|deg(rees?)?)$", re.IGNORECASE)
_MANY_ANGLES = 20


@lru_cache(4)  # The reader and the task ask about the same labels.
def degrees_of(names: tuple[str, ...]) -> tuple[float | None, ...]:
    """Returns the number in each label such as `12.5`, `12,5°` or `12.5 deg`, and None for any other."""
    return tuple(as_number(_DEGREES.sub("", name).replace("−", "-")) for name in names)


def with_checked_angles(source: Source) -> Source:
    """Rejects the examples without an angle, if most have one or their column says that they should."""
    if source.labels is None:
        return source
    degrees = np.array(degrees_of(source.label_names), np.float64)  # NaN for None.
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
        problems.append(refusal("outliers", source.where(int(np.argmax(sound))), what))
    labels = (np.cumsum(numeric) - 1).astype(np.int32)[source.labels]
    source = replace(source, label_names=tuple(compress(source.label_names, numeric)), labels=labels)
    return with_findings(source, problems=problems).take(np.flatnonzero(sound))


def _look_like_radians(angles: np.ndarray, title: str) -> bool:
    largest = np.abs(angles).max()
    fills_a_turn = len(angles) >= _MANY_ANGLES and any(0.9 < largest / turn < 1.001 for turn in (math.pi, math.tau))
    return fills_a_turn or re.search(r"(?<![a-z])rad(ians?)?(?![a-z])", title.lower()) is not None
