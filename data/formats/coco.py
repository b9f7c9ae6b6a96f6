"""COCO's instances JSON."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..errors import DataError, Problem
from ..files import files_ending
from ..labels import sort_labels
from ..text import read_text
from .documents import read_json
from .numbers import as_number, is_set, numbers
from .options import ReadOptions
from .parsed import AnnotatedPicture, Annotations, Box
from .splits import annotation_files, chosen_note, files_of_split, split_named

_UNUSED = frozenset({"segmentation", "keypoints", "coco_url", "flickr_url", "date_captured", "license", "area"})
_COCO_KEY = re.compile(r'"(images|annotations|categories|licenses)"\s*:\s*\[')


def coco_files(folder: Path, options: ReadOptions) -> list[Path]:
    files = files_ending(folder, ".json") + files_ending(folder / "annotations", ".json")
    files = [file for file in files if file.name.startswith("instances_")] or files[:20]
    return files_of_split([file for file in files if _COCO_KEY.search(read_text(file, characters=2**14))], options)


def parse_coco(paths: Sequence[Path], options: ReadOptions) -> list[Annotations]:
    files = annotation_files(paths, coco_files, options)
    parts = [_parse(file, options) for file in files]
    parts[0].notes += chosen_note(paths, files)
    return parts


def _parse(path: Path, options: ReadOptions) -> Annotations:
    content = read_json(path, _UNUSED)
    images, boxes, categories = (_section(path, content, key) for key in ("images", "annotations", "categories"))
    if not images:
        raise DataError(f"{path}: not COCO's instances JSON, which lists `images`, `annotations` and `categories`")
    if boxes and not any("bbox" in entry for entry in boxes):
        raise DataError(f"{path}: its annotations have no `bbox`; give the `instances` file")
    annotations = Annotations(_picture_folders(path, options))
    names = _category_names(path, categories)
    annotations.classes = [names[key] for key in sort_labels(names)]

    pictures: dict[str, AnnotatedPicture] = {}
    for position, entry in enumerate(images):
        key, name, where = _key(entry.get("id")), entry.get("file_name"), f"{path}, images[{position}]"
        if key in pictures:
            raise DataError(f"{where}: the id {key} is used twice, so its boxes could belong to either picture")
        if not key or not name or not isinstance(name, str):
            annotations.problems.append(Problem(where, "the entry lacks its `id` or its `file_name`"))
            continue
        size = (round(as_number(entry.get("height")) or 0), round(as_number(entry.get("width")) or 0))
        pictures[key] = AnnotatedPicture(name.strip(), where, stated_size=size)
    for position, entry in enumerate(boxes):
        try:
            if (key := _key(entry.get("image_id"))) not in pictures:
                raise DataError(f"no picture has the id {entry.get('image_id')!r}")
            pictures[key].boxes.append(_box(entry, names))
        except DataError as error:
            annotations.problems.append(Problem(f"{path}, annotations[{position}]", str(error)))
    annotations.pictures = list(pictures.values())
    return annotations


def _section(path: Path, content: Any, key: str) -> list[dict[str, Any]]:
    entries = (content.get(key) or []) if isinstance(content, dict) else []
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise DataError(f"{path}: `{key}` is not a list of objects, as it is in COCO's instances JSON")
    return entries


def _key(value: object) -> str:
    """One spelling for the ids 7, 7.0 and "7"."""
    return "" if value is None else str(value).strip().removesuffix(".0")


def _category_names(path: Path, categories: list[dict[str, Any]]) -> dict[str, str]:
    names: dict[str, str] = {}
    for entry in categories:
        key = _key(entry.get("id"))
        name = str(entry.get("name") or key)
        if not key or names.setdefault(key, name) != name:
            raise DataError(f"{path}: the category {name!r} needs an `id` of its own")
    return names


def _box(entry: dict[str, Any], names: dict[str, str]) -> Box:
    bbox, category = entry.get("bbox"), _key(entry.get("category_id"))
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise DataError("`bbox` is not [x, y, width, height]")
    if not category or (names and category not in names):
        raise DataError(f"no category has the id {entry.get('category_id')!r}")
    x, y, width, height = numbers(bbox)
    ignored, crowd = (is_set(entry.get(flag)) for flag in ("ignore", "iscrowd"))
    return Box(x, y, x + width, y + height, names.get(category, category), ignored, crowd)


def _picture_folders(path: Path, options: ReadOptions) -> list[Path]:
    own = (path.stem.removeprefix("instances_"), split_named(path.name) or options.split)
    below = ("", *own, *(f"images/{name}" for name in own), "images", "data")
    return [base / name for base in (path.parent, path.parent.parent) for name in below]
