"""--search: the settings that `tune` varies, and the values that each may take."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import UsageError
from . import parsers
from .fields import flag_words
from .hints import setting_hint
from .train import Config

FORM = "write NAME=A,B,C or NAME=LOW..HIGH, or 'NAME=A;B;C' if the values hold commas"
_END = r" *([-+]?(?:[0-9]*\.)?[0-9]+(?:e[-+]?[0-9]+)?) *(ep|) *"
_RANGE = re.compile(rf"{_END}\.\.{_END}(?::(log|linear))?", re.IGNORECASE)
LOG_RATIO, DIGITS, ALL_CHECKED = 10, 3, 100
# They decide what is scored or how, so a search would find the easiest test, and not the best model.
SCORING = (
    *("task", "best_metric", "classes", "label_column", "ignore_label", "ignore_regions", "coco_limit", "fit_folds"),
    *("val_data", "val_root", "val_masks", "val_fraction", "folds", "fold", "split_seed"),
    *("group_column", "group_pattern"),
)


@dataclass(frozen=True)
class Range:
    """The numbers from `low` to `high`, both included. `unit` is `ep` for epochs."""

    low: float
    high: float
    whole: bool
    log: bool
    unit: str = ""

    def __str__(self) -> str:
        return f"{self.low}{self.unit}..{self.high}{self.unit}:{'log' if self.log else 'linear'}"

    def rounded(self, number: float) -> float:
        """Returns the number with no more digits than a person would type."""
        size = min(number, self.high - self.low) if self.log else self.high - self.low
        short = round(number, DIGITS - 1 - math.floor(math.log10(size)))
        return round(number) if self.whole else min(max(short, self.low), self.high)


@dataclass(frozen=True)
class Axis:
    """One searched setting, or one `key` of a KEY=VALUE setting. It has either `choices` or a `range`.

    A *point* on it is the index of a choice, or a number of the range.
    """

    setting: str
    key: str = ""
    choices: tuple[Any, ...] = ()
    range: Range | None = None

    @property
    def name(self) -> str:
        return f"{self.setting}.{self.key}" if self.key else self.setting

    @property
    def size(self) -> float:
        """How many points there are: infinity for a range of fractions."""
        if self.range:
            return self.range.high - self.range.low + 1 if self.range.whole else math.inf
        return len(self.choices)

    def describe(self) -> str:
        """Returns the name and the values, in words."""
        values = [self.label(point) for point in self.landmarks()]
        scale = ", on a log scale" if self.range and self.range.log else ""
        return f"{self.name}: {(' to ' if self.range else ', ').join(values)}{scale}"

    def landmarks(self) -> Sequence[float]:
        """Returns the points that stand for all: every choice, or the ends of the range."""
        return (self.range.low, self.range.high) if self.range else range(len(self.choices))

    def has(self, point: object) -> bool:
        ends, kinds = self.landmarks(), int if self.size < math.inf else int | float
        return isinstance(point, kinds) and ends[0] <= point <= ends[-1]

    def value(self, point: float) -> Any:
        """Returns the parsed value at a point. For a `key`, that is the key's value alone."""
        if not self.range:
            return self.choices[int(point)]
        unit = self.range.unit
        return point if self.key else Config.parse_value(self.setting, f"{point:.12g}{unit}" if unit else point)

    def label(self, point: float) -> str:
        """Returns the value at a point, as it is written in a flag."""
        value = self.value(point)
        if self.key or isinstance(value, bool):
            return value if isinstance(value, str) else json.dumps(value)
        return " ".join(word.partition("=")[2] for word in flag_words({self.setting: value})) or "''"


def settings_at(axes: Sequence[Axis], points: Mapping[str, float]) -> dict[str, Any]:
    """Returns the parsed settings of a trial that has these points, by the axes' names."""
    settings: dict[str, Any] = {}
    for axis in axes:
        value = axis.value(points[axis.name])
        value = {axis.key: value} if axis.key else value
        settings[axis.setting] = settings.get(axis.setting, {}) | value if _has_keys(axis.setting) else value
    return settings


def axes_of(search: Mapping[str, Any]) -> list[Axis]:
    """Returns the axes of a parsed --search."""
    return [_axis(name, values) for name, values in search.items()]


def searches(value: Any) -> dict[str, Any]:
    """Parses --search into a list of choices or a range's text, by name. Choices that are given again are added.

    It takes a flag's text, a list of those, or a mapping from names to lists or to such text.
    """
    texts = value if isinstance(value, list | tuple) else [value]
    pairs = value.items() if isinstance(value, Mapping) else [_name_and_values(text) for text in texts if text]
    found: dict[str, Any] = {}
    for axis in (_axis(str(name), values) for name, values in pairs):
        earlier = found.get(axis.name, [])
        if earlier and (axis.range or isinstance(earlier, str)):
            raise ValueError(f"{axis.name} is searched twice. Give it one range, or only choices")
        found[axis.name] = str(axis.range) if axis.range else _distinct([*earlier, *axis.choices])
    return found


