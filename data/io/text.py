"""Reads text files in the encodings and line ends that people's tools write."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

from ..errors import DataError
from ..limits import MAX_ANNOTATION_BYTES, MAX_LINE_CHARACTERS, check_bytes

_UTF_8 = "utf-8"
_WESTERN = ("cp1252", "latin-1")  # The second has the five bytes that the first lacks.
# The library takes these for failures.
_EMPTY = {b"": _UTF_8, codecs.BOM_UTF8: _UTF_8, codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_INVISIBLE = "\ufeff\u200b\x1a"  # Marks left by joining files, by web pages, and at the end of DOS files.


@dataclass
class Decoding:
    """The encodings of the files that make up one data set."""

    code_page: str | None = None
    longest_line: int = MAX_LINE_CHARACTERS
    found: dict[Path, str] = field(default_factory=dict)

    @property
    def assumed(self) -> bool:
        """Whether a file was read as Windows-1252 for want of --encoding."""
        return not self.code_page and any(encoding in _WESTERN for encoding in self.found.values())

    def notes(self) -> list[str]:
        """Returns a note for each encoding but UTF-8."""
        files: dict[str, list[Path]] = {}
        for path, encoding in self.found.items():
            files.setdefault(encoding, []).append(path)
        notes = []
        for encoding, (first, *others) in files.items():
            more = f" and {len(others):,} more files" if others else ""
            remedy = "; --encoding names another code page" if encoding in _WESTERN and not self.code_page else ""
            if encoding != _UTF_8:
                notes.append(f"{first.name}{more}: not UTF-8, read as {encoding}{remedy}")
        return notes


_decoding: ContextVar[Decoding] = ContextVar("decoding")


@contextmanager
def decoding(code_page: str | None = None, longest_line: int = MAX_LINE_CHARACTERS) -> Iterator[Decoding]:
    """Within this, text that is not Unicode is read in `code_page`, and each file's encoding is found once."""
    token = _decoding.set(Decoding(code_page, longest_line))
    try:
        yield _decoding.get()
    finally:
        _decoding.reset(token)


def place(path: Path, line: int) -> str:
    return f"{path}, line {line}"


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yields each line with its number, without its end."""
    limit = _decoding.get(Decoding()).longest_line
    with _opened(path, MAX_ANNOTATION_BYTES) as file:
        for number, line in enumerate(iter(lambda: file.readline(limit + 1), ""), 1):
            line = line.rstrip("\n")
            if len(line) > limit:
                may_be_runs = limit == MAX_LINE_CHARACTERS and re.search(r"(\d+,? ){20}", line[-300:])
                hint = ". Longer run lengths are read under --task=segmentation" if may_be_runs else ""
                raise DataError(f"{place(path, number)}: over the limit of {limit:,} characters{hint}")
            yield number, line.strip(_INVISIBLE)


def content_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yields the lines that are neither blank nor comments, stripped."""
    for number, line in read_lines(path):
        if (line := line.strip()) and not is_comment(line):
            yield number, line


def is_comment(line: str) -> bool:
    """Returns whether the line is a comment or a Markdown code fence. A file's name may itself begin with `#`."""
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
    """Returns what the file's byte order mark says, else UTF-8, else `code_page` or Windows-1252."""
    content = path.read_bytes()
    if content in _EMPTY:
        return _EMPTY[content]
    tried = [_UTF_8, code_page] if code_page else [_UTF_8, *_WESTERN]
    if code_page and (b"\0" in content or b"\x1b" in content):  # UTF-16 and ISO-2022 would pass for UTF-8.
        tried = [code_page]
    from bs4 import UnicodeDammit  # Slow to import, and folders of images never need it.

    decoded = UnicodeDammit(content, user_encodings=tried)
    marked = decoded.detector.sniffed_encoding
    if decoded.original_encoding not in ([marked] if marked else tried) or decoded.contains_replacement_characters:
        fault = f"marked as {marked}, but is damaged" if marked else f"neither Unicode nor --encoding={code_page}"
        sound = content.decode(marked or tried[-1], "replace").partition("\ufffd")[0]
        raise DataError(
            f"{place(path, _last_line(sound))}: the text is {fault}; correct that line, and save it as UTF-8"
        )
    if (nul := str(decoded.unicode_markup).find("\0")) >= 0:
        raise DataError(
            f"{place(path, _last_line(str(decoded.unicode_markup)[:nul]))}: this is not text, unless it is UTF-16 "
            "without a byte order mark; then pass --encoding=utf-16-le or utf-16-be. --data_format names another format"
        )
    return str(decoded.original_encoding)


def _last_line(text: str) -> int:
    return len(re.findall("\r\n?|\n", text)) + 1
