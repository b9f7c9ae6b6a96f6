"""A class for each pixel. A mask's file holds *values*, ids or colours, which a *coding* turns into classes."""

from .coding import IGNORED
from .decoding import colour_of, value_of
from .target import Masks

__all__ = ["IGNORED", "Masks", "colour_of", "value_of"]
