"""The folder of `--output=DIR`: each image's mask, as a PNG."""

import os
from collections import Counter
from pathlib import Path

from PIL import Image, PngImagePlugin

from ...data.io.writing import make_folder
from ...data.source import Source
from ...safety.guard import Guard
from ...safety.outputs import Kind
from .inputs import common_folder

SIGNATURE = "tapewright predict"


class MaskFiles:
    """Saves masks under their images' paths below the folder that those share, ending in .png."""

    def __init__(self, folder: Path, guard: Guard, source: Source) -> None:
        self._names = mask_names(source)
        self.output = guard.output_folder("output", folder, MASKS, [folder / name for name in self._names])

    def save(self, drafts: Path, example: int, mask: Image.Image) -> None:
        target, notes = drafts / self._names[example], PngImagePlugin.PngInfo()
        notes.add_text("Software", SIGNATURE)
        make_folder(target.parent)
        # A short palette would give fewer bits, which some readers scale.
        mask.save(target, "PNG", pnginfo=notes, bits=8)


def mask_names(source: Source) -> list[str]:
    """Returns each example's file. Images that would share one, like a.jpg and a.png, keep their own endings too."""
    if (shared := common_folder(source)) is None:
        return [f"{example:06}.png" for example in range(len(source))]
    paths = [os.path.relpath(source.where(example), shared) for example in range(len(source))]
    stems = {path: os.path.splitext(path)[0] for path in paths}
    while True:
        users = Counter(stem.casefold() for stem in stems.values())  # Some disks ignore case.
        if not (clashing := [path for path, stem in stems.items() if users[stem.casefold()] > 1 and stem != path]):
            return [f"{stems[path]}.png" for path in paths]
        stems |= {path: path for path in clashing}


def _is_mask(path: Path) -> bool:
    with Image.open(path, formats=["PNG"]) as image:
        return image.info.get("Software") == SIGNATURE


MASKS = Kind("mask", _is_mask, corrected_by_hand=True, shares_folder=True)
