"""Which way a metric improves."""

import re
from collections.abc import Mapping

from ..errors import UsageError

LOWER_IS_BETTER = re.compile(
    r"(loss|error)$|(^|_)(mae|r?mse|mape|r?msle|err|nll|distance|perplexity)(_|$)", re.IGNORECASE
)
HIGHER_IS_BETTER = re.compile(
    r"accuracy$|(^|_)(acc|auc|auroc|m?ap\d*|f1|m?iou|dice|precision|recall|r2|kappa|mcc|psnr|ssim|top_?\d+)(_|$)",
    re.IGNORECASE,
)


def direction_of(metric: str, declared: Mapping[str, str]) -> str | None:
    """Returns "min" or "max", as a task has `declared` or as a well-known name tells, and otherwise None."""
    by_name = "min" if LOWER_IS_BETTER.search(metric) else "max" if HIGHER_IS_BETTER.search(metric) else None
    if (direction := declared.get(metric) or by_name) not in ("min", "max", None):
        raise UsageError(f"The task gives {metric} the direction {direction!r}. Give 'min' or 'max'.")
    return direction


def direction_by_name(metric: str) -> str | None:  # OLD
    return direction_of(metric, {})
