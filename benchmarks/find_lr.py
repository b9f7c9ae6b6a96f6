"""Asks `find_lr` for a rate for the `finetune` recipe, and trains at it. Other flags go to both commands."""

import argparse
import json
from pathlib import Path

from harness import tapewright


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flowers", type=Path, required=True, help="holds train/ and val/ class folders")
    parser.add_argument("--work", type=Path, required=True)
    paths, others = parser.parse_known_args()
    flags = ["--recipe=finetune", *(f"--{split}_data={paths.flowers / split}" for split in ("train", "val")), *others]
    rate = tapewright("find_lr", *flags, f"--output={paths.work / 'find_lr.png'}")["learning_rate"]
    run = tapewright("train", *flags, f"--learning_rate={rate}", f"--model_dir={paths.work / 'suggested'}")
    print(json.dumps({"learning_rate": rate, "val": run["val"], "best": run["best"]}))


if __name__ == "__main__":
    main()
