"""COCO's instances JSON."""

import math
import re
from pathlib import Path
from typing import Any

from ...errors import DataError
from ...io.files import files_ending
from ...io.text import read_text
from ...labels import sort_labels, tidy_label, told_apart
from ..cell_text import as_number, numbers
from ..checks.segmentation import segmentation_error
from ..column_words import TURN_WORDS
from ..documents import read_json
from ..listing.groups import may_hold_groups
from ..listing.lookup import folders_near
from ..options import ReadOptions
from ..parsed import AnnotatedPicture, Annotations, Box, sides_of
from ..splits import files_of_split
from .annotations import add_turn_refusal, marks_of

UNUSED_KEYS = frozenset({"keypoints", "coco_url", "flickr_url", "date_captured", "license"})
_PROBED_BOXES, _PROBED_CHARACTERS = 1000, 2**14
_COCO_KEY = re.compile(r'"(images|annotations|categories|licenses)"\s*:\s*\[')
Entry = dict[str, Any]  # An image, an annotation or a category.


def coco_files(folder: Path, options: ReadOptions) -> list[Path]:
    """Returns the instances files of the wanted split, in the folder or in its `annotations`."""
    files = files_ending(folder, ".json") + files_ending(folder / "annotations", ".json")
    files = [file for file in files if file.name.startswith("instances_")] or files[:20]
    return files_of_split(list(filter(_is_coco, files)), options)


def _is_coco(path: Path) -> bool:
    """Returns whether the file starts like COCO's. Label Studio's YOLO export has one with categories alone."""
    start = read_text(path, characters=_PROBED_CHARACTERS)
    keys = set(_COCO_KEY.findall(start))
    return bool(keys - {"categories"}) or (bool(keys) and len(start) > _PROBED_CHARACTERS / 2)


def parse_coco(path: Path, options: ReadOptions) -> Annotations:
    images, boxes, categories = sections_of(path, read_json(path, UNUSED_KEYS | {"segmentation"}))
    if boxes and not any(entry.get("bbox") for entry in boxes) and not options.pictures_only:
        are_objects = any("segments_info" in entry or "category_id" in entry for entry in boxes)
        if are_objects and re.search(r'"(segmentation|segments_info)"', read_text(path)):
            raise segmentation_error(path, "its annotations have masks and no `bbox`")
        raise DataError(f"{path}: its annotations have no `bbox`; give the `instances` file")
    if not options.box_format and not options.pictures_only:
        _refuse_corners(path, boxes)
    annotations, pictures, names = coco_pictures(path, images, boxes, categories, options)
    for position, entry in enumerate(boxes):
        try:
            picture_of(entry, pictures).boxes.append(_box(entry, names, options.box_format or "xywh"))
        except DataError as error:
            annotations.reject(f"{path}, annotations[{position}]", error)
    for position, entry in enumerate(boxes[:_PROBED_BOXES]):
        if turned := [key for key in TURN_WORDS if as_number(entry.get(key))]:
            add_turn_refusal(annotations, f"{path}, annotations[{position}]", turned[0])
            break
    annotations.pictures = list(pictures.values())
    return annotations


def sections_of(path: Path, content: Any) -> list[list[Entry]]:
    """Returns the file's images, annotations and categories."""
    sections = [_section(path, content, key) for key in ("images", "annotations", "categories")]
    if not sections[0]:
        raise _foreign_json_error(path, content)
    return sections


def coco_pictures(
    path: Path, images: list[Entry], boxes: list[Entry], categories: list[Entry], options: ReadOptions
) -> tuple[Annotations, dict[str, AnnotatedPicture], dict[str, str]]:
    """Returns the file's annotations without any image yet, its images by id, and its classes' names by id."""
    annotations = Annotations(folders_near(path, path.stem.removeprefix("instances_"), options, ["data"]))
    names = _category_names(path, categories, boxes)
    annotations.classes = [names[key] for key in sort_labels(names)]
    written = {_key(entry["id"]): entry["id"] for entry in categories}
    annotations.categories = {tidy_label(names[key]): written[key] for key in sort_labels(names)}
    annotations.groups = {key: {} for key in images[0] if may_hold_groups(key, options)}

    pictures: dict[str, AnnotatedPicture] = {}
    for position, entry in enumerate(images):
        key, name, where = _key(entry.get("id")), entry.get("file_name"), f"{path}, images[{position}]"
        if key in pictures:
            raise DataError(f"{where}: the id {key} is used twice, so its boxes could belong to either image")
        if not key or not name or not isinstance(name, str):
            annotations.reject(where, "the entry lacks its `id` or its `file_name`")
            continue
        size = (round(as_number(entry.get("height")) or 0), round(as_number(entry.get("width")) or 0))
        groups = {title: str(entry[title]) for title in annotations.groups if entry.get(title) is not None}
        pictures[key] = AnnotatedPicture(name.strip(), where, stated_size=size, groups=groups, id=entry["id"])
    return annotations, pictures, names


