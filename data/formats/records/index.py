"""Where a shard's images lie, with their labels and boxes. It is found once, and kept in the user's cache."""

import json
import zipfile
from contextlib import suppress
from dataclasses import dataclass, field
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
from ..listing.groups import subject_in
from ..options import ReadOptions
from .container import Record, read_records
from .features import Features, Label, RecordBoxes, looks_like_floats

_VERSION = 6  # Part of each index's name: raise it when the layout changes, and old ones are rebuilt.
_ENTRY = np.dtype(
    [
        ("span", SPAN),
        ("encoded", "?"),
        ("label", "<i4"),  # Into `labels`, or -1.
        ("box_count", "<i4"),  # -1 if the record has no box features.
        ("size", "<i4", 2),  # Given where it has them.
    ]
)
_BOX = np.dtype([("corners", "<f4", 4), ("label", "<i4"), ("ignored", "?"), ("crowd", "?")])


@dataclass(frozen=True)
class ShardIndex:
    entries: np.ndarray  # An `_ENTRY` for each usable record.
    boxes: np.ndarray  # The `_BOX`es of all entries, end to end.
    labels: list[Label]
    faults: list[tuple[int, str]]  # The other records' numbers, and what is wrong with each.
    keys: list[str]
    targets: dict[str, np.ndarray] = field(default_factory=dict)  # The values of all entries, end to end.
    groups: dict[str, dict[int, str]] = field(default_factory=dict)  # The features that may hold groups, by entry.


def index_shard(shard: Path, plain_file: Path, options: ReadOptions) -> ShardIndex:
    groups = options.named_groups
    columns = (options.image_column, options.label_column, None if groups and subject_in(groups) else groups)
    # The change time catches a rewrite that kept the size and restored the modification time.
    settings: tuple = (_VERSION, shard.stat().st_ctime_ns, *columns, options.pictures_only)
    settings += (options.wanted,) * options.reads_matrix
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
        entries, boxes = np.array(self._entries, _ENTRY), np.array(self._boxes, _BOX)
        if self._all_floats:
            what = "the image's bytes are floats, whose scale is unknown; store an encoded file or raw uint8 bytes"
            self._faults += [(number, what) for number in entries["span"]["record"].tolist()]
            entries, boxes, self._groups = entries[:0], boxes[:0], {}
        targets = {name: _column(values) for name, values in self._targets.items()}
        return ShardIndex(entries, boxes, list(self._labels), self._faults, sorted(self._keys), targets, self._groups)

    def _add_example(self, record: Record, features: Features) -> None:
        self._keys |= features.keys
        image = features.picture()
        encoded, shape = starts_like_picture(image), features.raw_shape(len(image))
        if encoded:
            self._all_floats = False
        elif shape and self._all_floats is not False and image.strip(b"\0"):
            self._all_floats = looks_like_floats(image)

        label = None if self._options.pictures_only else features.label()
        boxes = None if self._options.pictures_only or label else features.boxes()
        size, groups = (0, 0), features.groups()
        if boxes is not None:
            size = shape[:2] if shape and not encoded else upright_size(image)
            self._add_boxes(boxes)
        place = (record.offset - HEADER.size, len(record.content), record.content.find(image), len(image))
        span = (0, record.number, *place, google_crc32c.value(image), word_sum(image), shape or (0, 0, 0))
        label_number = self._number(label) if label and label.value else -1
        self._entries.append((span, encoded, label_number, -1 if boxes is None else len(boxes.corners), size))
        for title, group in groups.items():
            self._groups.setdefault(title, {})[len(self._entries) - 1] = group
        for name, values in features.targets().items():
            self._targets.setdefault(name, []).extend(values)

    def _add_boxes(self, boxes: RecordBoxes) -> None:
        self._boxes += zip(boxes.corners, map(self._number, boxes.labels), boxes.ignored, boxes.crowd, strict=True)

    def _number(self, label: Label) -> int:
        return self._labels.setdefault(label, len(self._labels))


def _column(values: list) -> np.ndarray:
    if values and isinstance(values[0], bytes):
        return np.array([value.decode(errors="replace") for value in values], TEXT)
    return np.array(values)


def _save(index: ShardIndex, path: Path) -> None:
    texts = {name: column.tolist() for name, column in index.targets.items() if column.dtype == TEXT}
    numbers = {name: column for name, column in index.targets.items() if name not in texts}
    text = json.dumps([index.labels, index.faults, index.keys, list(numbers), texts, index.groups]).encode()
    with atomic_write(path) as file:
        np.savez(file, *numbers.values(), entries=index.entries, boxes=index.boxes, text=np.frombuffer(text, np.uint8))


def _load(path: Path) -> ShardIndex:
    with open(path, "rb") as file, np.load(file, allow_pickle=False) as arrays:
        labels, faults, keys, numbers, texts, groups = json.loads(arrays["text"].tobytes())
        labels = [Label(value, tuple(names)) for value, names in labels]
        targets = {name: arrays[f"arr_{at}"] for at, name in enumerate(numbers)}
        targets |= {name: np.array(values, TEXT) for name, values in texts.items()}
        faults = [(at, what) for at, what in faults]
        groups = {title: {int(entry): group for entry, group in cells.items()} for title, cells in groups.items()}
        return ShardIndex(arrays["entries"], arrays["boxes"], labels, faults, keys, targets, groups)
