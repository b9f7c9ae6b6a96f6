"""Parsers for settings. Each takes a flag's text or the matching JSON value, and raises ValueError with a remedy."""

import codecs
import json
import math
import os
import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

from ..models.user.functions import FunctionName

Parser = Callable[[Any], Any]

SECONDS = {"s": 1, "m": 60, "h": 3600}
NORMALIZATIONS = ("unit", "symmetric", "imagenet", "caffe", "vgg", "per_image", "none")
BOX_FORMATS = ("xyxy", "xywh", "cxcywh")
YES, NO = ("true", "yes", "on"), ("false", "no", "off")
LARGEST_SIDE, LARGEST_BATCH = 16384, 2**20
_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:/")  # One slash, because `Path("gs://b")` drops the other.
_SPAN = re.compile(r"([0-9]{1,15}(?:\.[0-9]{0,15})?|\.[0-9]{1,15}) *(ep|s|m|h|)")


def text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | os.PathLike):
        raise ValueError("give text")
    result = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
    if "\0" in result:
        raise ValueError("it holds a null character")
    return result


def path(value: Any) -> str | None:
    """Makes a path absolute, so that a stored setting means the same from any folder."""
    if _SCHEME.match(text(value)):
        raise ValueError("only local paths work here, not URLs; copy it to a disk or mount it, and give that path")
    return os.path.abspath(os.path.expanduser(text(value))) if text(value) else None


def path_or(*words: str) -> Parser:
    return lambda value: value if value in words else path(value)


def weights(value: Any) -> str | None:
    return value if text(value).startswith("hf://") else path_or("imagenet")(value)


def cache(value: Any) -> str | None:
    word = str(value).lower()
    if word in ("none", *NO, *YES):
        return "auto" if word in YES else "none"
    return word if word in ("auto", "memory", "device") else path(value)


def layers(value: Any) -> str:
    """Parses --freeze. As a pattern, `no` would be found in every `norm`."""
    return "" if str(value).lower() in ("none", *NO) else text(value)


def code_or_name(value: Any) -> str:
    file, colon, name = text(value).rpartition(":")
    return f"{path(file)}:{name}" if colon and file.endswith(".py") else text(value)


def model(value: Any) -> str:
    return _function(value, "model")


def _function(value: Any, setting: str) -> str:
    """Parses a name or a reference to code; in Python, also the function itself."""
    if hasattr(value, "stateless_call") and not isinstance(value, type):
        raise ValueError("give a function, not a Keras model or layer: a run builds its model anew for each command")
    if isinstance(value, FunctionName):
        return value
    return FunctionName(value, setting) if callable(value) else code_or_name(value)


def augmentation(*names: str) -> Parser:
    def parse(value: Any) -> str:
        if callable(value) or ":" in str(value):
            return _function(value, "augment")
        if str(value).lower() not in names:
            raise ValueError(f"choose from {', '.join(names)}, or give FILE.py:FUNCTION")
        return str(value).lower()

    return parse


def pattern_or(*words: str) -> Parser:
    def parse(value: Any) -> str:
        try:
            return text(value) if value in words else re.compile(text(value)).pattern
        except re.error as error:
            raise ValueError(f"give {', '.join(words)} or a regular expression ({error})") from None

    return parse


def encoding(value: Any) -> str:
    try:
        b"a".decode(text(value), "replace")  # Also refuses codecs that are not for text, such as zlib.
    except (LookupError, ValueError):
        raise ValueError("give an encoding's name, such as cp1251, cp1250, shift_jis or gbk") from None
    return codecs.lookup(text(value)).name


def group_column(value: Any) -> str:
    return text(value) or "none"


def boolean(value: Any) -> bool:
    if str(value).lower() not in (*YES, *NO, "1", "0"):
        raise ValueError("give true or false")
    return str(value).lower() in (*YES, "1")


