"""Takes the traits of a source's examples. Of a large source it first decodes a sample, to see if that is worth it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import DataError
from ..fingerprint import MIXER, MOST_READ, digest, hashes
from ..formats.listing.groups import groups_of
from ..images.joined import are_files
from ..images.pillow import Conversion
from ..images.scan import Tick
from ..images.stores import ArrayImages
from ..io.memo import remembered
from ..source import Source
from .file_names import by_convention, by_pattern
from .near_copies import near_pairs
from .related import BY_PATH, Traits, related
from .signatures import WIDTH, signatures_of

SAMPLED, RUN = 2048, 16  # Of a large source: as many images in runs of neighbours, and as many chosen by their size.
NOTABLE_SHARE = 0.02


@dataclass(frozen=True)
class Looking:
    """How to look at images. `group_pattern` is auto, none or a regular expression."""

    conversion: Conversion
    threads: int
    group_pattern: str = "auto"
    tick: Tick | None = None
    thorough: bool = False  # Every image is decoded, however many there are.


def traits_of(train: Source | None, val: Source | None, looking: Looking, *, decode: bool = True) -> list[Traits]:
    """Returns the traits of each source that is given, which can be compared with one another's."""
    sources = [source for source in (train, val) if source is not None]
    is_large = any(not isinstance(s.images, ArrayImages) and len(np.unique(s.image_ids)) > MOST_READ for s in sources)
    decode = decode and (looking.thorough or not is_large or _sample_has_copies(sources, looking))
    return [_traits(source, looking, decode, is_large, source is train) for source in sources]


def named_groups(source: Source, pattern: str, *, trains: bool) -> np.ndarray:
    """Returns a uint64 for each example that its group shares, by all that needs no decoding. Subjects keep theirs."""
    traits = _traits(source, Looking(Conversion(), 1, pattern), decode=False, is_large=False, trains=trains)
    own = hashes(os.fsencode(source.images.where(image)) for image in source.image_ids.tolist())
    by_path = traits.subjects[:, BY_PATH]
    return np.where(by_path > 0, by_path, own)[related(traits, source.labels).groups]


def _traits(source: Source, looking: Looking, decode: bool, is_large: bool, trains: bool) -> Traits:
    ids, row_of = np.unique(source.image_ids, return_inverse=True)
    signatures = _signatures(source, ids, looking) if decode else np.zeros((len(ids), 0), np.int8)
    subjects, originals, clips, places = np.zeros((4, len(ids)), np.uint64)
    if len(files := np.flatnonzero(are_files(source.images)[ids])):
        paths = [source.images.where(image) for image in ids[files].tolist()]
        if is_large or not trains:  # Most contents of large data are unread.
            places[files] = hashes(map(os.fsencode, paths))
        if looking.group_pattern == "auto":
            subjects[files], originals[files], clips[files] = by_convention(paths)
        elif looking.group_pattern != "none":
            subjects[files] = by_pattern(paths, looking.group_pattern)
    if trains and (pattern := looking.group_pattern) not in ("auto", "none") and not subjects.any():
        raise DataError(f"--group_pattern={pattern} is found in no image's path, such as {source.where(0)}")
    subjects = subjects[row_of]
    if trains and looking.group_pattern == "auto" and _are_the_classes(subjects, source.labels):
        subjects = np.zeros_like(subjects)
    column = groups_of(source)
    by_column = np.zeros(len(source), np.uint64) if column is None else _as_numbers(column)
    kinds = np.stack([by_column, subjects, originals[row_of], places[row_of]], 1)
    return Traits(source.images.fingerprint().contents[source.image_ids], signatures[row_of], kinds, clips[row_of])


def _as_numbers(column: np.ndarray) -> np.ndarray:
    return np.where(column == "", np.uint64(0), hashes(name.encode() for name in column.tolist()))


def _are_the_classes(subjects: np.ndarray, labels: np.ndarray | None) -> bool:
    """Returns whether each class is one subject, as where the task is to tell people apart."""
    if labels is None or not subjects.any():
        return False
    return len(np.unique(np.stack([subjects, labels.astype(np.uint64)], 1), axis=0)) == len(np.unique(labels))


def _signatures(source: Source, ids: np.ndarray, looking: Looking) -> np.ndarray:
    def compute() -> np.ndarray:
        return signatures_of(source.images, ids, looking.conversion, looking.threads, looking.tick)

    if isinstance(source.images, ArrayImages):  # That is quicker than reading them back.
        return compute()
    return remembered(digest("signatures", WIDTH, source.images.stamp(), ids, looking.conversion), compute)


def _sample_has_copies(sources: Sequence[Source], looking: Looking) -> bool:
    """Returns whether a sample has copies. It takes neighbours and files of one size together, as copies often are."""
    every = [np.unique(source.image_ids) for source in sources]
    total, sampled = sum(map(len, every)), []
    for source, ids in zip(sources, every, strict=True):
        seen = source.images.fingerprint().take(ids)
        kinds = seen.sizes * MIXER if seen.sizes.any() else seen.contents
        by_size = np.flatnonzero(kinds / 2.0**64 < SAMPLED / total)[:SAMPLED]
        starts = np.linspace(0, max(0, len(ids) - RUN), -(-SAMPLED * len(ids) // total // RUN)).astype(np.int64)
        in_runs = np.minimum(starts[:, None] + np.arange(RUN), len(ids) - 1).ravel()
        sampled.append(_signatures(source, ids[np.union1d(by_size, in_runs)], looking))
    signatures = np.concatenate(sampled)
    return len(np.unique(near_pairs(signatures))) > NOTABLE_SHARE * len(signatures)
