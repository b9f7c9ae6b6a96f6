"""Scores and times whole processes, from start to exit: `--recipe=segment` against segmentation_models_pytorch's FPN.

    python benchmarks/segment_vs_smp.py --camvid=DIR --torch_python=PATH

Each round has its own seed. Download timm/resnet18.a1_in1k first, or the first side pays for it.
A `speed_over_smp` above 1 is in our favour.
"""

import argparse
import json
from pathlib import Path

from harness import race_recipe


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--camvid", type=Path, required=True, help="with train, trainannot, val and valannot")
    parser.add_argument("--torch_python", required=True, help="a Python with segmentation_models_pytorch")
    parser.add_argument("--image_size", default="192x256", help="HxW")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--rounds", type=int, default=1)
    flags = parser.parse_args()

    ours, theirs = ["--recipe=segment", f"--train_data={flags.camvid}", "--ignore_label=11"], f"--camvid={flags.camvid}"
    print(json.dumps(race_recipe(flags, ours, "smp", "segment_side.py", theirs, ["miou", "pixel_accuracy"])))


if __name__ == "__main__":
    main()
