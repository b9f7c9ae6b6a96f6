"""Images without labels: files, and folders searched to any depth."""

from collections.abc import Sequence
from pathlib import Path

from ...errors import DataError
from ...io.files import Walk
from ..options import ReadOptions
from ..parsed import Listing


def parse_pictures(paths: Sequence[Path], options: ReadOptions) -> list[Listing]:
    walk = Walk()
    listing = Listing(paths[0], [paths[0].parent])
    for path in paths:
        for image in walk.pictures(path) if path.is_dir() else walk.pictures_among([str(path)]):
            listing.add(image, None)
    if not listing.names:
        raise DataError(f"{paths[0]}: no images here")
    listing.notes += walk.notes()
    return [listing]
