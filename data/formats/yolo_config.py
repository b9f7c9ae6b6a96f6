"""What a YOLO data set says about itself: its class names, and where each split is."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import DataError
from ..files import files_ending
from ..labels import whole_number
from ..text import content_lines
from .documents import read_yaml
from .options import ReadOptions

YAML_EXTENSIONS = (".yaml", ".yml")
NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")


@dataclass(frozen=True)
class YoloClasses:
    names: dict[int, str]  # Empty where the data names none.
    origin: Path | None = None
    keypoints: bool = False  # The numbers after a box are points, not a polygon.


def config_in(folder: Path) -> Path | None:
    for file in files_ending(folder, YAML_EXTENSIONS):
        try:
            content = read_yaml(file)
        except DataError:
            if file.stem in ("data", "dataset"):
                raise
            continue
        if isinstance(content, dict) and "names" in content and content.keys() & {"train", "val"}:
            return file
    return None


def places_in(config: Path, options: ReadOptions) -> list[Path]:
    """The folders or lists of the wanted split."""
    content = _read(config)
    keys = ("train",) if options.split == "train" else ("val", "valid", "test")
    named = next((content[key] for key in keys if content.get(key)), None)
    if not named:
        raise DataError(f"{config}: it has no `{keys[0]}` entry; add one, or name the pictures' folder")
    bases = [config.parent / str(content.get("path", "")), config.parent]
    bases = [Path(options.root).expanduser().absolute()] if options.root else bases
    places = []
    for name in map(str, named if isinstance(named, list) else [named]):
        name = name.replace("\\", "/")
        # Roboflow writes `../train/images` for a folder that lies beside the file.
        candidates = [base / spelling for spelling in (name.removeprefix("../"), name) for base in bases]
        found = next((candidate for candidate in candidates if candidate.exists()), None)
        if found is None:
            raise DataError(f"{config}: {candidates[0]} does not exist; correct `path`, or give --data_root")
        places.append(found)
    return places


def classes_of(config: Path) -> YoloClasses:
    content = _read(config)
    listed = content.get("names") or []
    entries = listed.items() if isinstance(listed, dict) else enumerate(listed if isinstance(listed, list) else [None])
    names = {}
    for key, name in entries:
        if (number := whole_number(str(key))) is None or not isinstance(name, str):
            raise DataError(f"{config}: `names` must be a list of names, or a map from numbers to names")
        names[number] = name
    return YoloClasses(names, config if names else None, "kpt_shape" in content)


def classes_near(folders: list[Path]) -> YoloClasses:
    """From the first of these folders with a YAML file or a file of names."""
    for folder in folders:
        if config := config_in(folder):
            return classes_of(config)
        for file in (folder / name for name in NAME_FILES):
            if file.is_file():
                return YoloClasses(dict(enumerate(name for _, name in content_lines(file))), file)
    return YoloClasses({})


def _read(config: Path) -> dict[str, Any]:
    if not isinstance(content := read_yaml(config), dict):
        raise DataError(f"{config}: not a YOLO data set's file, which has `train`, `val` and `names`")
    return content
