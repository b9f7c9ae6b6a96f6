"""Times whole processes, from start to exit: `tapewright train` against Keras `fit`, on one model and one data set.

`keras` is the stock script in the stock environment. `keras_tuned` adds `cache()` and switches oneDNN on, as we do.
"""

import argparse
import json
import os
import sys
from pathlib import Path

from harness import command_line, race, timed_json


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flowers", type=Path, required=True, help="holds train/ and val/, with five classes")
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peers", nargs="+", choices=("keras", "keras_tuned"), default=["keras", "keras_tuned"])
    flags = parser.parse_args()
    shared = ["--image_size=128", "--batch_size=32"]

    def run(side: str, folder: str, _round: int) -> dict:
        if side == "tapewright":
            data = [f"--{split}_data={flags.flowers / split}" for split in ("train", "val")]
            return timed_json(
                command_line("train", *data, *shared, f"--train_for={flags.epochs}ep", f"--model_dir={folder}")
            )
        script = [sys.executable, str(Path(__file__).with_name("keras_fit_side.py")), f"--flowers={flags.flowers}"]
        script += [*shared, f"--epochs={flags.epochs}", f"--checkpoint={folder}/best.keras"]
        if side == "keras":
            return timed_json(script)
        return timed_json([*script, "--cache"], env=os.environ | {"TF_ENABLE_ONEDNN_OPTS": "1"})

    print(json.dumps(race(run, flags.peers, flags.rounds)))


if __name__ == "__main__":
    main()
