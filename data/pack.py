"""Writes any source as a pack: shuffled TFRecord shards, with a manifest of their classes."""

import io
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image

from .classes import choose_classes, with_classes
from .errors import DataError, Problem
from .formats.records.features import PACKED_COLUMN
from .formats.records.pack_manifest import MANIFEST_NAME, Manifest
from .images.pillow import AS_STORED, Conversion, decode_pixels
from .images.scan import Tick
from .io.framing import frame
from .io.writing import make_folder
from .pipeline.bad_examples import list_problems
from .source import Source

_JPEG_QUALITY = 95


def write_shards(
    source: Source,
    output: str | os.PathLike[str],
    *,
    short_side: int = 0,
    conversion: Conversion = AS_STORED,
    seed: int = 0,
    shard_bytes: int = 128 * 2**20,
    tolerated_share: float = 0.0,
    tick: Tick | None = None,
) -> tuple[dict[str, int], list[Problem]]:
    """Packs into a new or empty folder. Returns each shard's count of records, and the examples that were left out.

    Every image is decoded first, and at most `tolerated_share` may fail. It keeps its own bytes, unless its short side
    is over `short_side` and is shrunk, after `conversion`.
    """
    skipped = [problem for problem in source.problems if problem.fatal]
    most_skipped = tolerated_share * (len(source) + len(skipped))

    def check_skipped() -> None:
        if len(skipped) > most_skipped:
            remedy = "raise --max_bad_fraction" if tolerated_share else "leave them out with --on_bad_example=skip"
            raise DataError(f"Some examples cannot be packed:\n{list_problems(skipped)}\nCorrect the data, or {remedy}")

    def records() -> Iterator[bytes]:
        for done, record in enumerate(_shuffled_records(source, short_side, conversion, seed), 1):
            if isinstance(record, bytes):
                yield record
            else:
                skipped.append(record)
                check_skipped()
            if tick:
                tick(done, len(source))

    check_skipped()
    if not source.ordered:
        source = with_classes(source, choose_classes(source), drop_others=False)
    output = Path(output)
    make_folder(output)
    if not (counts := _fill_shards(output, records(), shard_bytes)):
        raise DataError("there are no usable examples to pack")
    shards = {f"shard-{at:05d}-of-{len(counts):05d}.tfrecord": count for at, count in enumerate(counts)}
    columns = {
        name: ("str" if column.dtype.kind in "UT" else column.dtype.name, list(column.shape[1:]))
        for name, column in _further_columns(source).items()
    }
    (output / MANIFEST_NAME).write_text(Manifest(source.label_names, shards, columns).text())
    for at, name in enumerate(shards):
        (output / str(at)).rename(output / name)
    return shards, skipped


def _fill_shards(folder: Path, records: Iterator[bytes], shard_bytes: int) -> list[int]:
    """Writes files named 0, 1, 2 and so on, and returns the number of records in each."""
    counts: list[int] = []
    for first in records:
        with (folder / str(len(counts))).open("wb") as file:
            file.write(frame(first))
            counts.append(1)
            while file.tell() < shard_bytes and (record := next(records, None)):
                file.write(frame(record))
                counts[-1] += 1
    return counts


def _shuffled_records(source: Source, short_side: int, conversion: Conversion, seed: int) -> Iterator[bytes | Problem]:
    def record_or_problem(example: int) -> bytes | Problem:
        try:
            return _record(source, example, short_side, conversion)
        except DataError as error:
            return Problem(source.where(example), str(error))

    # RandomState's stream is frozen, so a newer NumPy writes the same pack.
    order = np.random.RandomState(seed % 2**32).permutation(len(source))
    threads = min(os.cpu_count() or 1, 16)
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(order), 16 * threads):  # A few at a time bounds the memory.
            yield from pool.map(record_or_problem, order[start : start + 16 * threads].tolist())


def _record(source: Source, example: int, short_side: int, conversion: Conversion) -> bytes:
    image, (height, width) = _stored_image(source.read(example), short_side, conversion)
    record = tf.train.Example()
    features = record.features.feature
    if isinstance(image, bytes):
        features["image/encoded"].bytes_list.value.append(image)
    else:
        features["image/raw"].bytes_list.value.append(image.tobytes())
    features["image/height"].int64_list.value.append(height)
    features["image/width"].int64_list.value.append(width)
    source.target.pack(features, example, (height, width))
    for name, column in _further_columns(source).items():
        feature, values = features[PACKED_COLUMN + name], np.ravel(column[example]).tolist()
        if column.dtype.kind in "UT":
            feature.bytes_list.value.extend(value.encode(errors="replace") for value in values)
        elif column.dtype.kind == "f":
            feature.float_list.value.extend(values)
        else:
            feature.int64_list.value.extend(map(int, values))
    return record.SerializeToString(deterministic=True)


def _further_columns(source: Source) -> dict[str, np.ndarray]:
    """Returns the columns of `Source.targets` that the target does not pack itself."""
    own = source.target.columns()
    return {name: column for name, column in source.targets.items() if name not in own}


def _stored_image(
    image: bytes | np.ndarray, short_side: int, conversion: Conversion
) -> tuple[bytes | np.ndarray, tuple[int, int]]:
    """Returns the image to store, encoded or raw as it came, and its upright height and width."""
    pixels = decode_pixels(image, conversion) if isinstance(image, bytes) else image
    height, width, channels = pixels.shape
    if not 0 < short_side < min(height, width):
        return image, (height, width)
    height, width = (round(side * short_side / min(height, width)) for side in (height, width))
    whole = Image.fromarray(pixels[..., 0] if channels == 1 else pixels)
    small = whole.resize((width, height), Image.Resampling.LANCZOS)
    if not isinstance(image, bytes):
        return np.asarray(small), (height, width)
    encoded = io.BytesIO()
    small.save(encoded, "JPEG" if image.startswith(b"\xff\xd8") else "PNG", quality=_JPEG_QUALITY)
    return encoded.getvalue(), (height, width)
