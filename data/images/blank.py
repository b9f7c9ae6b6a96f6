"""Finds images that decoding leaves blank or nearly so, and the setting that would show them."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..errors import DataError, Problem, refusal
from ..io.pictures import deep_values
from ..source import Source
from .pillow import BACKGROUNDS, Conversion, decode_pixels
from .sample import SAMPLED_PIXELS, sample_of, sampled

BLANK_SPREAD = 15  # What 12 bits come to when they are taken for 16.
DARK_LEVEL = 63  # The same for 14 bits.
MOST_CLIPPED = 0.25  # Of an image.


def is_blank(levels: np.ndarray) -> np.ndarray:
    """Returns which images are blank, from `levels` [..., 2]: the least and the greatest value of each."""
    return levels[..., 1] - levels[..., 0] <= BLANK_SPREAD


def question_sample(source: Source, conversion: Conversion) -> list[Problem]:
    """Decodes a sample of the images, and returns a problem if some come out blank."""
    levels, pixels = {}, 0
    for example, data in sampled(source):
        with suppress(DataError):  # It is reported when training meets it.
            image = decode_pixels(data, conversion)
            levels[example], pixels = (image.min(), image.max()), pixels + image.size // 3
        if pixels > SAMPLED_PIXELS:
            break
    examples = sorted(levels)
    return question(source, np.array(examples), np.array([levels[e] for e in examples], int), conversion)


def question_converted(source: Source, conversion: Conversion) -> list[Problem]:
    """Returns what `question_sample` does, but decodes nothing if the images are all plain bytes."""
    sample = sample_of(source)
    return question_sample(source, conversion) if sample.deep or sample.transparent else []


def question_clipping(source: Source, conversion: Conversion) -> list[Problem]:
    """Returns a refusal if much of some sampled image lies outside the pixel range, which other images have set."""
    deep = sample_of(source).deep if conversion.pixel_range else []
    low, high = conversion.pixel_range or (0, 0)
    if not (clipped := sum(np.mean((image < low) | (image > high)) > MOST_CLIPPED for image in deep)):
        return []
    least, most = min(low, *(image.min() for image in deep)), max(high, *(image.max() for image in deep))
    what = f"{clipped:,} of {len(deep):,} sampled images reach far outside --pixel_range={low:g},{high:g}, which was "
    what += f"chosen from the training images. Give the range that matters, such as --pixel_range={least:g},{most:g}"
    return [refusal("blank", source.where(0), what)]


def question(source: Source, examples: np.ndarray, levels: np.ndarray, conversion: Conversion) -> list[Problem]:
    """Returns at most one problem with these `examples`, from their `levels`: a refusal, if a setting hides most."""
    if not len(examples):
        return []
    of = f"of {len(examples):,} {'sampled ' if len(examples) < len(source) else ''}images"
    blank = is_blank(levels)
    suspects = examples[blank | (levels[:, 1] <= DARK_LEVEL)]
    if deep := _deep_ranges(source, suspects[:: max(1, len(suspects) // 8)]):
        # The advice must not clip the images that look right.
        ranges = [*deep.values(), *_deep_ranges(source, examples[:: max(1, len(examples) // 16)]).values()]
        low, high = min(low for low, _ in ranges), max(high for _, high in ranges)
        what = (
            f"{len(suspects):,} {of} come out dark or blank. This one is 16-bit or float, and such images' values run"
            f" from {low:g} to {high:g} here; give the range that matters, such as --pixel_range={low:g},{high:g}"
        )
        return [_note(source.where(min(deep)), what, len(suspects) / len(examples))]
    if blank.any():
        first = int(examples[blank][0])
        what = f"{blank.sum():,} {of} come out blank or nearly so, like this one"
        if alpha := _alpha_that_shows(source.read(first), conversion):
            what += f"; it is transparent, and --alpha={alpha} shows it"
        elif not source.images.encoded:
            what += "; if the array has an alpha channel or over 8 bits, see --alpha and --pixel_range"
        return [_note(source.where(first), what, float(blank.mean()) if alpha else 0)]
    return []


def _note(where: str, what: str, hidden_share: float) -> Problem:
    return refusal("blank", where, what) if hidden_share > 0.5 else Problem(where, what, fatal=False)


def _deep_ranges(source: Source, examples: np.ndarray) -> dict[int, tuple[float, float]]:
    """Returns the least and greatest value of each example that has more than 8 bits and is not constant."""
    ranges = {}
    for example in examples.tolist():
        values = deep_values(data) if isinstance(data := source.read(example), bytes) else None
        if values is not None and len(known := values[np.isfinite(values)]) and known.min() < known.max():
            ranges[example] = float(known.min()), float(known.max())
    return ranges


def _alpha_that_shows(data: bytes | np.ndarray, conversion: Conversion) -> str | None:
    images = {alpha: decode_pixels(data, replace(conversion, alpha=alpha)) for alpha in (*BACKGROUNDS, "drop")}
    return next((alpha for alpha, image in images.items() if np.ptp(image) > BLANK_SPREAD), None)
