"""Draws examples, boxes, masks and captions for people to look at."""

import colorsys
import functools
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.ft2font import FT2Font
from PIL import Image, ImageColor, ImageDraw, ImageFont

from .presentation import Marks

# Pillow's own font has no letters beyond ASCII.
FONT_FILE = str(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"))
TRUE_COLOUR, FOUND_COLOUR = (40, 220, 80), (255, 50, 50)
# For true boxes that carry their class. All are light enough for black text.
CLASS_COLOURS = (TRUE_COLOUR, (255, 215, 0), (0, 220, 255), (255, 130, 255), (255, 150, 50), (170, 170, 255))
CELL, CELL_WITH_BOXES = 288, 448
CAPTION_HEIGHT, CAPTION_LINES, GAP = 20, 3, 16  # The height is that of one line.
CAPTION_SIZE, TAG_SIZE = 15, 12
CARD_COLOUR = (38, 42, 50)
MARGIN = 0.4  # Around an image whose boxes reach outside it.
# For the first classes of masks. The very first is often the background, and is dull.
MASK_COLOURS = (
    "#465064 #e6194b #3cb44b #ffe119 #4363d8 #f58231 #911eb4 #42d4f4 #f032e6 #bfef45 #fabed4 #469990 #9a6324 #dcbeff "
    "#800000 #aaffc3 #808000 #000075 #ffd8b1"
)
HATCH, LEGEND_CLASSES = 8, 40  # The pixels from one stripe to the next; the most that a legend names.


def mask_colours(count: int) -> np.ndarray:
    """Returns uint8 [count, 3]. A class's colour follows from its position alone."""
    chosen = [ImageColor.getrgb(colour) for colour in MASK_COLOURS.split()]
    further = (colorsys.hsv_to_rgb(n * 0.618 % 1, 1 - n % 3 / 4, 255 - n % 4 * 40) for n in range(count))
    return np.array([*chosen, *further], np.uint8)[:count]


def painted(pixels: np.ndarray, mask: np.ndarray, opacity: float = 0.5) -> np.ndarray:
    """Returns the image tinted by a mask of classes, of any size. What is ignored is hatched in white."""
    sides = zip(mask.shape, pixels.shape, strict=False)
    mask = mask[np.ix_(*((2 * np.arange(new) + 1) * old // (2 * new) for old, new in sides))].astype(np.int32)
    tint = Image.fromarray(mask_colours(max(0, mask.max()) + 1)[mask.clip(0)])
    tinted = np.array(Image.blend(Image.fromarray(pixels), tint, opacity))
    rows, columns = np.nonzero(mask < 0)
    tinted[rows, columns] = np.where((rows + columns)[:, None] % HATCH, pixels[rows, columns], 255)
    return tinted


def legend(names: Sequence[str], width: int) -> Image.Image:
    """Returns the first classes' colours and names, on white, in lines of this width."""
    font, places, left, top = font_of(CAPTION_SIZE), [], 0.0, 0
    for name in names[:LEGEND_CLASSES]:
        text = wrapped(name, font, max(CELL // 4, min(CELL, width - CAPTION_HEIGHT)), 1)[0]
        length = CAPTION_HEIGHT + font.getlength(text)
        if left and left + length > width:
            left, top = 0, top + CAPTION_HEIGHT
        places.append((left, top, text))
        left += length + GAP
    pen = ImageDraw.Draw(image := Image.new("RGB", (width, top + CAPTION_HEIGHT), "white"))
    for (left, top, text), colour in zip(places, mask_colours(len(places)).tolist(), strict=True):
        pen.rectangle((left, top + 1, left + CAPTION_SIZE, top + 1 + CAPTION_SIZE), tuple(colour))
        pen.text((left + CAPTION_HEIGHT, top), text, "black", font)
    return image


def marked(pixels: np.ndarray, marks: Marks, side: int, classes: Sequence[str] = ()) -> Image.Image:
    """Returns the image with its boxes or mask, with a longer side of `side`. Each of `classes` has a colour."""
    boxes = [np.nan_to_num(np.reshape(boxes, (-1, 4))) for boxes in (marks.true_boxes, marks.found_boxes)]
    if any((group < -0.01).any() or (group > 1.01).any() for group in boxes):
        margins = [(round(MARGIN * length),) * 2 for length in pixels.shape[:2]]
        pixels = np.pad(pixels, [*margins, (0, 0)], constant_values=128)
        boxes = [(group + MARGIN) / (1 + 2 * MARGIN) for group in boxes]
    scale = side / max(pixels.shape[:2])
    width, height = (max(1, round(length * scale)) for length in (pixels.shape[1], pixels.shape[0]))
    image = Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR)
    if marks.mask is not None:
        image = Image.fromarray(painted(np.asarray(image), marks.mask))
    pen = ImageDraw.Draw(image)
    true, found = (np.clip(group, 0, 1)[:, [1, 0, 3, 2]] * ([width - 1, height - 1] * 2) for group in boxes)
    colour_of = {name: CLASS_COLOURS[place % len(CLASS_COLOURS)] for place, name in enumerate(classes)}
    colours = [colour_of.get(name, TRUE_COLOUR) for name in marks.true_labels] + [TRUE_COLOUR] * len(true)
    for corners, colour in (*zip(true, colours, strict=False), *((corners, FOUND_COLOUR) for corners in found)):
        if (corners[:2] <= corners[2:]).all():
            pen.rectangle(corners.tolist(), outline=colour, width=2)
    _tag_boxes(pen, width, list(zip(true, marks.true_labels, colours, strict=False)))
    return image


def sheet(examples: Sequence[tuple[np.ndarray, Marks]], columns: int = 5) -> Image.Image:
    """Returns a page with a card for each example: its image, with the caption joined to its lower edge."""
    classes = sorted({name for _, marks in examples for name in marks.true_labels})
    side = CELL_WITH_BOXES if classes else CELL
    cards = [_card(marked(pixels, marks, side, classes), marks.caption) for pixels, marks in examples]
    rows = [cards[start : start + columns] for start in range(0, len(cards), columns)]
    if names := examples[0][1].mask_classes:
        rows.insert(0, [legend(names, columns * (side + GAP) - GAP)])
    tops = np.cumsum([GAP, *(max(card.height for card in row) + GAP for row in rows)]).tolist()
    page = Image.new("RGB", (columns * (side + GAP) + GAP, tops[-1]), "white")
    for row, top in zip(rows, tops, strict=False):
        for column, card in enumerate(row):
            page.paste(card, (GAP + column * (side + GAP), top))
    return page


def _tag_boxes(pen: ImageDraw.ImageDraw, width: int, boxes: list[tuple[np.ndarray, str, tuple[int, int, int]]]) -> None:
    """Writes each box's class above it, the largest first.

    In a crowd, a tag is left out if it would hide another tag, or a box so small that little of it would show.
    """
    font, height = font_of(TAG_SIZE), TAG_SIZE + 3
    taken = [corners for corners, _, _ in boxes if corners[3] - corners[1] < 2 * height]
    named = set()
    for corners, name, colour in sorted(boxes, key=lambda box: -np.prod(box[0][2:] - box[0][:2])):
        text = wrapped(name, font, width // 2, 1)[0]
        length = font.getlength(text) + 4
        left = max(0, min(corners[0], width - length))
        top = corners[1] - height if corners[1] >= height else corners[1]
        place = np.array([left, top, left + length, top + height - 1])
        others = np.reshape([other for other in taken if other is not corners], (-1, 4))
        if name not in named or not ((others[:, :2] < place[2:]) & (others[:, 2:] > place[:2])).all(1).any():
            pen.rectangle(place.tolist(), colour)
            pen.text((left + 2, top), text, "black", font)
            taken.append(place)
            named.add(name)


def _card(image: Image.Image, caption: str) -> Image.Image:
    font, width = font_of(CAPTION_SIZE), max(image.width, CELL // 2)
    lines = wrapped(caption, font, width - 12, CAPTION_LINES) if caption.strip() else []
    card = Image.new("RGB", (width, image.height + len(lines) * CAPTION_HEIGHT + 6 * bool(lines)), CARD_COLOUR)
    card.paste(image, ((width - image.width) // 2, 0))
    for index, line in enumerate(lines):
        ImageDraw.Draw(card).text((6, image.height + 3 + index * CAPTION_HEIGHT), line, "white", font)
    return card


@functools.cache
def font_of(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(FONT_FILE, size)


def legible(text: str) -> str:
    """Returns the text on one line, with escapes for what the font lacks: as boxes, all names would look alike."""
    return "".join(letter if ord(letter) in _letters() else ascii(letter)[1:-1] for letter in " ".join(text.split()))


def wrapped(text: str, font: ImageFont.FreeTypeFont, width: int, most: int) -> list[str]:
    """Returns the text in at most `most` lines of this width, broken at spaces where it has them."""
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
