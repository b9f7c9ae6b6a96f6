"""Makes a source from images with boxes, and makes the boxes fit for training, for every format that has them."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from boltons.iterutils import bucketize, unique

from ...errors import DataError, refusal
from ...images.pillow import upright_size
from ...images.stores import FileImages
from ...io.files import Finder
from ...source import CocoIds, CocoImage, Source
from ...targets.boxes import Boxes
from ..cell_text import as_number, is_set
from ..column_words import CROWD_WORDS, IGNORED_WORDS, word
from ..listing.groups import group_targets
from ..listing.lookup import Hit, choose_root, find_moved, missing_file, number_labels, root_advice
from ..options import ReadOptions
from ..parsed import AnnotatedPicture, Annotations, Findings, with_findings
from ..splits import FilesIn, chosen_note, declared_part

Found = tuple[str, AnnotatedPicture, Annotations]  # An image's path, its entry, and the file's annotations.
Parser = Callable[[Path, ReadOptions], Annotations]
_word = lru_cache(256)(word)  # A million boxes share a few keys.
_MARKS = frozenset(IGNORED_WORDS + CROWD_WORDS)
_FEW_BOXES = 2


def annotation_files(paths: Sequence[Path], files_in: FilesIn, options: ReadOptions) -> list[Path]:
    """Returns the files that were named, and those that `files_in` finds in the folders that were."""
    files = [file for path in paths for file in (files_in(path, options) if path.is_dir() else [path])]
    if not files:
        raise DataError(f"{paths[0]}: no {options.format or 'such'} annotations are in this folder; name their files")
    return files


def read_annotation_files(
    format_name: str, files_in: FilesIn, parse: Parser, paths: Sequence[Path], options: ReadOptions
) -> Source:
    """Reads a format in which each file annotates many images."""
    return source_of_annotations(format_name, parsed_files(paths, files_in, parse, options), options)


def parsed_files(paths: Sequence[Path], files_in: FilesIn, parse: Parser, options: ReadOptions) -> list[Annotations]:
    """Returns the annotations of each file of the wanted split."""
    files = annotation_files(paths, files_in, options)
    parts = [parse(file, options) for file in files]
    parts[0].notes += chosen_note(paths, files)
    parts[0].val_part = declared_part(paths, files_in, options)
    return parts


def source_of_annotations(format_name: str, parts: Sequence[Annotations], options: ReadOptions) -> Source:
    """Finds the images and their sizes, and returns them with their boxes."""
    findings = Findings.joined(parts)
    found, notes = find_images(parts, options, findings), findings.notes
    coco = _coco_ids(found, parts) if format_name == "coco" else None
    if options.pictures_only:
        paths = unique(path for path, _, _ in found)
        return Source(format_name, FileImages(paths), np.arange(len(paths)), notes=tuple(notes), coco=coco)

    _settle_fractions(parts, notes)
    id_of: dict[str, int] = {}
    image_ids, sizes, images, scales, areas = [], [], [], [], []
    for path, image, part in _joined(found):
        try:
            size = upright_size(path)
            scales.append((1, 1) if part.fractions else drawn_size(image.stated_size, size))
        except DataError as error:
            findings.reject(image.where, f"{path}: {error}")
            continue
        image_ids.append(id_of.setdefault(path, len(id_of)))
        sizes.append(size)
        images.append(image)
        areas += [0 if part.fractions else box.area for box in image.boxes]
    if resized := sum(scale not in (size, (1, 1)) for scale, size in zip(scales, sizes, strict=True)):
        notes.append(f"{resized:,} images were resized after they were annotated; their boxes are scaled to fit")

    stated = [name for part in parts for name in part.classes]
    boxes = [box for image in images for box in image.boxes]
    names, labels = number_labels(stated + [box.label for box in boxes])
    counts = [len(image.boxes) for image in images]
    corners = np.array([(box.top, box.left, box.bottom, box.right) for box in boxes], np.float64).reshape(-1, 4)
    corners /= np.repeat(np.tile(np.reshape(scales, (-1, 2)), 2), counts, axis=0)
    if (turns := np.array([box.turn for box in boxes])).any():
        corners = _around_turned(corners, turns, np.repeat(sizes, counts, axis=0))
        notes.append(f"{np.count_nonzero(turns):,} turned boxes are read as the upright boxes around them")
    if parts[0].corner_assumed and parts[0].pictures:
        _refuse_centres(corners, parts[0])
        notes.append("x and y are taken as each box's top left corner; --box_format=cxcywh takes them as its centre")
    titles = unique(title for part in parts for title in part.groups)
    source = Source(
        format_name,
        FileImages(list(id_of)),
        np.array(image_ids, np.int64),
        names,
        sizes=np.array(sizes, np.int32).reshape(-1, 2),
        annotated_sizes=np.where(np.equal(scales, 1), sizes, scales).astype(np.int32) if resized else None,
        id_ranks=_id_ranks(images),
        ordered=bool(stated),
        targets=group_targets({title: (image.groups.get(title, "") for image in images) for title in titles}),
        coco=coco,
    )
    ignored, crowd = np.array([box.ignored for box in boxes], bool), np.array([box.crowd for box in boxes], bool)
    columns = (corners, labels[len(stated) :], ignored, crowd, np.array(areas, np.float32))
    return with_clean_boxes(findings.added_to(source), Boxes(np.cumsum([0, *counts]), *columns))


def _coco_ids(found: list[Found], parts: Sequence[Annotations]) -> CocoIds:
    entries = [CocoImage(image.id, image.stated_size) for _, image, _ in found]
    categories = {name: key for part in parts for name, key in part.categories.items()}
    return CocoIds(bucketize(entries, [path for path, _, _ in found]), categories)


def _joined(found: list[Found]) -> list[Found]:
    """Gives an image that several files annotate, as with a table for each class, the boxes of them all."""
    firsts: dict[tuple, Found] = {}
    kept = []
    for path, image, part in found:
        _, first, its_part = firsts.setdefault((path, image.stated_size, part.fractions), (path, image, part))
        if its_part is part:  # A list may repeat an image on purpose.
            kept.append((path, image, part))
        else:
            first.boxes += image.boxes
    return kept


def _id_ranks(images: Sequence[AnnotatedPicture]) -> np.ndarray | None:
    """Returns each image's place when they are sorted by a COCO file's ids."""
    if not images or images[0].id is None:
        return None
    keys = [(image.id, "") if isinstance(image.id, int | float) else (0, str(image.id)) for image in images]
    return np.argsort(sorted(range(len(keys)), key=keys.__getitem__))


def find_images(parts: Sequence[Annotations], options: ReadOptions, findings: Findings) -> list[Found]:
    """Returns the entries whose images are found, and rejects the others."""
    finder, found = Finder(), []
    for part in parts:
        names = [name for image in part.pictures for name in (image.name, *image.other_names)]
        root = choose_root(finder, names, part.folders, options)
        if names and not os.path.isabs(names[0]):
            findings.notes.append(f"images are looked for in {root}")
        hits = [_first_found(finder, root, image) for image in part.pictures]
        if not part.located:
            written = [(image.other_names or (image.name,))[0] for image in part.pictures]
            hits, moves = find_moved(finder, hits, written, part.folders, options)
            findings.notes += moves
        for image, (path, size) in zip(part.pictures, hits, strict=True):
            if size >= 0 or options.pictures_only:
                found.append((path, image, part))
            else:
                findings.reject(image.where, missing_file(path))
    findings.notes += root_advice(len(found), sum(len(part.pictures) for part in parts))
    return found


def _first_found(finder: Finder, root: str, image: AnnotatedPicture) -> Hit:
    hit = finder.find(root, image.name)
    others = (finder.find(root, name) for name in image.other_names if hit[1] < 0)
    return max(others, key=lambda other: other[1] >= 0, default=hit)


def _settle_fractions(parts: Sequence[Annotations], notes: list[str]) -> None:
    """Takes the boxes as fractions if all end within the first pixel and a half, as no real boxes do."""
    boxes = [box for part in parts if not part.fractions for image in part.pictures for box in image.boxes]
    if boxes and all(max(box.right, box.bottom) < 1.5 for box in boxes) and any(box.right > box.left for box in boxes):
        notes.append("the boxes are fractions of their images")
        for part in parts:
            part.fractions = True


def _refuse_centres(corners: np.ndarray, part: Annotations) -> None:
    """Refuses boxes whose x and y could be centres: fractions, or boxes that fit their images only around them."""
    centred = corners - np.tile(corners[:, 2:] - corners[:, :2], 2) / 2
    outside, outside_if_centred = ((np.abs(sides - 0.5) > 0.52).any(axis=1) for sides in (corners, centred))
    if len(corners) and (part.fractions or (outside.mean() > 0.1 and not outside_if_centred.any())):
        raise DataError(
            f"{part.pictures[0].where}: x and y could be the centre of each box or its top left corner; pass "
            "--box_format=cxcywh for centres, or --box_format=xywh for corners"
        )


def drawn_size(stated: tuple[int, int] | None, size: tuple[int, int]) -> tuple[int, int]:
    """Returns the height and width in which an image's boxes were drawn. Raises if it cannot have been resized so."""
    if stated is None or min(stated) <= 0 or stated == size:
        return size
    sizes = f"it is {size[1]}×{size[0]} when upright, but its annotation is for {stated[1]}×{stated[0]}"
    if stated == size[::-1]:
        raise DataError(f"{sizes}; if the boxes were drawn ignoring its EXIF orientation, remove that tag")
    if abs(stated[0] * size[1] / (stated[1] * size[0]) - 1) > 0.02:
        raise DataError(f"{sizes}; correct the size, or use the image that was annotated")
    return stated


