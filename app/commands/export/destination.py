"""An export's place on the disk, with its manifest."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...data.io.files import is_litter
from ...safety.outputs import Kind, digest_of, start_of

MARK = "tapewright_export"
BESIDE_A_FILE = ".json"
IN_A_FOLDER = Path("assets.extra", "export.json")  # SavedModel's place for files that TensorFlow does not read.


@dataclass(frozen=True)
class Destination:
    """The file or folder that an export is written to."""

    path: Path
    is_folder: bool

    @property
    def manifest(self) -> Path:
        """The file with the class names, and the digests of the export's other files."""
        return self.path / IN_A_FOLDER if self.is_folder else self.path.with_name(self.path.name + BESIDE_A_FILE)

    def size(self) -> int:
        return sum(file.stat().st_size for file in self._files().values())

    def write_manifest(self, facts: dict[str, Any]) -> None:
        digests = {name: digest_of(file) for name, file in sorted(self._files().items())}
        self.manifest.parent.mkdir(exist_ok=True)
        self.manifest.write_text(json.dumps({MARK: 1, **facts, "sha256": digests}, indent=2) + "\n")

    def copy_to(self, other: "Destination") -> None:
        """Copies all but the manifest."""
        for name, file in self._files().items():
            target = other.path / name if self.is_folder else other.path
            target.parent.mkdir(parents=True, exist_ok=True)
            with file.open("rb") as original, target.open("wb") as copy:  # `copyfile` would blame the original.
                shutil.copyfileobj(original, copy)

    def kind(self) -> Kind:
        return Kind("export", self._is_listed, fills_folder=self.is_folder)

    def _is_listed(self, file: Path) -> bool:
        document, file = json.loads(start_of(self.manifest, 2**28)), file.resolve()
        name = file.relative_to(self.path).as_posix() if self.is_folder else "model"
        return MARK in document and (file == self.manifest or document["sha256"][name] == digest_of(file))

    def _files(self) -> dict[str, Path]:
        if not self.is_folder:
            return {"model": self.path}
        files = (file for file in self.path.rglob("*") if file.is_file() and not is_litter(file.name))
        return {file.relative_to(self.path).as_posix(): file for file in files if file != self.manifest}
