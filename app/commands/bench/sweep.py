"""Compares settings, each in a process of its own, so that one that runs out of memory costs only itself."""

import json
import logging
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ...config import PRECISIONS, overlay
from ...config.fields import flag_words
from ...errors import UsageError

log = logging.getLogger(__name__)

Trial = dict[str, Any]
"""`flags`, and either `result` with `images_per_second`, or `error`."""


def run_trial(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Pass only what the user gave: the process takes its flags on trust."""
    # Without -P, a file in the working folder could stand in for any module.
    command = [sys.executable, "-P", "-m", "tapewright", "bench", "--json", *flag_words(settings)]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode < 0:
        return {"error": f"killed by signal {-process.returncode}, most likely out of memory"}
    if process.returncode:
        message = process.stderr.rpartition("Error: ")[2].strip()
        return {"error": message[-400:], "exit_status": process.returncode}
    result = json.loads(process.stdout)
    return {"images_per_second": result["end_to_end"]["images_per_second"], "result": result}


def sweep(
    given: Mapping[str, Any], axes: Sequence[str], run: Callable[[Mapping[str, Any]], dict[str, Any]] = run_trial
) -> tuple[list[Trial], Trial]:
    """All trials, and the fastest. One axis is varied at a time, from the fastest settings so far."""
    trials: list[Trial] = []

    def attempt(changes: dict[str, Any]) -> Trial:
        trial = {"changes": changes, "flags": " ".join(flag_words(changes)), **run(overlay(given, changes))}
        outcome = trial.get("error") or f"{trial['images_per_second']:,.0f} images/s"
        log.info("%s: %s", trial["flags"] or "As given", outcome)
        trials.append(trial)
        return trial

    best = attempt({})
    if best.get("exit_status") == 2:
        raise UsageError(best["error"])
    if "error" in best:
        best = attempt({"accum_steps": "auto"})
    if "error" in best:
        raise UsageError(f"The settings to start from do not run: {best['error']}")
    for axis in dict.fromkeys(axes):
        alternatives = _alternatives(axis, best["result"]["settings"], given)
        rivals = [best, *(attempt(overlay(best["changes"], changes)) for changes in alternatives)]
        rivals = [trial for trial in rivals if "error" not in trial]
        if axis == "devices":
            _add_scaling_efficiency(rivals)
        best = max(rivals, key=lambda trial: trial["images_per_second"])
    return trials, best


def _alternatives(axis: str, now: dict[str, Any], given: Mapping[str, Any]) -> list[dict[str, Any]]:
    if axis == "xla":
        return [{"xla": "off" if now["xla"] == "on" else "on"}]
    if axis == "precision":
        return [{"precision": precision} for precision in PRECISIONS if precision != now["precision"]]
    parts = now["batch_size"] // now["part_size"]
    if axis == "batch_size":
        sizes = (now["part_size"] // 2, 2 * now["part_size"], 4 * now["part_size"])
        return [{"batch_size": parts * size, "part_size": size} for size in sizes if size]
    # Each device keeps the same work, as when a run is scaled up.
    listed = given.get("devices", "").partition(":")[2].split(",")
    gpus = listed if now["on_gpu"] and listed[0] else [str(index) for index in range(now["replicas"])]
    most = now["replicas"] if now["on_gpu"] else max(2, now["replicas"])
    return [
        {
            "devices": f"gpu:{','.join(gpus[:count])}" if now["on_gpu"] else f"cpu:{count}",
            "batch_size": now["batch_size"] // now["replicas"] * count,
            "part_size": now["part_size"],
        }
        for count in (1, 2, 4, 8, 16)
        if count <= most and count != now["replicas"]
    ]


def _add_scaling_efficiency(trials: list[Trial]) -> None:
    """A device's rate, over that of one device alone."""
    devices = [trial["result"]["settings"]["replicas"] for trial in trials]
    if 1 in devices:
        alone = trials[devices.index(1)]["images_per_second"]
        for trial, count in zip(trials, devices, strict=True):
            trial["scaling_efficiency"] = trial["images_per_second"] / count / alone
