"""`tapewright bench`."""

import json
import logging
from contextlib import nullcontext
from pathlib import Path

from ...config.commands import BenchOptions
from ...console import shown
from ...errors import UsageError
from ...safety.outputs import Kind, start_of
from ..common import guard_of, settings_without_a_run
from . import sweep, verdict
from .result import RATES, BenchResult
from .stopwatch import Rate

log = logging.getLogger(__name__)

LISTED = ("flags", "images_per_second", "spread", "run_seconds", "too_close_to_call", "scaling_efficiency", "error")


def run(options: BenchOptions) -> BenchResult:
    if options.cluster != "none" and "cluster" in options.asked:
        raise UsageError("bench measures one machine. Leave out --cluster; a run's metrics.jsonl has a cluster's rate.")
    with shown("Measuring"):
        return _compare(options) if options.sweep or options.vary else _measure(options)


def _measure(options: BenchOptions) -> BenchResult:
    config = settings_without_a_run(options)

    from ...engine.step.hlo import FILES
    from .measure import measure

    guard, hlo = guard_of(config), Path(options.dump_hlo) if options.dump_hlo else None
    guard.cache()
    output = hlo and guard.output_folder("dump_hlo", hlo, Kind("dump", _is_dumped), [hlo / name for name in FILES])
    with output.drafting() if output else nullcontext() as drafts:
        found = measure(config, options.seconds, drafts)
    if hlo:
        log.info("Wrote the step's programs to %s.", hlo)
    return BenchResult(**found, verdict=verdict.verdict(found), advice=verdict.advice(found))


def _is_dumped(file: Path) -> bool:
    """Returns whether the file is from an earlier dump, going by the manifest beside it."""
    return {"part", "update", "compute_dtypes"} <= {*json.loads(start_of(file.with_name("manifest.json"), 2**26))}


def _compare(options: BenchOptions) -> BenchResult:
    if options.dump_hlo:
        raise UsageError("--dump_hlo writes one step's programs. Leave out --sweep and --vary.")
    if options.vary and "vary" not in options.given:  # Its values become flags, which are taken on trust.
        raise UsageError(f"{options.config}: `vary` cannot come from a config file. Give it as --vary.")
    given = {name: value for name, value in options.given.items() if name not in ("sweep", "vary")}
    if options.config:  # Or each trial would start the file's comparison over again.
        given |= {"sweep": (), "vary": ()}
    trials, best = sweep.sweep(given, options.sweep, options.vary)
    comparison = sweep.compare(trials, best)
    found = best["result"] | {name: Rate(**best["result"][name]) for name in RATES if best["result"][name]}
    found["advice"] = verdict.advice(found, {name for trial in trials for name in trial["changes"]})
    found["sweep"] = [{name: trial[name] for name in LISTED if name in trial} for trial in trials]
    return BenchResult(**found | {"fastest_flags": best["flags"], "comparison": comparison})
