"""Runs every speed comparison, in turn: Tapewright beside Keras `fit`, PyTorch and a bare loop."""

import argparse
import json
import sys
from pathlib import Path

from harness import tapewright, timed_json


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flowers", type=Path, required=True, help="holds train/ and val/ class folders")
    parser.add_argument("--torch_python", required=True, help="a Python with torch, torchvision and transformers")
    flags = parser.parse_args()
    peer, train = f"--torch_python={flags.torch_python}", flags.flowers / "train"
    scripts = {
        "whole_process": [f"--flowers={flags.flowers}"],
        "step_vs_torch": [peer],
        "input_vs_torch": [peer, f"--folder={train}"],
        "serial_stages": [f"--folder={train}"],
        "probe_vs_transformers": [peer, f"--flowers={flags.flowers}"],
        "engine_overhead": [],
        "trainer_steps": [],
    }
    results = {
        name: timed_json([sys.executable, str(Path(__file__).with_name(f"{name}.py")), *arguments])
        for name, arguments in scripts.items()
    }
    bench = tapewright("bench", f"--train_data={train}", "--image_size=128", "--batch_size=32", "--augment=flip")
    model, data, together = (bench[name]["images_per_second"] for name in ("model", "input", "end_to_end"))
    print(json.dumps(results | {"end_to_end_over_slower_alone": together / min(model, data)}, indent=2))


if __name__ == "__main__":
    main()
