"""What a user can say about how data is read."""

from dataclasses import dataclass
from typing import Literal

Wanted = Literal["labels", "boxes", "images", "tags", "values", "masks"]


@dataclass(frozen=True)
class ReadOptions:
    """The settings that every reader gets. Where one is None, the reader decides from the data."""

    root: str | None = None
    format: str | None = None
    image_column: str | None = None
    label_column: str | None = None
    split: Literal["train", "val"] = "train"  # Which part to take, where one file or folder holds both.
    prefers_test: bool = False  # With the split `val`: take the test part, where the data has both.
    pictures_only: bool = False  # For prediction: a list's labels are not needed, and its missing files stay in.
    box_format: str | None = None  # xyxy, xywh or cxcywh.
    encoding: str | None = None  # Of text that is not Unicode.
    wanted: Wanted = "labels"  # What the task reads, where the data offers a choice.
    alpha: str = "drop"  # This and the next are for arrays, which become 8-bit RGB as they are read.
    pixel_range: tuple[float, float] | str | None = None
    group_column: str = "auto"  # Or `none`, or the column's name.
    tag_separator: str | None = None  # Between the tags of one cell; empty for none.
    decimal_mark: str | None = None
    angles: bool = False  # Labels that are mostly numbers are degrees, so any other is a bad one.
    known_labels: tuple[str, ...] = ()  # For validation data: the tags or columns that training found.
    masks: str | None = None  # Where the masks are, if they are not found by their names.
    ignore_label: int | str | None = None  # The id or the class of the pixels that are neither learned nor scored.
    files_only: bool = False  # For the guard of outputs: masks are listed among the images, and none is opened.

    @property
    def purpose(self) -> str:
        """The part to look for first: train, val or test."""
        return "test" if self.prefers_test and self.split == "val" else self.split

    @property
    def reads_masks(self) -> bool:
        """Whether an example has a class for each pixel."""
        return self.wanted == "masks" and not self.pictures_only

    @property
    def reads_matrix(self) -> bool:
        """Whether an example has a row of tags or numbers, in place of one label."""
        return self.wanted in ("tags", "values") and not self.pictures_only

    @property
    def label_columns(self) -> list[str]:
        """The columns that `label_column` names, with commas between them."""
        return [name.strip() for name in (self.label_column or "").split(",") if name.strip()]

    @property
    def named_groups(self) -> str | None:
        """The column of groups, if the user named one."""
        return None if self.group_column in ("auto", "none") else self.group_column

    @property
    def needs_groups(self) -> bool:
        """Whether the named column of groups must be there. Validation data may lack it."""
        return self.named_groups is not None and self.split == "train"

    @property
    def needs_labels(self) -> bool:
        """Whether the task learns from the data's annotations, and not from its images alone."""
        return self.wanted != "images" and not self.pictures_only
