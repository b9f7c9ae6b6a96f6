"""JPEGs of 12 megapixels, made from any photos, against Pillow with `draft` in a process for each core."""

import argparse
import json
import math
import multiprocessing
import os
import random
import statistics
import tempfile
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from multiprocessing.pool import Pool
from pathlib import Path
from typing import Any

import numpy as np
from input_vs_torch import BATCH, write_photos
from PIL import ExifTags, Image, ImageOps
from turns import ratio, summary

import tapewright
from tapewright.runtime import start_tensorflow

CAMERA, ACROSS, SIZE, MARGIN = (4000, 3000), 6, 224, 256
CORES = len(os.sched_getaffinity(0))
WORKS = ("crops", "turned", "cache", "check", "predict")
CENTRES = {"pillow": MARGIN, "pillow_at_our_scale": 2 * MARGIN}  # The short side that `draft` must leave.
READS: list[float] = []
Pass = Callable[[list[str]], object]
"""Reads each of these files once, and returns only when that is done."""


def pillow_crop(path: str) -> np.ndarray:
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


def pillow_centre(least_side: int, path: str) -> np.ndarray:
    with Image.open(path) as image:
        image.draft("RGB", (least_side, least_side))
        return np.asarray(_upright(ImageOps.fit(image, (MARGIN, MARGIN), Image.Resampling.BILINEAR), image))


def pillow_facts(path: str) -> tuple[Any, ...]:
    """Returns what `check` learns of an image: its size, its least and greatest value, and a hash of its pixels."""
    with Image.open(path) as image:
        size = image.size
        image.draft("RGB", (1, 1))
        pixels = np.ascontiguousarray(_upright(image, image))
        return size, pixels.min(), pixels.max(), zlib.crc32(pixels)


def _upright(small: Image.Image, stored: Image.Image) -> Image.Image:
    is_turned = stored.getexif().get(ExifTags.Base.Orientation) == 6
    return small.transpose(Image.Transpose.ROTATE_270) if is_turned else small


