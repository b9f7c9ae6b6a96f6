"""The ids that COCO's annotation files give their images and categories."""

import os
from dataclasses import dataclass, field, replace
from typing import Any

from ..io.text import decoding
from ..labels import tidy_label
from .detection.annotations import find_images
from .detection.coco import parse_coco
from .discovery import contents_of, explained
from .options import ReadOptions
from .parsed import AnnotatedPicture


@dataclass
class CocoIds:
    """`images` has the entries for each real path: a file may list one image twice. `categories` has ids by name."""

    images: dict[str, list[AnnotatedPicture]] = field(default_factory=dict)
    categories: dict[str, Any] = field(default_factory=dict)


def read_coco_ids(spec: str, options: ReadOptions) -> CocoIds:
    """Empty, if the data is in another format."""
    ids = CocoIds()
    with decoding(options.encoding), explained(spec):
        contents = contents_of(spec, options)
        if contents.format != "coco":
            return ids
        options = replace(options, pictures_only=True)
        parts = parse_coco(contents.paths, options)
        for path, entry, _ in find_images(parts, options, [], []):
            ids.images.setdefault(os.path.realpath(path), []).append(entry)
    for part in parts:  # Of two with one name the later counts: Roboflow's category 0 is only a heading.
        ids.categories |= dict(zip(map(tidy_label, part.classes), part.class_ids, strict=True))
    return ids
