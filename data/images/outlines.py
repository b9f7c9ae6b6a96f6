"""Tells from an image's edges that its mask lies turned on it, where their sizes cannot show that."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np
from PIL import Image

from ..errors import DataError, refusal
from ..io.pictures import TO_UPRIGHT, is_deep, opened, orientation_of
from ..source import Source
from ..targets.masks import Masks

PROBED = 24  # Images.
SIDE, REACH = 192, 3  # Images are compared at this size, and an outline may miss its edge by about this many pixels.
SURE, LEAST_SPREAD = 3, 0.25  # In standard errors, and as a logarithm: one image must fit twice as well.


def question_turns(source: Source, turns: Mapping[int, Image.Transpose], cause: str) -> Source:
    """Returns the source, with a refusal if these examples' outlines follow their images' edges better when turned."""
    masks = source.target
    assert isinstance(masks, Masks)
    classes = np.bincount(masks.occurrences()[0], minlength=len(source))
    outlined = [example for example in turns if classes[example] > 1]
    gains = {}
    for example in outlined[:: 1 + len(outlined) // PROBED]:
        with suppress(DataError):  # A damaged image is named when it is trained on.
            pixels = _thumbnail(source.where(example))
            mask = Image.fromarray(masks.read(example).astype(np.int32)).resize((SIDE, SIDE), Image.Resampling.NEAREST)
            gains[example] = np.log(_contrast(pixels, mask.transpose(turns[example])) / _contrast(pixels, mask))
    found = np.array([*gains.values()] or [0])
    if found.mean() * np.sqrt(len(found)) <= SURE * max(found.std(), LEAST_SPREAD):
        return source
    example = max(gains, key=gains.__getitem__)
    what = f"the outlines would fit {source.where(example)} better {cause}"
    return replace(source, problems=(*source.problems, refusal("masks", masks.where(example), what)))


def question_exif_turns(source: Source) -> Source:
    """Refuses masks that were drawn on their images' pixels as stored, where a viewer turns or mirrors those."""
    turns = {}
    for example in range(len(source)):
        with suppress(DataError), opened(source.where(example)) as image:
            if (orientation := orientation_of(image)) > 1 and (orientation < 5 or image.width == image.height):
                turns[example] = TO_UPRIGHT[orientation]
    cause = "without its EXIF orientation. Turn such masks as a viewer shows their images, or remove that tag"
    return question_turns(source, turns, cause)


def _thumbnail(path: str) -> np.ndarray:
    """Returns the upright image as floats [SIDE, SIDE, channels]."""
    with opened(path) as image:
        image.draft("RGB", (SIDE, SIDE))
        small = image.convert("F" if is_deep(image) else "RGB").resize((SIDE, SIDE), Image.Resampling.BOX)
        turn = TO_UPRIGHT.get(orientation_of(image))
    return np.nan_to_num(np.atleast_3d(np.asarray(small if turn is None else small.transpose(turn), np.float64)))


def _contrast(pixels: np.ndarray, mask: Image.Image) -> float:
    """Returns how much the image changes across the mask's outlines."""
    classes = np.asarray(mask)
    both_ways = ((pixels, classes), (pixels.swapaxes(0, 1), classes.T))
    steps = np.array([np.abs(image[REACH:] - image[:-REACH]).sum(-1) for image, _ in both_ways])
    crosses = np.array([each[REACH:] != each[:-REACH] for _, each in both_ways])
    return float(steps[crosses].sum() / max(1, crosses.sum()) + steps.mean() / 10 + 1e-9)  # Flat parts prove little.
