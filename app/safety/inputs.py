"""The files and folders that a command and its runs read."""

import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ..config.data_parts import DataPart, data_parts, each_of
from ..config.fields import Settings
from ..data.errors import DataError
from ..data.formats.options import ReadOptions
from ..data.io.files import glob_reaches, has_image_extension, split_glob
from ..models.user.importer import UntrustedCode
from ..run.folder import RunFolder

OUTPUTS = ("model_dir", "output", "draw", "dump_hlo", "cache")  # Every other setting that is a path is an input.
DATA, IMAGES_ALONE, ROOTS = ("train_data", "val_data"), ("input", "examples", "unlabelled"), ("data_root", "val_root")
MASKS = ("masks", "val_masks")

_other_files: ContextVar[Sequence[str]] = ContextVar("other_files", default=())


@contextmanager
def also_reading(files: Sequence[str]) -> Iterator[None]:
    """Within the block, these count as inputs too: files that the settings come from, but do not name."""
    token = _other_files.set(files)
    try:
        yield
    finally:
        _other_files.reset(token)


class Area(NamedTuple):
    """A place where a new file could be taken for data."""

    title: str
    folder: Path
    pattern: str = ""  # A glob within the folder.
    images_only: bool = False  # Other files do no harm there.


class Inputs:
    """All that a command and its runs read, so that its outputs can be kept off it."""

    def __init__(self, settings: Settings, runs: Sequence[RunFolder]) -> None:
        self.unread_loader: str | None = None  # It is not trusted, so its images are not known.
        self.with_masks = False  # The data may be read for its masks. Only the task knows, so a command sets it.
        self._real = functools.cache(lambda path: Path(os.path.realpath(path)))
        self._files: dict[Path, str] = {}
        self._areas: dict[Path, list[Area]] = {}
        self._data: list[tuple[str, str, ReadOptions]] = []
        self._listed: set[bool] = set()
        self._runs: list[RunFolder] = []
        self._add_settings(settings.values(), "")
        for run in runs:
            self._add_run(run)
            if stored := run.stored():
                self._add_settings(stored.resolved, "the run's ")
        for file in filter(os.path.isfile, _other_files.get()):
            self._add_file(file, "a file that the settings come from")

    def title_of(self, path: Path) -> str | None:
        """Returns the description of the input that is this entry of its folder, or None if it is no input."""
        return self._files.get(self._real(path.parent) / path.name)

    def area_with(self, path: Path) -> Area | None:
        """Returns the area in which a file at this path could be taken for data, or None."""
        is_image = has_image_extension(path.name)
        # A link on the way may lead into an area, or out of one that is searched through it.
        for spelling in dict.fromkeys(self._real(folder) / path.relative_to(folder) for folder in path.parents):
            outermost_first = (*reversed(spelling.parents), spelling)
            for area in (area for folder in outermost_first for area in self._areas.get(folder, ())):
                harmless = not is_image and (area.images_only or self._is_in_a_run_within(area.folder, spelling))
                if not harmless and glob_reaches(area.pattern, spelling.relative_to(area.folder)):
                    return area
        return None

    def is_in_a_run(self, folder: Path) -> bool:
        return any(self._real(folder).is_relative_to(self._real(run.path)) for run in self._runs)

    def add_listed(self, *, images: bool) -> None:
        """Adds the images or the text files that the data names. That reads the data, so it waits until asked."""
        if images in self._listed:
            return
        self._listed.add(images)

        from ..data.formats.discovery import files_read

        masked = [(title, spec, replace(how, wanted="masks")) for title, spec, how in self._data if self.with_masks]
        for title, spec, options in (*masked, *self._data):
            try:
                with suppress(DataError):  # Data that has gone is in no danger, and faults are the reader's to tell.
                    found = files_read(spec, options, images=images)
                    places = [place for file in found.files for place in self._add_file(file, f"a file of {title}")]
                    for folder in {place.parent for place in places} if images else ():
                        self._add_image_folder(folder, title, None if found.searched else spec)
            except UntrustedCode:
                self.unread_loader = spec

    def _add_settings(self, values: Mapping[str, Any], owner: str) -> None:
        training = data_parts(values)
        for name, value in ((key, each) for key in values for each in each_of(values[key])):
            if name in OUTPUTS or not (isinstance(value, str) and os.path.isabs(value)):
                continue
            title, code = f"{owner}--{name}", value.rpartition(":")[0]
            if os.path.isfile(value) or code.endswith(".py"):
                self._add_file(value if os.path.isfile(value) else code, title)
            elif name in (*DATA, *MASKS, *IMAGES_ALONE):
                folder, pattern = split_glob(value)
                self._add_area(Area(title, self._real(folder), pattern, name in IMAGES_ALONE))
            elif name in ROOTS:
                listing = next((part for part in training if part.root == value), training[0]).spec
                self._add_image_folder(self._real(value), title, listing or values.get("input"))
            elif name in ("init_from", "teacher"):
                self._add_run(RunFolder(Path(value)))
            if name in (*DATA, *IMAGES_ALONE):
                parts = (part for part in data_parts(values, name) if part.spec == value)
                self._data += [(title, value, _read_options(values, name, part)) for part in parts]

    def _add_run(self, run: RunFolder) -> None:
        self._runs.append(run)
        for file in run.own_files():
            self._add_file(file, "one of the run's own files")
        for folder in (run.checkpoints, run.tensorboard):
            self._add_area(Area("the run's own files", self._real(folder)))

    def _add_file(self, file: str | Path, title: str) -> list[Path]:
        """Adds an input file. Returns its place, and if it is a link, that of what it leads to."""
        place = self._real(os.path.dirname(file)) / os.path.basename(file)
        places = [place, self._real(place)] if place.is_symlink() else [place]
        for each in places:
            self._files.setdefault(each, title)
        return places

    def _add_image_folder(self, folder: Path, title: str, listing: str | None) -> None:
        """Adds a folder of images as an area, unless it holds their list or the working folder."""
        shared = (Path.cwd(), self._real(split_glob(listing)[0])) if listing else ()
        if not any(place.is_relative_to(folder) for place in shared):
            self._add_area(Area(f"the images of {title}", folder, images_only=True))

    def _add_area(self, area: Area) -> None:
        self._areas.setdefault(area.folder, []).append(area)

    def _is_in_a_run_within(self, folder: Path, path: Path) -> bool:
        """Returns whether the path is in a run that has already begun inside this folder, and so may go on."""
        begun = (self._real(run.path) for run in self._runs if run.config_file.exists())
        return any(run.is_relative_to(folder) and path.is_relative_to(run) for run in begun)


def _read_options(values: Mapping[str, Any], name: str, part: DataPart) -> ReadOptions:
    """Returns the options that decide which files of the data are read."""
    return ReadOptions(
        root=part.root,
        format=values.get("data_format"),
        image_column=values.get("image_column"),
        label_column=values.get("label_column"),
        group_column=values.get("group_column") or "auto",
        box_format=values.get("box_format"),
        encoding=values.get("encoding"),
        masks=part.masks,
        split="train" if name == "train_data" else "val",
        pictures_only=name in IMAGES_ALONE,
    )
