"""How large an input may be. Each limit is above real use, and is checked before the memory is taken."""

from .errors import DataError

MAX_PIXELS = 175_000_000  # TensorFlow's decoders stop at 2**29 bytes of output, just above this.
MAX_IMAGE_BYTES = 512 * 2**20
MAX_RECORD_BYTES = MAX_IMAGE_BYTES + 16 * 2**20
MAX_LINE_CHARACTERS = 2**17
MAX_ANNOTATION_BYTES = 2 * 2**30
MAX_XML_BYTES = 16 * 2**20
MAX_ARRAY_BYTES = 32 * 2**30


def check_bytes(size: int, limit: int, what: str) -> None:
    if size > limit:
        raise DataError(f"{what} has {size:,} bytes, over the limit of {limit:,}")
