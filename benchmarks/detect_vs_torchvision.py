"""Scores and times whole processes, from start to exit: `--recipe=detect` against torchvision's FCOS.

    python benchmarks/detect_vs_torchvision.py --bccd=DIR --torch_python=PATH

Each round has its own seed. Download timm/resnet18.a1_in1k first, or the first side pays for it.
A `speed_over_torchvision` above 1 is in our favour.
"""

import argparse
import json
from pathlib import Path

from harness import race_recipe


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bccd", type=Path, required=True, help="in Pascal VOC's layout, with train and val")
    parser.add_argument("--torch_python", required=True, help="a Python with torchvision, timm and pycocotools")
    parser.add_argument("--image_size", type=int, default=320, help="the long side")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--rounds", type=int, default=1)
    flags = parser.parse_args()

    ours, theirs = ["--recipe=detect", f"--train_data={flags.bccd}"], f"--voc={flags.bccd}"
    print(json.dumps(race_recipe(flags, ours, "torchvision", "detect_side.py", theirs, ["map50", "map"])))


if __name__ == "__main__":
    main()
