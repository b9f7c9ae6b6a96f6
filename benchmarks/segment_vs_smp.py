"""Scores and times whole processes, from start to exit: `--recipe=segment` against segmentation_models_pytorch's FPN.

    python benchmarks/segment_vs_smp.py --camvid=DIR --torch_python=PATH

Each round has its own seed. Download timm/resnet18.a1_in1k first, or the first side pays for it.
A `speed_over_smp` above 1 is in our favour.
"""

import argparse
import json
from pathlib import Path

from harness import command_line, race, timed_json


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--camvid", type=Path, required=True, help="with train, trainannot, val and valannot")
    parser.add_argument("--torch_python", required=True, help="a Python with segmentation_models_pytorch")
    parser.add_argument("--image_size", default="192x256", help="HxW")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--rounds", type=int, default=1)
    flags = parser.parse_args()

    def run(side: str, folder: str, seed: int) -> dict:
        budget = [f"--image_size={flags.image_size}", f"--train_for={flags.steps}", f"--seed={seed}"]
        if side == "tapewright":
            data = [f"--train_data={flags.camvid}", "--ignore_label=11"]
            return timed_json(command_line("train", "--recipe=segment", f"--model_dir={folder}", *data, *budget))
        script = [flags.torch_python, str(Path(__file__).with_name("segment_side.py"))]
        return timed_json([*script, f"--camvid={flags.camvid}", f"--checkpoint={folder}/fpn.pt", *budget])

    def scores(vals: list[dict]) -> dict:
        return {metric: [val[metric] for val in vals] for metric in ("miou", "pixel_accuracy")}

    print(json.dumps(race(run, ["smp"], flags.rounds, scores)))


if __name__ == "__main__":
    main()
