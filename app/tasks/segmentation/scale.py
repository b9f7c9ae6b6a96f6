"""The scale at which a model sees the images: its input size, its finest level, and whether it works in tiles."""

import logging
import math
from typing import Any, cast

import numpy as np

from ...data.source import Source
from ...data.targets.masks import IGNORED, Masks
from ...data.transforms.geometry import Size

log = logging.getLogger(__name__)

MULTIPLE = 32  # Most backbones halve an image five times.
USUAL_STRIDE, SMALL_INPUT = 4, 128 * 128  # Up to this many pixels, half the stride costs little.
SAMPLED_MASKS, LEAST_KEPT_IOU = 16, 0.85
MEGAPIXEL = 10**6


def shaped_like(sizes: np.ndarray, size: Size) -> Size:
    """Returns a size with the area of `size` and the shape of the median image, but no larger than that image."""
    usual = np.median(sizes, 0)
    scaled = usual * min(1, math.sqrt(math.prod(size) / usual.prod()))
    rows, columns = np.maximum(1, np.round(scaled / MULTIPLE)) * MULTIPLE
    return int(rows), int(columns)


def scale_options(train: Source, size: Size, given: Any) -> dict[str, Any]:
    """Returns the task's options `stride` and `tiles` for these examples, unless they are among those `given`."""
    stride = USUAL_STRIDE if math.prod(size) > SMALL_INPUT else USUAL_STRIDE // 2
    return {"stride": stride} | ({} if "tiles" in given else {"tiles": _needs_tiles(train, size)})


def _needs_tiles(train: Source, size: Size) -> bool:
    """Returns whether the images are large, and their objects too fine to survive shrinking.

    A large photograph of a large object is better seen whole.
    """
    assert train.sizes is not None
    area = float(np.median(train.sizes.prod(1, dtype=np.int64)))
    shrink = math.sqrt(area / math.prod(size))
    if shrink <= (2 if area >= MEGAPIXEL else 4):
        return False
    is_fine = _kept_iou(train, size) < LEAST_KEPT_IOU
    log.info(
        "Chose --task_option=tiles=%s, since the objects %s images that are shrunk %.1f times.",
        *(("true", "are too fine for") if is_fine else ("false", "are large enough for")),
        shrink,
    )
    return is_fine


def _kept_iou(train: Source, size: Size) -> float:
    """Returns the IoU of some masks with themselves on the model's grid, in the mean over all but the largest class."""
    masks = cast(Masks, train.target)
    hits, both = np.zeros((2, len(masks.names)))
    for example in np.unique(np.linspace(0, len(train) - 1, SAMPLED_MASKS, dtype=int)).tolist():
        mask = masks.read(example)
        cells = [side / max(1, wanted // USUAL_STRIDE) for side, wanted in zip(mask.shape, size, strict=True)]
        # A megapixel or two say enough of any image.
        places = [np.arange(0, side, 1 + side // 2048) for side in mask.shape]
        centres = [((at // cell + 0.5) * cell).astype(int) for at, cell in zip(places, cells, strict=True)]
        true, kept = mask[np.ix_(*places)], mask[np.ix_(*centres)]
        scored = (true != IGNORED) & (kept != IGNORED)
        hits += np.bincount(true[scored & (true == kept)], minlength=len(hits))
        both += np.bincount(np.concatenate([true[scored], kept[scored]]), minlength=len(hits))
    others = np.argsort(both)[:-1]
    others = others[both[others] > 0]
    return float(np.mean(hits[others] / (both - hits)[others])) if len(others) else 1.0
