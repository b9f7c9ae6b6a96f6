"""Replays the engine's own part and update programs beside PyTorch, on a machine that needs no TensorFlow.

    python benchmarks/export_step.py --hlo=DIR    # where Tapewright is installed
    python benchmarks/replay.py --hlo=DIR         # where JAX, PyTorch and torchvision are

It uses the GPU if JAX finds one. On a CPU, export with a small --part_size. This times the compiled programs and the
additions between parts, and leaves out TensorFlow's executor and the input pipeline.
Prints one JSON object. Ratios are per image, and above 1 is in favour of the side named first.
"""

import argparse
import contextlib
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import turns

TORCH_MODES = ["eager", "compile", "reduce-overhead", "max-autotune"]


def exported_work(manifest: dict[str, Any]) -> dict[str, Any]:
    """What PyTorch must do to match the programs."""
    if manifest["model"] not in ("resnet18", "resnet50") or manifest["optimizer"] != "momentum":
        raise SystemExit(
            f"These programs train {manifest['model']} with {manifest['optimizer']}, and PyTorch's side trains a "
            "ResNet with momentum. Export that, or give --torch=none."
        )
    batch_size, height, width, _ = next(
        value["shape"]
        for name, value in manifest["values"].items()
        if name.startswith("batch/") and len(value["shape"]) == 4
    )
    if height != width:
        raise SystemExit("PyTorch's side takes square images. Export those, or give --torch=none.")
    precision = next((f"mixed_{dtype}" for dtype in manifest["compute_dtypes"] if dtype != "float32"), "float32")
    return {"model": manifest["model"], "image_size": height, "batch_size": batch_size, "precisions": precision}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--hlo", type=Path, required=True, help="from export_step.py, or tapewright bench --dump_hlo")
    parser.add_argument("--torch", choices=[*TORCH_MODES, "none"], help="default: compile on a GPU, eager on a CPU")
    parser.add_argument("--parts", type=int, default=4, help="in a step of the accumulating side")
    parser.add_argument("--steps", type=int, help="in each turn; default: 20 on a GPU, 1 on a CPU")
    parser.add_argument("--rounds", type=int, default=5)
    flags = parser.parse_args(argv)
    if not (flags.hlo / "manifest.json").is_file():
        parser.error(f"{flags.hlo} has no manifest.json. Write the folder with export_step.py.")
    manifest = json.loads((flags.hlo / "manifest.json").read_text(encoding="utf-8"))
    work = None if flags.torch == "none" else exported_work(manifest)

    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Both sides stay on the GPU between their turns.
    result = {key: manifest[key] for key in ("model", "compute_dtypes", "part_size")} | {"parts": flags.parts}
    with contextlib.ExitStack() as workers:
        replay = turns.worker(sys.executable, "replay_side.py", hlo=flags.hlo, parts=flags.parts)
        sides, result["replay"] = workers.enter_context(replay)
        on_cpu = result["replay"]["platform"] == "cpu"
        if work:
            device, mode = ("cpu", flags.torch or "eager") if on_cpu else ("cuda", flags.torch or "compile")
            torch = turns.worker(sys.executable, "torch_side.py", **work, device=device, mode=mode)
            theirs, result["torch"] = workers.enter_context(torch)
            sides["torch"] = theirs[work["precisions"]]
        rates = turns.take_turns(sides, flags.steps or (1 if on_cpu else 20), flags.rounds)

    rates["accumulated"] = [flags.parts * rate for rate in rates["accumulated"]]
    result["images_per_second"] = {name: turns.summary(values, manifest["part_size"]) for name, values in rates.items()}
    result["accumulated_against_one_part"] = turns.ratio(rates["accumulated"], rates["one_part"])
    if work:
        result["one_part_against_torch"] = turns.ratio(rates["one_part"], rates["torch"])
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
