"""What a user can say about how data is read."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class ReadOptions:
    root: str | None = None
    format: str | None = None
    image_column: str | None = None
    label_column: str | None = None
    split: Literal["train", "val"] = "train"  # Which part to take, where one file or folder holds both.
    pictures_only: bool = False  # For prediction: a list's labels are not needed, and its missing files stay in.
