"""Draws examples, boxes, masks and captions for people to look at."""

import colorsys
import itertools
import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from .box_drawing import FOUND_COLOUR, TRUE_COLOUR, Outline, class_colour, draw_boxes, write
from .lettering import font_of, wrapped
from .presentation import Marks, Overlay

CELL, CELL_WITH_BOXES = 288, 448
CAPTION_HEIGHT, CAPTION_LINES, GAP = 20, 3, 16  # The height is that of one line.
CAPTION_SIZE, TAG_SIZE, VERDICT_SIZE = 15, 12, 10
SMALLEST_CAPTIONED_SIDE, SMALLEST_TAGGED_SIDE, MOST_CAPTION_LINES = 160, 128, 4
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
    font, places, left, top = font_of(CAPTION_SIZE, "".join(names[:LEGEND_CLASSES])), [], 0.0, 0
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
    """Returns the image with its boxes or mask, with a longer side of `side`.

    `classes` give the boxes their colours, if the marks name none.
    """
    groups = (marks.true_boxes, marks.found_boxes, [box.corners for box in marks.judged])
    boxes = [np.nan_to_num(np.reshape(group, (-1, 4))) for group in groups]
    if any((group < -0.01).any() or (group > 1.01).any() for group in boxes):
        margins = [(round(MARGIN * length),) * 2 for length in pixels.shape[:2]]
        pixels = np.pad(pixels, [*margins, (0, 0)], constant_values=128)
        boxes = [(group + MARGIN) / (1 + 2 * MARGIN) for group in boxes]
    scale = side / max(pixels.shape[:2])
    width, height = (max(1, round(length * scale)) for length in (pixels.shape[1], pixels.shape[0]))
    image = Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR)
    if marks.mask is not None:
        image = Image.fromarray(painted(np.asarray(image), marks.mask))
    true, found, judged = (np.clip(group, 0, 1)[:, [1, 0, 3, 2]] * ([width - 1, height - 1] * 2) for group in boxes)
    places = {name: place for place, name in enumerate(marks.box_classes or classes)}
    outlines = [Outline(corners, FOUND_COLOUR) for corners in found]
    for at in np.argsort(-np.prod(true[:, 2:] - true[:, :2], 1), kind="stable"):  # The largest are tagged first.
        name = marks.true_labels[at] if at < len(marks.true_labels) else ""
        outlines.append(Outline(true[at], class_colour(places[name]) if name in places else TRUE_COLOUR, name))
    for corners, box in zip(judged, marks.judged, strict=True):
        outlines.append(Outline(corners, class_colour(box.label), box.mistake, 2 if box.mistake else 1, box.is_missed))
    draw_boxes(image, outlines, VERDICT_SIZE if marks.judged else TAG_SIZE)
    return image


def overlaid(pixels: np.ndarray, overlay: Overlay) -> Image.Image:
    """Returns what `predict --draw` saves. Lines and letters grow with the image, and a tiny one is enlarged."""
    image = Image.fromarray(pixels)
    least = SMALLEST_CAPTIONED_SIDE if overlay.caption else SMALLEST_TAGGED_SIDE if any(overlay.box_captions) else 1
    zoom = math.ceil(least / max(image.size))
    image = image.resize((zoom * image.width, zoom * image.height), Image.Resampling.NEAREST)
    side, count = max(image.size), len(overlay.boxes)
    colours = [*map(class_colour, overlay.box_classes)] or [FOUND_COLOUR] * count
    styles = zip(colours, [*overlay.box_captions, *[""] * count], strict=False)
    outlines = []
    for boxes, own in ((overlay.boxes, styles), (overlay.given_boxes, itertools.repeat((TRUE_COLOUR, "")))):
        for box, style in zip(np.nan_to_num(np.reshape(boxes, (-1, 4))) * zoom, own, strict=False):
            corners = np.concatenate([box[:2], np.maximum(box[:2], box[2:] - 1)])
            outlines.append(Outline(corners, *style, width=max(1, round(side / 350))))
    draw_boxes(image, outlines, max(10, side // 70, min(13, side // 40)))
    large = max(13, side // 25)
    lines = wrapped(
        overlay.caption, font_of(large, overlay.caption), max(image.width - 4, 6 * large), MOST_CAPTION_LINES
    )
    for row, text in enumerate(filter(None, lines)):
        write(ImageDraw.Draw(image), (0, 1.2 * large * row), text, large, (0, 0, 0))
    return image.rotate(np.nan_to_num(overlay.turn), Image.Resampling.BICUBIC, expand=True)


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


def _card(image: Image.Image, caption: str) -> Image.Image:
    font, width = font_of(CAPTION_SIZE, caption), max(image.width, CELL // 2)
    lines = wrapped(caption, font, width - 12, CAPTION_LINES) if caption.strip() else []
    card = Image.new("RGB", (width, image.height + len(lines) * CAPTION_HEIGHT + 6 * bool(lines)), CARD_COLOUR)
    card.paste(image, ((width - image.width) // 2, 0))
    for index, line in enumerate(lines):
        ImageDraw.Draw(card).text((6, image.height + 3 + index * CAPTION_HEIGHT), line, "white", font)
    return card
