"""The one kind of data set that every format is read into."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np
import tensorflow as tf

from .errors import DataError, Problem
from .fingerprint import Fingerprint

TEXT = np.dtypes.StringDType()  # Each cell takes its own length. With `str`, all would take the longest's.
RESERVED_TARGETS = ("image", "label", "boxes", "box_labels", "ignored")  # An example's own keys.


class Images(Protocol):
    """Images by number, in any order. Those that are read from files also have `extent`, as `FileImages` has."""

    @property
    def encoded(self) -> bool:
        """Whether `read` gives a file's bytes, rather than uint8 pixels [height, width, 1 or 3]."""

    def __len__(self) -> int: ...

    def where(self, index: int) -> str:
        """The image's place for a person: its path, or its shard and record."""

    def read(self, index: int) -> bytes | np.ndarray:
        """Eager and thread-safe. Raises `DataError` with the cause; the caller adds the place."""

    def reader(self) -> Callable[[tf.Tensor], tf.Tensor]:
        """Called eagerly; gives the traced twin of `read`, for an int64 scalar. It may fail with any `OpError`."""

    def fingerprint(self) -> Fingerprint:
        """Which images these are, and what they hold. It is computed once."""

    def stamp(self) -> str:
        """A digest that changes whenever any image is rewritten, without reading a file. A copy may change it too."""


@dataclass(frozen=True)
class Boxes:
    """The boxes of all examples of a `Source`, end to end: example i owns rows `offsets[i]:offsets[i + 1]`."""

    offsets: np.ndarray  # int64 [examples + 1]
    corners: np.ndarray  # float32 [boxes, 4]: ymin, xmin, ymax, xmax, as fractions of the upright image
    labels: np.ndarray  # int32 [boxes], into `Source.label_names`
    ignored: np.ndarray  # bool [boxes]: invalid, crowd or difficult; not trained on, and not scored
    # bool [boxes]: the ignored boxes that hold many objects, any number of which may be detected. Default: none.
    crowd: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    # float32 [boxes]: the area in pixels that the annotation gives each object, or 0. COCO's is that of its outline.
    areas: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))

    def __post_init__(self) -> None:
        areas = self.areas if len(self.areas) == len(self.ignored) else np.zeros(len(self.ignored), np.float32)
        crowd = self.crowd if self.crowd.any() else np.zeros(len(self.ignored), bool)
        vars(self).update(areas=areas, crowd=crowd, ignored=self.ignored | crowd)

    def rows(self, example: int) -> slice:
        """Selects this example's boxes in each of the arrays."""
        return slice(int(self.offsets[example]), int(self.offsets[example + 1]))

    def take(self, examples: np.ndarray) -> "Boxes":
        """The boxes of the examples at these positions, which may repeat."""
        counts = np.diff(self.offsets)[examples]
        offsets = np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)
        rows = np.repeat(self.offsets[examples] - offsets[:-1], counts) + np.arange(offsets[-1])
        return self._of_rows(offsets, rows)

    def keep(self, kept: np.ndarray) -> "Boxes":
        """The boxes that this mask marks. Every example stays."""
        return self._of_rows(np.concatenate([[0], np.cumsum(kept)]).astype(np.int64)[self.offsets], kept)

    def _of_rows(self, offsets: np.ndarray, rows: np.ndarray) -> "Boxes":
        columns = (self.corners, self.labels, self.ignored, self.crowd, self.areas)
        return Boxes(offsets, *(column[rows] for column in columns))


@dataclass(frozen=True)
class Source:
    """A data set as it was read: examples, each an image with a label, with boxes, or with neither.

    Every reader returns one, and a task's data hooks get and return them. It is frozen: change it with `take` or
    `dataclasses.replace`. Each column of `targets` follows its example through the hold-out and into a pack, and those
    of numbers reach the task's `score` under their names.
    """

    format: str
    images: Images
    image_ids: np.ndarray  # int64 [examples], into `images`
    label_names: tuple[str, ...] = ()
    labels: np.ndarray | None = None  # int32 [examples], into `label_names`
    boxes: Boxes | None = None
    sizes: np.ndarray | None = None  # int32 [examples, 2]: upright height and width; given wherever boxes are
    ordered: bool = False  # The data states the order of `label_names`, so they are not sorted again.
    notes: tuple[str, ...] = ()  # For the log: what was found, ignored or dropped.
    problems: tuple[Problem, ...] = ()  # Entries that were left out: missing files, bad labels.
    val_part: str = ""  # What the data sets aside for validation, if these examples are its training part.
    label_title: str = ""  # The name of the column that the labels are from.
    targets: Mapping[str, np.ndarray] = field(default_factory=dict)  # Further columns by name, each [examples, ...].
    annotated_sizes: np.ndarray | None = None  # Like `sizes`, if some images were resized after their boxes were drawn.
    id_ranks: np.ndarray | None = None  # int64 [examples]: their places when sorted by a COCO file's ids.
    val_is_test: bool = False  # Whether the data calls `val_part` its test split.
    units: Mapping[str, str] = field(default_factory=dict)  # Of the columns of numbers whose cells state one.

    def __post_init__(self) -> None:
        for name, column in self.targets.items():
            if name in RESERVED_TARGETS:
                raise DataError(f"a target cannot be called {name!r}, which every example uses; give it another name")
            if np.shape(column)[:1] != (len(self),):
                raise DataError(
                    f"the target {name!r} has shape {np.shape(column)}, but there are {len(self):,} examples"
                )
        vars(self)["targets"] = {name: _as_target(column) for name, column in self.targets.items()}

    def __len__(self) -> int:
        return len(self.image_ids)

    def where(self, example: int) -> str:
        """The example's place for a message: its path, or its shard and record."""
        return self.images.where(int(self.image_ids[example]))

    def take(self, examples: np.ndarray) -> "Source":
        """The examples at these positions, which may repeat."""
        return replace(
            self,
            image_ids=self.image_ids[examples],
            labels=None if self.labels is None else self.labels[examples],
            boxes=None if self.boxes is None else self.boxes.take(examples),
            sizes=None if self.sizes is None else self.sizes[examples],
            targets={name: column[examples] for name, column in self.targets.items()},
            annotated_sizes=None if self.annotated_sizes is None else self.annotated_sizes[examples],
            id_ranks=None if self.id_ranks is None else self.id_ranks[examples],
        )


def _as_target(values: np.ndarray) -> np.ndarray:
    """Floats become float32, as the model's outputs are, and objects, as pandas holds text, become text."""
    column = np.asarray(values)
    if column.dtype.kind in "OS":
        return column.astype(TEXT)
    return column.astype(np.float32, copy=False) if column.dtype.kind == "f" else column


def target_bytes(column: np.ndarray) -> Iterator[bytes]:
    """Yields a target's content, for a digest. `tobytes` would give the addresses of `TEXT`."""
    if column.dtype.kind != "T":
        yield column.tobytes()
        return
    texts = column.ravel().tolist()
    width = max([1, *map(len, texts)])
    yield from (text.ljust(width, "\0").encode("utf-32-le") for text in texts)  # As an array of `str` holds them.
