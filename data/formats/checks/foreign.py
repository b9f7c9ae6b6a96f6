"""Names the exports of labelling tools that are not read, with the export that is."""

from pathlib import Path
from typing import Any

from ...errors import DataError
from ...io.text import read_text


def foreign_json_error(path: Path, content: Any) -> DataError:
    first = content[0] if isinstance(content, list) and content else content
    keys = set(first) if isinstance(first, dict) else set()
    if {"data", "annotations"} <= keys or "annotation_id" in keys:
        what = "this is Label Studio's own JSON; export boxes as COCO, YOLO or Pascal VOC, and classes as CSV"
    elif "shapes" in keys:
        what = "this is LabelMe's JSON, which outlines shapes for segmentation; convert boxes to COCO or Pascal VOC"
    elif "annotations" in keys and keys & {"image", "imagefilename"}:
        what = "this is Create ML's JSON; export the boxes as COCO, YOLO or Pascal VOC"
    else:
        what = (
            "not COCO's instances JSON, which lists `images`, `annotations` and `categories`. A table of labels is "
            "read as CSV, or as a .jsonl file with one object a line"
        )
    return DataError(f"{path}: {what}")


def refuse_cvat_xml(path: Path) -> None:
    if "<annotations>" in read_text(path, characters=2**10):
        raise DataError(f"{path}: this is CVAT's own XML; export boxes as COCO or YOLO, and tags as ImageNet")
