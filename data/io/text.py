"""Reads text files in the encodings and line ends that people's tools write."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

from charset_normalizer import from_bytes
from charset_normalizer.utils import iana_name, identify_sig_or_bom

from ..errors import DataError
from ..limits import MAX_ANNOTATION_BYTES, MAX_LINE_CHARACTERS, check_bytes

_UTF_8 = ("ascii", "utf_8")
_WESTERN = ("cp1252", "latin_1")
_WIDE = ("utf_16", "utf_32")
_UNMARKED = ("utf_16_le", "utf_16_be")
_ENCODINGS = (*_UTF_8, *_WESTERN, *_WIDE, *_UNMARKED)  # Of two that fit a file as well, the first wins.
_INVISIBLE = "\ufeff\u200b\x1a"  # Marks left by joining files, by web pages, and at the end of DOS files.


@dataclass
class Decoding:
    """The encodings of the files that make up one data set."""

    code_page: str | None = None
    found: dict[Path, str] = field(default_factory=dict)

    def notes(self) -> list[str]:
        """One for each encoding but UTF-8."""
        files: dict[str, list[Path]] = {}
        for path, encoding in self.found.items():
            files.setdefault(encoding, []).append(path)
        advice = "; if its letters come out wrong, name its encoding, as in --encoding=cp1251"
        return [
            f"{paths[0].name}{f' and {len(paths) - 1:,} more files' * (len(paths) > 1)}: "
            + ("read as " if self.code_page else "not UTF-8, read as ")
            + encoding.replace("_", "-")
            + advice * (encoding in _WESTERN and not self.code_page)
            for encoding, paths in files.items()
            if encoding not in _UTF_8
        ]


_decoding: ContextVar[Decoding] = ContextVar("decoding")


@contextmanager
def decoding(code_page: str | None = None) -> Iterator[Decoding]:
    """Within this, text that is not Unicode is read in `code_page`, and each file's encoding is found once."""
    token = _decoding.set(Decoding(code_page))
    try:
        yield _decoding.get()
    finally:
        _decoding.reset(token)


def place(path: Path, line: int) -> str:
    return f"{path}, line {line}"


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line with its number, without its end."""
    number = 0
    with _opened(path, MAX_ANNOTATION_BYTES) as file:
        while line := file.readline(MAX_LINE_CHARACTERS + 1):
            number += 1
            if "\0" in line:
                raise DataError(f"{place(path, number)}: this is not text; --data_format names another format")
            line = line.rstrip("\n")
            if len(line) > MAX_LINE_CHARACTERS:
                raise DataError(f"{place(path, number)}: over the limit of {MAX_LINE_CHARACTERS:,} characters")
            yield number, line.strip(_INVISIBLE)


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
    with _opened(path, limit) as file:
        return file.read(characters).strip(_INVISIBLE)


@contextmanager
def _opened(path: Path, limit: int) -> Iterator[TextIO]:
    state = _decoding.get(Decoding())
    try:
        check_bytes(path.stat().st_size, limit, f"{path}: the file")
        if path not in state.found:
            state.found[path] = _encoding(path, state.code_page)
        with open(path, encoding=state.found[path]) as file:
            yield file
    except OSError as error:
        raise DataError(f"{path}: cannot read the file: {error.strerror}") from None
    except UnicodeError as error:
        raise DataError(f"{path}: the text is damaged or mixes encodings ({error}); save it as UTF-8") from None


def _encoding(path: Path, code_page: str | None) -> str:
    """What the file's byte order mark says, else what the user says of text that is not Unicode, else what fits."""
    content = path.read_bytes()
    encoding, _ = identify_sig_or_bom(content)
    if encoding in _ENCODINGS:
        fault = f"the text is marked as {encoding.replace('_', '-')}, but is damaged or mixes encodings"
    else:
        encoding, named = _best_fit(content), iana_name(code_page or "", False)
        if named.startswith(_WIDE):
            in_doubt = encoding not in _UTF_8
        else:  # ISO-2022 spells every letter in ASCII.
            in_doubt = encoding in _WESTERN or (encoding in _UTF_8 and content.isascii())
        if not (named and in_doubt):
            return encoding
        encoding, fault = named, f"the text is neither Unicode nor --encoding={code_page}"
    try:
        content.decode(encoding)
    except UnicodeDecodeError as error:
        line = len(re.findall("\r\n?|\n", content[: error.start].decode(encoding, "replace"))) + 1
        raise DataError(f"{place(path, line)}: {fault}; mend that line, and save the file as UTF-8") from None
    return encoding


def _best_fit(content: bytes) -> str:
    """Of the encodings that the library finds possible, the one that gives most Latin text and fewest NULs.

    Its own ranking is for prose: it takes one short list of names and numbers in twenty for Chinese in UTF-16.
    """

    def plainness(encoding: str) -> float:
        start = content[:4096].decode(encoding, "ignore")
        latin = start.encode("latin_1" if encoding in _UNMARKED else "ascii", "ignore")
        return (len(latin) - 4 * start.count("\0")) / max(1, len(start))

    fits = from_bytes(content, cp_isolation=list(_ENCODINGS), threshold=math.inf, preemptive_behaviour=False)
    possible = {name for fit in fits for name in fit.could_be_from_charset}
    return max((name for name in _ENCODINGS if name in possible), key=plainness)
