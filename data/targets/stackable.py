"""Spatial targets that can give all their examples one shape, so that a device can move a batch of them."""

from dataclasses import dataclass, field, replace

from .base import Target


@dataclass(frozen=True)
class Stackable(Target):
    """A spatial target whose `warped` XLA can compile, given tensors of one shape.

    Attributes:
        canvas: The height and width of the images that it is read beside. With one, `reader` gives every example the
            same shapes, and when `cached` it also takes a vector of examples.
    """

    spatial = True

    canvas: tuple[int, int] | None = field(default=None, kw_only=True)


def on_canvas(target: Target, canvas: tuple[int, int] | None) -> Target:
    """Returns the target as it is read beside whole images of this size, if its kind can be."""
    return replace(target, canvas=canvas) if isinstance(target, Stackable) else target


def stacks(target: Target) -> bool:
    """Returns whether the target's examples make a batch before any transform has moved them."""
    return not target.spatial or (isinstance(target, Stackable) and target.canvas is not None)
