"""Time and memory to the first step for long lists, and what a resume deep into TFRecords reads.

Each entry of a list is a small JPEG of its own, so the default needs about 5 GB of disk.
"""

import argparse
import json
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from harness import cost_of
from look_cost import look_seconds
from PIL import Image

FILES_A_FOLDER = 1000


def make_list(folder: Path, entries: int) -> Path:
    rng = np.random.default_rng(0)
    for index in range(entries):
        group, name = divmod(index, FILES_A_FOLDER)
        if not name:
            (folder / f"n{group:08}").mkdir()
        Image.frombytes("L", (16, 16), rng.bytes(256)).save(f"{folder}/n{group:08}/{name:05}.jpg")
    return folder


def first_step(folder: Path, entries: int) -> dict[str, float]:
    """Returns the cost of the whole process, which also saves a checkpoint and writes a report, and of its look."""
    listing, run = folder / "list.txt", folder / f"run{entries}"
    with listing.open("w") as file:
        places = (divmod(index, FILES_A_FOLDER) for index in range(entries))
        file.writelines(f"n{group:08}/{name:05}.jpg {name % 100}\n" for group, name in places)
    cost = cost_of("train", f"--train_data={listing}", f"--model_dir={run}", "--cache=none", "--stop_after=1")
    return cost | {
        "look_seconds": look_seconds(listing),
        "examples_megabytes": (run / "examples.npz").stat().st_size / 1e6,
    }


def records_read_by_a_resume(folder: Path, records: int = 4000, batch: int = 32) -> dict[str, int]:
    import tapewright
    from tapewright.runtime import start_tensorflow

    start_tensorflow()
    import tensorflow as tf

    from tapewright.data.images import records as store

    starts: list[int] = []
    read_record = store._read_record

    def counted(file: tf.Tensor, start: tf.Tensor) -> tf.Tensor:
        with tf.control_dependencies([tf.numpy_function(starts.append, [start], [])]):
            return read_record(file, start)

    (folder / "few.txt").write_text("".join((folder / "list.txt").read_text().splitlines(keepends=True)[:records]))
    tapewright.pack(train_data=folder / "few.txt", output=folder / "pack", shard_megabytes=0.5)
    settings = {"model_dir": folder / "records", "train_data": folder / "pack", "cache": "none", "val_fraction": 0}
    skipped = tapewright.train(**settings, image_size=8, batch_size=batch, stop_after="0.9ep").step * batch
    with mock.patch.object(store, "_read_record", counted):
        tapewright.train(**settings, stop_after=1)
    return {"records_skipped": skipped, "records_read_with_prefetching": len(starts)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=1_300_000)
    parser.add_argument("--work", type=Path, help="where the temporary files go")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.work) as name:
        folder = make_list(Path(name), arguments.entries)
        idle, tenth, whole = (first_step(folder, n) for n in (1000, arguments.entries // 10, arguments.entries))
        above = {key: whole[key] - idle[key] for key in idle}
        tenfold = {key: above[key] / (tenth[key] - idle[key]) for key in idle}
        result = {"idle": idle, "tenth": tenth, "whole": whole, "above_idle": above, "cost_of_ten_times": tenfold}
        print(json.dumps(result | records_read_by_a_resume(folder)))


if __name__ == "__main__":
    main()