def sides_of(work: str, pool: Pool, folder: Path) -> dict[str, Pass]:
    """Returns our pass, which is traced anew each time, and Pillow's."""
    import tensorflow as tf

    from tapewright.data.images.scan import scan
    from tapewright.data.pipeline import order
    from tapewright.data.pipeline.cache import in_memory
    from tapewright.data.pipeline.stream import Stream
    from tapewright.data.survey import survey
    from tapewright.data.transforms.crops import Fitted, ResizedCrop

    def pillow(load: Callable[[str], Any]) -> Pass:
        return partial(pool.map, load, chunksize=2)

    def crops(files: list[str]) -> None:
        seed = random.getrandbits(16)
        stream = Stream(source_of(files), ResizedCrop((SIZE, SIZE)), order.shuffled(len(files), seed), seed=seed)
        consume(stream.parts(tf.data.Dataset.range(len(files)).batch(BATCH, drop_remainder=True)))

    def cache(files: list[str]) -> None:
        in_memory(source_of(files), Fitted((SIZE, SIZE), SIZE / MARGIN), CORES, 2**40)

    def check(files: list[str]) -> None:
        survey(source_of(files), CORES)

    def huffman(files: list[str]) -> None:
        """Asks for the last row's first pixel, so the rest is only parsed. No pass over whole images can be quicker."""
        source, last = source_of(files), [CAMERA[1] // 8 - 1, 0, 1, 1]
        consume(scan(source.images, source.image_ids, lambda data: tf.io.decode_and_crop_jpeg(data, last, 3, 8), CORES))

    if work == "predict":
        return predicting(pool, folder)
    if work == "cache":
        return {"ours": cache} | {name: pillow(partial(pillow_centre, side)) for name, side in CENTRES.items()}
    if work == "check":
        return {"ours": check, "pillow": pillow(pillow_facts), "huffman_alone": huffman}
    return {"ours": crops, "pillow": pillow(pillow_crop)}


def predicting(pool: Pool, folder: Path) -> dict[str, Pass]:
    """Returns `predict`'s pass, and Pillow's, which feeds the same model. A small one leaves most to the reading."""
    from tapewright.assembly.predictor import Predictor
    from tapewright.commands.common import find_run
    from tapewright.commands.predict.lines import Ready, open_trained, predicted
    from tapewright.commands.predict.pipeline import predictions
    from tapewright.config.commands import PredictOptions

    settings = {"model": "mobilenet_v3_small", "image_size": SIZE, "eval_crop": SIZE / MARGIN, "val_fraction": 0}
    tapewright.train(model_dir=folder / "run", train_data=folder / "plain", train_for=0, batch_size=2, **settings)
    options = PredictOptions(model_dir=folder / "run")
    predictor = Predictor(open_trained(options, *find_run(options)), BATCH)
    shown = slice((MARGIN - SIZE) // 2, (MARGIN + SIZE) // 2)

    def pillow(least_side: int, files: list[str]) -> None:
        centres = enumerate(pool.imap(partial(pillow_centre, least_side), files, chunksize=2))
        consume(predicted(predictor, (Ready(at, centre[None, shown, shown], CAMERA[::-1]) for at, centre in centres)))

    peers = {name: partial(pillow, side) for name, side in CENTRES.items()}
    return {"ours": lambda files: consume(predictions(source_of(files), predictor)), **peers}


def source_of(files: list[str]) -> Any:
    """Returns the files as a source that notes in `READS` when it reads one."""
    import tensorflow as tf

    from tapewright.data.images.stores import FileImages
    from tapewright.data.source import Source

    def noted(index: np.ndarray) -> np.ndarray:
        READS.append(time.perf_counter())
        return index

    class Noting(FileImages):
        def reader(self) -> Callable[[tf.Tensor], tf.Tensor]:
            read = super().reader()
            return lambda index: read(tf.ensure_shape(tf.numpy_function(noted, [index], index.dtype), []))

    return Source("folders", Noting(files), np.arange(len(files)))


def consume(items: Iterable[object]) -> None:
    deque(items, maxlen=0)


def take_turn(side: Pass, files: list[str], batches: int) -> tuple[float, float]:
    """Returns the images a second from the first read on, and the seconds before it, which tracing takes."""
    READS.clear()
    start = time.perf_counter()
    side(np.resize(files, BATCH * batches).tolist())
    end, first = time.perf_counter(), min(READS, default=start)
    return BATCH * batches / (end - first), first - start


def compare(sides: dict[str, Pass], files: list[str], flags: argparse.Namespace) -> dict[str, Any]:
    for side in sides.values():
        take_turn(side, files, 1)
    turns: dict[str, list[tuple[float, float]]] = {name: [] for name in sides}
    for round_number in range(flags.rounds):
        for name in reversed(sides) if round_number % 2 else sides:
            turns[name].append(take_turn(sides[name], files, flags.batches))
    rates = {name: [rate for rate, _ in each] for name, each in turns.items()}
    return {
        "images_per_second": {name: summary(each) for name, each in rates.items()},
        "ours_over": {name: ratio(rates["ours"], each) for name, each in rates.items() if name != "ours"},
        "our_seconds_to_start": statistics.median(start for _, start in turns["ours"]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, required=True, help="JPEG photos to make the images from")
    parser.add_argument("--works", nargs="+", choices=WORKS, default=WORKS)
    parser.add_argument("--images", type=int, default=8)
    parser.add_argument("--batches", type=int, default=6, help=f"of {BATCH}, in each turn")
    parser.add_argument("--rounds", type=int, default=5)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, multiprocessing.get_context("fork").Pool(CORES) as pool:
        start_tensorflow()
        for work in flags.works:
            # A phone stores a portrait lying down. Stored standing, its windows would end sooner, in our favour.
            kind, upright = ("turned", CAMERA[::-1]) if work == "turned" else ("plain", CAMERA)
            folder = Path(name, work)
            kilobytes = round(write_photos(flags.folder, folder, flags.images, upright, ACROSS))
            files = sorted(map(str, (folder / kind).rglob("*.jpg")))
            result = compare(sides_of(work, pool, folder), files, flags)
            print(json.dumps({"work": work, **result, "kilobytes_an_image": kilobytes}), flush=True)


if __name__ == "__main__":
    main()
