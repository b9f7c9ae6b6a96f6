"""What can be wrong with a user's data."""

from dataclasses import dataclass

from .checks import CHECKS


class DataError(ValueError):
    """The data cannot be used. The message gives the cause, the place and the remedy."""


@dataclass(frozen=True)
class Problem:
    """One fault in a data set.

    A `fatal` one is an entry that cannot be used, and stops training unless bad examples are skipped. One with a
    `check` is a refusal, which stops training until it is settled or accepted. Any other leaves the result right.
    """

    where: str
    what: str
    fatal: bool = True
    check: str = ""  # One of `CHECKS`.


def refusal(check: str, where: str, what: str) -> Problem:
    """Returns a refusal that `--accept=check` overrules. `what` names the row, and any flag that would settle it."""
    assert check in CHECKS, check
    return Problem(where, what, fatal=False, check=check)
