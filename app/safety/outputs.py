"""Writes a command's output: as a draft first, and then in the place of nothing but an earlier output.

A hidden record beside the output has the digest of each file that was written. It is stored before the files are moved,
with the old digests and the new, so after a kill at any moment every file is still known.
"""

import errno
import hashlib
import json
import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import Timeout

from ..data.io.files import is_litter
from ..data.io.writing import PARTIAL, file_lock, make_folder, write_whole
from ..errors import TapewrightError, UsageError

log = logging.getLogger(__name__)

RECORD = ".tapewright"
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@dataclass(frozen=True)
class Kind:
    """A kind of output, and how a file of it is known if the record does not list it, as in a copy."""

    name: str  # As in "an earlier report".
    recognises: Callable[[Path], bool]
    corrected_by_hand: bool = False  # To recognise one is then not enough: it must equal the new one.
    fills_folder: bool = False  # The folder holds nothing else, and no file of the earlier output stays.
    shares_folder: bool = False  # Several processes may add to it at once.
    first: str = ""  # The file to move first, if not the first by name.


def digest_of(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def start_of(file: Path, size: int = 2**16) -> bytes:
    with file.open("rb") as content:
        return content.read(size)


class Output:
    """The file or folder that a flag names. `Guard` makes it, and `refuse_input` is that guard's check of one file."""

    def __init__(
        self, flag: str, path: Path, kind: Kind, refuse_input: Callable[[Path], None], *, is_folder: bool, force: bool
    ) -> None:
        self.path, self._kind, self._refuse_input, self._force = path, kind, refuse_input, force
        self._title, self._is_folder = f"--{flag}={path}", is_folder
        self._folder = path if is_folder else path.parent
        self._stem = "." + (kind.name.replace(" ", "-") if is_folder else path.name[:50])
        self._record = self._folder / (self._stem + RECORD)
        self._digests: dict[tuple[int, ...], str] = {}

    def check(self, files: Sequence[Path]) -> None:
        """Raises if writing these files would lose anything, so that the command stops before its work."""
        if self.path.exists() and self.path.is_dir() != self._is_folder:
            is_a, wanted = ("file", "a folder") if self._is_folder else ("folder", "a file's name")
            raise UsageError(f"{self._title} is a {is_a}. Give {wanted}.")
        self._earlier({self._name(file): "" for file in files}, self._read_record())

    @contextmanager
    def drafting(self) -> Iterator[Path]:
        """Yields a hidden path that stands for `path`. What is written there is published if the block ends well."""
        with ExitStack() as stack:
            try:
                self._drafts = self._open_drafts(stack)
            except OSError as error:
                raise self.unwritable(error) from None
            try:
                yield self._drafts if self._is_folder else self._drafts / self.path.name
            except OSError as error:
                if not error.errno or (error.filename and not Path(error.filename).is_relative_to(self._drafts)):
                    raise
                raise self.unwritable(error) from None
            self.publish()

    def publish(self) -> None:
        """Moves the drafts so far into place. Old files and new ones are never there together."""
        try:
            files = filter(Path.is_file, self._drafts.rglob("*"))
            drafts = {file.relative_to(self._drafts).as_posix(): file for file in files}
            names = sorted(drafts, key=lambda name: (name != self._kind.first, name))
            if not names:
                return
            new, record = {name: _synced_digest(drafts[name]) for name in names}, self._read_record()
            earlier = self._earlier(new, record)
            record |= {name: sorted({new.get(name, ""), earlier.get(name, "")} - {""}) for name in earlier | new}
            drafted = self._drafts.with_name("record")  # There, a kill leaves nothing that the next command misses.
            write_whole(drafted, json.dumps(record) + "\n")
            drafted.replace(self._record)
            for name in names:
                if (file := self._folder / name).is_file() and not file.is_symlink():
                    shutil.copymode(file, drafts[name])
            for name in (earlier | new).keys() - {names[0]}:
                (self._folder / name).unlink(missing_ok=True)
            for name in names:
                make_folder((self._folder / name).parent)
                drafts[name].replace(self._folder / name)
        except OSError as error:
            raise self.unwritable(error) from None

    def unwritable(self, error: OSError) -> TapewrightError:
        """Returns the error to raise for a failed write."""
        cause = f"{self._title} cannot be written: {error.strerror}."
        if error.errno in NO_ROOM:
            return TapewrightError(f"{cause} Make room, and run the same command again.")
        return UsageError(f"{cause} Choose another place.")

    def _earlier(self, new: dict[str, str], record: dict[str, list[str]]) -> dict[str, str]:
        """Returns the digests of the earlier output's files, and raises for any other file that is in the way.

        `new` has the files to be written, with their digests once those are known.
        """
        found = {}
        for name, digest in new.items():
            if (file := self._folder / name).exists() and not file.is_symlink():  # Replacing a link loses nothing.
                self._refuse_input(file)
                if file.is_dir():
                    raise UsageError(f"{self._title} would replace {file}, which is a folder. Give another place.")
                if not file.stat().st_size or self._is_earlier(file, record.get(name), digest):
                    found[name] = self._digest(file)
                else:
                    self._refuse("would replace", file, name in record)
        for file in self._folder.rglob("*") if self._kind.fills_folder else ():
            if (name := self._name(file)) in new or any(map(is_litter, name.split("/"))) or file.is_dir():
                continue
            if file.is_file() and self._is_earlier(file, record.get(name), ""):
                self._refuse_input(file)
                found[name] = self._digest(file)
            else:
                self._refuse("holds", file, name in record)
        return found

    def _is_earlier(self, file: Path, recorded: list[str] | None, new_digest: str) -> bool:
        if recorded is not None or (new_digest and self._kind.corrected_by_hand):
            return self._digest(file) in (new_digest, *(recorded or ()))
        try:
            recognised = self._kind.recognises(file)
        except Exception:  # Any file at all may be there.
            return False
        if recognised and self._kind.corrected_by_hand and not self._force:
            log.info("%s has no record, so it is replaced only if it comes out the same, or with --overwrite.", file)
        return recognised

    def _refuse(self, harm: str, file: Path, is_recorded: bool) -> None:
        if not self._force:
            why = "was changed after it was written" if is_recorded else f"is not known as an earlier {self._kind.name}"
            raise UsageError(
                f"{self._title} {harm} {file}, which {why}. It was kept. Move it, give another place, or pass "
                "--overwrite."
            )

    def _name(self, file: Path) -> str:
        return file.relative_to(self._folder).as_posix()

    def _digest(self, file: Path) -> str:
        status = file.stat()
        key = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if key not in self._digests:  # A pack is too large to read twice.
            self._digests[key] = digest_of(file)
        return self._digests[key]

    def _read_record(self) -> dict[str, list[str]]:
        with suppress(OSError, ValueError, TypeError, AttributeError, RecursionError):
            if self._record.is_file():
                return {name: list(digests) for name, digests in json.loads(self._record.read_bytes()).items()}
        return {}

    def _open_drafts(self, stack: ExitStack) -> Path:
        """Makes a locked folder for the drafts, and removes those that killed commands left."""
        if not os.path.lexists(self._folder):
            stack.callback(_remove_if_empty, self._folder)
        make_folder(self._folder)
        prefix = f".{hashlib.sha256(os.fsencode(self._stem if self._is_folder else self.path.name)).hexdigest()[:8]}."
        for other in self._folder.glob(f"{prefix}*{PARTIAL}"):
            try:
                if not other.is_symlink():
                    with file_lock(other / "lock").acquire(timeout=0):
                        shutil.rmtree(other)
            except Timeout:
                if not self._kind.shares_folder:
                    raise UsageError(
                        f"Another process is writing {self._title}. Wait, or give another place."
                    ) from None
            except OSError:
                pass  # It is another user's.
        own = Path(tempfile.mkdtemp(PARTIAL, prefix, self._folder))
        stack.callback(shutil.rmtree, own, ignore_errors=True)
        stack.enter_context(file_lock(own / "lock"))
        (own / "drafts").mkdir()
        return own / "drafts"


def _synced_digest(file: Path) -> str:
    with file.open("rb") as content:
        os.fsync(content.fileno())
    return digest_of(file)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
