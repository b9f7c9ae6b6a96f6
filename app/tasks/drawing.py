"""Draws examples for people to look at."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from . import Marks

TRUE_COLOUR, FOUND_COLOUR = (40, 220, 80), (255, 50, 50)
CELL, CAPTION_HEIGHT, GAP = 176, 18, 4
MARGIN = 0.4  # Around an image whose boxes reach outside it.


def marked(pixels: np.ndarray, marks: Marks, side: int) -> Image.Image:
    """The image with its boxes, scaled so that its longer side is `side`."""
    boxes = [np.nan_to_num(np.reshape(boxes, (-1, 4))) for boxes in (marks.true_boxes, marks.found_boxes)]
    if any((group < -0.01).any() or (group > 1.01).any() for group in boxes):
        margins = [(round(MARGIN * length),) * 2 for length in pixels.shape[:2]]
        pixels = np.pad(pixels, [*margins, (0, 0)], constant_values=128)
        boxes = [(group + MARGIN) / (1 + 2 * MARGIN) for group in boxes]
    scale = side / max(pixels.shape[:2])
    width, height = (max(1, round(length * scale)) for length in (pixels.shape[1], pixels.shape[0]))
    image = Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR)
    pen = ImageDraw.Draw(image)
    for group, colour in zip(boxes, (TRUE_COLOUR, FOUND_COLOUR), strict=True):
        for top, left, bottom, right in np.clip(group, 0, 1):
            corners = (left * (width - 1), top * (height - 1), right * (width - 1), bottom * (height - 1))
            if left <= right and top <= bottom:
                pen.rectangle(corners, outline=colour, width=2)
    return image


def sheet(examples: Sequence[tuple[np.ndarray, Marks]], columns: int = 6) -> Image.Image:
    rows, pitch = -(-len(examples) // columns), (CELL + GAP, CELL + CAPTION_HEIGHT + GAP)
    page = Image.new("RGB", (columns * pitch[0] + GAP, rows * pitch[1] + GAP), "white")
    for index, (pixels, marks) in enumerate(examples):
        cell = Image.new("RGB", (CELL, CELL + CAPTION_HEIGHT), "white")
        cell.paste(marked(pixels, marks, CELL))
        ImageDraw.Draw(cell).text((1, CELL + 1), " ".join(marks.caption.split()), "black", ImageFont.load_default(13))
        page.paste(cell, (GAP + index % columns * pitch[0], GAP + index // columns * pitch[1]))
    return page
