"""Compares settings, each in a process of its own, so that one that runs out of memory costs only itself."""

import itertools
import json
import logging
import re
import subprocess
from collections.abc import Mapping, Sequence
from typing import Any

from ...config.fields import as_flags, flag_words
from ...config.layering import overlay
from ...config.train import PRECISIONS
from ...console import shown
from ...errors import UsageError
from ...runtime.child import child_command
from .stopwatch import Rate
from .verdict import too_close

log = logging.getLogger(__name__)

Trial = dict[str, Any]
"""`changes` and their `flags`, and either `result` with `images_per_second` and `spread`, or `error`."""


def run_trial(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Runs `bench` in a new process. Pass only what the user gave: the process takes its flags on trust."""
    command = child_command("tapewright", "bench", "--json", *flag_words(settings))
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode < 0:
        return {"error": f"killed by signal {-process.returncode}, most likely out of memory"}
    if process.returncode:
        # The command's own message, else the end of a traceback.
        _, ours, message = f"\n{process.stderr}".rpartition("\nError: ")
        message = message.strip()[:400] if ours else message.strip().rpartition("\n")[2][-400:]
        return {"error": message or f"exit status {process.returncode}", "exit_status": process.returncode}
    result = json.loads(process.stdout)
    warnings = re.findall(r"(?m)^Warning: (.*)", process.stderr)
    return {**result["end_to_end"], "run_seconds": result["run_seconds"], "warnings": warnings, "result": result}


def sweep(
    given: Mapping[str, Any], axes: Sequence[str], vary: Mapping[str, Sequence[Any]]
) -> tuple[list[Trial], Trial]:
    """Returns all trials, and the fastest.

    Every combination of `vary` comes first. Then one of the `axes` is varied at a time, from the fastest so far.
    """
    trials: list[Trial] = []

    def attempt(changes: dict[str, Any]) -> Trial:
        flags = " ".join(as_flags(changes))
        with shown(f"Measuring {flags or 'the flags as given'}"):
            trial = {"changes": changes, "flags": flags, **run_trial(overlay(given, changes))}
        for warning in dict.fromkeys(trial.get("warnings", ())):
            if not any(warning in earlier.get("warnings", ()) for earlier in trials):
                log.warning("%s", warning)
        outcome = trial.get("error") or f"{trial['images_per_second']:,.0f} images/s"
        log.info("%s: %s", flags or "As given", outcome)
        trials.append(trial)
        return trial

    if vary:
        grid = [overlay({}, dict(zip(vary, values, strict=True))) for values in itertools.product(*vary.values())]
        log.info("Comparing %d settings, each in a process of its own.", len(grid))
        if not (working := [trial for trial in map(attempt, grid) if "error" not in trial]):
            raise UsageError(f"None of the settings of --vary runs. With {trials[0]['flags']}: {trials[0]['error']}")
        best = max(working, key=lambda trial: trial["images_per_second"])
    else:
        best = attempt({})
    if best.get("exit_status") == 2:
        raise UsageError(best["error"])
    if "error" in best:
        best = attempt({"accum_steps": "auto"})
    if "error" in best:
        raise UsageError(f"The settings to start from do not run: {best['error']}")
    for axis in dict.fromkeys(axes):
        alternatives = _alternatives(axis, best["result"]["settings"], overlay(given, best["changes"]))
        rivals = [best, *(attempt(overlay(best["changes"], changes)) for changes in alternatives)]
        rivals = [trial for trial in rivals if "error" not in trial]
        if axis == "devices":
            _add_scaling_efficiency(rivals)
        best = max(rivals, key=lambda trial: trial["images_per_second"])
    return trials, best


def compare(trials: Sequence[Trial], best: Trial) -> str:
    """Says which trial is the fastest, and sets `too_close_to_call` in each that ran: true for all that may be."""
    others = [trial for trial in trials if "error" not in trial and trial is not best]
    for trial in others:
        rates = (Rate(one["images_per_second"], one["spread"]) for one in (trial, best))
        trial["too_close_to_call"] = too_close(*rates)
    tied = [trial for trial in others if trial["too_close_to_call"]]
    best["too_close_to_call"] = bool(tied)
    winners = " and ".join(trial["flags"] or "the flags as given" for trial in (best, *tied))
    if tied:
        return f"too close to call between {winners}"
    if not others:
        return f"{winners}, since nothing else ran"
    lead = best["images_per_second"] / max(trial["images_per_second"] for trial in others) - 1
    return f"{winners}, {lead:.0%} ahead of the next"


def _alternatives(axis: str, now: dict[str, Any], given: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Returns the changes to try along an axis of --sweep, from the settings that were measured `now`."""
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
    present = now["replicas"] + now["idle_replicas"]
    gpus = listed if now["on_gpu"] and listed[0] else [str(index) for index in range(present)]
    most = present if now["on_gpu"] else max(2, present)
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
    """Gives each trial its rate for a device, as a share of the rate of one device alone."""
    devices = [trial["result"]["settings"]["replicas"] for trial in trials]
    if 1 in devices:
        alone = trials[devices.index(1)]["images_per_second"]
        for trial, count in zip(trials, devices, strict=True):
            trial["scaling_efficiency"] = trial["images_per_second"] / count / alone
