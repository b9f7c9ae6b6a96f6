"""Which examples must stay on one side of a split: copies, near copies, and the images of one subject."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from ..fingerprint import UNREAD, digest
from ..io.memo import remembered
from .components import NO_PAIRS, components, equal_pairs
from .near_copies import near_pairs

LEAST_CROWD, CROWD_SHARE, CLASS_SHARE = 20, 0.25, 0.5
STRETCHES = 20
BY_PATH = 1  # The kind of subject that --group_pattern finds.


@dataclass(frozen=True)
class Traits:
    """What relates an example to others, with a row for each. A 0 relates it to none."""

    contents: np.ndarray  # uint64: a hash of its image's bytes.
    signatures: np.ndarray  # int8 [examples, columns]. Without any column, if the data was too large.
    subjects: np.ndarray  # uint64 [examples, kinds]: by a column, or by the file's path.
    clips: np.ndarray  # uint64: by the file's name.

    def __len__(self) -> int:
        return len(self.contents)

    def take(self, rows: np.ndarray) -> "Traits":
        return Traits(*(getattr(self, entry.name)[rows] for entry in fields(self)))

    def by_pixels(self) -> "Traits":
        """Returns these without what names and columns say."""
        return replace(self, subjects=0 * self.subjects, clips=0 * self.clips)


def joined(traits: Sequence[Traits]) -> Traits:
    """Returns the rows of all, in order. Signatures that some of them lack are left out."""
    width = min(each.signatures.shape[1] for each in traits)
    columns = [(each.contents, each.signatures[:, :width], each.subjects, each.clips) for each in traits]
    return Traits(*map(np.concatenate, zip(*columns, strict=True)))


@dataclass(frozen=True)
class Related:
    """Each example's group, as the lowest row in it, and what formed the groups."""

    groups: np.ndarray
    copies: int  # Examples that have a copy or a near copy.
    of_subjects: int  # Examples that share a subject or a clip with another.
    alike: int  # Examples in crowds that were too large to keep whole.


def related(traits: Traits, labels: np.ndarray | None = None) -> Related:
    """Groups the examples for a hold-out. A subject is never divided.

    Images that are alike in a crowd, of over a quarter of the data or half a class, are what this data looks like, and
    no split could keep them together. Such a crowd is cut into stretches in the order of the data, which keeps most of
    a clip's neighbouring frames on one side.
    """
    count, subjects, exact = len(traits), _subject_pairs(traits), equal_pairs(traits.contents, UNREAD)
    near, clips = _near_pairs(traits), equal_pairs(traits.clips)
    in_crowd = _in_crowd(components(count, np.concatenate([exact, near, clips])), labels)
    copy_of = components(count, exact)
    exact = exact[~_in_crowd(copy_of, labels)[exact[:, 0]]]
    near, clips = (pairs[~in_crowd[pairs[:, 0]]] for pairs in (near, clips))
    stretches = _stretches(in_crowd, components(count, exact), labels)
    groups = components(count, np.concatenate([subjects, exact, near, clips, stretches]))
    copies, of_subjects = (len(np.unique(np.concatenate(both))) for both in ((exact, near), (subjects, clips)))
    return Related(groups, copies, of_subjects, int(in_crowd.sum()))


def overlap(train: Traits, val: Traits, labels: np.ndarray | None = None) -> np.ndarray:
    """Returns for each validation example a training example that it is related to, or -1.

    Within a crowd of alike images, only exact copies and subjects count. `labels` are those of both, in turn.
    """
    both = joined([train, val])
    firm = np.concatenate([_subject_pairs(both), equal_pairs(both.contents, UNREAD)])
    loose = np.concatenate([_near_pairs(both), equal_pairs(both.clips)])
    in_crowd = _in_crowd(components(len(both), loose), labels)
    lowest = components(len(both), np.concatenate([firm, loose[~in_crowd[loose[:, 0]]]]))[len(train) :]
    return np.where(lowest < len(train), lowest, -1)


def _subject_pairs(traits: Traits) -> np.ndarray:
    return np.concatenate([NO_PAIRS, *map(equal_pairs, traits.subjects.T)])


def _near_pairs(traits: Traits) -> np.ndarray:
    signatures = traits.signatures
    return remembered(digest("pairs", signatures), lambda: near_pairs(signatures)) if signatures.size else NO_PAIRS


def _in_crowd(groups: np.ndarray, labels: np.ndarray | None) -> np.ndarray:
    sizes = np.bincount(groups)[groups]
    is_large = sizes > CROWD_SHARE * len(groups)
    if labels is not None:
        _, cell, in_cell = np.unique(groups * (labels.max() + 1) + labels, return_inverse=True, return_counts=True)
        takes_a_class = (in_cell[cell] > CLASS_SHARE * np.bincount(labels)[labels]) & (in_cell[cell] >= LEAST_CROWD)
        is_large |= np.isin(groups, groups[takes_a_class])
    return is_large & (sizes >= LEAST_CROWD)


def _stretches(in_crowd: np.ndarray, copy_of: np.ndarray, labels: np.ndarray | None) -> np.ndarray:
    """Links each class's examples in crowds into `STRETCHES` runs. Exact copies go with their first."""
    rows = np.flatnonzero(in_crowd & (copy_of == np.arange(len(copy_of))))
    classes = np.zeros(len(rows), np.int64) if labels is None else labels[rows].astype(np.int64)
    order = np.argsort(classes, kind="stable")
    rows, classes = rows[order], classes[order]
    place = np.arange(len(rows)) - np.searchsorted(classes, classes)
    return rows[equal_pairs(classes * STRETCHES + place * STRETCHES // np.bincount(classes)[classes], -1)]
