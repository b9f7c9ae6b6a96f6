"""Where a shard's images lie, with their labels and boxes. It is found once, and kept in the user's cache."""

import json
from collections import defaultdict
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
from ...io.user_cache import UNREADABLE, cache_folder, file_key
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
    wanted = (options.pictures_only, options.reads_matrix and options.wanted)
    # The change time catches a rewrite that kept the size and restored the modification time.
    key = file_key(shard, _VERSION, shard.stat().st_ctime_ns, *columns, *wanted)
    cached = cache_folder() / "record_indexes" / f"{key}.npz"
    with suppress(*UNREADABLE):
        return _load(cached)
    index = _read_index(plain_file, options)
    with suppress(OSError):  # Without a cache, the next run only starts more slowly.
        _save(index, cached)
    return index


def _read_index(plain_file: Path, options: ReadOptions) -> ShardIndex:
    entries, boxes, annotations, faults, keys, all_floats = [], [], [], [], set[str](), None
    labels: dict[Label, int] = defaultdict(lambda: len(labels))  # Numbered as they come.
    targets, groups = defaultdict[str, list](list), defaultdict[str, dict[int, str]](dict)
    for record in read_records(plain_file):
        try:
            if record.fault:
                raise DataError(record.fault)
            features = Features(record.content, options)
            keys |= features.keys
            image = features.image()
            encoded, shape = starts_like_picture(image), features.raw_shape(len(image))
            if encoded:
                all_floats = False
            elif shape and all_floats is not False and image.strip(b"\0"):
                all_floats = looks_like_floats(image)
            label = None if options.pictures_only else features.label()
            objects = None if options.pictures_only or label else features.boxes()
            own = [value for values in features.with_prefix(PACKED_TARGET).values() for value in values]
            size, in_groups = (0, 0), features.groups()
            if objects is not None or own:
                size = shape[:2] if shape and not encoded else upright_size(image)
        except DataError as error:
            faults.append((record.number, str(error)))
            continue
        boxes += [(corners, labels[name], *flags) for corners, name, *flags in objects or ()]
        annotations += [_span(record, value) for value in own if isinstance(value, bytes)]
        number, count = labels[label] if label and label.value else -1, -1 if objects is None else len(objects)
        entries.append((_span(record, image, shape), encoded, number, count, size))
        for title, group in in_groups.items():
            groups[title][len(entries) - 1] = group
        for name, values in features.with_prefix(PACKED_COLUMN).items():
            targets[name].extend(values)
    if all_floats:
        what = "the image's bytes are floats, whose scale is unknown; store an encoded file or raw uint8 bytes"
        faults += [(number, what) for (_, number, *_), *_ in entries]
        entries, boxes, annotations, groups = [], [], [], defaultdict()
    arrays = np.array(entries, _ENTRY), np.array(boxes, _BOX), np.array(annotations, SPAN)
    columns = {name: _column(values) for name, values in targets.items()}
    return ShardIndex(*arrays, list(labels), faults, sorted(keys), columns, dict(groups))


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
