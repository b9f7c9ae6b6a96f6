"""Draws boxes in their classes' colours, with tags that stay legible in a crowd."""

import colorsys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from .lettering import font_of, wrapped

Colour = tuple[int, ...]
TRUE_COLOUR, FOUND_COLOUR = (40, 220, 80), (255, 50, 50)  # For boxes without a class.
FIRST_COLOURS = "#ff3232 #28dc50 #1e64ff #ffd700 #f032e6 #00dcff #ff8c1e #8c3cdc #beff46 #ffb4d2 #009182 #9a6324"
DASH = 3  # A dash's length, in widths of its line.


class Outline(NamedTuple):
    """A box to draw. `corners` are the first and last pixels: (left, top, right, bottom)."""

    corners: np.ndarray
    colour: Colour
    tag: str = ""
    width: int = 2
    dashed: bool = False


def class_colour(position: int) -> Colour:
    """Returns the colour of a class's boxes. It follows from the position alone, so all drawings agree."""
    if position < len(first := FIRST_COLOURS.split()):
        return ImageColor.getrgb(first[position])
    return tuple(map(int, colorsys.hsv_to_rgb(position * 0.618 % 1, 1 - position % 3 / 4, 255 - position % 4 * 30)))


def draw_boxes(image: Image.Image, boxes: Sequence[Outline], text_size: int) -> None:
    """Draws the boxes, and then their tags. The earlier ones lie on top, and get the best places for their tags."""
    pen, boxes = ImageDraw.Draw(image), [box for box in boxes if (box.corners[:2] <= box.corners[2:]).all()]
    for box in reversed(boxes):
        if box.dashed:
            _dash(pen, box)
        else:
            pen.rectangle(box.corners.tolist(), outline=box.colour, width=box.width)
    _tag(pen, image.size, boxes, text_size)


def write(pen: ImageDraw.ImageDraw, corner: Sequence[float], text: str, size: int, fill: Colour) -> None:
    """Writes a line of `wrapped` text on a patch of this colour, in black or white."""
    font, (left, top) = font_of(size, text), corner
    pen.rectangle((left, top, left + font.getlength(text) + 4, top + _height(size) - 1), fill)
    is_light = np.dot(fill, (0.299, 0.587, 0.114)) > 135
    pen.text((left + 2, top + _height(size) / 2), text, "black" if is_light else "white", font, "lm")


def _height(text_size: int) -> int:
    return round(1.25 * text_size)


def _dash(pen: ImageDraw.ImageDraw, box: Outline) -> None:
    (left, top, right, bottom), length = box.corners, DASH * box.width
    for x in np.arange(left, right, 2 * length).tolist():
        for y in (top, bottom - box.width + 1):
            pen.rectangle((x, y, min(x + length, right), y + box.width - 1), box.colour)
    for y in np.arange(top, bottom, 2 * length).tolist():
        for x in (left, right - box.width + 1):
            pen.rectangle((x, y, x + box.width - 1, min(y + length, bottom)), box.colour)


def _tag(pen: ImageDraw.ImageDraw, size: tuple[int, int], boxes: Sequence[Outline], text_size: int) -> None:
    """Writes each tag above its box, or else inside or below it.

    It is left out if it would hide another tag, or a box so small that little of it would show. The first tag of each
    colour is written in any case, so every class is named.
    """
    height, named = _height(text_size), set()
    taken = np.reshape([box.corners for box in boxes if box.corners[3] - box.corners[1] < 2 * height], (-1, 4))
    for box in (box for box in boxes if box.tag):
        font, (left, top, _, bottom) = font_of(text_size, box.tag), box.corners
        text = wrapped(box.tag, font, max(size[0] // 2, min(size[0] - 4, 12 * text_size)), 1)[0]
        length = font.getlength(text) + 4
        left = max(0, min(left, size[0] - length))
        tops = [y for y in (top - height, top, bottom + 1) if 0 <= y <= size[1] - height] or [0]
        places = [np.array([left, y, left + length, y + height - 1]) for y in tops]
        free = [at for at in places if not ((taken[:, :2] < at[2:]) & (taken[:, 2:] > at[:2])).all(1).any()]
        if free or box.colour not in named:
            place = (free or places)[0]
            write(pen, place[:2].tolist(), text, text_size, box.colour)
            taken = np.vstack([taken, place])
            named.add(box.colour)
