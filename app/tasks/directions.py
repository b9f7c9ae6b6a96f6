"""Which way a metric improves."""

from collections.abc import Mapping

from ..errors import UsageError
from ..metric_names import direction_by_name


def direction_of(metric: str, declared: Mapping[str, str]) -> str | None:
    """Returns "min" or "max", as a task has `declared` or as a well-known name tells, and otherwise None."""
    if (direction := declared.get(metric) or direction_by_name(metric)) not in ("min", "max", None):
        raise UsageError(f"The task gives {metric} the direction {direction!r}. Give 'min' or 'max'.")
    return direction
