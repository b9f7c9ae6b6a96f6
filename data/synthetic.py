"""Generated images, so that every task can be tried without data."""

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw

from .fingerprint import Fingerprint, digest, hashes
from .images.pairs import with_masks
from .images.stores import ArrayImages
from .limits import MAX_GENERATED_BYTES, check_bytes
from .source import Source
from .targets.boxes import Boxes, BoxTarget
from .targets.classes import Classes
from .targets.numbers import Numbers
from .targets.tags import Tags
from .transforms.geometry import Size

SYNTHETIC = "synthetic"
PIXEL_BUDGET = 24_000_000
Colour = tuple[int, ...]
Frame = tuple[int, int, int, int]  # Left, top, right, bottom.


def _cross(pen: ImageDraw.ImageDraw, frame: Frame, colour: Colour) -> None:
    left, top, right, bottom = frame
    third = (right - left) // 3
    pen.rectangle((left + third, top, right - third, bottom), colour)
    pen.rectangle((left, top + third, right, bottom - third), colour)


SHAPES: dict[str, Callable[[ImageDraw.ImageDraw, Frame, Colour], None]] = {
    "cross": _cross,
    "disc": lambda pen, frame, colour: pen.ellipse(frame, colour),
    "ring": lambda pen, frame, colour: pen.ellipse(frame, outline=colour, width=max(1, (frame[2] - frame[0]) // 5)),
    "square": lambda pen, frame, colour: pen.rectangle(frame, colour),
    "triangle": lambda pen, frame, colour: pen.polygon(
        [((frame[0] + frame[2]) / 2, frame[1]), (frame[2], frame[3]), (frame[0], frame[3])], colour
    ),
}


def shapes(size: Size, split: str) -> Source:
    """Generates one shape an image, which is its label."""
    rng, images = _canvases(size, split, 2048)
    labels = np.arange(len(images), dtype=np.int32) % len(SHAPES)
    for image, label in zip(images, labels, strict=True):
        _draw(rng, image, list(SHAPES)[label], (0.45, 0.75))
    return _source(images, split).with_target(Classes(tuple(SHAPES), labels))


def boxed_shapes(size: Size, split: str) -> Source:
    """Generates up to four discs and squares an image, one to a quarter, each with its box."""
    rng, images = _canvases(size, split, 256)
    names, count, (height, width) = ("disc", "square"), len(images), size
    counts = rng.randint(1, 5, count)
    labels = rng.randint(len(names), size=int(counts.sum())).astype(np.int32)
    corners: list[list[float]] = []
    for image, wanted in zip(images, counts, strict=True):
        for quarter in rng.permutation(4)[:wanted]:
            left, top, right, bottom = _draw(rng, image, names[labels[len(corners)]], (0.22, 0.42), quarter)
            corners.append([top / height, left / width, bottom / height, right / width])
    offsets = np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)
    boxes = Boxes(offsets, np.array(corners, np.float32), labels, np.zeros(len(labels), bool))
    return _source(images, split).with_target(BoxTarget(names, boxes), sizes=np.full((count, 2), size, np.int32))


def tagged_shapes(size: Size, split: str) -> Source:
    """Generates up to three different shapes an image, one to a quarter, which are its tags."""
    rng, images = _canvases(size, split, 2048)
    tags = np.zeros((len(images), len(SHAPES)), bool)
    for image, row in zip(images, tags, strict=True):
        for shape, quarter in zip(rng.permutation(len(SHAPES))[: rng.randint(4)], rng.permutation(4), strict=False):
            _draw(rng, image, list(SHAPES)[shape], (0.35, 0.48), quarter)
            row[shape] = True
    return _source(images, split).with_target(Tags(tuple(SHAPES), tags), ordered=True)


def measured_discs(size: Size, split: str) -> Source:
    """Generates one disc an image, with its diameter and its centre's height as percentages of the image's sides."""
    rng, images = _canvases(size, split, 2048)
    values = np.zeros((len(images), 2))
    for image, row in zip(images, values, strict=True):
        _, top, _, bottom = _draw(rng, image, "disc", (0.2, 0.7))
        row[:] = 100 * (bottom - top) / min(size), 100 - 50 * (top + bottom) / size[0]
    return _source(images, split).with_target(Numbers(("diameter", "height"), values), ordered=True)


def masked_shapes(size: Size, split: str) -> Source:
    """Generates a disc, a square and a triangle or fewer, one to a quarter. A mask's last few columns are ignored."""
    rng, images = _canvases(size, split, 256)
    names, masks = ("background", "disc", "square", "triangle"), []
    for image in images:
        pen = ImageDraw.Draw(mask := Image.new("L", image.size))
        for label, quarter in zip(1 + rng.permutation(3)[: rng.randint(1, 4)], rng.permutation(4), strict=False):
            left, top, right, bottom = _draw(rng, image, names[label], (0.3, 0.48), quarter)
            SHAPES[names[label]](pen, (left, top, right - 1, bottom - 1), (int(label),))
        pen.rectangle((mask.width - rng.randint(mask.width // 16 + 1), 0, mask.width, mask.height), 255)
        masks.append(np.asarray(mask))
    store = _Generated(np.stack(masks)[..., None], f"{SYNTHETIC} {split} masks")
    return with_masks(_source(images, split), store, table=dict(enumerate(names)))


def landscapes(size: Size, split: str) -> Source:
    """Generates upright, unlabelled images: a bright sky over dark ground, with shapes in front."""
    rng, images = _canvases(size, split, 512)
    for image in images:
        sky = tuple(rng.randint(140, 256, 3).tolist())
        ImageDraw.Draw(image).rectangle((0, 0, image.width, image.height * rng.uniform(0.4, 0.6)), sky)
        for name in rng.choice(list(SHAPES), 4):
            _draw(rng, image, name, (0.08, 0.2))
    return _source(images, split)


def _canvases(size: Size, split: str, most: int) -> tuple[np.random.RandomState, list[Image.Image]]:
    """Returns the generator, and mottled images to draw on. RandomState's stream is the same in every NumPy."""
    count = int(np.clip(PIXEL_BUDGET // (size[0] * size[1]), 64, most))
    check_bytes(3 * count * size[0] * size[1], MAX_GENERATED_BYTES, "the generated data at this --image_size")
    rng, count = (np.random.RandomState(0), count) if split == "train" else (np.random.RandomState(1), count // 4)
    mottled = (rng.randint(0, 60, 3) + rng.randint(0, 50, (6, 6, 3)) for _ in range(count))
    return rng, [Image.fromarray(np.uint8(each)).resize(size[::-1], Image.Resampling.BILINEAR) for each in mottled]


def _draw(
    rng: np.random.RandomState, image: Image.Image, name: str, shares: tuple[float, float], quarter: int | None = None
) -> Frame:
    """Draws a shape, whose side is a share of the short side in this range, anywhere or within one quarter."""
    (width, height), side = image.size, max(2, round(min(image.size) * rng.uniform(*shares)))
    spans = [(0, width), (0, height)]
    if quarter is not None:
        x, y = quarter % 2 * width // 2, quarter // 2 * height // 2
        spans = [(x, x + width // 2), (y, y + height // 2)]
    left, top = (rng.randint(low, max(low, high - side) + 1) for low, high in spans)
    colour = tuple(rng.randint(130, 256, 3).tolist())
    SHAPES[name](ImageDraw.Draw(image), (left, top, left + side - 1, top + side - 1), colour)
    return left, top, left + side, top + side


class _Generated(ArrayImages):
    def fingerprint(self) -> Fingerprint:
        """Returns a fingerprint of the names, not of the pixels: a newer Pillow may draw an edge differently."""
        names = (f"{self.name} {n} {self.pixels.shape}".encode() for n in range(len(self)))
        return Fingerprint.of_contents(hashes(names))

    def stamp(self) -> str:
        return digest(self.pixels)


def _source(drawn: list[Image.Image], split: str) -> Source:
    images = _Generated(np.stack([np.asarray(image) for image in drawn]), f"{SYNTHETIC} {split}")
    return Source(SYNTHETIC, images, np.arange(len(drawn)))


def blank_source() -> Source:
    """Returns one black pixel without boxes, to ask a task for its transform where there is no data."""
    no_boxes = Boxes(np.zeros(2, np.int64), np.zeros((0, 4), np.float32), np.zeros(0, np.int32), np.zeros(0, bool))
    return Source("arrays", ArrayImages(np.zeros((1, 1, 1, 3), np.uint8), "blank"), np.arange(1), boxes=no_boxes)
