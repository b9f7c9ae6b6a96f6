"""The folder of `--draw`: each image at its own size, with its prediction drawn on it."""

import math
import os
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageDraw

from ...data.images.pillow import Conversion, decode_pixels
from ...data.images.stores import FileImages
from ...data.io.writing import make_folder
from ...data.source import Source
from ...safety.guard import Guard
from ...safety.outputs import Kind
from ...tasks import Overlay, Prediction, Task
from ...tasks.drawing import FOUND_COLOUR, TRUE_COLOUR, font_of, legible, wrapped
from .inputs import common_folder
from .writers import Line

KEPT_EXTENSIONS = (".jpg", ".jpeg", ".png")
SMALLEST_CAPTIONED_SIDE, MOST_CAPTION_LINES = 160, 4
SIGNATURE = "tapewright predict --draw"


class Gallery:
    """Saves drawings under their images' paths below the folder that those share, so equal base names stay apart."""

    def __init__(self, folder: Path, guard: Guard, source: Source, conversion: Conversion) -> None:
        self._conversion, self._source, self._shared = conversion, source, common_folder(source)
        self._inputs = set(source.images.paths) if isinstance(source.images, FileImages) else set()
        files = [folder / self._name(example) for example in range(len(source))]
        self.output = guard.output_folder("draw", folder, DRAWINGS, files)

    def save(self, drafts: Path, example: int, task: Task, prediction: Prediction, line: Line) -> None:
        pixels = decode_pixels(self._source.images.read(int(self._source.image_ids[example])), self._conversion)
        target, exif = drafts / self._name(example), Image.Exif()
        exif[ExifTags.Base.Software] = SIGNATURE
        kind = "PNG" if target.name.lower().endswith(".png") else "JPEG"
        try:
            make_folder(target.parent)
            overlaid(task.painted(pixels, prediction), task.overlay(line)).save(target, kind, quality=92, exif=exif)
        except OSError as error:  # Or --output would be blamed.
            raise self.output.unwritable(error) from None

    def _name(self, example: int) -> str:
        if self._shared is None:
            return f"{example:06}.png"
        path = own = self._source.where(example)
        while not path.lower().endswith(KEPT_EXTENSIONS) or (path != own and path in self._inputs):
            path += ".png"
        return os.path.relpath(path, self._shared)


def _is_drawing(path: Path) -> bool:
    with Image.open(path, formats=["JPEG", "PNG"]) as image:
        return image.getexif().get(ExifTags.Base.Software) == SIGNATURE


DRAWINGS = Kind("drawing", _is_drawing, shares_folder=True)


def overlaid(pixels: np.ndarray, overlay: Overlay) -> Image.Image:
    image = Image.fromarray(pixels)
    # Text needs room, so a tiny image is enlarged.
    zoom = math.ceil(SMALLEST_CAPTIONED_SIDE / max(image.size)) if overlay.caption else 1
    image = image.resize((zoom * image.width, zoom * image.height), Image.Resampling.NEAREST)
    pen, thickness = ImageDraw.Draw(image), max(1, round(max(image.size) / 400))
    for boxes, colour in ((overlay.given_boxes, TRUE_COLOUR), (overlay.boxes, FOUND_COLOUR)):
        for box in np.nan_to_num(np.reshape(boxes, (-1, 4))) * zoom:
            pen.rectangle([*box[:2], *np.maximum(box[:2], box[2:] - 1)], outline=colour, width=thickness)
    small, large = max(10, max(image.size) // 80), max(13, max(image.size) // 25)
    for box, caption in reversed(list(zip(overlay.boxes, overlay.box_captions, strict=False))):  # The best on top.
        _label(pen, (box[0] * zoom, max(0, box[1] * zoom - small - 2)), caption, small, FOUND_COLOUR)
    lines = wrapped(overlay.caption, font_of(large), max(image.width - 4, 6 * large), MOST_CAPTION_LINES)
    for row, text in enumerate(filter(None, lines)):
        _label(pen, (0, 1.2 * large * row), text, large, (0, 0, 0))
    return image.rotate(np.nan_to_num(overlay.turn), Image.Resampling.BICUBIC, expand=True)


def _label(pen: ImageDraw.ImageDraw, corner: tuple[float, float], text: str, size: int, fill: tuple[int, ...]) -> None:
    text, font = legible(text), font_of(size)
    left, top = corner
    pen.rectangle((left, top, left + pen.textlength(text, font) + 4, top + 1.2 * size), fill)
    pen.text((left + 2, top), text, "white", font)
