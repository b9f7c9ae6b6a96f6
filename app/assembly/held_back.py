"""Finds the part that a data set holds back for a last test."""

from ..data.source import Source
from ..data.synthetic import SYNTHETIC
from ..tasks import Task
from .datasets.reading import read_unchecked
from .resolve import variant


def read_test_part(task: Task, spec: object) -> Source | None:
    """Returns the split that this data calls `test`, read as the task's training data is, or None if it has none."""

    def read(split: str) -> Source:
        changed = variant(task, train_data=spec, val_data=None, val_root=None, scores_test=split == "test")
        return read_unchecked(changed, "train" if split == "train" else "val")

    if spec == SYNTHETIC or not (train := read("train")).val_part:
        return None
    test = read("test")  # Where there is none, a reader gives the validation split.
    return test if train.val_is_test or places(test) != places(read("val")) else None


def places(source: Source) -> set[str]:
    """Returns where each example is: its file, or its place in one."""
    return set(map(source.where, range(len(source))))
