"""A run knows its files by their names and sizes. One that it stopped at is still the same file once it is mended."""

from typing import Any

from ..data.images.stores import FileImages
from ..data.pipeline.stream import Stream
from ..data.source import Source
from ..run.folder import RunFolder


def bad_files(*streams: Stream | None) -> dict[str, int]:
    """For the run's history: the size of each file that could not be read."""
    return {
        images.name(image_id): images.size(image_id)
        for stream in streams
        if stream and isinstance(images := stream.source.images, FileImages)
        for image_id in stream.bad.image_ids()
    }


def allow_for_mending(folder: RunFolder, *sources: Source | None) -> None:
    sizes: dict[str, Any] = {}
    for event in reversed(folder.history()):
        sizes |= event["bad_files"] if isinstance(event.get("bad_files"), dict) else {}
    for source in sources:
        if source and isinstance(source.images, FileImages):
            source.images.former_sizes = {name: size for name, size in sizes.items() if type(size) is int}
