"""Scores and times whole processes, from start to exit: `finetune` or `distil` against the same recipe on timm.

    python benchmarks/recipes_vs_timm.py --recipe=finetune --flowers=DIR --torch_python=PATH

Both sides take the recipe's settings, and each round has its own seed. For `distil` each side's probe is trained
beforehand, and its pass over the unlabelled images is timed with the student: no answers are cached.
Download the weights first, or the first side pays for it. A `speed_over_timm` above 1 is in our favour.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

from distil_accuracy import TEACHER_SIZE, train_teacher
from harness import command_line, race, timed_json

from tapewright import Config

WEIGHTS = {"finetune": "resnet18.a1_in1k", "distil": "mobilenetv3_large_100.ra_in1k"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--recipe", choices=WEIGHTS, required=True)
    parser.add_argument("--flowers", type=Path, required=True, help="holds train/ and val/ class folders")
    parser.add_argument("--torch_python", required=True, help="a Python with timm and torchvision")
    parser.add_argument("--train_for", help="steps or epochs, in place of the recipe's")
    parser.add_argument("--work", type=Path, help="keeps the teachers between calls")
    parser.add_argument("--rounds", type=int, default=1)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        print(json.dumps(compare(flags, flags.work or Path(work))))


def compare(flags: argparse.Namespace, work: Path) -> dict:
    train, val = flags.flowers / "train", flags.flowers / "val"
    config = Config(recipe=flags.recipe, **({"train_for": flags.train_for} if flags.train_for else {}))
    ours = [f"--recipe={flags.recipe}", f"--train_for={config.train_for}", f"--val_data={val}"]
    theirs = [flags.torch_python, str(Path(__file__).with_name("timm_side.py")), f"--val={val}"]
    theirs += [f"--model={WEIGHTS[flags.recipe]}", f"--settings={json.dumps(config.remembered())}"]
    if flags.recipe == "distil":
        train_teacher(flags.flowers, work)
        ours += [f"--teacher={work}/teacher", f"--unlabelled={train}"]
        theirs += [f"--train={work}/few", f"--teacher={work}/head.pt", f"--teacher_size={TEACHER_SIZE}"]
        if not (work / "head.pt").exists():
            timed_json(theirs)
        theirs.append(f"--unlabelled={train}")
    else:
        ours.append(f"--train_data={train}")
        theirs.append(f"--train={train}")

    def run(side: str, folder: str, seed: int) -> dict:
        if side == "timm":
            return timed_json([*theirs, f"--seed={seed}", f"--checkpoint={folder}/weights.pt"])
        cold = {"TAPEWRIGHT_CACHE": f"{folder}/cache"} if flags.recipe == "distil" else {}
        command = command_line("train", *ours, f"--seed={seed}", f"--model_dir={folder}/run")
        return timed_json(command, env=os.environ | cold)

    return race(run, ["timm"], flags.rounds, lambda vals: {"accuracy": [val["accuracy"] for val in vals]})


if __name__ == "__main__":
    main()
