"""TFRecord shards of `tf.train.Example`s: ours, and those that other tools write."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...errors import DataError, Problem, refusal
from ...images.pillow import upright_size
from ...images.records import RecordImages, record_place
from ...io.files import Walk, has_image_extension
from ...labels import some
from ...source import Boxes, Source
from ...targets.base import PACKED_TARGET
from ...targets.numbers import PACKED_VALUE
from ..checks.segmentation import is_mask_column, segmentation_error
from ..detection.annotations import with_clean_boxes
from ..listing.groups import GROUP_PREFIX, group_column_of, group_targets, may_hold_groups
from ..options import ReadOptions
from ..splits import chosen_note, declared_part, files_of_split
from .container import is_record_file, uncompressed
from .features import PACKED_COLUMN, Label
from .index import ShardIndex, index_shard
from .names import Naming, as_written, name_labels
from .pack_manifest import Manifest, classes_of, read_manifest
from .shard_sets import family_of, missing_shards
from .targets import join_columns, packed_kind, with_record_lists, with_unpacked, without_ignored

_SHARD_NAME = re.compile(r".*(\.tfrecords?|\.tfrec|\.records?|-of-\d+)(\.gz)?", re.IGNORECASE)
_FULL_SHARD = 10  # Records. Beside such shards, an empty one is a copy that failed.


def shards_among(files: Sequence[Path]) -> list[Path]:
    """Returns the shards, found by content and also by name, so that one whose first bytes are damaged is reported."""
    files = [file for file in files if not has_image_extension(file.name) and "tfevents" not in file.name]
    sound = {file for file in files if is_record_file(file)}
    families = {family_of(file.name) for file in sound}
    shards = [
        file for file in files if file in sound or family_of(file.name) in families or _SHARD_NAME.fullmatch(file.name)
    ]
    listed = set(shards)  # An archive that was unpacked in place would count twice.
    return [shard for shard in shards if not (shard.suffix == ".gz" and shard.with_suffix("") in listed)]


def read_tfrecords(paths: Sequence[Path], options: ReadOptions) -> Source:
    shards = _find_shards(paths, options)
    manifest_of = {folder: read_manifest(folder) for folder in dict.fromkeys(shard.parent for shard in shards)}
    manifests = list(manifest_of.values())
    plain_files = [uncompressed(shard) for shard in shards]
    indexes = [index_shard(shard, plain, options) for shard, plain in zip(shards, plain_files, strict=True)]
    problems = missing_shards(shards, named=list(paths) == shards[:1], training=options.split == "train")
    are_full = sum(len(index.entries) for index in indexes) >= _FULL_SHARD * len(shards)
    for shard, index in zip(shards, indexes, strict=True):
        problems += _shard_problems(shard, index, manifest_of[shard.parent], are_full)
    entries, boxes, labels = _join(indexes)
    if not len(entries):
        first = max(problems, key=lambda problem: problem.fatal)
        raise DataError(f"{first.where}: {first.what}")
    keys = sorted({key for index in indexes for key in index.keys})
    packed = None if options.pictures_only else packed_kind(keys)
    if options.label_column and not options.pictures_only and packed != "tags":
        titles = sorted({key.removeprefix(PACKED_VALUE) for key in keys})
        for key in options.label_columns if options.reads_matrix or packed else [options.label_column]:
            if key not in titles:
                what = f"no feature is named {key!r} (--label_column); the records have {some(titles, 20)}"
                raise DataError(f"{shards[0]}: {what}")
    has_lists = (packed or options.reads_matrix) and (entries["label"] >= 0).any()

    images = RecordImages(shards, plain_files, entries["span"].copy(), _are_encoded(entries, shards))
    naming = Naming((), np.arange(len(labels), dtype=np.int32))
    naming = naming if has_lists else _name(labels, shards[0].parent, manifests, options)
    source = Source(
        "tfrecord",
        images,
        np.arange(len(entries), dtype=np.int64),
        naming.names,
        ordered=naming.ordered,
        notes=(*chosen_note(paths, shards), *_describe(entries, images.encoded), *naming.notes),
        problems=(*problems, *naming.problems),
        label_title=options.label_column or "",
        targets=join_columns([index.targets for index in indexes], len(entries), manifests),
    )
    source = _with_groups(declared_part(paths, _shards_in, options).given_to(source), shards[0], indexes, options)
    kinds = [key.removeprefix(PACKED_TARGET) for key in keys if key.startswith(PACKED_TARGET) and any(manifests)]
    if kinds and not options.pictures_only:
        stored = RecordImages(shards, plain_files, np.concatenate([index.annotations for index in indexes]), True)
        source = with_unpacked(replace(source, sizes=entries["size"].copy()), kinds, stored, manifests)
        source = without_ignored(source, options)
    elif (entries["label"] >= 0).any():
        source = replace(source, labels=naming.positions[entries["label"]])
        source = _without(source, entries["label"] < 0, "the record has no label")
    elif (entries["box_count"] >= 0).any():
        source = _with_boxes(source, entries, boxes, naming)
    elif not options.pictures_only:
        if options.needs_labels and (masks := list(filter(is_mask_column, keys))):
            raise segmentation_error(shards[0], f"{masks[0]!r} holds masks, and no feature is a known label")
        note = f"none of the features {some(keys, 20)} is a known label; --label_column names one"
        source = replace(source, notes=(*source.notes, note))
    if not images.encoded:
        what = "its bytes do not make a raw image, as the other records' do"
        source = _without(source, entries["span"]["shape"][:, 0] == 0, what)
    return with_record_lists(source, labels, manifests, str(shards[0]), options) if has_lists else source


def _find_shards(paths: Sequence[Path], options: ReadOptions) -> list[Path]:
    files = [path for path in paths if not path.is_dir()]
    shards = files if len(paths) == 1 else shards_among(files)
    shards += [shard for path in paths if path.is_dir() for shard in _shards_in(path, options)]
    if not shards:
        raise DataError(f"{paths[0]}: no TFRecord files here")
    return shards


def _shards_in(folder: Path, options: ReadOptions) -> list[Path]:
    if manifest := read_manifest(folder):
        return manifest.shards_in(folder)
    return files_of_split(shards_among(list(map(Path, Walk().entries(folder)[1]))), options)


def _shard_problems(shard: Path, index: ShardIndex, manifest: Manifest | None, are_full: bool) -> list[Problem]:
    problems = [Problem(record_place(shard, record), what) for record, what in index.faults]
    found = len(index.entries)
    if not problems and manifest and (packed := manifest.shards.get(shard.name, found)) != found:
        return [Problem(str(shard), f"the shard has {found:,} records, but {packed:,} were packed; copy it again")]
    if problems or found:
        return problems
    if are_full:
        return [refusal("incomplete", str(shard), "the shard is empty; copy it again")]
    return [Problem(str(shard), "the shard is empty", fatal=False)]


def _join(indexes: Sequence[ShardIndex]) -> tuple[np.ndarray, np.ndarray, list[Label]]:
    """Returns all the entries and boxes, with their labels numbered in one table."""
    labels: dict[Label, int] = {}
    for shard, index in enumerate(indexes):
        renumbered = np.array([*(labels.setdefault(label, len(labels)) for label in index.labels), -1], np.int32)
        index.entries["span"]["shard"] = index.annotations["shard"] = shard
        index.entries["label"] = renumbered[index.entries["label"]]
        index.boxes["label"] = renumbered[index.boxes["label"]]
    entries = np.concatenate([index.entries for index in indexes])
    return entries, np.concatenate([index.boxes for index in indexes]), list(labels)


def _with_groups(source: Source, shard: Path, indexes: Sequence[ShardIndex], options: ReadOptions) -> Source:
    """Adds the features that may hold groups."""
    titles = sorted({title for index in indexes for title in index.groups if title not in options.label_columns})
    columns = {
        title: [index.groups.get(title, {}).get(entry, "") for index in indexes for entry in range(len(index.entries))]
        for title in titles
        if may_hold_groups(title, options)
    }
    if options.needs_groups and not (columns or may_hold_groups(group_column_of(source), options)):
        keys = sorted({key.removeprefix(PACKED_COLUMN + GROUP_PREFIX) for index in indexes for key in index.keys})
        raise DataError(
            f"{shard}: no feature is named {options.group_column!r} (--group_column); the records have "
            f"{some(keys, 20)}. A pack has only the groups that it was made with"
        )
    return replace(source, targets={**source.targets, **group_targets(columns)})


def _are_encoded(entries: np.ndarray, shards: Sequence[Path]) -> bool:
    encoded = np.count_nonzero(entries["encoded"])
    raw = np.count_nonzero(~entries["encoded"] & (entries["span"]["shape"][:, 0] > 0))
    if not encoded and not raw:
        span = entries["span"][0]
        raise DataError(
            f"{record_place(shards[span['shard']], span['record'])}: the image's {span['length']:,} bytes are not an "
            "image file, nor raw uint8 grey or RGB pixels that fill a square or the record's `height` and `width`; "
            "--image_column names another feature"
        )
    return bool(encoded >= raw)


def _describe(entries: np.ndarray, encoded: bool) -> list[str]:
    shapes = entries["span"]["shape"]
    return [] if encoded else [f"images are raw pixels, the first {'×'.join(map(str, shapes[shapes[:, 0] > 0][0]))}"]


def _name(labels: list[Label], folder: Path, manifests: list[Manifest | None], options: ReadOptions) -> Naming:
    if options.label_column or options.pictures_only:
        return as_written(labels)
    if not any(manifests):
        return name_labels(labels, folder)
    # A pack's records carry their class names, so packs with different classes can be read together.
    names = [label.names[0] if label.names else label.value for label in labels]
    position_of = {name: position for position, name in enumerate(dict.fromkeys(classes_of(manifests) + names))}
    positions = np.array([position_of[name] for name in names], np.int32)
    return Naming(tuple(position_of), positions, ordered=len(manifests) == 1)


def _with_boxes(source: Source, entries: np.ndarray, boxes: np.ndarray, naming: Naming) -> Source:
    sizes = entries["size"].copy()
    problems = []
    for example in np.flatnonzero(entries["box_count"] < 0).tolist():  # Some writers leave empty features out.
        try:
            sizes[example] = upright_size(source.images.read(example))
        except DataError as error:
            problems.append(Problem(source.where(example), str(error)))
    offsets = np.concatenate([[0], np.cumsum(np.maximum(entries["box_count"], 0), dtype=np.int64)])
    found = Boxes(offsets, boxes["corners"], naming.positions[boxes["label"]], boxes["ignored"], boxes["crowd"])
    source = replace(source, sizes=sizes, problems=(*source.problems, *problems))
    return with_clean_boxes(source, found).take(np.flatnonzero(sizes[:, 0] > 0))


def _without(source: Source, marked: np.ndarray, what: str) -> Source:
    """Returns the source without the images that are marked by their number, each of which becomes a problem."""
    bad = marked[source.image_ids]
    problems = [Problem(source.where(example), what) for example in np.flatnonzero(bad).tolist()]
    return replace(source, problems=(*source.problems, *problems)).take(np.flatnonzero(~bad))
