"""Trains for a few steps at a rate that keeps rising, and reads a good rate off the loss."""

import math
from pathlib import Path

import numpy as np

from ...assembly.inputs.features import backbone_features, count_views
from ...assembly.inputs.streams import training_stream
from ...assembly.job import describe_job, make_step, open_job
from ...config import Config
from ...console import progress
from ...engine import Schedule
from ...errors import UsageError

BLOWN_UP = 3.0  # Times the lowest smoothed loss.
SMOOTHING = 0.06  # Of the sweep's length.
BACK_OFF = 10  # The loss trails the rate: by its lowest point, the rate has been too high for a while.


def sweep(config: Config, first: float, last: float, steps: int) -> tuple[list[float], list[float]]:
    """Returns the rate and the loss of each step that was not skipped."""
    job, replicas = open_job(config)
    uses, features = steps * config.batch_size, backbone_features(job.task, replicas)
    if features and config.cache_features == "auto" and uses <= count_views(job.task, job.data.train, training=True):
        features = None  # The run would gain from them, but the sweep is too short.
    stream = training_stream(job.task, job.data.train, uses, exact=False, features=features)
    schedule = Schedule("exponential", first, decay_every=steps - 1, decay_rate=last / first)
    step = make_step(job, replicas, stream, schedule)
    describe_job(job, step, stream)
    rates: list[float] = []
    losses: list[float] = []
    with progress("Sweeping") as tick:
        for done in range(steps):
            totals, _ = step.run(1)
            stream.bad.check()
            if replicas.skips()[1]:
                break
            if totals["steps"]:
                rates.append(float(schedule(done)))
                losses.append(step.means(totals)["loss"])
                tick(done + 1, steps, f"rate {rates[-1]:.2g}  loss {losses[-1]:.4f}")
                smooth = smoothed(losses, steps)
                if smooth[-1] > max(BLOWN_UP * smooth.min(), smooth[0]):
                    break
    if len(losses) < 3:
        raise UsageError(f"The loss blew up at once. Begin below --min_lr={first:g}, or try --precision=float32.")
    return rates, losses


def smoothed(losses: list[float], steps: int) -> np.ndarray:
    """Returns the losses under a Gaussian window, which is centred so that it does not lag."""
    places = np.arange(len(losses))
    weights = np.exp(-0.5 * ((places[:, None] - places) / (SMOOTHING * steps / 2)) ** 2)
    return weights @ losses / weights.sum(axis=1)


def suggest(rates: list[float], smooth: np.ndarray) -> float:
    """Returns a rate somewhat below the one at the lowest loss, to two digits."""
    rate = max(rates[0], rates[int(np.argmin(smooth))] / BACK_OFF)
    return round(rate, 1 - math.floor(math.log10(rate)))


def plot(file: Path, kind: str, rates: list[float], losses: list[float], smooth: np.ndarray, suggested: float) -> None:
    """Draws the sweep into a file of this kind: png, svg or pdf."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="learning rate", ylabel="training loss")
    axes.plot(rates, losses, color="0.8", label="each step")
    axes.plot(rates, smooth, label="smoothed")
    axes.axvline(suggested, color="tab:red", linestyle="--", label=f"suggested: {suggested:g}")
    axes.set_ylim(top=min(axes.get_ylim()[1], smooth[0] + abs(smooth[0])), bottom=min(losses) - 0.05 * abs(smooth[0]))
    axes.legend()
    figure.savefig(file, format=kind, dpi=120)
