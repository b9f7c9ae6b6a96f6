"""Keeps a command's outputs off all that it and its runs read, and off the links inside those runs."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ..config.fields import Settings
from ..data.io.files import has_image_extension
from ..errors import UsageError
from ..run.folder import RunFolder
from .inputs import Inputs
from .outputs import Kind, Output

OWN_FOLDER = "a folder of its own"


class Guard:
    """Checks each output of a command before any is written. Start TensorFlow first if one is an image or a .txt."""

    def __init__(self, settings: Settings, *runs: RunFolder) -> None:
        self.inputs, self._settings = Inputs(settings, runs), settings

    def output_file(self, flag: str, path: Path, kind: Kind, companion: str = "") -> Output:
        """Checks a file, and one beside it whose name is longer by `companion`, and returns the way to write them.

        A link that the user named is followed, and any other is to be replaced.
        """
        self._refuse_links(flag, path, path.parent)
        target = _followed(path) if self._is_named(flag, path) else path
        # A stranger may have left a link under a likely name, to replace something like a shell's start-up file.
        if target.suffix != path.suffix and self.inputs.is_in_a_run(path.parent):
            raise _through_link(flag, path, path)
        files = [target, target.with_name(target.name + companion)] if companion else [target]
        for file in files:
            self._refuse_file(flag, path, file, "another name")
        return self._output(flag, target, kind, files, is_folder=False)

    def output_folder(self, flag: str, path: Path, kind: Kind, files: Sequence[Path] = ()) -> Output:
        """Checks a folder and the `files` that will be written in it, and returns the way to write them."""
        target = self.folder(flag, path, files)
        return self._output(flag, target, kind, [target / file.relative_to(path) for file in files], is_folder=True)

    def folder(self, flag: str, path: Path, files: Sequence[Path] = ()) -> Path:
        """Checks a folder and the `files` that will be written in it. Returns where it is, if it is a link."""
        for folder in dict.fromkeys([path, *(file.parent for file in files)]):
            self._refuse_links(flag, path, folder)
        for file in files:
            self._refuse_file(flag, path, file, OWN_FOLDER)
        for spelling in (path, _followed(path)):
            self._refuse_input(flag, path, spelling, OWN_FOLDER)
        return _followed(path)

    def cache(self) -> None:
        """Checks the cache's folder. One that is already in the data stays in use: a stored run may depend on it."""
        path = Path(self._settings.values()["cache"])
        if path.is_absolute() and any(path.glob("*.pixels")):
            self._refuse_links("cache", path, path)
        elif path.is_absolute():
            self.folder("cache", path, [path / "cache.pixels"])  # Its files may match a glob that the folder does not.

    def _output(self, flag: str, target: Path, kind: Kind, files: Sequence[Path], *, is_folder: bool) -> Output:
        force = bool(self._settings.given.get("overwrite"))  # Never from a config file, which may be a stranger's.
        if force and (loader := self.inputs.unread_loader) and any(has_image_extension(file.name) for file in files):
            raise UsageError(
                f"--overwrite might replace an image that the run's loader reads ({loader}). Nothing was changed. "
                "Leave it out, or pass --trust_code so that the loader can name its images."
            )
        refuse_input = partial(self._refuse_file, flag, target, remedy=OWN_FOLDER if is_folder else "another name")
        output = Output(flag, target, kind, refuse_input, is_folder=is_folder, force=force)
        output.check(files)
        return output

    def _is_named(self, flag: str, path: Path) -> bool:
        return self._settings.given.get(flag) == str(path)

    def _refuse_links(self, flag: str, output: Path, folder: Path) -> None:
        for link in filter(Path.is_symlink, (folder, *folder.parents)):
            if self.inputs.is_in_a_run(link.parent) and not self._is_named(flag, link):
                raise _through_link(flag, output, link)

    def _refuse_file(self, flag: str, output: Path, file: Path, remedy: str) -> None:
        if file.exists() and not (file.is_symlink() or file.is_file() or file.is_dir()):
            raise UsageError(f"--{flag}={output} would replace {file}, which is no ordinary file. Give it {remedy}.")
        is_image = has_image_extension(file.name)
        if is_image or (file.suffix.lower() == ".txt" and file.exists()):  # All else that data names is in its folder.
            self.inputs.add_listed(images=is_image)
        self._refuse_input(flag, output, file, remedy)

    def _refuse_input(self, flag: str, output: Path, target: Path, remedy: str) -> None:
        area, title = self.inputs.area_with(target), self.inputs.title_of(target)
        if title or area:
            harm = f"overwrite {title} ({target})" if title else f"write into {area and area.title}"
            place = f", outside {area.folder}" if area else ""
            raise UsageError(f"--{flag}={output} would {harm}. Nothing was changed. Give it {remedy}{place}.")


def _through_link(flag: str, output: Path, link: Path) -> UsageError:
    return UsageError(
        f"--{flag}={output} would write through {link}, a link inside a run that leads to {_followed(link)}. "
        f"Nothing was changed. Delete the link, or give --{flag} a place outside the run."
    )


def _followed(path: Path) -> Path:
    return Path(os.path.realpath(path)) if path.is_symlink() else path