def real(low: float = 0, high: float = math.inf, *, above: bool = False, below: bool = False) -> Parser:
    """Returns a parser of finite numbers from `low` to `high`. `above` excludes `low`, and `below` excludes `high`."""
    wanted = f"{'above' if above else 'of at least'} {low:g}"
    wanted += "" if high == math.inf else f" and {'below' if below else 'at most'} {high:g}"

    def parse(value: Any) -> float:
        try:
            number = math.nan if isinstance(value, bool) else float(value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        excluded = (above and number == low) or (below and number == high)
        if excluded or not (math.isfinite(number) and low <= number <= high):
            raise ValueError(f"give a number {wanted}")
        return number

    return parse


def integer(low: int = 0, high: int = 2**31 - 1) -> Parser:
    def parse(value: Any) -> int:
        digits = re.fullmatch(r"([+-]?[0-9]{1,19})(?:\.0*)?", str(value).strip())
        if not digits or not low <= int(digits[1]) <= high:
            raise ValueError(f"give a whole number from {low} to {high}")
        return int(digits[1])

    return parse


def integer_or_auto(value: Any) -> int | str:
    return "auto" if value == "auto" else integer(1)(value)


def choice(*options: str) -> Parser:
    def parse(value: Any) -> str:
        if str(value).lower() not in options:
            raise ValueError(f"choose from {', '.join(options)}")
        return str(value).lower()

    return parse


def switch(value: Any) -> str:
    word = str(value).lower()
    return choice("auto", "on", "off")("on" if word in YES else "off" if word in NO else word)


def list_of(item: Parser) -> Parser:
    def parse(value: Any) -> tuple:
        items = value if isinstance(value, list | tuple) else [piece.strip() for piece in str(value).split(",")]
        return tuple(item(piece) for piece in items if piece != "")

    return parse


def image_size(value: Any) -> tuple[int, int]:
    pieces = value if isinstance(value, list | tuple) else re.split("[xX×]", str(value))
    if len(pieces) not in (1, 2):
        raise ValueError("give N, or HEIGHTxWIDTH")
    return integer(1, LARGEST_SIDE)(pieces[0]), integer(1, LARGEST_SIDE)(pieces[-1])


def channels(value: Any) -> int:
    return int(choice("1", "3")(value))


def value_range(value: Any) -> tuple[float, float] | str:
    if value in ("auto", "full"):
        return value
    ends = list_of(real(-math.inf))(value)
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise ValueError("give two numbers, LOW,HIGH, of which the first is the lower; or auto or full")
    return ends[0], ends[1]


def step_range(value: Any) -> tuple[int, int]:
    steps = list_of(integer(1))(value)
    if len(steps) != 2 or steps[0] > steps[1]:
        raise ValueError("give two steps, FIRST,LAST")
    return steps[0], steps[1]


def normalization(value: Any) -> str:
    if "/" not in str(value):
        return choice(*NORMALIZATIONS)(value)
    means, _, deviations = str(value).partition("/")
    counts = [len(list_of(real(-1, 1))(means)), len(list_of(real(above=True))(deviations))]
    if counts == [1, 1]:
        return "/".join(",".join([number.strip(", ")] * 3) for number in (means, deviations))
    if counts != [3, 3]:
        raise ValueError("give three means and three deviations on the scale of 0 to 1, as R,G,B/R,G,B, or one of each")
    return str(value)


def options(value: Any) -> dict[str, Any]:
    """Parses KEY=VALUE pairs. A value that reads as JSON is taken as that."""
    if isinstance(value, Mapping):
        return dict(value)
    parsed = {}
    for pair in value if isinstance(value, list | tuple) else [value]:
        key, equals, raw = text(pair).partition("=")
        if not (key and equals):
            raise ValueError("write KEY=VALUE")
        try:
            parsed[key] = json.loads(raw.lower() if raw in ("True", "False") else raw)
        except (ValueError, RecursionError):
            parsed[key] = raw
    return parsed


def span(*, time: bool = False, zero: bool = False) -> Parser:
    """Returns a parser of steps (500) or epochs (3ep); `time` also allows 90s, 10m or 2h, and `zero` allows 0.

    Its result is still text, because an epoch has no length until the data is read.
    """

    def parse(value: Any) -> str:
        match = _SPAN.fullmatch(str(value).strip().lower())
        amount, unit = (Fraction(match[1]), match[2]) if match else (Fraction(-1), "")
        if amount < 0 or (unit in SECONDS and not time) or (not unit and amount.denominator > 1):
            raise ValueError("give steps (500) or epochs (3ep)" + (", or a time (90s, 10m, 2h)" if time else ""))
        if not (amount or zero):
            raise ValueError("give more than 0")
        return f"{match[1]}{unit}" if match and unit else str(amount)

    return parse


def length_or_zero(value: Any) -> str:
    length = span(zero=True)(value)
    return length if Fraction(length.removesuffix("ep")) else "0"


def duration(value: Any) -> str:
    """Parses a time with its unit. A bare number is seconds."""
    match = _SPAN.fullmatch(str(value).strip().lower())
    if not match or match[2] == "ep":
        raise ValueError("give a time (90s, 10m, 2h)")
    return match[1] + (match[2] or "s")


def seconds_in(interval: str) -> float:
    """Returns the seconds in an interval such as 10m, or 0 if it is in steps or epochs."""
    return float(interval[:-1]) * SECONDS[interval[-1]] if interval[-1] in SECONDS else 0.0


def steps_in(interval: str, steps_per_epoch: Fraction) -> Fraction:
    """Returns the steps in an interval such as 500 or 3ep: at least one, but none for 0 or for a time."""
    if interval[-1] in SECONDS:
        return Fraction(0)
    steps = Fraction(interval[:-2]) * steps_per_epoch if interval.endswith("ep") else Fraction(interval)
    return steps and max(steps, Fraction(1))
