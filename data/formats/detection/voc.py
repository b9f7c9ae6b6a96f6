"""A file of boxes for each image: Pascal VOC's XML, and the same fields in JSON as FaceBoxes writes them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from ...errors import DataError
from ...io.files import Walk, files_ending
from ...io.text import content_lines, place, read_text
from ...source import Source
from ..cell_text import as_number, numbers
from ..column_words import TURN_WORDS
from ..documents import read_json, read_xml
from ..options import ReadOptions
from ..parsed import AnnotatedPicture, Annotations, Box
from ..splits import declared_part, files_of_split, split_named
from .annotations import add_turn_refusal, annotation_files, marks_of, source_of_annotations

_IMAGE_FOLDERS = ("JPEGImages", "images", "Images")
_ANNOTATION_FOLDERS = ("annotations", "annotation", "xmls", "labels")


def voc_files(folder: Path, options: ReadOptions) -> list[Path]:
    """Returns the list in `ImageSets/Main` that names the wanted split's XML files, or else all of those."""
    lists = [file for file in files_ending(folder / "ImageSets" / "Main", ".txt") if "_" not in file.stem]
    lists = files_of_split([file for file in lists if split_named(file.name)], options)
    return lists[:1] if lists and is_image_set(lists[0]) else _files_in(folder, ".xml", "<annotation")


def faceboxes_files(folder: Path, options: ReadOptions) -> list[Path]:
    return _files_in(folder, ".json", '"bndbox"')


def is_image_set(path: Path) -> bool:
    return path.parent.parent.name == "ImageSets" and (path.parents[2] / "Annotations").is_dir()


def read_voc(paths: Sequence[Path], options: ReadOptions) -> Source:
    files = annotation_files(paths, voc_files, options)
    if len(files) == 1 and "<annotations>" in read_text(files[0], characters=2**10):
        raise DataError(f"{files[0]}: this is CVAT's own XML; export boxes as COCO or YOLO, and tags as ImageNet")
    parts = _parse(files, _fields_of_xml)
    if is_image_set(files[0]):
        parts[0].val_part = declared_part(paths, voc_files, options)
    return source_of_annotations("voc", parts, options)


def read_faceboxes(paths: Sequence[Path], options: ReadOptions) -> Source:
    parts = _parse(annotation_files(paths, faceboxes_files, options), read_json)
    return source_of_annotations("faceboxes", parts, options)


def _files_in(folder: Path, extension: str, mark: str) -> list[Path]:
    inner = [Path(child) for child in Walk().entries(folder)[0] if Path(child).name.lower() in _ANNOTATION_FOLDERS]
    for files in (files_ending(candidate, extension) for candidate in (folder, *inner)):
        if any(mark in read_text(file, characters=2**12).lower() for file in files[:20]):
            return files
    return []


def _parse(files: list[Path], read: Callable[[Path], Any]) -> list[Annotations]:
    parts: dict[Path, Annotations] = {}

    def part_of(folder: Path) -> Annotations:
        beside = [base / name for base in (folder.parent, folder) for name in _IMAGE_FOLDERS]
        mirrored = [folder.parent.parent / name / folder.name for name in _IMAGE_FOLDERS]
        return parts.setdefault(folder, Annotations([folder, *beside, *mirrored, folder.parent]))

    documents = []
    for file in files:
        folder = file.parent.parent.parent / "Annotations"
        documents += _listed(file, folder, part_of(folder)) if is_image_set(file) else [file]
    for document in documents:
        part = parts.get(document.parent) or part_of(document.parent)
        try:
            part.pictures.append(_image(document, content := read(document)))
            if turned := [key for item in _objects(content) for key in TURN_WORDS if as_number(item.get(key))]:
                add_turn_refusal(part, document, turned[0])
        except DataError as error:
            part.reject_file(document, error)
    return list(parts.values())


def _listed(image_set: Path, folder: Path, annotations: Annotations) -> list[Path]:
    annotations.notes.append(f"read the images that {image_set} names")
    documents = []
    for line, text in content_lines(image_set):
        stem, _, mark = text.rpartition(" ")  # A class's own list marks each image as with it or without.
        document = folder / f"{stem.strip() if stem and mark in ('1', '0', '-1') else text}.xml"
        document = document if document.is_file() else folder / f"{text}.xml"
        if document.is_file():
            documents.append(document)
        else:
            annotations.reject(place(image_set, line), f"no such file: {document}")
    return documents


def _fields_of_xml(path: Path) -> dict[str, Any]:
    def fields(element: Element | None) -> dict[str, Any]:
        return {} if element is None else {child.tag: (child.text or "").strip() for child in element}

    def attributes(item: Element) -> dict[str, Any]:
        return {entry.findtext("name", ""): entry.findtext("value") for entry in item.iterfind("attributes/attribute")}

    root = read_xml(path)
    if root.tag != "annotation":
        raise DataError(f"not a Pascal VOC annotation: it starts with <{root.tag}>")
    # Only an object's own box is taken; those of its parts, such as hands, lie deeper.
    objects = [
        fields(item) | {"bndbox": fields(item.find("bndbox")), "attributes": attributes(item)}
        for item in root.iter("object")
    ]
    return fields(root) | {"size": fields(root.find("size")), "object": objects}


def _image(path: Path, content: Any) -> AnnotatedPicture:
    try:
        boxes = [_box(item) for item in _objects(content)]
        height, width = (round(as_number(content.get("size", {}).get(side)) or 0) for side in ("height", "width"))
    except (KeyError, TypeError, AttributeError):
        raise DataError("it needs `object`: a list with a `name` and a `bndbox` for each box") from None
    # Renaming a pair of files leaves the name inside stale, so the file's own name is tried first.
    name = str(content.get("filename") or path.stem)
    others = (name, f"{content['folder']}/{name}") if content.get("folder") else (name,)
    return AnnotatedPicture(path.stem, str(path), boxes, (height, width), others)


def _objects(content: Any) -> list[dict[str, Any]]:
    objects = content["object"]
    return [objects] if isinstance(objects, dict) else objects


def _box(item: dict[str, Any]) -> Box:
    left, top, right, bottom = numbers(item["bndbox"].get(side) for side in ("xmin", "ymin", "xmax", "ymax"))
    if not (name := str("" if item.get("name") is None else item["name"]).strip()):
        raise DataError("a box has no name")
    return Box(left, top, right, bottom, name, **marks_of(item))
