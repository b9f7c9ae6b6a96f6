"""The peak memory of scoring a detector on images of many shapes, on four replicas against one.

    python benchmarks/evaluation_memory.py --wider=wider_face

Prints one JSON object.
"""

import argparse
import json
import tempfile
from pathlib import Path

import harness


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--wider", type=Path, required=True, help="WIDER FACE, in its own layout")
    faces = parser.parse_args().wider / "wider_face_split" / "wider_face_val_bbx_gt.txt"
    with tempfile.TemporaryDirectory() as folder:
        run = f"--model_dir={folder}"
        brief = ("--image_size=256", "--train_for=1", "--val_fraction=0")
        harness.tapewright("train", run, "--recipe=faceboxes", f"--train_data={faces}", *brief)
        costs = {d: harness.cost_of("evaluate", run, f"--val_data={faces}", f"--devices={d}") for d in ("cpu", "cpu:4")}
    print(json.dumps({**costs, "memory_ratio": costs["cpu:4"]["peak_bytes"] / costs["cpu"]["peak_bytes"]}, indent=2))


if __name__ == "__main__":
    main()
