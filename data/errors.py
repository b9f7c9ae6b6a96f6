"""What can be wrong with a user's data."""

from dataclasses import dataclass


class DataError(ValueError):
    """The data cannot be used. The message gives the cause, the place and the remedy."""


@dataclass(frozen=True)
class Problem:
    """One fault in a data set. A fatal one stops training, unless bad examples are skipped."""

    where: str
    what: str
    fatal: bool = True
