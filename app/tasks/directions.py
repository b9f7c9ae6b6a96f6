"""Which way a metric improves, for a task that does not say."""

import re

LOWER_IS_BETTER = re.compile(
    r"(loss|error)$|(^|_)(mae|r?mse|mape|r?msle|err|nll|distance|perplexity)(_|$)", re.IGNORECASE
)
HIGHER_IS_BETTER = re.compile(
    r"accuracy$|(^|_)(acc|auc|auroc|m?ap\d*|f1|m?iou|dice|precision|recall|r2|kappa|mcc|psnr|ssim|top_?\d+)(_|$)",
    re.IGNORECASE,
)


def direction_by_name(metric: str) -> str | None:
    """Returns "min" or "max" for a well-known name, and None for any other."""
    return "min" if LOWER_IS_BETTER.search(metric) else "max" if HIGHER_IS_BETTER.search(metric) else None
