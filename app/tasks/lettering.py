"""The font for text that is drawn on images. Pillow's own has no letters beyond ASCII, and matplotlib brings one."""

import functools
from pathlib import Path

import matplotlib
from matplotlib.ft2font import FT2Font
from PIL import ImageFont

FONT_FILE = str(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"))


@functools.cache
def font_of(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(FONT_FILE, size)


def legible(text: str) -> str:
    """On one line. A character that the font lacks becomes its escape, since as boxes all names would look alike."""
    return "".join(letter if ord(letter) in _letters() else ascii(letter)[1:-1] for letter in " ".join(text.split()))


def wrapped(text: str, font: ImageFont.FreeTypeFont, width: int, most: int) -> list[str]:
    """The text in at most `most` lines of this width, broken at spaces where it has them."""
    rest = legible(text)
    lines: list[str] = []
    while font.getlength(rest[:width]) > width:
        end = next(end for end in range(1, width + 1) if font.getlength(rest[: end + 1] + "...") > width)
        if len(lines) == most - 1:
            return [*lines, rest[:end] + "..."]
        end = space if (space := rest.rfind(" ", 0, end + 1)) > 0 else end
        lines, rest = [*lines, rest[:end]], rest[end:].lstrip()
    return [*lines, rest]


@functools.cache
def _letters() -> frozenset[int]:
    return frozenset(FT2Font(FONT_FILE).get_charmap())
