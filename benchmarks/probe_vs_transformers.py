"""Times whole processes, from start to exit: `--recipe=probe` against a script on transformers that does the same.

    python benchmarks/probe_vs_transformers.py --flowers=DIR --torch_python=PATH

Download facebook/dinov2-small first, or the first side pays for it.
A `speed_over_transformers` above 1 is in our favour.
"""

import argparse
import json
from pathlib import Path

from harness import command_line, race, timed_json


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flowers", type=Path, required=True, help="holds train/ and val/")
    parser.add_argument("--torch_python", required=True, help="a Python with transformers and torchvision")
    parser.add_argument("--image_size", type=int, default=154)
    parser.add_argument("--peer_part_size", type=int, default=32, help="the images that the peer embeds at once")
    parser.add_argument("--rounds", type=int, default=2)
    flags = parser.parse_args()
    size = f"--image_size={flags.image_size}"

    def run(side: str, folder: str, _round: int) -> dict:
        if side == "tapewright":
            data = [f"--{split}_data={flags.flowers / split}" for split in ("train", "val")]
            return timed_json(command_line("train", "--recipe=probe", *data, size, f"--model_dir={folder}"))
        script = [flags.torch_python, str(Path(__file__).with_name("probe_side.py")), f"--flowers={flags.flowers}"]
        return timed_json([*script, size, f"--part_size={flags.peer_part_size}", f"--checkpoint={folder}/head.pt"])

    print(json.dumps(race(run, ["transformers"], flags.rounds)))


if __name__ == "__main__":
    main()
