"""The input stream at 224 px against torchvision's loader, on JPEGs of ImageNet's usual size made from any photos."""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps
from turns import Side, ratio, summary, worker

from tapewright import Config
from tapewright.runtime import start_tensorflow

BATCH = 32
WIDTH, HEIGHT, QUALITY = 500, 375, 94
PREFETCHED = 2 * len(os.sched_getaffinity(0)) + 4  # Batches that either side may have ready when its turn begins.
AUGMENTS = ("resized_crop", "crop", "randaugment")


@dataclass(frozen=True)
class Ours:
    data: str  # A folder that `main` writes.
    against: tuple[str, ...]  # The sides to give ratios to. `torchvision` is the faster of the peer's two.
    settings: dict[str, Any] = field(default_factory=dict)


OURS = {
    "files": Ours("plain", ("pillow", "torchvision"), {"cache": "none"}),
    "records": Ours("records", ("files",), {"cache": "none"}),
    "turned": Ours("turned", ("files",), {"cache": "none"}),
    "cached": Ours("plain", ("torchvision",), {"cache": "memory"}),
    "cached_for_device": Ours("plain", ("torchvision",), {"cache": "memory", "augment_on": "device", "canvas": 256}),
}


def write_photos(photos: Path, folder: Path, count: int, size: tuple[int, int], across: int) -> float:
    """Writes the same images of this width and height as `plain` files and as `turned` ones.

    Each is `across` photos wide and high: one that was enlarged would lack the detail that decoding spends its time
    on. Returns a file's mean kilobytes.
    """
    files, rng = sorted(photos.rglob("*.jpg")), np.random.default_rng(0)
    if not files:
        raise SystemExit(f"{photos} has no .jpg files.")
    portrait = Image.Exif()
    portrait[ExifTags.Base.Orientation] = 6  # As a phone that is held upright writes it.
    for number in range(count):
        image, tile = Image.new("RGB", size), (-(-size[0] // across), -(-size[1] // across))
        for at, file in enumerate(rng.choice(len(files), across**2)):
            with Image.open(files[file]) as photo:
                image.paste(ImageOps.fit(photo, tile), (at % across * tile[0], at // across * tile[1]))
        stored = {"plain": (image, b""), "turned": (image.transpose(Image.Transpose.ROTATE_90), portrait)}
        for kind, (pixels, exif) in stored.items():
            path = folder / kind / "ab"[number % 2] / f"{number}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            pixels.save(path, quality=QUALITY, exif=exif)
    return sum(file.stat().st_size for file in (folder / "plain").rglob("*.jpg")) / count / 1000


def our_side(folder: Path, augment: str, settings: dict[str, Any]) -> Side:
    from tapewright.assembly.inputs.streams import feed_of, training_stream
    from tapewright.assembly.job import prepare_job
    from tapewright.commands.bench.costs import drain
    from tapewright.engine import Split
    from tapewright.engine.feed.feed import Share

    shared = {"image_size": 224, "eval_crop": 0.875, "val_fraction": 0, "augment": augment, "augment_on": "host"}
    job = prepare_job(Config(train_data=str(folder), **shared | settings))
    return drain(feed_of(training_stream(job.task, job.data.train, 0))(Share(Split(BATCH), 0, 0, 1)))


def cpu_seconds(processes: Sequence[int]) -> float:
    """User and system time, over all their threads."""
    fields = [Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split() for process in processes]
    return sum(int(each[11]) + int(each[12]) for each in fields) / os.sysconf("SC_CLK_TCK")


def take_turn(side: Side, processes: Sequence[int], batches: int) -> tuple[float, float]:
    """Images a second, and CPU microseconds an image."""
    time.sleep(0.4)  # The side before is still filling its buffers.
    side(PREFETCHED)
    start, used = time.perf_counter(), cpu_seconds(processes)
    side(batches)
    images = BATCH * batches
    return images / (time.perf_counter() - start), (cpu_seconds(processes) - used) * 1e6 / images


def compare(folder: Path, augment: str, flags: argparse.Namespace) -> dict[str, Any]:
    peer = worker(
        flags.torch_python, "torch_loader_side.py", folder=folder / "plain", batch_size=BATCH, augment=augment
    )
    with peer as (theirs, facts):
        sides = {name: (side, facts["processes"]) for name, side in theirs.items()}
        for name in flags.sides:
            sides[name] = our_side(folder / OURS[name].data, augment, OURS[name].settings), [os.getpid()]
        # A first turn warms each side, and tells how many batches fill the time.
        batches = {name: take_turn(*side, PREFETCHED)[0] * flags.seconds / BATCH for name, side in sides.items()}
        turns: dict[str, list[tuple[float, float]]] = {name: [] for name in sides}
        for _ in range(flags.rounds):
            for name, side in sides.items():
                turns[name].append(take_turn(*side, max(PREFETCHED, round(batches[name]))))
    rates, costs = ({name: [turn[at] for turn in each] for name, each in turns.items()} for at in (0, 1))
    result = {name: {"images_per_second": summary(rates[name]), "cpu_us": summary(costs[name])} for name in sides}
    rates["torchvision"] = max((rates[name] for name in theirs), key=np.median)
    costs["torchvision"] = min((costs[name] for name in theirs), key=np.median)
    for name in flags.sides:
        for other in filter(rates.__contains__, OURS[name].against):
            result[name][f"rate_over_{other}"] = ratio(rates[name], rates[other])
            result[name][f"cpu_of_{other}_over_ours"] = ratio(costs[other], costs[name])
    return {"sides": result, "peer": facts["versions"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, required=True, help="JPEG photos to make the images from")
    parser.add_argument("--torch_python", required=True)
    parser.add_argument("--augments", nargs="+", choices=AUGMENTS, default=AUGMENTS)
    parser.add_argument("--sides", nargs="+", choices=OURS, default=list(OURS))
    parser.add_argument("--images", type=int, default=1024)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2.0, help="of each turn")
    flags = parser.parse_args()
    start_tensorflow()
    from tapewright.data.formats.discovery import read_source
    from tapewright.data.pack import write_shards

    with tempfile.TemporaryDirectory() as folder:
        kilobytes = write_photos(flags.folder, Path(folder), flags.images, (WIDTH, HEIGHT), across=2)
        write_shards(read_source(f"{folder}/plain"), Path(folder, "records"))
        results = {augment: compare(Path(folder), augment, flags) for augment in flags.augments}
    print(json.dumps(results | {"kilobytes_an_image": round(kilobytes, 1), "cores": len(os.sched_getaffinity(0))}))


if __name__ == "__main__":
    main()
