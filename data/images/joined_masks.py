"""The masks of several sources as one target. Each source keeps its own coding, and the classes meet by name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Self

import numpy as np
import tensorflow as tf

from ..targets.masks import Masks
from ..targets.masks.census import Census
from ..targets.masks.coding import IGNORED, Coding
from ..targets.masks.decoding import WHITE
from .joined import JoinedImages, by_part


@dataclass(frozen=True)
class JoinedMasks(Masks):
    """Masks whose `parts` turn their files into classes. To `coding` and `census` those are values, as in a pack."""

    store: JoinedImages
    parts: tuple[Masks, ...]  # Each has an example for every mask of its store.

    @classmethod
    def of(cls, parts: Sequence[Masks]) -> Self:
        """Joins targets that have the same names."""
        store, names = JoinedImages([part.store for part in parts]), parts[0].names
        ids = np.concatenate([part.ids + start for part, start in zip(parts, store.starts, strict=False)])
        numbers = np.arange(len(names) + 1, dtype=np.int32)
        coding = Coding(numbers, (numbers + IGNORED).astype(np.int16), _values(parts), parts[0].in_colour)
        masks = np.concatenate([part.census.masks for part in parts])
        census = Census(masks, np.concatenate(list(map(_entries, parts))), store.stamp())
        whole = tuple(replace(part, ids=np.arange(len(part.store))) for part in parts)
        return cls(names, store, ids, coding, census, whole)

    def read(self, example: int) -> np.ndarray:
        index = int(self.ids[example])
        at = int(np.searchsorted(self.store.starts, index, "right")) - 1
        return self.coding.positions[self.parts[at].read(index - self.store.starts[at]) - IGNORED]

    def _from_store(self, rows: np.ndarray) -> Callable[[tf.Tensor], tf.Tensor]:
        moved_to = self.coding.positions[1:]
        parts = [replace(part, coding=part.coding.renumbered(moved_to, len(self.names))) for part in self.parts]
        read = by_part([part._from_store(part.census.masks) for part in parts], self.store.starts)
        ids = tf.constant(self.ids, tf.int64)
        return lambda example: read(ids[example])


def _entries(part: Masks) -> np.ndarray:
    """Returns the entries of its census, with each value replaced by its class, counted from 1."""
    entries = part.census.entries.copy()
    classes = part.coding.classes(entries["colour" if part.coding.by_colour else "value"])
    entries["value"] = entries["colour"] = np.maximum(classes, IGNORED) - IGNORED
    return entries


def _values(parts: Sequence[Masks]) -> tuple[int, ...]:
    """Returns the id or colour that predictions give each class: its first, or a free one if another class has that."""
    chosen: dict[int, int] = {}
    for part in (part for part in parts if part.in_colour == parts[0].in_colour):
        for label, value in enumerate(part.values):
            if value >= 0 and value not in chosen.values():
                chosen.setdefault(label, value)
    free = (value for value in count(1) if value not in (WHITE, *chosen.values()))
    return tuple(chosen[label] if label in chosen else next(free) for label in range(len(parts[0].names)))
