"""A training step on the CPU: Tapewright's engine against PyTorch eager, each at its best precision.

    python benchmarks/step_vs_torch.py --torch_python=PATH

Both normalise one uint8 batch and train on it with momentum. All but the ResNets are compared with timm's.
Prints one JSON object; a `ratio` above 1 is in our favour.
"""

import argparse
import json
import os
import re
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path

import turns

MODELS = ["resnet18", "resnet50", "convnext_tiny", "keras:ConvNeXtTiny", "vit_small"]
MODELS += ["mobilenet_v3_small", "mobilenet_v3_large", "efficientnet_b0"]


def precisions_worth_trying() -> str:
    """Without the CPU's own instructions, bfloat16 is many times slower in both frameworks."""
    cpu = Path("/proc/cpuinfo")
    native = cpu.exists() and re.search(r"\b(avx512_bf16|amx_bf16|bf16)\b", cpu.read_text())
    return "float32,mixed_bfloat16" if native else "float32"


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--torch_python", required=True, help="an interpreter that has torch, torchvision and timm")
    parser.add_argument("--model", default="resnet18", choices=MODELS)
    parser.add_argument("--image_size", type=int, default=224)
    parser.add_argument("--batch_size", type=int, default=32)
    parser.add_argument("--precisions", default=precisions_worth_trying(), help="those to try, with commas between")
    parser.add_argument("--layers", default="cpu", choices=["cpu", "stock"], help="stock leaves out our faster layers")
    parser.add_argument("--torch_malloc", default="keep", choices=["keep", "stock"], help="keep reuses freed memory")
    parser.add_argument("--steps", type=int, default=2, help="in each turn")
    parser.add_argument("--rounds", type=int, default=7)
    flags = parser.parse_args(argv)

    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    onednn = os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    work = {name: getattr(flags, name) for name in ("model", "image_size", "batch_size", "precisions")}
    peer = {"device": "cpu", "mode": "eager", "malloc": flags.torch_malloc}
    with (
        turns.worker(flags.torch_python, "torch_side.py", **work, **peer) as (theirs, their_facts),
        turns.worker(sys.executable, "engine_side.py", **work, layers=flags.layers) as (ours, our_facts),
    ):
        sides = {"tapewright": ours, "torch": theirs}
        flat = {f"{who} {precision}": side for who in sides for precision, side in sides[who].items()}
        rates = turns.take_turns(flat, flags.steps, flags.rounds)

    result, best = dict(work), []
    for who, facts in (("tapewright", {**our_facts, "onednn": onednn == "1"}), ("torch", their_facts)):
        tried = {precision: rates[f"{who} {precision}"] for precision in sides[who]}
        _, precision = max((statistics.median(values), name) for name, values in tried.items())
        speeds = {name: turns.summary(values, flags.batch_size) for name, values in tried.items()}
        result[who] = {**facts, "best_precision": precision, "images_per_second": speeds}
        best.append(tried[precision])
    print(json.dumps({**result, "ratio": turns.ratio(best[0], best[1])}, indent=2))


if __name__ == "__main__":
    main()
