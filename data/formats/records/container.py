"""The TFRecord container: records framed by a length and two checksums, in a file that may be compressed.

TensorFlow's own reader gives no offsets, and cannot go on past a damaged record.
"""

import mmap
import os
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

import google_crc32c

from ...errors import DataError
from ...io.user_cache import atomic_write, cache_folder, file_key
from ...limits import MAX_RECORD_BYTES, check_inflation

_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")
_POSSIBLE_HEADER = re.compile(rb"(?=(?!\0{4}).{4}\0{4}(?!\0{4}))", re.DOTALL)
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_CHUNK = 2**20


class Record(NamedTuple):
    number: int  # From 1.
    offset: int  # Of the content.
    content: bytes
    fault: str = ""


def frame(content: bytes) -> bytes:
    length = struct.pack("<Q", len(content))
    return length + _FOOTER.pack(_checksum(length)) + content + _FOOTER.pack(_checksum(content))


def is_record_file(path: Path) -> bool:
    try:
        with open(path, "rb") as file:
            start = file.read(4096)
        return _is_header(start) or _is_header(zlib.decompressobj(_GZIP_OR_ZLIB).decompress(start, _HEADER.size))
    except (OSError, zlib.error):
        return False


def uncompressed(path: Path) -> Path:
    """The file itself, or its inflated copy in the user's cache."""
    with open(path, "rb") as file:
        start = file.read(_HEADER.size)
    if _is_header(start) or not (start.startswith(b"\x1f\x8b") or is_record_file(path)):
        return path
    copy = cache_folder() / "inflated" / file_key(path)
    if not copy.exists():
        try:
            with open(path, "rb") as packed, atomic_write(copy) as plain:
                _inflate(packed, plain)
        except OSError as error:
            raise DataError(
                f"{path}: cannot inflate it into {copy.parent}: {error.strerror}; "
                "set TAPEWRIGHT_CACHE to a folder with room"
            ) from None
    return copy


def read_records(path: Path) -> Iterator[Record]:
    """Every record of an uncompressed file. Each byte that cannot be used is covered by a record with a fault."""
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        number = position = 0
        while position < size:
            number += 1
            file.seek(position)
            header = file.read(_HEADER.size)
            start, content, fault = position + _HEADER.size, b"", ""
            if start <= size and not _is_header(header):
                end = _next_header(file, position + 1)
                fault = f"its header is damaged, so the {end - position:,} bytes from byte {position:,} are lost"
            else:
                length = int.from_bytes(header[:8], "little")
                end = start + length + _FOOTER.size
                if end > size:
                    fault = "the shard is cut short here, and any later records are lost; copy it again"
                elif length > MAX_RECORD_BYTES:
                    fault = f"the record has {length:,} bytes, over the limit of {MAX_RECORD_BYTES:,}"
                elif _FOOTER.pack(_checksum(content := file.read(length))) != file.read(_FOOTER.size):
                    fault = "the record is damaged: its checksum does not match"
            yield Record(number, start, content, fault)
            position = end


def _checksum(content: bytes) -> int:
    crc = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _is_header(start: bytes) -> bool:
    return len(start) >= _HEADER.size and _HEADER.unpack_from(start)[1] == _checksum(start[:8])


def _next_header(file: IO[bytes], position: int) -> int:
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        while match := _POSSIBLE_HEADER.search(content, position):
            position = match.start() + 1
            if _is_header(content[match.start() : match.start() + _HEADER.size]):
                return match.start()
        return len(content)


def _inflate(packed: IO[bytes], plain: IO[bytes]) -> None:
    inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
    with suppress(zlib.error):
        # Small reads, so that damage costs few of the records before it.
        while chunk := inflater.unused_data or inflater.unconsumed_tail or packed.read(2**12):
            if inflater.eof:  # Gzip files may be joined end to end.
                inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
            plain.write(inflater.decompress(chunk, _CHUNK))
            check_inflation(packed.tell(), plain.tell(), f"{packed.name}: the shard")
        plain.write(inflater.flush())
    if not inflater.eof:
        plain.write(b"\0")  # The stump of a header: a stream that broke off between two records reads as cut short.
