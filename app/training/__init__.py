"""One invocation of `train`."""

from .session import CUT_OFF, SEEN_BY_EVALUATION, Session, train

__all__ = ["CUT_OFF", "SEEN_BY_EVALUATION", "Session", "train"]
