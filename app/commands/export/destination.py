"""Where an export goes. It is made and checked elsewhere, and takes its place only from an earlier export."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...data.io.writing import copy_whole, make_folder, write_whole
from ...errors import UsageError
from ...run.folder import LEFT_BY_SYSTEMS

MARK = "tapewright_export"
IN_A_FOLDER = Path("assets.extra", "export.json")  # SavedModel's place for files that TensorFlow does not read.


@dataclass(frozen=True)
class Destination:
    """The file or folder that an export is written to."""

    path: Path
    is_folder: bool

    @property
    def manifest(self) -> Path:
        """It has the class names, and digests by which the export is known again."""
        return self.path / IN_A_FOLDER if self.is_folder else self.path.with_name(self.path.name + ".json")

    def size(self) -> int:
        return sum(file.stat().st_size for file in self._files().values())

    def write_manifest(self, facts: dict[str, Any]) -> None:
        write_whole(self.manifest, json.dumps({MARK: 1, **facts, "sha256": self._digests()}, indent=2) + "\n")

    def refuse_other_content(self) -> None:
        recorded = self._recorded_digests()
        if self.path.exists() and self.path.is_dir() != self.is_folder:
            other: Path | None = self.path
        elif recorded is None and self.manifest.exists():
            other = self.manifest
        else:
            known, files = recorded or {}, self._files().items()
            other = next((file for name, file in files if name not in known or known[name] != _digest(file)), None)
        if other:
            raise UsageError(
                f"--output={self.path} would replace {other}, which is not an earlier export as it was written. "
                "Nothing was changed. Move it, or give another --output."
            )

    @contextmanager
    def staged(self, suffix: str | None = None) -> Iterator["Destination"]:
        """A draft, which is put in place if the block ends well. `suffix` is the format's, if the path lacks it."""
        try:
            make_folder(self.path.parent)
            beside = tempfile.TemporaryDirectory(prefix=".export-", dir=self.path.parent)
        except OSError as error:
            raise UsageError(f"--output={self.path} cannot be written: {error.strerror}. Choose another.") from None
        # TensorFlow reads a SavedModel's path as a glob, so the draft is made away from the user's folders.
        with beside, tempfile.TemporaryDirectory(prefix="tapewright-") as scratch:
            draft = Destination(Path(scratch, f"draft{suffix or self.path.suffix}"), self.is_folder)
            yield draft
            self.refuse_other_content()
            self._replace_with(draft, Path(beside.name))

    def _replace_with(self, draft: "Destination", beside: Path) -> None:
        if self.is_folder:
            shutil.copytree(draft.path, beside / "new", copy_function=copy_whole)
            if self.path.exists():
                self.path.rename(beside / "earlier")
            (beside / "new").rename(self.path)
        else:
            copy_whole(draft.path, self.path)
            copy_whole(draft.manifest, self.manifest)

    def _files(self) -> dict[str, Path]:
        if not self.is_folder:
            return {"model": self.path} if self.path.exists() else {}
        entries = (entry for entry in self.path.rglob("*") if entry.is_symlink() or not entry.is_dir())
        ours = (entry for entry in entries if entry != self.manifest and entry.name not in LEFT_BY_SYSTEMS)
        return {entry.relative_to(self.path).as_posix(): entry for entry in ours}

    def _digests(self) -> dict[str, str]:
        return {name: _digest(file) for name, file in sorted(self._files().items())}

    def _recorded_digests(self) -> dict[str, str] | None:
        try:
            document = json.loads(self.manifest.read_bytes())
            return dict(document["sha256"]) if MARK in document else None
        except (OSError, ValueError, TypeError, KeyError):
            return None


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
