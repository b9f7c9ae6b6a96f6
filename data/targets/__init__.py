"""What is learned of each example. A new kind of target is a subclass of `Target` in a file here, listed in `KINDS`."""

from collections.abc import Mapping

import numpy as np

from .base import Example, Target, Unlabelled
from .boxes import Boxes, BoxTarget, Windows
from .classes import Classes
from .masks import Masks
from .numbers import Numbers
from .tags import Tags
from .warp import IMAGE_SIZE, Warp

__all__ = ["IMAGE_SIZE", "KINDS", "Example", "Target", "Warp", "target_of", "warped"]

KINDS: dict[str, type[Target]] = {target.kind: target for target in (Classes, BoxTarget, Tags, Numbers, Masks)}


def target_of(
    names: tuple[str, ...], labels: np.ndarray | None, boxes: Boxes | None, columns: Mapping[str, np.ndarray]
) -> Target:
    """Returns the target that these public fields of a `Source` hold."""
    if boxes is not None:
        return BoxTarget(names, boxes) if labels is None else Windows(names, boxes, labels)
    if labels is not None:
        return Classes(names, labels)
    for matrix in (Tags, Numbers):
        rows = columns.get(matrix.kind)
        if rows is not None and (rows.dtype, rows.shape[1:]) == (matrix.dtype, (len(names),)):
            return matrix(names, rows)
    return Unlabelled(names)


def warped(example: Example, *warps: Warp) -> Example:
    """Moves whichever targets the example has along with its image, by each warp in turn. Traced."""
    for kind in sorted(KINDS.keys() & example.keys()):
        example = KINDS[kind].warped_in_turn(example, warps)
    return example