def picture_of(entry: Entry, pictures: dict[str, AnnotatedPicture]) -> AnnotatedPicture:
    if (key := _key(entry.get("image_id"))) not in pictures:
        raise DataError(f"no image has the id {entry.get('image_id')!r}")
    return pictures[key]


def category_of(entry: Entry, names: dict[str, str]) -> str:
    category = _key(entry.get("category_id"))
    if not category or (names and category not in names):
        raise DataError(f"no category has the id {entry.get('category_id')!r}")
    return names.get(category, category)


def heading_of(categories: list[Entry], boxes: list[Entry]) -> str | None:
    """Returns the id of Roboflow's category 0, which is only a heading, often named like a class."""
    is_heading = any(_key(entry.get("id")) == "0" and entry.get("supercategory") == "none" for entry in categories)
    return "0" if is_heading and all(_key(box.get("category_id")) != "0" for box in boxes) else None


def _section(path: Path, content: Any, key: str) -> list[Entry]:
    entries = (content.get(key) or []) if isinstance(content, dict) else []
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise DataError(f"{path}: `{key}` is not a list of objects, as it is in COCO's instances JSON")
    return entries


def _key(value: object) -> str:
    """Returns one spelling for the ids 7, 7.0 and "7"."""
    return "" if value is None else str(value).strip().removesuffix(".0")


def _category_names(path: Path, categories: list[Entry], boxes: list[Entry]) -> dict[str, str]:
    """Returns the names by id. Categories that share a name stay apart."""
    names: dict[str, str] = {}
    for entry in categories:
        key = _key(entry.get("id"))
        name = str(entry.get("name") or key)
        if not key or names.setdefault(key, name) != name:
            raise DataError(f"{path}: the category {name!r} needs an `id` of its own")
    heading = heading_of(categories, boxes)
    keys = [key for key in names if key != heading]
    return names | dict(zip(keys, told_apart(keys, [tidy_label(names[key]) for key in keys]), strict=True))


def _refuse_corners(path: Path, boxes: list[Entry]) -> None:
    """Refuses boxes that are two corners, as their `area` or Detectron2's `bbox_mode` shows."""

    def has_corners(entry: Entry) -> bool:
        try:
            x, y, third, fourth, area = numbers([*entry["bbox"], entry.get("area", -1)])
        except (ValueError, KeyError, TypeError):
            return False
        fits = [math.isclose(area, size, rel_tol=0.01) for size in ((third - x) * (fourth - y), third * fourth)]
        return entry.get("bbox_mode") == 0 or (fits == [True, False] and third > x)

    probed = boxes[:_PROBED_BOXES]
    if sum(map(has_corners, probed)) > len(probed) / 2:
        raise DataError(
            f"{path}: each `bbox` seems to be two corners, not COCO's [x, y, width, height]; pass --box_format=xyxy "
            "if so, or else --box_format=xywh"
        )


def _box(entry: Entry, names: dict[str, str], box_format: str) -> Box:
    bbox = entry.get("bbox")
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise DataError("`bbox` is not [x, y, width, height]")
    label, area = category_of(entry, names), as_number(entry.get("area")) or 0.0
    return Box(*sides_of(numbers(bbox), box_format), label, area=area, **marks_of(entry))


def _foreign_json_error(path: Path, content: Any) -> DataError:
    """Returns an error that names the labelling tool whose JSON this is, and the export to use instead."""
    first = content[0] if isinstance(content, list) and content else content
    keys = set(first) if isinstance(first, dict) else set()
    if {"data", "annotations"} <= keys or "annotation_id" in keys:
        what = "this is Label Studio's own JSON; export boxes as COCO, YOLO or Pascal VOC, and classes as CSV"
    elif "shapes" in keys:
        return segmentation_error(path, "this is LabelMe's JSON", "For boxes, convert it to COCO or Pascal VOC")
    elif "annotations" in keys and keys & {"image", "imagefilename"}:
        what = "this is Create ML's JSON; export the boxes as COCO, YOLO or Pascal VOC"
    else:
        what = (
            "not COCO's instances JSON, which lists `images`, `annotations` and `categories`. A table of labels is "
            "read as CSV, or as a .jsonl file with one object a line"
        )
    return DataError(f"{path}: {what}")
