"""One or more numbers an image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .base import Matrix

PACKED_VALUE = "image/value/"  # A column's name follows.
MOST_STRATA, LEAST_IN_A_STRATUM = 20, 10


@dataclass(frozen=True)
class Numbers(Matrix):
    """An example has a number for each name, as `values`."""

    kind, noun, names_noun = "values", "numbers", "column(s) of numbers"
    dtype = np.float32
    has_classes = False

    def occurrences(self) -> tuple[np.ndarray, np.ndarray]:
        return np.divmod(np.arange(self.rows.size), len(self.names))

    def strata(self, groups: int) -> np.ndarray:
        """Returns each example's quantile in the first column, so that both sides span its range."""
        values, count = self.rows[:, 0], int(np.clip(groups // LEAST_IN_A_STRATUM, 1, MOST_STRATA))
        return np.searchsorted(np.sort(values)[np.arange(1, count) * len(values) // count], values, "right")

    def pack(self, features: Any, example: int, size: tuple[int, int]) -> None:
        for name, value in zip(self.names, self.rows[example].tolist(), strict=True):
            features[PACKED_VALUE + name].float_list.value.append(value)

    def summary(self, names: Sequence[str]) -> dict[str, Any]:
        rows = np.quantile(self.rows, [0, 0.5, 1], axis=0).T.tolist()
        ranges = [{"min": least, "median": median, "max": greatest} for least, median, greatest in rows]
        return {"classes": {}, "values": dict(zip(names, ranges, strict=bool(names)))}
