"""All that the rest of the code knows of a target, whatever its kind."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import tensorflow as tf

from ..errors import Problem
from ..labels import label_matcher
from ..store import Images
from .warp import Warp

Example = dict[str, tf.Tensor]
"""Going in: `label`, or `boxes`, `box_labels` and `ignored`. Coming out: a uint8 `image`, and its targets."""

PACKED_TARGET = "image/annotation/"  # The kind follows.


@dataclass(frozen=True)
class Target:
    """What is learned of all the examples of a `Source`. The defaults are those of a target that holds nothing.

    A reader attaches one with `Source.with_target`. It may keep its content in files, and read them when asked.
    """

    kind: ClassVar[str]  # Its name in `KINDS` and in a pack. If it is spatial, also its key in an example.
    noun: ClassVar[str] = "labels"  # What messages call it,
    names_noun: ClassVar[str] = "classes"  # and its `names`.
    counted_noun: ClassVar[str] = "examples"  # What `counts` counts.
    spatial: ClassVar[bool] = False  # It moves with the image, so it is read and warped an example at a time.
    by_column: ClassVar[bool] = False  # Every example has a value for each name, which is about the whole image.
    has_classes: ClassVar[bool] = True  # Its names are those of classes, and not of quantities.
    needs_names: ClassVar[bool] = False  # Validation data can be read rightly only with the training data's names.

    names: tuple[str, ...]  # The source's `label_names`.

    # Choosing examples and classes

    def fields(self) -> dict[str, Any]:
        """Returns the fields of a `Source` that hold this target."""
        return {"annotations": self}

    def columns(self) -> dict[str, np.ndarray]:
        """Returns the columns of `Source.targets` that hold it. Streams and digests treat them as any other."""
        return {}

    @property
    def is_empty(self) -> bool:
        """Whether no example is annotated."""
        return False

    def take(self, examples: np.ndarray) -> Self:
        """Returns the target of the examples at these positions, which may repeat."""
        raise NotImplementedError

    def with_classes(self, names: tuple[str, ...]) -> Self:
        """Returns the target numbered by these names, without what is of other classes."""
        return replace(self, names=names)

    def positions_in(self, names: Sequence[str]) -> np.ndarray:
        """Returns the position of each of its names among these, or -1."""
        return np.array(list(map(label_matcher(names), self.names)), np.int32)

    def occurrences(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the example and the class of each use of a class, sorted by example."""
        return np.zeros(0, np.int64), np.zeros(0, np.int32)

    def counts(self) -> np.ndarray:
        """Returns how often each class is there to be learned."""
        return np.bincount(self.occurrences()[1], minlength=len(self.names))

    def strata(self, groups: int) -> np.ndarray | None:
        """Returns a number for each example that a hold-out keeps in proportion, given how many groups they form."""
        return None

    # Training

    def reader(self, cached: bool) -> Callable[[tf.Tensor], Example]:
        """Returns a traceable function from an example's number to its tensors. Unless spatial, it takes vectors too.

        `cached` says that the images are in memory, so files should be read once, now. It may fail with any `OpError`.
        """
        return lambda example: {}

    def most_objects(self) -> int:
        """Returns the length of its longest list of objects, to which a batch must pad the others. 0 if it has none."""
        return 0

    def cached_bytes(self) -> int:
        """Returns about how much memory `reader` takes when `cached`. It counts against the cache's limit."""
        return 0

    @staticmethod
    def warped(example: Example, warp: Warp) -> Example:
        """Returns the example with this kind's tensors moved as its image was. Traced."""
        return example

    @classmethod
    def warped_in_turn(cls, example: Example, warps: Sequence[Warp]) -> Example:
        """Returns the example after all these warps. Override it, and not `warped`, to apply them as one. Traced."""
        return functools.reduce(cls.warped, warps, example)

    @property
    def background(self) -> str | None:
        """The class that may stand for whatever is no object, if there is one."""
        return None

    def refuse_unlike(self, training: Self) -> None:
        """Raises if this validation data was read in a way that contradicts the training data."""

    def where(self, example: int) -> str | None:
        """Returns the place of an example's annotation for a message, if it has a file of its own."""
        return None

    def faults(self) -> dict[int, Problem]:
        """Reads whatever it keeps in files, and returns the examples that cannot be used."""
        return {}

    # Storing and describing

    def arrays(self) -> dict[str, np.ndarray]:
        """Returns what a run stores of it, a row an example. `X/offsets` divides the other rows of `X/` among them."""
        return {}

    def digested(self) -> dict[str, np.ndarray]:
        """Returns the arrays whose digest tells whether the data has changed. They are the same on every machine."""
        return self.arrays()

    def pack(self, features: Any, example: int, size: tuple[int, int]) -> None:
        """Adds an example to the features of its `tf.train.Example`, whose image is stored at this size."""
        features[PACKED_TARGET + self.kind].bytes_list.value.append(self.to_bytes(example, size))

    def to_bytes(self, example: int, size: tuple[int, int]) -> bytes:
        """Returns at least one byte for `pack` to store. Raises `DataError` with the cause if it cannot."""
        raise NotImplementedError

    @classmethod
    def unpack(cls, names: tuple[str, ...], stored: Images) -> Self:
        """Returns the target of a pack. `stored` reads what `to_bytes` gave for each example."""
        raise NotImplementedError

    def summary(self, names: Sequence[str]) -> dict[str, Any]:
        """Returns what `check` reports, under these names: counts as `classes`, and any ranges as `values`."""
        return {"classes": dict(zip(names, self.counts().tolist(), strict=True)) if names else {}}


@dataclass(frozen=True)
class Unlabelled(Target):
    """Images alone."""

    kind = "images"
    is_empty = True

    def fields(self) -> dict[str, Any]:
        return {}

    def take(self, examples: np.ndarray) -> Self:
        return self

    def pack(self, features: Any, example: int, size: tuple[int, int]) -> None:
        pass


@dataclass(frozen=True)
class Matrix(Target):
    """A row for each example, with a column for each name. A source carries it in `targets`, under its kind."""

    dtype: ClassVar[type]
    by_column = needs_names = True

    rows: np.ndarray

    def fields(self) -> dict[str, Any]:
        return {}

    def columns(self) -> dict[str, np.ndarray]:
        return {self.kind: np.asarray(self.rows, self.dtype)}

    def take(self, examples: np.ndarray) -> Self:
        return replace(self, rows=self.rows[examples])

    def with_classes(self, names: tuple[str, ...]) -> Self:
        return self.with_columns(list(map(label_matcher(self.names), names)), names)

    def with_columns(self, positions: Sequence[int], names: Sequence[str]) -> Self:
        """Returns the columns at these positions, under these names. Position -1 is a column of zeros."""
        return replace(self, names=tuple(names), rows=np.pad(self.rows, ((0, 0), (0, 1)))[:, list(positions)])
