"""The old place of `letterbox`."""

from .preprocessing import letterbox
from .preprocessing import letterbox_extent as extent

__all__ = ["extent", "letterbox"]
