"""Chooses a font for users' text in a drawing, and fits the text to a width."""

import functools
from contextlib import suppress
from pathlib import Path

import matplotlib
from matplotlib.ft2font import FT2Font
from PIL import ImageFont

# Pillow's own font has no letters beyond ASCII. This one has Latin, Greek, Cyrillic, Hebrew and Arabic.
FONT_FILE = str(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"))


def font_of(size: int, text: str = "") -> ImageFont.FreeTypeFont:
    """Returns our font, or one of the system's if only that has all the text's letters."""
    return _font(_file_for(frozenset(map(ord, "".join(text.split()))) - _letters(FONT_FILE)), size)


def legible(text: str, font: ImageFont.FreeTypeFont | None = None) -> str:
    """Returns the text on one line, with escapes for what the font lacks: as boxes, all names would look alike."""
    letters = _letters(str(font.path) if font else FONT_FILE)
    return "".join(letter if ord(letter) in letters else ascii(letter)[1:-1] for letter in " ".join(text.split()))


def wrapped(text: str, font: ImageFont.FreeTypeFont, width: int, most: int) -> list[str]:
    """Returns the text in at most `most` lines of this width, broken at spaces where it has them."""
    rest = legible(text, font)
    lines: list[str] = []
    while font.getlength(rest[:width]) > width:
        end = next(end for end in range(1, width + 1) if font.getlength(rest[: end + 1] + "...") > width)
        if len(lines) == most - 1:
            return [*lines, rest[:end] + "..."]
        end = space if (space := rest.rfind(" ", 0, end + 1)) > 0 else end
        lines, rest = [*lines, rest[:end]], rest[end:].lstrip()
    return [*lines, rest]


@functools.cache
def _font(file: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size)


@functools.cache
def _letters(file: str) -> frozenset[int]:
    return frozenset(FT2Font(file).get_charmap())


@functools.cache
def _file_for(lacking: frozenset[int]) -> str:
    for file in _system_fonts() if lacking else ():
        with suppress(OSError, RuntimeError):  # A damaged font.
            face = FT2Font(file)
            if face.scalable and all(map(face.get_char_index, [*lacking, *b"0a%"])):
                return file
    return FONT_FILE


@functools.cache
def _system_fonts() -> list[str]:
    """Returns their files, the upright ones first. A font of last resort has only placeholders."""
    from matplotlib.font_manager import findSystemFonts  # Slow to import, and few names need it.

    files = (file for file in findSystemFonts() if "lastresort" not in file.lower())
    return sorted(files, key=lambda file: ("regular" not in file.lower(), file))
