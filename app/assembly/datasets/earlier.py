"""What a stored run knows of its data: its examples, their sides, and the files that it stopped at."""

import functools
import os
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np

from ...config import Config
from ...data.fingerprint import MIXER, Fingerprint, hashes, rows_in
from ...data.images.stores import FileImages
from ...data.pipeline.stream import Stream
from ...data.source import Source
from ...run.examples import Examples, read_examples
from ...run.folder import RunFolder, StoredRun
from . import format_1
from .identity import identity

DECIDE_THE_SPLIT = ("val_fraction", "folds", "fold", "split_seed", "group_column", "group_pattern")


@dataclass(frozen=True)
class Earlier:
    """A run that is continued or evaluated."""

    folder: RunFolder
    stored: StoredRun

    @functools.cached_property
    def examples(self) -> Examples | None:
        """The stored examples. None for format 1 or a lost file: the split is then worked out again, and checked."""
        return read_examples(self.folder.examples_file)

    @property
    def teacher_digest(self) -> str:
        """The digest of the run's teacher; empty if it has none."""
        return self.stored.data.get("taught", {}).get("digest", "")

    def splits_alike(self, config: Config) -> bool:
        """Returns whether these settings ask for the hold-out that the run has."""
        return all(getattr(config, name) == self.stored.resolved[name] for name in DECIDE_THE_SPLIT)

    def rows_on(self, side: str, images: Fingerprint, *, unchanged: bool = False) -> np.ndarray:
        """Returns each image's row on that stored side, or -1.

        It is known by its name and content, or else by its content, or else by its name. If `unchanged`, only the
        first counts: other data may have files of the same names.
        """
        rows, is_known = np.full(len(images.names), -1), np.zeros(len(images.names), bool)
        ways = (lambda each: each.names * MIXER + each.keys, attrgetter("keys"), attrgetter("names"))
        for key in ways[: 1 if unchanged else None]:
            found = {name: rows_in(key(images), key(each.images)) for name, each in (self.examples or {}).items()}
            rows = np.where(is_known, rows, found.get(side, -1))
            is_known |= np.any([each >= 0 for each in found.values()], 0)
        return rows

    def fingerprint(self, source: Source) -> Fingerprint:
        """Returns a row for each example. A file that the run stopped at is still the same once repaired."""
        images = source.images.fingerprint().take(source.image_ids)
        is_repaired = np.isin(images.names, hashes(map(os.fsencode, self._bad_files)))
        for side in (self.examples or {}).values() if is_repaired.any() else ():
            rows = rows_in(images.names, side.images.names)
            repaired = np.flatnonzero(is_repaired & (rows >= 0))
            images = images.with_rows(repaired, side.images.take(rows[repaired]))
        return images

    def has(self, split: str, source: Source | None) -> bool:
        """Returns whether these are the very examples that the run has for `train` or `val`."""
        if source is None:
            return split not in self.stored.data
        if self.stored.format == 1:
            return self.stored.data.get(split) == format_1.identity(source, self._bad_files)
        return self.stored.data.get(split) == identity(source, self.fingerprint(source))

    @functools.cached_property
    def _bad_files(self) -> dict[str, int]:
        sizes: dict[str, Any] = {}
        for event in reversed(self.folder.history()):
            sizes |= event["bad_files"] if isinstance(event.get("bad_files"), dict) else {}
        return {name: size for name, size in sizes.items() if type(size) is int}


def fingerprint_of(source: Source, earlier: Earlier | None) -> Fingerprint:
    """Returns a row for each example, as the run knows it if there is one."""
    return earlier.fingerprint(source) if earlier else source.images.fingerprint().take(source.image_ids)


def bad_files(*streams: Stream | None) -> dict[str, int]:
    """Returns the size of each file that could not be read, for the run's history."""
    return {
        images.name(image_id): images.size(image_id)
        for stream in streams
        if stream and isinstance(images := stream.source.images, FileImages)
        for image_id in stream.bad.image_ids()
    }
