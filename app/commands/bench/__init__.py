"""`tapewright bench`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...config.commands import BenchOptions
from ...errors import UsageError
from ...results import Result
from ..common import guard_of, settings_without_a_run
from . import sweep, verdict
from .stopwatch import Rate

RATES = {"model": "Model alone", "input": "Input alone", "end_to_end": "End to end"}


@dataclass(frozen=True)
class BenchResult(Result):
    """What `bench` measured: the rates of the model alone, the input alone and both, and what limits them.

    After a sweep, the figures are those of the fastest settings.
    """

    model: Rate
    input: Rate
    end_to_end: Rate
    limited_by: str
    compile_seconds: float
    peak_memory_bytes: int
    flops_per_image: int
    utilisation: float
    seconds_per_image: dict[str, float]  # read, decode and augment, on one thread.
    seconds_per_step: dict[str, float]  # parts, all_reduce and update, on one device.
    settings: dict[str, Any]
    verdict: str
    advice: list[str]
    sweep: list[dict[str, Any]] = field(default_factory=list)
    fastest_flags: str | None = None

    def describe(self) -> str:
        def milliseconds(costs: dict[str, float]) -> str:
            return ", ".join(f"{name.replace('_', '-')} {1000 * seconds:.3g} ms" for name, seconds in costs.items())

        rates = {title: getattr(self, name) for name, title in RATES.items()}
        lines = [
            f"{title:<14}{r.images_per_second:,.1f} images/s (spread {r.spread:.0%})" for title, r in rates.items()
        ]
        lines += [
            f"Compilation   {self.compile_seconds:.1f} s, not counted above",
            f"Peak memory   {self.peak_memory_bytes / 2**30:.2f} GiB",
            f"Arithmetic    {self.flops_per_image / 1e9:.3g} GFLOP an image, at {self.utilisation:.0%} of a matrix "
            "product's rate",
            f"An image      {milliseconds(self.seconds_per_image)}, on one thread",
            f"A step        {milliseconds(self.seconds_per_step)}",
            "",
            self.verdict,
            *(f"  Try {tip}." for tip in self.advice),
        ]
        if self.sweep:
            lines += [
                "",
                *map(_describe_trial, self.sweep),
                "",
                f"Fastest: {self.fastest_flags or 'the flags as given'}",
            ]
        return "\n".join(lines)


def run(options: BenchOptions) -> BenchResult:
    if options.cluster != "none" and "cluster" in options.asked:
        raise UsageError("bench measures one machine. Leave out --cluster; a run's metrics.jsonl has a cluster's rate.")
    if options.sweep:
        return _sweep(options)
    config = settings_without_a_run(options)

    from ...engine.hlo import FILES
    from .measure import measure

    guard, hlo = guard_of(config), Path(options.dump_hlo) if options.dump_hlo else None
    guard.cache()
    hlo = hlo and guard.folder("dump_hlo", hlo, [hlo / name for name in FILES])
    found = measure(config.with_values(cluster="none"), options.seconds, hlo)
    return BenchResult(**found, verdict=verdict.verdict(found), advice=verdict.advice(found))


def _sweep(options: BenchOptions) -> BenchResult:
    if options.dump_hlo:
        raise UsageError("--dump_hlo writes one step's programs. Leave out --sweep.")
    trials, best = sweep.sweep({name: value for name, value in options.given.items() if name != "sweep"}, options.sweep)
    kept = ("flags", "images_per_second", "scaling_efficiency", "error")
    listed = [{name: trial[name] for name in kept if name in trial} for trial in trials]
    rates = {name: Rate(**best["result"][name]) for name in RATES}
    return BenchResult(**best["result"] | rates | {"sweep": listed, "fastest_flags": best["flags"]})


def _describe_trial(trial: dict[str, Any]) -> str:
    rate = "failed" if "error" in trial else f"{trial['images_per_second']:,.1f} images/s"
    efficiency = f" (scaling efficiency {trial['scaling_efficiency']:.0%})" if "scaling_efficiency" in trial else ""
    return f"{rate:>20}  {trial['flags'] or 'as given'}{efficiency}"
