"""Finds images on disk, past what operating systems and tools leave among them."""

import os
import re
import stat
import unicodedata
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from ..errors import DataError
from ..limits import MAX_FOLDER_VISITS, MAX_NESTING

IMAGE_EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".avif", ".jp2", ".ppm", ".pgm", ".pbm"),
    *(".heic", ".heif"),  # Not decoded, but reported rather than passed over.
)
_IMAGE_START = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0|II\*\0|MM\0\*|....ftyp(avif|heic)", re.DOTALL
)
_LITTER = {
    *("__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "lost+found"),
    *("thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r"),
}


def is_litter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _LITTER or name.endswith("Zone.Identifier")


def has_image_extension(name: str) -> bool:
    return name.lower().endswith(IMAGE_EXTENSIONS)


def starts_like_picture(content: bytes) -> bool:
    return _IMAGE_START.match(content) is not None


def has_image_content(path: str | os.PathLike[str]) -> bool:
    with suppress(OSError):
        if file_size(path) > 0:
            with open(path, "rb") as file:
                return starts_like_picture(file.read(16))
    return False


def file_size(path: str | os.PathLike[str]) -> int:
    """Returns the size of an ordinary file, or -1."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return -1
    return status.st_size if stat.S_ISREG(status.st_mode) else -1


@dataclass
class Walk:
    """Lists folders in a stable order, and counts what it passes over."""

    litter: int = 0
    other_files: int = 0
    _visits: Counter[str] = field(default_factory=Counter)

    def entries(self, folder: str | os.PathLike[str]) -> tuple[list[str], list[str]]:
        """Returns the folders and the files directly inside."""
        try:
            with os.scandir(folder) as scan:
                found = list(scan)
        except OSError as error:
            raise DataError(f"{folder}: cannot list the folder: {error.strerror}") from None
        kept = [entry for entry in found if not is_litter(entry.name)]
        self.litter += len(found) - len(kept)
        kept.sort(key=lambda entry: entry.name)
        return [entry.path for entry in kept if entry.is_dir()], [entry.path for entry in kept if not entry.is_dir()]

    def files(self, folder: str | os.PathLike[str], parents: tuple[str, ...] = ()) -> list[str]:
        """Returns every file below. Links are followed, unless they lead back up."""
        real = os.path.realpath(folder)
        if real in parents:
            return []
        self._visits[real] += 1
        if self._visits[real] > MAX_FOLDER_VISITS:
            raise DataError(f"{real}: the paths that links make to it are over the limit of {MAX_FOLDER_VISITS:,}")
        if len(parents) > MAX_NESTING:
            raise DataError(f"{parents[0]}: its folders are nested over the limit of {MAX_NESTING} deep")
        folders, files = self.entries(folder)
        for child in folders:
            files += self.files(child, (*parents, real))
        return files

    def pictures_among(self, files: list[str]) -> list[str]:
        images = [path for path in files if has_image_extension(path) or has_image_content(path)]
        self.other_files += len(files) - len(images)
        return images

    def pictures(self, folder: str | os.PathLike[str]) -> list[str]:
        return self.pictures_among(self.files(folder))

    def notes(self) -> list[str]:
        counts = {"hidden or system files and folders": self.litter, "files that are not images": self.other_files}
        return [f"ignored {count:,} {what}" for what, count in counts.items() if count]


@dataclass
class Finder:
    """Finds the file that a list means, though Windows or macOS spelled its name or its extension was left off."""

    _folders: dict[str, dict[str, list[str]]] = field(default_factory=dict)

    def find(self, root: str, name: str) -> tuple[str, int]:
        """Returns the path and its size, which is -1 if no single file fits."""
        path = os.path.normpath(name if name.startswith("/") else f"{root}/{name}")
        if (size := file_size(path)) >= 0:
            return path, size
        name = name.replace("\\", "/")
        # Caffe's lists begin with a slash and still mean a path under the root.
        found = self._search(root, name) or (self._search("/", name) if name.startswith("/") else None)
        return (os.path.normpath(found), file_size(found)) if found else (path, -1)

    def _search(self, folder: str, name: str) -> str | None:
        parts = [part for part in name.split("/") if part not in ("", ".")]
        for depth, part in enumerate(parts, 1):
            fits = [part] if part == ".." else self._names_in(folder).get(_fold(part), [])
            if depth == len(parts) and len(fits) > 1:
                fits = [fit for fit in fits if has_image_extension(fit)]
            if len(fits) > 1:
                fits = [fit for fit in fits if part in (fit, os.path.splitext(fit)[0])]
            if len(fits) != 1:
                return None
            folder = os.path.join(folder, fits[0])
        return folder

    def _names_in(self, folder: str) -> dict[str, list[str]]:
        if folder not in self._folders:
            names = self._folders[folder] = {}
            with suppress(OSError, ValueError):
                for name in os.listdir(folder):
                    names.setdefault(_fold(name), []).append(name)
                    if has_image_extension(name):
                        names.setdefault(_fold(name.rpartition(".")[0]), []).append(name)
        return self._folders[folder]


def _fold(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def split_glob(spec: str) -> tuple[Path, str]:
    """Returns a folder and the pattern within it. Existing folders are taken as spelled, so `s[1]/*.jpg` works."""
    path = Path(os.path.abspath(spec))
    folder = next(folder for folder in (path, *path.parents) if os.path.isdir(folder))
    return folder, "/".join(path.relative_to(folder).parts)


def glob_reaches(pattern: str, path: Path) -> bool:
    """Returns whether the pattern matches this relative path, which need not exist, or one of its folders."""
    parts, matched = path.parts, {0}  # How many of its parts the pattern so far can stand for.
    for piece in Path(pattern).parts:
        if piece == "**":
            matched = set(range(min(matched, default=len(parts) + 1), len(parts) + 1))
        else:
            matched = {count + 1 for count in matched if count < len(parts) and fnmatchcase(parts[count], piece)}
    return bool(matched) and not any(map(is_litter, parts))


def files_ending(folder: Path, end: str | tuple[str, ...]) -> list[Path]:
    """Returns the files directly inside whose names end so, in any case; none if there is no such folder."""
    return [Path(file) for file in Walk().entries(folder)[1] if file.lower().endswith(end)] if folder.is_dir() else []


def holds_images(folder: Path) -> bool:
    """Returns whether there is an image at any depth."""
    for _, folders, files in os.walk(folder):
        if any(has_image_extension(name) and not is_litter(name) for name in files):
            return True
        folders[:] = [name for name in folders if not is_litter(name)]
    return False
