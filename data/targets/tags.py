"""Any number of tags an image."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .base import Matrix

PACKED_TAGS = "image/tags"


@dataclass(frozen=True)
class Tags(Matrix):
    """An example has a yes or no for each name, as `tags`."""

    kind = noun = names_noun = "tags"
    dtype = bool

    def occurrences(self) -> tuple[np.ndarray, np.ndarray]:
        examples, tags = np.nonzero(self.rows)
        return examples, tags

    def strata(self, groups: int) -> np.ndarray:
        """Returns each example's rarest tag, counted from 1."""
        by_rarity = np.argsort(self.rows.sum(0), kind="stable")
        return np.where(self.rows.any(1), 1 + by_rarity[self.rows[:, by_rarity].argmax(1)], 0)

    def pack(self, features: Any, example: int, size: tuple[int, int]) -> None:
        """Adds the tags by name, so that packs with other tags can be read together."""
        packed = features[PACKED_TAGS].bytes_list
        packed.SetInParent()
        packed.value.extend(self.names[tag].encode(errors="replace") for tag in np.flatnonzero(self.rows[example]))
