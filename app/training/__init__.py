"""One invocation of `train`."""

from .session import train

__all__ = ["train"]
