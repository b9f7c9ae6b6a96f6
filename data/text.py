"""Reads text files in the encodings and line ends that people's tools write."""

import codecs
from collections.abc import Iterator
from pathlib import Path

from .errors import DataError
from .limits import MAX_ANNOTATION_BYTES, MAX_LINE_CHARACTERS, check_bytes

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_INVISIBLE = "\ufeff\u200b\x1a"  # Marks left by joining files, by web pages, and at the end of DOS files.


def place(path: Path, line: int) -> str:
    return f"{path}, line {line}"


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line with its number, without its end."""
    number = 0
    try:
        with open(path, encoding=_encoding(path, MAX_ANNOTATION_BYTES)) as file:
            while line := file.readline(MAX_LINE_CHARACTERS + 1):
                number += 1
                if "\0" in line:
                    raise DataError(f"{place(path, number)}: this is not text; --data_format names another format")
                line = line.rstrip("\n")
                if len(line) > MAX_LINE_CHARACTERS:
                    raise DataError(f"{place(path, number)}: over the limit of {MAX_LINE_CHARACTERS:,} characters")
                yield number, line.strip(_INVISIBLE)
    except (OSError, UnicodeError) as error:
        raise _unreadable(path, error) from None


def content_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are neither blank nor comments, stripped."""
    for number, line in read_lines(path):
        if (line := line.strip()) and not is_comment(line):
            yield number, line


def is_comment(line: str) -> bool:
    """Also a Markdown code fence. A file's name may itself begin with `#`."""
    return line.lstrip()[:2] in ("#", "# ", "##", "#\t", "``")


def unquote(text: str) -> str:
    return text[1:-1] if len(text) >= 2 and text[0] == text[-1] and text[0] in "\"'" else text


def read_text(path: Path, limit: int = MAX_ANNOTATION_BYTES, characters: int = -1) -> str:
    try:
        with open(path, encoding=_encoding(path, limit)) as file:
            return file.read(characters).strip(_INVISIBLE)
    except (OSError, UnicodeError) as error:
        raise _unreadable(path, error) from None


def _unreadable(path: Path, error: OSError | UnicodeError) -> DataError:
    if isinstance(error, OSError):
        return DataError(f"{path}: cannot read the file: {error.strerror}")
    return DataError(f"{path}: the text is damaged or mixes encodings ({error}); save it as UTF-8")


def _encoding(path: Path, limit: int) -> str:
    check_bytes(path.stat().st_size, limit, f"{path}: the file")
    with open(path, "rb") as file:
        start = file.read(4096)
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 4 and min(even, odd) < len(start) / 40:
        return "utf-16-le" if odd > even else "utf-16-be"
    return next((encoding for encoding in ("utf-8", "cp1252") if _decodes(path, encoding)), "latin-1")


def _decodes(path: Path, encoding: str) -> bool:
    try:
        with open(path, encoding=encoding, newline="") as file:
            while file.read(2**20):
                pass
    except UnicodeError:
        return False
    return True
