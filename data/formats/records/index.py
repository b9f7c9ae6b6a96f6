"""Where a shard's images lie, with their labels and boxes. It is found once, and kept in the user's cache."""

import json
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import google_crc32c
import numpy as np

from ...errors import DataError
from ...images.pillow import upright_size
from ...images.records import SPAN, word_sum
from ...io.files import starts_like_picture
from ...io.framing import HEADER
from ...io.user_cache import cache_folder, file_key
from ...io.writing import atomic_write
from ...source import TEXT
from ...targets.base import PACKED_TARGET
from ..listing.groups import subject_in
from ..options import ReadOptions
from .container import Record, read_records
from .features import PACKED_COLUMN, Features, Label, looks_like_floats

_VERSION = 7  # Part of each index's name: raise it when the layout changes, and old ones are rebuilt.
_ENTRY = np.dtype(
    [
        ("span", SPAN),
        ("encoded", "?"),
        ("label", "<i4"),  # Into `labels`, or -1.
        ("box_count", "<i4"),  # -1 if the record has no box features.
        ("size", "<i4", 2),  # Given with boxes, or with a target's own bytes.
    ]
)
_BOX = np.dtype([("corners", "<f4", 4), ("label", "<i4"), ("ignored", "?"), ("crowd", "?")])


@dataclass(frozen=True)
class ShardIndex:
    entries: np.ndarray  # An `_ENTRY` for each usable record.
    boxes: np.ndarray  # The `_BOX`es of all entries, end to end.
    annotations: np.ndarray  # A `SPAN` for each entry that has a target's own bytes.
    labels: list[Label]
    faults: list[tuple[int, str]]  # The other records' numbers, and what is wrong with each.
    keys: list[str]
    targets: dict[str, np.ndarray]  # The values of all entries, end to end.
    groups: dict[str, dict[int, str]]  # The features that may hold groups, by entry.


def index_shard(shard: Path, plain_file: Path, options: ReadOptions) -> ShardIndex:
    """Returns the shard's index, from the cache or by reading every record."""
    groups = options.named_groups
    columns = (options.image_column, options.label_column, None if groups and subject_in(groups) else groups)
    # The change time catches a rewrite that kept the size and restored the modification time.
    settings = (
        _VERSION,
        shard.stat().st_ctime_ns,
        *columns,
        options.pictures_only,
        options.reads_matrix and options.wanted,
    )
    cached = cache_folder() / "record_indexes" / f"{file_key(shard, *settings)}.npz"
    with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return _load(cached)
    indexer = _Indexer(options)
    for record in read_records(plain_file):
        indexer.add(record)
    index = indexer.finish()
    with suppress(OSError):  # Without a cache, the next run only starts more slowly.
        _save(index, cached)
    return index


class _Indexer:
    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._entries: list[tuple] = []
        self._boxes: list[tuple] = []
        self._annotations: list[tuple] = []
        self._labels: dict[Label, int] = {}
        self._faults: list[tuple[int, str]] = []
        self._keys: set[str] = set()
        self._targets: dict[str, list] = {}
        self._groups: dict[str, dict[int, str]] = {}
        self._all_floats: bool | None = None

    def add(self, record: Record) -> None:
        try:
            if record.fault:
                raise DataError(record.fault)
            self._add_example(record, Features(record.content, self._options))
        except DataError as error:
            self._faults.append((record.number, str(error)))

    def finish(self) -> ShardIndex:
        if self._all_floats:
            what = "the image's bytes are floats, whose scale is unknown; store an encoded file or raw uint8 bytes"
            self._faults += [(number, what) for (_, number, *_), *_ in self._entries]
            self._entries, self._boxes, self._annotations, self._groups = [], [], [], {}
        arrays = np.array(self._entries, _ENTRY), np.array(self._boxes, _BOX), np.array(self._annotations, SPAN)
        targets = {name: _column(values) for name, values in self._targets.items()}
        return ShardIndex(*arrays, list(self._labels), self._faults, sorted(self._keys), targets, self._groups)

    def _add_example(self, record: Record, features: Features) -> None:
        self._keys |= features.keys
        image = features.image()
        encoded, shape = starts_like_picture(image), features.raw_shape(len(image))
        if encoded:
            self._all_floats = False
        elif shape and self._all_floats is not False and image.strip(b"\0"):
            self._all_floats = looks_like_floats(image)

        label = None if self._options.pictures_only else features.label()
        boxes = None if self._options.pictures_only or label else features.boxes()
        own = [value for values in features.with_prefix(PACKED_TARGET).values() for value in values]
        size, groups = (0, 0), features.groups()
        if boxes is not None or own:
            size = shape[:2] if shape and not encoded else upright_size(image)
        self._boxes += [(corners, self._number(label), *flags) for corners, label, *flags in boxes or ()]
        self._annotations += [_span(record, value) for value in own if isinstance(value, bytes)]
        number, count = self._number(label) if label and label.value else -1, -1 if boxes is None else len(boxes)
        self._entries.append((_span(record, image, shape), encoded, number, count, size))
        for title, group in groups.items():
            self._groups.setdefault(title, {})[len(self._entries) - 1] = group
        for name, values in features.with_prefix(PACKED_COLUMN).items():
            self._targets.setdefault(name, []).extend(values)

    def _number(self, label: Label) -> int:
        return self._labels.setdefault(label, len(self._labels))


def _span(record: Record, content: bytes, shape: tuple[int, int, int] | None = None) -> tuple:
    """Returns the `SPAN` of these bytes within the record."""
    place = (record.offset - HEADER.size, len(record.content), record.content.find(content), len(content))
    return (0, record.number, *place, google_crc32c.value(content), word_sum(content), shape or (0, 0, 0))


def _column(values: list) -> np.ndarray:
    if values and isinstance(values[0], bytes):
        return np.array([value.decode(errors="replace") for value in values], TEXT)
    return np.array(values)


def _save(index: ShardIndex, path: Path) -> None:
    texts = {name: column.tolist() for name, column in index.targets.items() if column.dtype == TEXT}
    numbers = {name: column for name, column in index.targets.items() if name not in texts}
    text = json.dumps([index.labels, index.faults, index.keys, list(numbers), texts, index.groups]).encode()
    with atomic_write(path) as file:
        np.savez(file, np.frombuffer(text, np.uint8), index.entries, index.boxes, index.annotations, *numbers.values())


def _load(path: Path) -> ShardIndex:
    with open(path, "rb") as file, np.load(file, allow_pickle=False) as saved:
        text, entries, boxes, annotations, *columns = saved.values()
    labels, faults, keys, numbers, texts, groups = json.loads(text.tobytes())
    labels = [Label(value, tuple(names)) for value, names in labels]
    targets = dict(zip(numbers, columns, strict=True)) | {name: np.array(cells, TEXT) for name, cells in texts.items()}
    groups = {title: {int(entry): group for entry, group in cells.items()} for title, cells in groups.items()}
    return ShardIndex(entries, boxes, annotations, labels, faults, keys, targets, groups)