def marks_of(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a `Box`'s `ignored`, `crowd` and `turn`. CVAT and Datumaro keep them under `attributes`."""
    inner = fields.get("attributes")
    entries = (*fields.items(), *(inner.items() if isinstance(inner, dict) else ()))
    marks = {_word(key) for key, value in entries if _word(key) in _MARKS and is_set(value)}
    turn = (as_number(inner.get("rotation")) if isinstance(inner, dict) else 0.0) or 0.0
    return {"ignored": not marks.isdisjoint(IGNORED_WORDS), "crowd": not marks.isdisjoint(CROWD_WORDS), "turn": turn}


def add_turn_refusal(annotations: Annotations, where: object, title: str) -> None:
    """Refuses a field that may turn the box, since no format states its unit and its pivot."""
    what = f"its {title!r} may turn the box, which is read as upright. Write the upright box around each turned one"
    annotations.add_refusal("boxes", where, what)


def with_clean_boxes(source: Source, boxes: Boxes) -> Source:
    """Clips the boxes to their images, and drops and counts repeats and those with no area left."""
    corners = np.clip(boxes.corners, 0, 1).astype(np.float32)
    empty, repeated = (corners[:, 2:] <= corners[:, :2]).any(axis=1), _repeated(boxes)
    notes, problems = [], []

    def first_place(marked: np.ndarray) -> str:
        return source.where(int(boxes.owners()[marked.argmax()]))

    for marked, what in ((empty, "with no area in their image"), (repeated & ~empty, "that are written twice")):
        if marked.any():
            notes.append(f"dropped {marked.sum():,} boxes {what}, first in {first_place(marked)}")
    far_out = empty | (np.abs(boxes.corners - corners) > 0.1).any(axis=1)
    few = min(_FEW_BOXES, len(empty) / 2)
    if empty.sum() > max(few, len(empty) / 20) or far_out.sum() > max(_FEW_BOXES, len(empty) / 3):
        what = (
            f"{far_out.sum():,} of {len(empty):,} boxes are empty or reach far outside their image; check the order "
            "of their numbers (--box_format gives it for a table or COCO), and that the images were not resized"
        )
        problems.append(refusal("boxes", first_place(far_out), what))
    assert source.sizes is not None
    ends = corners[:, 2:] * source.sizes[boxes.owners()]
    if (specks := ~empty & (ends < 1.5).all(axis=1)).any():
        what = f"{specks.sum():,} boxes lie in their image's first pixel; write all in pixels, or all as fractions"
        problems.append(refusal("boxes", first_place(specks), what))
    clean = replace(boxes, corners=corners).keep(~(empty | repeated))
    return with_findings(replace(source, boxes=clean), notes, problems)


def _repeated(boxes: Boxes) -> np.ndarray:
    """Marks the boxes that equal an earlier one of their image."""
    rows = np.column_stack([boxes.owners(), boxes.corners, boxes.labels, boxes.ignored, boxes.crowd]).astype(np.float64)
    order = np.lexsort(rows.T)
    repeated = np.zeros(len(rows), bool)
    repeated[order[1:]] = (rows[order[1:]] == rows[order[:-1]]).all(axis=1)
    return repeated


def _around_turned(corners: np.ndarray, degrees: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Returns the upright boxes around these, once each is turned about its centre. `sizes` are their images'."""
    centres, sides = (corners[:, :2] + corners[:, 2:]) / 2, (corners[:, 2:] - corners[:, :2]) * sizes
    cos, sin = (np.abs(function(np.radians(degrees)))[:, None] for function in (np.cos, np.sin))
    halves = (cos * sides + sin * sides[:, ::-1]) / sizes / 2
    return np.where(degrees[:, None] == 0, corners, np.hstack([centres - halves, centres + halves]))
