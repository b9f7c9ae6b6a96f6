"""The TFRecord container: records framed by a length and two checksums, in a file that may be compressed.

TensorFlow's own reader gives no offsets, and cannot go on past a damaged record.
"""

import mmap
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from ...errors import DataError
from ...io.framing import FOOTER, HEADER, masked_crc
from ...io.user_cache import cache_folder, file_key
from ...io.writing import atomic_write
from ...limits import MAX_RECORD_BYTES, check_inflation

_POSSIBLE_HEADER = re.compile(rb"(?=(?!\0{4}).{4}\0{4}(?!\0{4}))", re.DOTALL)
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_CHUNK = 2**20


class Record(NamedTuple):
    number: int  # From 1.
    offset: int  # Of the content.
    content: bytes
    fault: str = ""


def is_record_file(path: Path) -> bool:
    try:
        with open(path, "rb") as file:
            start = file.read(4096)
        return _is_header(start) or _is_header(zlib.decompressobj(_GZIP_OR_ZLIB).decompress(start, HEADER.size))
    except (OSError, zlib.error):
        return False


def uncompressed(path: Path) -> Path:
    """Returns the file itself, or its inflated copy in the user's cache."""
    with open(path, "rb") as file:
        start = file.read(HEADER.size)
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
    """Yields every record of an uncompressed file. Each unusable byte is covered by a record with a fault."""
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        number = position = 0
        while position < size:
            number += 1
            file.seek(position)
            header = file.read(HEADER.size)
            start, content, fault = position + HEADER.size, b"", ""
            if start <= size and not _is_header(header):
                end = _next_header(file, position + 1)
                fault = f"its header is damaged, so the {end - position:,} bytes from byte {position:,} are lost"
            else:
                length = int.from_bytes(header[:8], "little")
                end = start + length + FOOTER.size
                if end > size:
                    fault = "the shard is cut short here, and any later records are lost; copy it again"
                elif length > MAX_RECORD_BYTES:
                    fault = f"the record has {length:,} bytes, over the limit of {MAX_RECORD_BYTES:,}"
                elif FOOTER.pack(masked_crc(content := file.read(length))) != file.read(FOOTER.size):
                    fault = "the record is damaged: its checksum does not match"
            yield Record(number, start, content, fault)
            position = end


def _is_header(start: bytes) -> bool:
    return len(start) >= HEADER.size and HEADER.unpack_from(start)[1] == masked_crc(start[:8])


def _next_header(file: IO[bytes], position: int) -> int:
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        while match := _POSSIBLE_HEADER.search(content, position):
            position = match.start() + 1
            if _is_header(content[match.start() : match.start() + HEADER.size]):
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
