"""How a TFRecord file frames a record: its length and that length's checksum before it, and its own checksum after."""

import struct

import google_crc32c

HEADER = struct.Struct("<QI")
FOOTER = struct.Struct("<I")


def frame(content: bytes) -> bytes:
    length = struct.pack("<Q", len(content))
    return length + FOOTER.pack(masked_crc(length)) + content + FOOTER.pack(masked_crc(content))


def masked_crc(content: bytes) -> int:
    crc = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
