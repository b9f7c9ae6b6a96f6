"""Data with known faults for the audit's benchmark: near copies of some images, each made by one edit."""

import gzip
import io
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

Edit = Callable[[Image.Image, np.random.Generator], Image.Image]


def cropped(image: Image.Image, rng: np.random.Generator, least: float = 0.7) -> Image.Image:
    """Keeps from `least` to 95% of each side, anywhere."""
    size = np.array(image.size)
    kept = np.round(size * rng.uniform(least, 0.95, 2))
    corner = np.round((size - kept) * rng.random(2))
    return image.crop((*corner, *(corner + kept)))


def recompressed(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    image.save(data := io.BytesIO(), "JPEG", quality=int(rng.integers(25, 60)))
    return Image.open(data)


def resized(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    scale = rng.uniform(0.3, 0.7) if min(image.size) > 64 else rng.uniform(1.5, 3)
    return image.resize((round(image.width * scale), round(image.height * scale)))


EDITS: dict[str, Edit] = {
    "cropped": cropped,
    "recompressed": recompressed,
    "mirrored": lambda image, rng: ImageOps.mirror(image),
    "resized": resized,
    "brightened": lambda image, rng: ImageEnhance.Brightness(image).enhance(rng.uniform(0.7, 1.2)),
    "tilted": lambda image, rng: cropped(image.rotate(rng.uniform(-6, 6), Image.Resampling.BICUBIC), rng, 0.85),
    "all_at_once": lambda image, rng: recompressed(ImageOps.mirror(resized(cropped(image, rng), rng)), rng),
}


def plant_copies(folder: Path, each: int) -> dict[str, tuple[str, str]]:
    """Adds `each` copies of every kind beside their originals. Returns each copy's original and edit, by its path."""
    rng, files = np.random.default_rng(0), sorted(file for file in folder.rglob("*") if file.is_file())
    planted = {}
    for place, edit in zip(rng.permutation(len(files)), [*EDITS] * each, strict=False):
        copy = files[place].with_name(f"planted{len(planted)}.png")
        EDITS[edit](Image.open(files[place]).convert("RGB"), rng).save(copy, compress_level=1)
        planted[str(copy)] = (str(files[place]), edit)
    return planted


def write_fashion(idx_folder: Path, folder: Path, count: int) -> None:
    """Writes the first of Fashion-MNIST's test images in a folder for each class."""
    pixels, labels = (
        np.frombuffer(gzip.decompress((idx_folder / f"t10k-{name}-ubyte.gz").read_bytes())[header:], np.uint8)
        for name, header in (("images-idx3", 16), ("labels-idx1", 8))
    )
    for number, (image, label) in enumerate(zip(pixels.reshape(-1, 28, 28)[:count], labels, strict=False)):
        (folder / f"class{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"class{label}" / f"{number}.png")