def _name_and_values(text: Any) -> tuple[str, str]:
    name, _, values = parsers.text(text).removeprefix("--").partition("=")
    if not values:
        raise ValueError(FORM)
    return name.strip(), values


def _axis(name: str, values: Any) -> Axis:
    setting, _, key = name.partition(".")
    _check_name(setting, key, values)
    if isinstance(values, str) and _has_keys(setting) and not key:
        first, equals, rest = values.partition("=")
        others = [piece.partition("=")[0] for piece in _pieces(rest)[1:] if "=" in piece]
        if equals and set(others) <= {first}:  # Else each choice is a pair of its own.
            key, values = first, re.sub(rf"(?<=[,;]) *{re.escape(first)}=", "", rest)
    if isinstance(values, str) and (ends := _RANGE.fullmatch(values)):
        return Axis(setting, key, range=_range(setting, key, *ends.groups()))
    if isinstance(values, str):
        if re.search(r"\d *(ep)? *\.\.+ *[-\d]", values) and "/" not in values:
            raise ValueError(f"{values} is no range. Write LOW..HIGH, with :log or :linear after it if you like")
        values = [parsers.options(f"k={piece}")["k"] if key else piece for piece in _pieces(values)]
    if not (isinstance(values, list | tuple | range) and values):
        raise ValueError(f"give {name} a list of choices, or a range such as '1e-4..1e-2'")
    return Axis(setting, key, tuple(_distinct([raw if key else _parsed(setting, raw) for raw in values])))


def _check_name(setting: str, key: str, values: Any) -> None:
    if setting not in Config.declared():
        hint = setting_hint(setting, values, Config.declared())
        raise ValueError(f"train has no flag --{setting}.{hint} To search, {FORM}")
    if key and not _has_keys(setting):
        raise ValueError(f"--{setting} takes no KEY=VALUE")
    if setting in (*Config.names("once"), "devices", "cluster"):
        raise ValueError(f"--{setting} says how the study runs, so it cannot differ between trials")
    if setting in SCORING:
        raise ValueError(f"--{setting} decides what is scored, so the trials would not compare. Give it one value")


def _range(setting: str, key: str, low: str, low_unit: str, high: str, unit: str, scale: str | None) -> Range:
    """Returns the range. Its scale is logarithmic if it spans a factor of ten or more, unless `scale` says."""
    ends, unit = (float(low), float(high)), unit.lower()
    if not -math.inf < ends[0] < ends[1] < math.inf:
        raise ValueError(f"the range of {setting} must go from a lower number to a higher one")
    if (low_unit.lower() != unit and ends[0]) or (unit and key):
        raise ValueError(f"give both ends of {setting} in one unit, as in 2ep..8ep")
    log = scale.lower() == "log" if scale else 0 < ends[0] * LOG_RATIO <= ends[1] * (1 + 1e-9)
    if log and ends[0] <= 0:
        raise ValueError(f"a log scale must begin above 0, unlike that of {setting}")
    if key:
        whole = all(re.fullmatch(r"[-+]?\d+", end) for end in (low, high))
    else:
        parsed = [_parsed(setting, f"{end:.15g}{unit}") for end in ends]
        if type(parsed[0]) not in (int, float) and not _is_sized(setting, parsed[0]):
            raise ValueError(f"--{setting} takes no number, so it has no range. List its choices with commas")
        whole = not (unit or isinstance(parsed[0], float))
    if whole and not key and ends[1] - ends[0] < ALL_CHECKED:
        for number in range(int(ends[0]), int(ends[1])):
            _parsed(setting, number)
    return Range(int(ends[0]), int(ends[1]), True, log) if whole else Range(*ends, False, log, unit)


def _is_sized(setting: str, parsed: Any) -> bool:
    """Returns whether the setting is a side or a length, which are numbers though they are not parsed as such."""
    try:
        return setting == "image_size" or (isinstance(parsed, str) and Config.parse_value(setting, "1 EP") == "1ep")
    except ValueError:
        return False


def _parsed(setting: str, raw: Any) -> Any:
    try:
        return Config.parse({setting: raw})[setting]
    except UsageError as error:
        raise ValueError(f"{error} To search, {FORM}") from None


def _pieces(values: str) -> list[str]:
    pieces = values.removesuffix(";").split(";") if ";" in values else values.split(",")
    return [piece.strip() for piece in pieces]


def _distinct(values: list[Any]) -> list[Any]:
    return [value for place, value in enumerate(values) if value not in values[:place]]


def _has_keys(setting: str) -> bool:
    return Config.declared()[setting].metadata["parse"] is parsers.options
