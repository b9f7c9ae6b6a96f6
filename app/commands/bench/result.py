"""What `bench` returns, and how it is printed without `--json`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ...results import Result
from .stopwatch import Rate

RATES = {"model": "Model alone", "input": "Input alone", "uncached_input": "  uncached", "end_to_end": "End to end"}
GAP = ("", "")
UNITS = (("days", 86400), ("h", 3600), ("min", 60))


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
    read_from: str = "memory"  # disk; page_cache if reads could not pass it by; memory if there are no files.
    bytes_per_image: float = 0.0
    idle_devices: str | None = None  # If the batch leaves any idle: why, and which batch would use them all.
    uncached_input: Rate | None = None  # These three are given if a cache is in use.
    uncached_host_seconds_per_image: float | None = None
    uncached_cores_per_device: float | None = None

    def describe(self) -> str:
        rows = [
            (title, f"{rate.images_per_second:,.1f} images/s (spread {rate.spread:.0%})")
            for name, title in RATES.items()
            if (rate := getattr(self, name))
        ]
        rows += [GAP, *self._needs(), GAP, *self._costs(), GAP]
        lines = [f"{title:<14}{text}".rstrip() for title, text in rows]
        lines += [self.verdict, *(f"  Try {tip}." for tip in self.advice)]
        if self.sweep:
            lines += ["", *map(_trial, self.sweep), "", f"Fastest: {self.comparison}."]
            lines.append(f"The figures above are for {self.fastest_flags or 'the flags as given'}.")
        return "\n".join(lines)

    def _needs(self) -> Iterator[tuple[str, str]]:
        """Yields the rows on the time that a run needs, and on its host and disk."""
        shares = [f"{duration(self.run_seconds)} of steps"]
        shares += [f"{duration(seconds)} to {name}" for name, seconds in self.overhead_seconds.items() if seconds]
        yield "An epoch", duration(self.epoch_seconds)
        whole = self.run_seconds + sum(self.overhead_seconds.values())
        yield "The run", f"about {duration(whole)}: {', '.join(shares)}"
        yield "The host", _host(self.host_seconds_per_image, self.cores_per_device)
        if self.uncached_host_seconds_per_image and self.uncached_cores_per_device:
            yield "  uncached", _host(self.uncached_host_seconds_per_image, self.uncached_cores_per_device)
        rate = f"{_figure(self.read_bytes_per_second / 1e6)} MB/s"
        given = f"{rate}, past the page cache" if self.read_from == "disk" else f"unknown: the page cache gave {rate}"
        who = "uncached, the model" if self.settings["cached"] else "the model"
        needed = f"{who} needs {_figure(self.bytes_per_image * self.model.images_per_second / 1e6)} MB/s"
        yield "The disk", "not used: the data is in memory" if self.read_from == "memory" else f"{given}; {needed}"

    def _costs(self) -> Iterator[tuple[str, str]]:
        share = f"{self.utilisation:.0%} of a matrix product's rate"
        yield "Peak memory", f"{self.peak_memory_bytes / 2**30:.2f} GiB"
        yield "Arithmetic", f"{self.flops_per_image / 1e9:.3g} GFLOP an image, at {share}"
        yield "An image", f"{_milliseconds(self.seconds_per_image)}, on one thread"
        yield "A step", _milliseconds(self.seconds_per_step)


def duration(seconds: float) -> str:
    """Formats a time in the largest unit of which there are two or more."""
    unit, length = next((entry for entry in UNITS if seconds >= 2 * entry[1]), ("s", 1))
    return f"{_figure(seconds / length)} {unit}"


def _figure(value: float) -> str:
    """Formats a value with two digits, which are as many as a measurement bears out."""
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def _host(seconds: float, cores: float) -> str:
    return f"{_figure(1000 * seconds)} ms of CPU an image, so each device needs {_figure(cores)} cores to feed it"


def _milliseconds(costs: dict[str, float]) -> str:
    return ", ".join(f"{name.replace('_', '-')} {1000 * seconds:.3g} ms" for name, seconds in costs.items())


def _trial(trial: dict[str, Any]) -> str:
    flags = trial["flags"] or "as given"
    if "error" in trial:
        return f"{'failed':>20}{'':<28}{flags}\n{'':<6}{trial['error']}"
    efficiency = f" (scaling efficiency {trial['scaling_efficiency']:.0%})" if "scaling_efficiency" in trial else ""
    figures = f"spread {trial['spread']:>4.0%}  {duration(trial['run_seconds']):>9}"
    return f"{trial['images_per_second']:>11,.1f} images/s  {figures:<26}{flags}{efficiency}"
