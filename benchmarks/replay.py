"""Checks and times the engine's own programs beside PyTorch, on a GPU whose machine has no TensorFlow.

    python benchmarks/export_kit.py --kit=KIT    # where Tapewright is installed; it copies this script into the kit
    python KIT/replay.py --out=DIR               # where JAX, PyTorch and torchvision are

Each stage has a process and a time limit of its own. DIR/results.json gets each result and error as it comes, and
DIR/log.txt all output. The same command again does what is not yet done. The times leave out TensorFlow's executor and
the input pipeline. A ratio above 1 is in favour of the side named first. It exits with 0 if each stage that was asked
for is done or skipped.
"""

import argparse
import importlib.metadata
import json
import os
import re
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from replay_results import Results, shortened
from time_limit import run_limited

HERE = Path(__file__).parent
STAGES = {  # In order, each with its time limit in seconds.
    "numbers": (110, "a small CNN's and a ViT's part and update, against TensorFlow's results on a CPU"),
    "attention": (60, "the same for the ViT's part with cuDNN's fused attention"),
    "rate": (240, "ResNet-50's rate with batch norm in groups, and four parts against one"),
    "groups": (180, "one group against those groups"),
    "augment": (240, "a resized crop and RandAugment on the device, against neither"),
    "torch_eager": (120, "PyTorch's rate"),
    "torch_compile": (400, "PyTorch's rate with torch.compile"),
}


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    table = "\n".join(f"  {name:14}{seconds:4} s  {what}" for name, (seconds, what) in STAGES.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"stages:\n{table}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, required=True, help="the folder for results.json and log.txt")
    parser.add_argument("--kit", type=Path, default=HERE, help="default: this script's folder")
    parser.add_argument("--stages", nargs="+", choices=STAGES, metavar="STAGE", help="run these, even if they are done")
    parser.add_argument("--resume", type=Path, help="an earlier call's results.json; default: the one in --out")
    parser.add_argument("--seconds", type=float, default=560, help="for the whole call; default: 560")
    parser.add_argument("--limit", nargs="+", default=[], metavar="STAGE=SECONDS", help="other limits for stages")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu is for a rehearsal")
    parser.add_argument("--steps", type=int, default=20, help="in each turn")
    parser.add_argument("--rounds", type=int, default=5)
    flags = parser.parse_args(argv)
    if not (flags.kit / "kit.json").is_file():
        parser.error(f"{flags.kit} has no kit.json. Write a kit with export_kit.py, and give it as --kit.")
    if min(flags.seconds, flags.steps, flags.rounds) <= 0:
        parser.error("--seconds, --steps and --rounds must be above 0.")
    flags.limits = {name: seconds for name, (seconds, _) in STAGES.items()}
    for limit in flags.limit:
        if not (match := re.fullmatch(rf"({'|'.join(STAGES)})=(\d+\.?\d*)", limit)):
            parser.error(f"--limit takes STAGE=SECONDS, such as rate=300, and not {limit}.")
        flags.limits[match[1]] = float(match[2])
    return flags


def facts_of_machine(flags: argparse.Namespace) -> dict[str, Any]:
    """Returns what may explain a failure, without importing a framework, which might be that failure."""
    packages = {each.name: each.version for each in importlib.metadata.distributions() if each.name}
    facts = {
        "settings": {name: getattr(flags, name) for name in ("seconds", "steps", "rounds")},
        "python": sys.version,
        "packages": {k: v for k, v in packages.items() if re.match(r"jax|torch(vision)?$|numpy$|nvidia-cu", k)},
        "variables": {k: v for k, v in os.environ.items() if re.match("XLA_|JAX_|CUDA_|LD_LIBRARY_PATH", k)},
    }
    if flags.device == "cuda" and shutil.which("nvidia-smi"):
        with tempfile.TemporaryFile() as output:
            query = "--query-gpu=name,driver_version,memory.used,memory.total"
            run_limited(["nvidia-smi", query, "--format=csv"], min(10, flags.seconds), output)
            output.seek(0)
            facts["gpus"] = output.read().decode(errors="replace")
    return facts


def run_stage(name: str, seconds: float, flags: argparse.Namespace, results: Results, scratch: Path) -> None:
    """Runs one stage in a process of its own, and keeps `results` on the disk up to date."""
    stage, start, events, seen = results.begin(name), time.monotonic(), scratch / f"{name}.jsonl", 0
    events.touch()

    def take_events() -> None:
        nonlocal seen
        if lines := events.read_text(encoding="utf-8").split("\n")[seen:-1]:  # The last may be half written.
            seen += len(lines)
            for event in map(json.loads, lines):
                stage["results"] |= event.pop("results", {})
                stage["errors"] |= {label: shortened(text) for label, text in event.pop("errors", {}).items()}
                stage.update(event)
            results.save()

    settings = {"events": events, **{key: getattr(flags, key) for key in ("kit", "device", "steps", "rounds")}}
    command = [sys.executable, "-u", str(HERE / "replay_stages.py"), name, *(f"--{k}={v}" for k, v in settings.items())]
    # XLA keeps its tuning there, so that later stages do not tune the same convolutions again.
    environment = {"JAX_COMPILATION_CACHE_DIR": str(scratch)} | dict(os.environ)
    with (flags.out / "log.txt").open("a+b", buffering=0) as log:
        log.write(f"\n== {name}, for at most {seconds:.0f} s\n".encode())
        begins = log.tell()
        status = run_limited(command, seconds, log, environment, take_events)
        take_events()
        log.seek(begins)
        output = shortened(log.read().decode(errors="replace"))
        log.truncate(begins)
        log.write(output.encode())

    doing, stage["seconds"] = stage.pop("doing", "starting"), time.monotonic() - start
    if status == 0:
        stage["status"] = "failed" if stage["errors"] else "skipped" if "skipped" in stage else "done"
    else:
        stage["status"] = "timed_out" if status is None else "crashed"
        stage["errors"]["process"] = f"{_ending(status, seconds)}, at: {doing}\n{output}"
    results.save()


def _ending(status: int | None, seconds: float) -> str:
    if status is None:
        return f"Out of time after {seconds:.0f} s"
    return f"Exit status {status}" if status > 0 else f"Signal {-status} ({signal.strsignal(-status)})"


def main(argv: Sequence[str] | None = None) -> None:
    start, flags = time.monotonic(), parse(argv)
    path, kit = flags.out / "results.json", json.loads((flags.kit / "kit.json").read_text(encoding="utf-8"))
    results = Results(path, kit, flags.device, flags.resume or (path if path.exists() else None))
    flags.out.mkdir(parents=True, exist_ok=True)
    results.calls.append(facts_of_machine(flags))
    results.save()

    # Those that were tried longest ago go first, so a stage that hangs does not use up every call.
    not_done = [name for name in STAGES if results.status_of(name) != "done"]
    chosen = [*dict.fromkeys(flags.stages or sorted(not_done, key=lambda n: results.stages.get(n, {}).get("call", 0)))]
    left_out = []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        for name in chosen:
            left, limit = flags.seconds - (time.monotonic() - start), flags.limits[name]
            if left <= 0 or (left < limit / 2 and name != chosen[0]):  # It would hardly finish; a shorter one may.
                left_out.append(name)
                continue
            run_stage(name, min(left, limit), flags, results, Path(scratch))
            print(f"{name}: {results.status_of(name)}", file=sys.stderr, flush=True)

    print(results.summary(list(STAGES)))
    if left_out:
        print(f"Too little time was left for {', '.join(left_out)}. Continue with --resume={path}")
    if left_out or any(results.status_of(name) not in ("done", "skipped") for name in chosen):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
