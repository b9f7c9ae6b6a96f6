"""What the look at the data costs, as a share of a whole `finetune` process.

    python benchmarks/look_cost.py --flowers=flower_photos

The look is timed alone, with an empty cache. The time counts all that a start does between listing the files and
building the model, so it is an upper bound. Prints one JSON object.
"""

import argparse
import json
import multiprocessing
import os
import tempfile
import time
from pathlib import Path

from harness import cost_of


def look_seconds(data: Path) -> float:
    with multiprocessing.get_context("spawn").Pool(1) as pool, tempfile.TemporaryDirectory() as empty:
        return pool.apply(_timed_look, (data, Path(empty)))


def _timed_look(data: Path, empty: Path) -> float:
    os.environ["TAPEWRIGHT_CACHE"] = str(empty)
    from tapewright import Config
    from tapewright.runtime import start_tensorflow

    start_tensorflow()
    from tapewright.assembly.job import prepare_job
    from tapewright.data.formats.discovery import ReadOptions, read_source
    from tapewright.run.examples import write_examples

    source = read_source(str(data), ReadOptions())
    started = time.perf_counter()
    found = prepare_job(Config(train_data=data), source=source).data
    assert found.identities
    write_examples(empty / "examples.npz", found.examples())
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--flowers", type=Path, required=True)
    parser.add_argument("--flags", default="--image_size=96 --train_for=2ep", help="for `train --recipe=finetune`")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as run:
        flags = (f"--train_data={arguments.flowers}", f"--model_dir={run}", *arguments.flags.split())
        whole = cost_of("train", "--recipe=finetune", *flags)["seconds"]
    look = look_seconds(arguments.flowers)
    print(json.dumps({"whole_seconds": whole, "look_seconds": look, "share_added": look / (whole - look)}))


if __name__ == "__main__":
    main()
