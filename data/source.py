"""The one kind of data set that every format is read into."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from .errors import DataError, Problem
from .store import Images
from .targets import Target, target_of
from .targets.boxes import Boxes

TEXT = np.dtypes.StringDType()  # Each cell takes its own length. With `str`, all would take the longest's.
RESERVED_TARGETS = ("image", "label", "boxes", "box_labels", "ignored")  # An example's own keys.
_BY_EXAMPLE = ("image_ids", "sizes", "annotated_sizes", "id_ranks", "undivided")


class CocoImage(NamedTuple):
    """An entry among a COCO file's images."""

    id: Any
    stated_size: tuple[int, int] | None = None  # Height and width.


class CocoIds(NamedTuple):
    """The ids in a COCO file: its entries by the image's path, and its categories by name."""

    images: dict[str, list[CocoImage]]
    categories: dict[str, Any]


@dataclass(frozen=True)
class Source:
    """A data set as it was read: examples, each an image with a label, boxes, tags, numbers or nothing.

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
    sizes: np.ndarray | None = None  # int32 [examples, 2]: upright height and width; given with any spatial target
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
    coco: CocoIds | None = None  # Of the COCO file that this was read from.
    annotations: Target | None = None  # A target of a kind that has no field of its own.
    undivided: np.ndarray | None = None  # bool [examples] of joined data: those whose part adds nothing to `val_part`.

    def __post_init__(self) -> None:
        for name, column in self.targets.items():
            if name in RESERVED_TARGETS:
                raise DataError(f"a target cannot be called {name!r}, which every example uses; give it another name")
            if (shape := np.shape(column))[:1] != (len(self),):
                raise DataError(f"the target {name!r} has shape {shape}, but there are {len(self):,} examples")
        vars(self)["targets"] = {name: _as_target(column) for name, column in self.targets.items()}

    def __len__(self) -> int:
        return len(self.image_ids)

    @functools.cached_property
    def target(self) -> Target:
        """What is learned of the examples, whichever fields hold it."""
        if self.annotations is None or self.labels is not None or self.boxes is not None:
            return target_of(self.label_names, self.labels, self.boxes, self.targets)
        return replace(self.annotations, names=self.label_names)

    def with_target(self, target: Target, **changes: Any) -> "Source":
        """Returns the source with this target and its names in place of its own, and with other fields changed."""
        changes |= dict.fromkeys(("labels", "boxes", "annotations")) | target.fields()
        changes["targets"] = {**changes.get("targets", self.targets), **target.columns()}
        return replace(self, label_names=tuple(target.names), **changes)

    def where(self, example: int) -> str:
        """Returns the example's place for a message: its path, or its shard and record."""
        return self.images.where(int(self.image_ids[example]))

    def read(self, example: int) -> bytes | np.ndarray:
        """Returns the example's image as it is stored: a file's bytes, or raw pixels."""
        return self.images.read(int(self.image_ids[example]))

    def take(self, examples: np.ndarray) -> "Source":
        """Returns the examples at these positions, which may repeat."""
        rows = {name: getattr(self, name) for name in _BY_EXAMPLE}
        return self.with_target(
            self.target.take(examples),
            targets={name: column[examples] for name, column in self.targets.items()},
            **{name: column[examples] for name, column in rows.items() if column is not None},
        )


def _as_target(values: np.ndarray) -> np.ndarray:
    """Returns the column with floats as float32, and with objects, as pandas holds text, as text."""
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
