"""A bounded sample of a source's images, from all over it."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from ..errors import DataError
from ..io.pictures import deep_values
from ..source import Source
from .pillow import rgba_values, upright_size

SAMPLES, SAMPLED_PIXELS = 128, 30_000_000
LEAST_DECODED, KEPT_SIDE = 32, 1024


@dataclass
class Sample:
    """Each image's height and width, and the values of those that are not plain bytes of RGB."""

    sizes: list[tuple[int, int]] = field(default_factory=list)
    deep: list[np.ndarray] = field(default_factory=list)
    transparent: list[np.ndarray] = field(default_factory=list)


def sampled(source: Source) -> Iterator[tuple[int, bytes | np.ndarray]]:
    """Yields examples with their images as stored. They are shuffled, so the first few are a sample too."""
    for example in np.random.default_rng(0).choice(len(source), min(SAMPLES, len(source)), replace=False).tolist():
        with suppress(DataError):  # It is reported when training meets it.
            yield example, source.read(example)


def sample_of(source: Source) -> Sample:
    """Returns a `Sample`. It decodes only deep and transparent images, and fewer of them if they are large."""
    sample, pixels = Sample(), 0
    for _, data in sampled(source):
        with suppress(DataError):
            sample.sizes.append(upright_size(data))
            if isinstance(data, bytes) and (pixels < SAMPLED_PIXELS or len(sample.sizes) <= LEAST_DECODED):
                for found, values in ((sample.deep, deep_values(data)), (sample.transparent, rgba_values(data))):
                    if values is not None:
                        pixels, step = pixels + math.prod(values.shape[:2]), -(-min(values.shape[:2]) // KEPT_SIDE)
                        found.append(values[::step, ::step].copy())
    return sample
