"""What the benchmarks of whole commands share."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from turns import ratio, summary


def command_line(command: str, *flags: str) -> list[str]:
    return [sys.executable, "-m", "tapewright", command, *flags, "--json"]


def timed_json(arguments: list[str], **process: Any) -> dict[str, Any]:
    """Runs a program that prints one JSON object, and adds the seconds that its whole process took."""
    start = time.perf_counter()
    output = subprocess.run(arguments, stdout=subprocess.PIPE, check=True, **process).stdout
    return {**json.loads(output[output.index(b"{") :]), "process_seconds": time.perf_counter() - start}


def tapewright(command: str, *flags: str) -> dict[str, Any]:
    return timed_json(command_line(command, *flags))


def race(
    run: Callable[[str, str, int], dict[str, Any]],
    peers: Sequence[str],
    rounds: int,
    scores: Callable[[list[dict[str, Any]]], dict[str, Any]] = lambda vals: {"accuracy": vals[-1]["accuracy"]},
) -> dict[str, Any]:
    """Times `run(side, empty_folder, round)` for `tapewright` and each peer, in an order that is reversed every round.

    `scores` gets a side's `val` from each round, and gives what to report beside its time.
    """
    runs: dict[str, list[dict[str, Any]]] = {side: [] for side in ("tapewright", *peers)}
    for round_number in range(rounds):
        for side in reversed(runs) if round_number % 2 else runs:
            with tempfile.TemporaryDirectory() as folder:
                runs[side].append(run(side, folder, round_number))
    seconds = {side: [each["process_seconds"] for each in results] for side, results in runs.items()}
    result = {
        side: {"seconds": summary(seconds[side]), **scores([each["val"] for each in runs[side]])} for side in runs
    }
    return result | {f"speed_over_{peer}": ratio(seconds[peer], seconds["tapewright"]) for peer in peers}


def race_recipe(
    flags: argparse.Namespace, ours: Sequence[str], peer: str, script: str, data: str, metrics: Sequence[str]
) -> dict[str, Any]:
    """Races `train` with the flags `ours` against a peer's script with the flag `data`, at one size and length."""

    def run(side: str, folder: str, seed: int) -> dict[str, Any]:
        budget = [f"--image_size={flags.image_size}", f"--train_for={flags.steps}", f"--seed={seed}"]
        if side == "tapewright":
            return tapewright("train", *ours, f"--model_dir={folder}", *budget)
        command = [flags.torch_python, str(Path(__file__).with_name(script))]
        return timed_json([*command, data, f"--checkpoint={folder}/weights.pt", *budget])

    return race(run, [peer], flags.rounds, lambda vals: {name: [val[name] for val in vals] for name in metrics})


def cost_of(command: str, *flags: str) -> dict[str, float]:
    """The seconds and the peak memory of a command's whole process."""
    start = time.perf_counter()
    process = subprocess.Popen(command_line(command, *flags), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"tapewright {command} failed; its error is above.")
    return {"seconds": time.perf_counter() - start, "peak_bytes": usage.ru_maxrss * 1024}
