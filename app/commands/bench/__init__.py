"""`tapewright bench`."""

import json
import logging
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...config.commands import BenchOptions
from ...console import shown
from ...display import Activity
from ...errors import UsageError
from ...results import Result
from ...safety.outputs import Kind, start_of
from ..common import guard_of, settings_without_a_run
from . import sweep, verdict
from .stopwatch import Rate
from .wording import RATES, describe

log = logging.getLogger(__name__)

LISTED = ("flags", "images_per_second", "spread", "run_seconds", "too_close_to_call", "scaling_efficiency", "error")


@dataclass(frozen=True)
class BenchResult(Result):
    """What `bench` measured: the rates of the model alone, the input alone and both, and what limits them.

    After a comparison, the figures are those of the fastest settings.
    """

    model: Rate
    input: Rate
    end_to_end: Rate
    limited_by: str  # The slower of model and input. `verdict` says if that is too close to call.
    compile_seconds: float
    peak_memory_bytes: int
    flops_per_image: int
    utilisation: float
    seconds_per_image: dict[str, float]  # read, decode and augment, on one thread.
    seconds_per_step: dict[str, float]  # parts, all_reduce and update, on one device.
    settings: dict[str, Any]
    verdict: str
    advice: list[str]
    sweep: list[dict[str, Any]] = field(default_factory=list)  # A trial for each setting of --vary and --sweep.
    fastest_flags: str | None = None
    comparison: str | None = None  # Which trial won, in words, or that it is too close to call.
    epoch_seconds: float = 0.0
    run_seconds: float = 0.0  # All the steps of --train_for.
    overhead_seconds: dict[str, float] = field(default_factory=dict)  # The rest of a run: start, compile and evaluate.
    host_seconds_per_image: float = 0.0  # The input's CPU time, over all its threads.
    cores_per_device: float = 0.0  # What the input needs to keep up with the model alone.
    read_bytes_per_second: float = 0.0
    read_from: str = "memory"  # What gave that rate: disk, page_cache, or memory if the data has no files to read.
    bytes_per_image: float = 0.0
    idle_devices: str | None = None  # If the batch leaves any idle: why, and which batch would use them all.
    uncached_input: Rate | None = None  # These three are given if a cache is in use.
    uncached_host_seconds_per_image: float | None = None
    uncached_cores_per_device: float | None = None

    def describe(self) -> str:
        return describe(self)


def run(options: BenchOptions) -> BenchResult:
    if options.cluster != "none" and "cluster" in options.asked:
        raise UsageError("bench measures one machine. Leave out --cluster; a run's metrics.jsonl has a cluster's rate.")
    with shown(Activity("Measuring")):
        return _compare(options) if options.sweep or options.vary else _measure(options)


def _measure(options: BenchOptions) -> BenchResult:
    config = settings_without_a_run(options)

    from ...engine.step.hlo import FILES
    from .measure import measure

    guard, hlo = guard_of(config), Path(options.dump_hlo) if options.dump_hlo else None
    guard.cache()
    output = hlo and guard.output_folder("dump_hlo", hlo, Kind("dump", _is_dumped), [hlo / name for name in FILES])
    with output.drafting() if output else nullcontext() as drafts:
        found = measure(config.with_values(cluster="none"), options.seconds, drafts)
    if hlo:
        log.info("Wrote the step's programs to %s.", hlo)
    return BenchResult(**found, verdict=verdict.verdict(found), advice=verdict.advice(found))


def _is_dumped(file: Path) -> bool:
    """A program is known by the manifest beside it."""
    return {"part", "update", "compute_dtypes"} <= {*json.loads(start_of(file.with_name("manifest.json"), 2**26))}


def _compare(options: BenchOptions) -> BenchResult:
    if options.dump_hlo:
        raise UsageError("--dump_hlo writes one step's programs. Leave out --sweep and --vary.")
    if options.vary and "vary" not in options.given:  # Its values become flags, which are taken on trust.
        raise UsageError(f"{options.config}: `vary` cannot come from a config file. Give it as --vary.")
    given = {name: value for name, value in options.given.items() if name not in ("sweep", "vary")}
    if options.config:  # Or each trial would start the file's comparison over again.
        given |= {"sweep": (), "vary": ()}
    trials, best = sweep.sweep(given, options.sweep, vary=options.vary)
    comparison = sweep.compare(trials, best)
    rates = {name: Rate(**best["result"][name]) for name in (*RATES, "uncached_input") if best["result"][name]}
    found = best["result"] | rates
    return BenchResult(
        **found
        | {
            "advice": verdict.advice(found, {name for trial in trials for name in trial["changes"]}),
            "sweep": [{name: trial[name] for name in LISTED if name in trial} for trial in trials],
            "fastest_flags": best["flags"],
            "comparison": comparison,
        }
    )
