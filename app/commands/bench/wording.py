"""What `bench` prints without `--json`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import BenchResult
    from .stopwatch import Rate

RATES = {"model": "Model alone", "input": "Input alone", "end_to_end": "End to end"}
UNITS = (("days", 86400), ("h", 3600), ("min", 60))
OVERHEADS = {"start": "to start", "compile": "to compile", "evaluate": "to evaluate"}


def describe(result: BenchResult) -> str:
    rows = [(title, _rate(getattr(result, name))) for name, title in RATES.items()]
    if result.uncached_input:
        rows.insert(2, ("  uncached", _rate(result.uncached_input)))
    rows += [("", ""), *_sizes(result), ("", ""), *_costs(result), ("", "")]
    lines = [f"{title:<14}{text}".rstrip() for title, text in rows]
    lines += [result.verdict, *(f"  Try {tip}." for tip in result.advice)]
    if result.sweep:
        lines += ["", *map(_trial, result.sweep), "", f"Fastest: {result.comparison}."]
        lines.append(f"The figures above are for {result.fastest_flags or 'the flags as given'}.")
    return "\n".join(lines)


def duration(seconds: float) -> str:
    """In the largest unit of which there are two or more."""
    unit, length = next((entry for entry in UNITS if seconds >= 2 * entry[1]), ("s", 1))
    return f"{_figure(seconds / length)} {unit}"


def _figure(value: float) -> str:
    """Two digits are as many as a measurement bears out."""
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def _rate(rate: Rate) -> str:
    return f"{rate.images_per_second:,.1f} images/s (spread {rate.spread:.0%})"


def _sizes(result: BenchResult) -> list[tuple[str, str]]:
    overheads = result.overhead_seconds
    whole = result.run_seconds + sum(overheads.values())
    shares = [f"{duration(seconds)} {OVERHEADS[name]}" for name, seconds in overheads.items() if seconds]
    rows = [
        ("An epoch", duration(result.epoch_seconds)),
        ("The run", f"about {duration(whole)}: " + ", ".join([f"{duration(result.run_seconds)} of steps", *shares])),
        ("The host", _host(result.host_seconds_per_image, result.cores_per_device)),
    ]
    if result.uncached_host_seconds_per_image and result.uncached_cores_per_device:
        rows.append(("  uncached", _host(result.uncached_host_seconds_per_image, result.uncached_cores_per_device)))
    return [*rows, ("The disk", _disk(result))]


def _host(seconds: float, cores: float) -> str:
    return f"{_figure(1000 * seconds)} ms of CPU an image, so each device needs {_figure(cores)} cores to feed it"


def _disk(result: BenchResult) -> str:
    if result.read_from == "memory":
        return "not used: the data is in memory"
    rate = f"{_figure(result.read_bytes_per_second / 1e6)} MB/s"
    needed = f"{_figure(result.bytes_per_image * result.model.images_per_second / 1e6)} MB/s"
    given = f"{rate}, past the page cache" if result.read_from == "disk" else f"unknown: the page cache gave {rate}"
    return f"{given}; {'uncached, ' * result.settings['cached']}the model needs {needed}"


def _costs(result: BenchResult) -> list[tuple[str, str]]:
    def milliseconds(costs: dict[str, float]) -> str:
        return ", ".join(f"{name.replace('_', '-')} {1000 * seconds:.3g} ms" for name, seconds in costs.items())

    share = f"{result.utilisation:.0%} of a matrix product's rate"
    return [
        ("Peak memory", f"{result.peak_memory_bytes / 2**30:.2f} GiB"),
        ("Arithmetic", f"{result.flops_per_image / 1e9:.3g} GFLOP an image, at {share}"),
        ("An image", f"{milliseconds(result.seconds_per_image)}, on one thread"),
        ("A step", milliseconds(result.seconds_per_step)),
    ]


def _trial(trial: dict[str, Any]) -> str:
    flags = trial["flags"] or "as given"
    if "error" in trial:
        return f"{'failed':>20}{'':<28}{flags}\n{'':<6}{trial['error']}"
    efficiency = f" (scaling efficiency {trial['scaling_efficiency']:.0%})" if "scaling_efficiency" in trial else ""
    figures = f"spread {trial['spread']:>4.0%}  {duration(trial['run_seconds']):>9}"
    return f"{trial['images_per_second']:>11,.1f} images/s  {figures:<26}{flags}{efficiency}"
