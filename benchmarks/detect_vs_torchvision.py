"""Scores and times whole processes, from start to exit: `--recipe=detect` against torchvision's FCOS.

    python benchmarks/detect_vs_torchvision.py --bccd=DIR --torch_python=PATH

Each round has its own seed. Download timm/resnet18.a1_in1k first, or the first side pays for it.
A `speed_over_torchvision` above 1 is in our favour.
"""

import argparse
import json
from pathlib import Path

from harness import command_line, race, timed_json


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bccd", type=Path, required=True, help="in Pascal VOC's layout, with train and val")
    parser.add_argument("--torch_python", required=True, help="a Python with torchvision, timm and pycocotools")
    parser.add_argument("--image_size", type=int, default=320, help="the long side")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--rounds", type=int, default=1)
    flags = parser.parse_args()

    def run(side: str, folder: str, seed: int) -> dict:
        budget = [f"--image_size={flags.image_size}", f"--train_for={flags.steps}", f"--seed={seed}"]
        if side == "tapewright":
            places = [f"--train_data={flags.bccd}", f"--model_dir={folder}"]
            return timed_json(command_line("train", "--recipe=detect", *places, *budget))
        script = [flags.torch_python, str(Path(__file__).with_name("detect_side.py"))]
        return timed_json([*script, f"--voc={flags.bccd}", f"--checkpoint={folder}/fcos.pt", *budget])

    def scores(vals: list[dict]) -> dict:
        return {metric: [val[metric] for val in vals] for metric in ("map50", "map")}

    print(json.dumps(race(run, ["torchvision"], flags.rounds, scores)))


if __name__ == "__main__":
    main()
