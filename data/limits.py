"""How large an input may be. Each limit is above real use, and is checked before the memory is taken."""

from .errors import DataError

MAX_PIXELS = 175_000_000  # TensorFlow's decoders stop at 2**29 bytes of output, just above this.
MAX_IMAGE_BYTES = 512 * 2**20
MAX_RECORD_BYTES = MAX_IMAGE_BYTES + 16 * 2**20
MAX_LINE_CHARACTERS = 2**17
MAX_RUNS_CHARACTERS = 2**26  # In a line, where masks are read: it may hold all the run lengths of a scan.
MAX_ANNOTATION_BYTES = 2 * 2**30
MAX_XML_BYTES = 16 * 2**20
MAX_ARRAY_BYTES = 32 * 2**30
MAX_GENERATED_BYTES = 2 * 2**30
MAX_YAML_VALUES = 250_000  # With every alias written out.
MAX_NESTING = 100  # Of YAML values, and of folders.
MAX_FOLDER_VISITS = 1000  # The paths by which links lead to one folder.
MAX_INFLATION = 200  # Images shrink by far less. It applies once the content is over `FREELY_INFLATED_BYTES`.
FREELY_INFLATED_BYTES = 256 * 2**20


def check_bytes(size: int, limit: int, what: str) -> None:
    if size > limit:
        raise DataError(f"{what} has {size:,} bytes, over the limit of {limit:,}")


def check_inflation(packed: int, plain: int, what: str) -> None:
    if plain > max(FREELY_INFLATED_BYTES, MAX_INFLATION * packed):
        raise DataError(
            f"{what} inflates from {packed:,} bytes to {plain:,} or more, over the limit of {MAX_INFLATION} times its "
            "size; if it is sound, store it uncompressed"
        )
