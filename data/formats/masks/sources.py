"""Makes a source from images with masks, whether those are files or are drawn from shapes."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from boltons.iterutils import unique

from ...images.pairs import with_masks
from ...images.stores import FileImages
from ...labels import some
from ...source import Source
from ...store import Images
from ..listing.groups import group_targets
from ..options import ReadOptions
from ..parsed import Findings
from .class_tables import table_near
from .pairing import Pairs

# The classes that it scores, by their ids.
_CITYSCAPES = {7: "road", 8: "sidewalk", 11: "building", 12: "wall", 13: "fence", 17: "pole", 19: "traffic light"}
_CITYSCAPES |= {20: "traffic sign", 21: "vegetation", 22: "terrain", 23: "sky", 24: "person", 25: "rider", 26: "car"}
_CITYSCAPES |= {27: "truck", 28: "bus", 31: "train", 32: "motorcycle", 33: "bicycle"}
Groups = Mapping[str, Mapping[str, str]]  # By an image's path, its cell in each column that may hold groups.


@dataclass
class MaskFiles(Findings):
    """Images with the files of their masks."""

    masks: dict[str, str] = field(default_factory=dict)  # By the image's path.
    cells: dict[str, Mapping[str, str]] = field(default_factory=dict)  # As `Groups`.

    def add(self, images: Sequence[str], pairs: Pairs) -> None:
        """Adds each image that has exactly one mask, and rejects the others."""
        for image in images:
            if len(masks := unique(pairs.get(image, ()))) == 1:
                self.masks[image] = masks[0]
            elif masks:
                names = some([os.path.relpath(mask, os.path.commonpath([image, *masks])) for mask in masks], 3)
                self.reject(image, f"it has several masks: {names}. Join them in one, or choose with --masks")
            else:
                self.reject(image, "it has no mask. An image without objects needs one too, of background alone")


def source_of_files(format_name: str, found: MaskFiles, top: str, options: ReadOptions) -> Source:
    """Returns the images with their masks. A table of classes is looked for from the masks' folder up to `top`."""
    masks = list(found.masks.values())
    if options.files_only:
        return source_of_paths(format_name, [*found.masks, *masks], found)
    table = _cityscapes_table(masks[0]) if masks else None
    if table:
        found.notes.append("the classes are the 19 that Cityscapes scores")
    elif masks:
        table = table_near(masks, top, found, options)
    return source_of_masks(format_name, list(found.masks), FileImages(masks), table, found, found.cells, options)


def source_of_paths(format_name: str, paths: list[str], found: Findings) -> Source:
    """Returns these files, images and masks alike, without opening them."""
    return found.added_to(Source(format_name, FileImages(paths), np.arange(len(paths))))


def source_of_masks(
    format_name: str,
    images: list[str],
    masks: Images,
    table: Mapping[int, str | None] | None,
    found: Findings,
    groups: Groups,
    options: ReadOptions,
) -> Source:
    """Returns the images, each with the mask of its number. `table` names the masks' values."""
    titles = unique(title for cells in groups.values() for title in cells)
    targets = group_targets({title: [groups.get(image, {}).get(title, "") for image in images] for title in titles})
    source = Source(format_name, FileImages(images), np.arange(len(images)), targets=targets)
    if images:
        source = with_masks(source, masks, table=table, ignore=options.ignore_label, known=options.known_labels)
    return found.added_to(source)


def _cityscapes_table(mask: str) -> dict[int, str | None] | None:
    """Returns Cityscapes' classes if the mask is named as one of its own, with the other ids ignored."""
    if mask.endswith(("_gtFine_labelTrainIds.png", "_gtCoarse_labelTrainIds.png")):
        return dict(enumerate(_CITYSCAPES.values()))
    if mask.endswith(("_gtFine_labelIds.png", "_gtCoarse_labelIds.png")):
        return dict.fromkeys(range(34)) | _CITYSCAPES
    return None
