"""The folder of `--draw`: each image at its own size, with its prediction drawn on it."""

import os
from pathlib import Path

from PIL import ExifTags, Image

from ...data.images.pillow import Conversion, decode_pixels
from ...data.images.stores import FileImages
from ...data.io.writing import make_folder
from ...data.source import Source
from ...safety.guard import Guard
from ...safety.outputs import Kind
from ...tasks import Prediction, Task
from ...tasks.drawing import overlaid
from .inputs import common_folder
from .writers import Line

KEPT_EXTENSIONS = (".jpg", ".jpeg", ".png")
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
