"""JPEGs of 12 megapixels, made from any photos, against Pillow with `draft` in a process for each core."""

import argparse
import functools
import json
import math
import multiprocessing
import os
import random
import tempfile
import time
from collections.abc import Callable
from multiprocessing.pool import Pool
from pathlib import Path

import numpy as np
from input_vs_torch import BATCH, our_side, write_photos
from PIL import ExifTags, Image, ImageOps
from turns import Side, ratio, summary

from tapewright.runtime import start_tensorflow

CAMERA, ACROSS, SIZE, MARGIN = (4000, 3000), 6, 224, 256
CORES = len(os.sched_getaffinity(0))
BUFFERED = 6  # Batches that our stream may have ready when its turn begins.


def pillow_crop(path: Path) -> np.ndarray:
    """Picks the window first, decodes at the smallest scale that it allows, and turns only the small result."""
    with Image.open(path) as image:
        width, height = across, down = image.size
        for _ in range(10):
            area, aspect = random.uniform(0.08, 1) * width * height, (4 / 3) ** random.uniform(-1, 1)
            if math.sqrt(area * aspect) <= width and math.sqrt(area / aspect) <= height:
                across, down = math.sqrt(area * aspect), math.sqrt(area / aspect)
                break
        x, y = random.uniform(0, width - across), random.uniform(0, height - down)
        image.draft("RGB", (math.ceil(SIZE * width / across), math.ceil(SIZE * height / down)))
        left, top, right, bottom = (place * image.width / width for place in (x, y, x + across, y + down))
        crop = image.resize((SIZE, SIZE), Image.Resampling.BILINEAR, (left, top, right, bottom))
        crop = _upright(crop, image)
        return np.asarray(ImageOps.mirror(crop) if random.random() < 0.5 else crop)


def pillow_centre(path: Path) -> np.ndarray:
    with Image.open(path) as image:
        image.draft("RGB", (MARGIN, MARGIN))
        return np.asarray(_upright(ImageOps.fit(image, (MARGIN, MARGIN), Image.Resampling.BILINEAR), image))


def _upright(small: Image.Image, stored: Image.Image) -> Image.Image:
    is_turned = stored.getexif().get(ExifTags.Base.Orientation) == 6
    return small.transpose(Image.Transpose.ROTATE_270) if is_turned else small


def pillow_side(pool: Pool, load: Callable[[Path], np.ndarray], folder: Path) -> Side:
    files = sorted(folder.rglob("*.jpg"))
    return lambda batches: pool.map(load, random.choices(files, k=BATCH * batches), chunksize=2)


def whole_passes(folder: Path) -> dict[str, Side]:
    """Returns sides that read each image once, in a pass that is traced anew: filling a cache, and `check`."""
    from tapewright.data.formats.discovery import read_source
    from tapewright.data.pipeline.cache import fill
    from tapewright.data.survey import survey
    from tapewright.data.transforms.crops import Fitted

    source, transform = read_source(str(folder)), Fitted((SIZE, SIZE), SIZE / MARGIN)

    def cache(batches: int) -> None:
        fill(source.images, np.resize(source.image_ids, BATCH * batches), transform, CORES, lambda *_: None, None)

    def check(batches: int) -> None:
        files = [source.images.where(image) for image in np.resize(source.image_ids, BATCH * batches)]
        survey(type(source)(source.format, type(source.images)(files), np.arange(len(files))), CORES)

    return {"cache": cache, "check": check}


def rate(side: Side, batches: int, buffers: bool) -> float:
    """Returns images a second. A side that `buffers` is emptied first, and then given time to fill up."""
    if buffers:
        side(BUFFERED)
    start = time.perf_counter()
    side(batches)
    seconds = time.perf_counter() - start
    time.sleep(buffers * BUFFERED * seconds / batches)
    return BATCH * batches / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, required=True, help="JPEG photos to make the images from")
    parser.add_argument("--images", type=int, default=16)
    parser.add_argument("--batches", type=int, default=8, help=f"of {BATCH}, in each turn")
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, multiprocessing.get_context("fork").Pool(CORES) as pool:
        start_tensorflow()
        folder, pillow = Path(name), functools.partial(pillow_side, pool)
        kilobytes = write_photos(flags.folder, folder, flags.images, CAMERA, ACROSS)
        streams = {kind: our_side(folder / kind, "resized_crop", {"cache": "none"}) for kind in ("plain", "turned")}
        ours = streams | whole_passes(folder / "plain")
        peers = {f"pillow_{kind}": pillow(pillow_crop, folder / kind) for kind in streams}
        sides = ours | peers | {"pillow_centre": pillow(pillow_centre, folder / "plain")}
        rates: dict[str, list[float]] = {name: [] for name in sides}
        for round_number in range(flags.rounds):
            for name in reversed(sides) if round_number % 2 else sides:
                rates[name].append(rate(sides[name], flags.batches, name in streams))
    ratios = {name: ratio(rates[name], rates[f"pillow_{name if name in streams else 'centre'}"]) for name in ours}
    speeds = {name: summary(each) for name, each in rates.items()}
    print(json.dumps({"images_per_second": speeds, "over_pillow": ratios, "kilobytes_an_image": round(kilobytes)}))


if __name__ == "__main__":
    main()
