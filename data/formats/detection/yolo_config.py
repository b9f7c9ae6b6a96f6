"""What a YOLO data set says about itself: its class names, and where each split is."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...errors import DataError
from ...io.files import files_ending
from ...io.text import read_text
from ...labels import tidy_label, told_apart, whole_number
from ..documents import read_yaml
from ..listing.class_names import header_error, may_be_header, read_names
from ..listing.lookup import place_by_tail
from ..options import ReadOptions
from ..splits import NO_VAL_PART, ValPart, split_of_folder

_YAML_EXTENSIONS = (".yaml", ".yml")
NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_DARKNET = ".data"
_DARKNET_ENTRY = re.compile(r"(?m)^\s*(\w+)[ \t]*=[ \t]*(.*?)[ \t]*(?: #.*)?$")


@dataclass(frozen=True)
class YoloClasses:
    """A YOLO data set's class names by number, and the file that gave them."""

    names: dict[int, str]  # Empty where the data names none.
    origin: Path | None = None
    keypoints: bool = False  # The numbers after a box are points, not a polygon.
    may_have_header: bool = False

    def refuse_unknown(self, number: int) -> None:
        if self.names and number not in self.names:
            raise DataError(f"the class {number} is not among the {len(self.names)} that {self.origin} names")

    def refuse_header(self, used: Iterable[str]) -> None:
        """Refuses names whose first may be a header, unless the labels in use need every one."""
        names = list(self.names.values())
        if self.origin and self.may_have_header and names[-1] not in used:
            raise header_error(self.origin, names)


def is_config(path: Path) -> bool:
    """Returns whether this is Ultralytics's `data.yaml`, or Darknet's `obj.data`."""
    if path.suffix.lower() != _DARKNET:
        return path.suffix.lower() in _YAML_EXTENSIONS
    try:
        return bool(_read(path).keys() & {"classes", "names"})
    except DataError:
        return False


def config_in(folder: Path) -> Path | None:
    """Returns the folder's `data.yaml` or `obj.data`, whatever its name, or None."""
    for file in files_ending(folder, _YAML_EXTENSIONS):
        try:
            content = read_yaml(file)
        except DataError:
            if file.stem in ("data", "dataset"):
                raise
            continue
        if isinstance(content, dict) and "names" in content and _with_split_keys(content).keys() & {"train", "val"}:
            return file
    darknet = files_ending(folder, _DARKNET)
    return next((file for file in darknet if is_config(file) and "train" in _read(file)), None)


def places_in(config: Path, options: ReadOptions) -> tuple[list[Path], ValPart]:
    """Returns the folders or lists of the wanted split, and what training leaves for validation."""
    content = _read(config)
    keys = ("train",) if options.split == "train" else (options.purpose, "val", "valid", "test")
    named = next((content[key] for key in keys if content.get(key)), None)
    if not named:
        raise DataError(f"{config}: it has no `{keys[0]}` entry; add one, or name the images' folder")
    bases = [config.parent / str(content.get("path", "")), config.parent]
    bases = [Path(options.root).expanduser().absolute()] if options.root else bases
    places = [_place(config, str(name), bases) for name in (named if isinstance(named, list) else [named])]
    for_val = [key for key in ("val", "test") if content.get(key) and options.split == "train"]
    return places, ValPart(f"`{for_val[0]}` in {config.name}", for_val[0] == "test") if for_val else NO_VAL_PART


def classes_of(config: Path) -> YoloClasses:
    """Returns the classes that a config lists, or those in the file that it names."""
    content = _read(config)
    listed = content.get("names") or []
    if isinstance(listed, str) and Path(listed).suffix in (".names", ".txt", ".labels", ".list"):
        return _classes_in(_place(config, listed, [config.parent]))
    entries = listed.items() if isinstance(listed, dict) else enumerate(listed if isinstance(listed, list) else [None])
    names = {}
    for key, name in entries:
        if (number := whole_number(str(key))) is None or not isinstance(name, str):
            raise DataError(f"{config}: `names` must be a list of names, or a map from numbers to names")
        if not name:
            raise DataError(f"{config}: the class {number} has no name; a name such as '#' needs quotes in YAML")
        names[number] = name
    return YoloClasses(_distinct(names), config if names else None, "kpt_shape" in content)


def classes_near(folders: list[Path]) -> YoloClasses:
    """Returns the classes from the first of these folders that has a config or a file of names."""
    for folder in folders:
        if config := config_in(folder):
            return classes_of(config)
        for file in (folder / name for name in NAME_FILES):
            if file.is_file():
                return _classes_in(file)
    return YoloClasses({})


def _classes_in(file: Path) -> YoloClasses:
    names = read_names(file) if read_text(file).strip() else []
    if isinstance(names, list):
        return YoloClasses(_distinct(dict(enumerate(names))), file, may_have_header=may_be_header(names))
    return YoloClasses(_distinct({int(label): name for label, name in names.items()}), file)


def _distinct(names: dict[int, str]) -> dict[int, str]:
    return dict(zip(names, told_apart(list(map(str, names)), list(map(tidy_label, names.values()))), strict=True))


def _place(config: Path, name: str, bases: list[Path]) -> Path:
    name = name.replace("\\", "/")
    # Roboflow writes `../train/images` for a folder that lies beside the file.
    candidates = [base / spelling for spelling in (name.removeprefix("../"), name) for base in bases]
    if found := next((candidate for candidate in candidates if candidate.exists()), None):
        return found
    roots = [bases[-1], bases[-1].parent] if config.suffix == _DARKNET else bases[-1:]
    if moved := place_by_tail(name, list(map(str, roots))):
        return Path(moved)
    raise DataError(f"{config}: {candidates[0]} does not exist; correct the path, or give --data_root")


def _read(config: Path) -> dict[str, Any]:
    if config.suffix.lower() == _DARKNET:
        return _with_split_keys(dict(_DARKNET_ENTRY.findall(read_text(config, characters=2**14))))
    if not isinstance(content := read_yaml(config), dict):
        raise DataError(f"{config}: not a YOLO data set's file, which has `train`, `val` and `names`")
    return _with_split_keys(content)


def _with_split_keys(content: dict[str, Any]) -> dict[str, Any]:
    """Adds `train` and `val` for Darknet's `valid` and CVAT's `Train`. Darknet's `eval` names a metric."""
    splits = {split: entry for key, entry in content.items() if key != "eval" and (split := split_of_folder(key))}
    return splits | content
