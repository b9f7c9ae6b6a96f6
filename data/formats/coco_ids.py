"""The ids that COCO's annotation files give their images and categories."""

import os
from dataclasses import dataclass, field
from typing import Any

from . import discovery
from .options import ReadOptions


@dataclass
class CocoIds:
    """`images` has the entries for each real path: a file may list one image twice. `categories` has ids by name."""

    images: dict[str, list[Any]] = field(default_factory=dict)
    categories: dict[str, Any] = field(default_factory=dict)


def read_coco_ids(spec: str, options: ReadOptions) -> CocoIds:
    found = discovery.read_coco_ids(spec, options)
    return CocoIds({os.path.realpath(k): v for k, v in found.images.items()}, found.categories) if found else CocoIds()
