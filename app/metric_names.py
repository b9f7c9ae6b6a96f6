"""What a metric's key says about it: which way it improves, and how the docs write it. It needs no TensorFlow."""

import re

LOWER_IS_BETTER = re.compile(
    r"(loss|error)$|(^|_)(mae|r?mse|mape|r?msle|err|nll|distance|perplexity)(_|$)", re.IGNORECASE
)
HIGHER_IS_BETTER = re.compile(
    r"accuracy$|(^|_)(acc|auc|auroc|m?ap\d*|f1|m?iou|dice|precision|recall|r2|kappa|mcc|psnr|ssim|top_?\d+)(_|$)",
    re.IGNORECASE,
)
SPELLINGS = {word.lower(): word for word in ("AP", "AP50", "mAP", "mAP50", "mAP75", "AUC", "F1", "IoU", "MAE", "RMSE")}
SPELLINGS |= {"r2": "R²", "top5": "top-5", "miou": "mIoU", "dice": "Dice"}


def direction_by_name(metric: str) -> str | None:
    """Returns "min" or "max" for a well-known name, and None for any other."""
    if LOWER_IS_BETTER.search(metric):
        return "min"
    return "max" if HIGHER_IS_BETTER.search(metric) else None


def spelled(metric: str) -> str:
    """Returns a metric's key in words, such as "top-5 accuracy" for `top5_accuracy`."""
    return " ".join(SPELLINGS.get(word, word) for word in metric.split("_"))
