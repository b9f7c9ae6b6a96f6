"""IDX, the format of MNIST: an images file, with its labels file beside it. Either may be gzipped."""

import gzip
import io
import math
import re
import struct
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...errors import DataError
from ...images.stores import ArrayImages
from ...limits import MAX_ARRAY_BYTES, check_bytes, check_inflation
from ...source import Source
from ..options import ReadOptions
from ..splits import ValPart, split_named
from .arrays import source_of_arrays


def idx_rank(path: Path) -> int:
    """Returns the number of dimensions of an IDX file of bytes, or 0 for any other file."""
    try:
        with _open(path) as file:
            magic = file.read(4)
    except (OSError, EOFError, zlib.error):
        return 0
    return magic[3] if len(magic) == 4 and magic[:3] == b"\0\0\x08" and magic[3] <= 4 else 0


def read_idx(paths: Sequence[Path], options: ReadOptions) -> Source:
    pixels = _read_array(path := _choose_images(paths, options))
    pixels = pixels[..., None] if pixels.ndim == 3 else pixels
    if pixels.shape[3] not in (1, 3) or 0 in pixels.shape:
        raise DataError(f"{path}: an array of shape {pixels.shape} is not grey or RGB images")
    wanted = _bare_name(path).replace("images", "labels")
    beside = [other for other in sorted(path.parent.iterdir()) if _bare_name(other) == wanted and idx_rank(other) == 1]
    note = f"labels are from {beside[0].name}" if beside else f"no labels file was found beside {path.name}"
    source = source_of_arrays("idx", ArrayImages(pixels, str(path)), _read_array(beside[0]) if beside else None, [note])
    with suppress(DataError):
        if (for_val := _choose_images(paths, replace(options, split="val"))) != path:
            return ValPart(for_val.name, split_named(for_val.name) != "val").given_to(source)  # MNIST's test is `t10k`.
    return source


def _bare_name(path: Path) -> str:
    return re.sub(r"[-._]?idx\d|[-._]?ubyte|\.gz$", "", path.name.lower())


def _choose_images(paths: Sequence[Path], options: ReadOptions) -> Path:
    files = [file for path in paths for file in (sorted(path.iterdir()) if path.is_dir() else [path])]
    # An unpacked file sorts before its archive, and is the one kept.
    found = list({_bare_name(file): file for file in reversed(files) if idx_rank(file) >= 3}.values())
    if not found:
        raise DataError(f"{paths[0]}: not an IDX images file; give the images file, and its labels are found beside it")
    if len(found) > 1:
        found = [file for file in found if ("train" in file.name.lower()) == (options.split == "train")]
    if len(found) > 1 and options.split == "val":
        found = [file for file in found if split_named(file.name) == "val"]
    if len(found) != 1:
        raise DataError(f"{files[0].parent}: several IDX images files are here; name one")
    return found[0]


def _open(path: Path) -> io.BufferedIOBase:
    with open(path, "rb") as file:
        gzipped = file.read(2) == b"\x1f\x8b"
    return gzip.GzipFile(path) if gzipped else open(path, "rb")


def _read_array(path: Path) -> np.ndarray:
    content = bytearray()
    try:
        with _open(path) as file:
            rank = file.read(4)[3]
            shape = struct.unpack(f">{rank}I", file.read(4 * rank))
            size = math.prod(shape)
            check_bytes(size, MAX_ARRAY_BYTES, f"{path}: the array")
            if isinstance(file, gzip.GzipFile):
                check_inflation(path.stat().st_size, size, f"{path}: the array")
            while len(content) <= size and (chunk := file.read(2**22)):  # A damaged header reserves no memory.
                content += chunk
    except (OSError, EOFError, zlib.error, struct.error) as error:
        raise DataError(f"{path}: the file is damaged or cut short: {error}") from None
    if len(content) != size:
        fault = "is cut short" if len(content) < size else "holds more"
        raise DataError(f"{path}: its header promises an array of shape {shape}, but the file {fault}")
    return np.frombuffer(content, np.uint8).reshape(shape)
