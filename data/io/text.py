"""Reads text files in the encodings and line ends that people's tools write."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from charset_normalizer import from_bytes
from charset_normalizer.utils import iana_name

from ..errors import DataError
from ..limits import MAX_ANNOTATION_BYTES, MAX_LINE_CHARACTERS, check_bytes

_UTF_8 = ("ascii", "utf_8")
_WESTERN = ("cp1252", "latin_1")
_WIDE = ("utf_16", "utf_32", "utf_16_le", "utf_16_be")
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
            f"{paths[0].name}{f' and {len(paths) - 1:,} more files' * (len(paths) > 1)}: not UTF-8, read as "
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
    state = _decoding.get(Decoding())
    if path not in state.found:
        narrow = [*_UTF_8, *([iana_name(state.code_page, False)] if state.code_page else _WESTERN)]
        # Names and numbers are not prose: scored as prose, a short UTF-8 file can lose to UTF-16 or to a code page.
        # So the library rules out only what cannot be decoded, and its ranking decides only for wide characters.
        content = path.read_bytes()
        fits = from_bytes(content, cp_isolation=[*narrow, *_WIDE], threshold=math.inf, preemptive_behaviour=False)
        names = [name for fit in fits for name in fit.could_be_from_charset]
        if b"\0" not in content:
            names = [name for name in (*narrow, "utf_16") if name in names]
        if not names:
            raise DataError(f"{path}: the text is neither Unicode nor --encoding={state.code_page}; save it as UTF-8")
        state.found[path] = names[0]
    return state.found[path]
