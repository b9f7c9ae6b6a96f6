"""One measurement of the model alone, the input alone, and both together."""

import logging
import resource
import sys
import time
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from ...assembly.batch import split_of
from ...assembly.job import describe_job, open_job
from ...assembly.model import build_network, choose_what_learns
from ...assembly.streams import feed_of, training_stream
from ...config import Config
from ...data.images.scan import available_cores
from ...data.pipeline.stream import PARTS_IN_FLIGHT
from ...engine import Schedule, TrainStep
from ...engine.feed import PREFETCHED_STEPS, local_parts
from ...engine.hlo import dump_stablehlo
from ...engine.staged_feed import repeating
from . import costs, flops
from .stopwatch import Rate, in_turn, timed

log = logging.getLogger(__name__)

SHORT_SHARE = 0.1  # Of `seconds`, for each of the smaller measurements.


def measure(config: Config, seconds: float, hlo_folder: Path | None) -> dict[str, Any]:
    job, replicas = open_job(config, load_first_weights=False)
    config, hardware = job.config, replicas.hardware
    split = split_of(config, hardware.replicas)
    stream = training_stream(job.task, job.data.train, job.cadence.train_steps * config.batch_size, exact=False)
    describe_job(job, replicas, stream)
    feed = feed_of(stream)
    parts = local_parts(hardware, feed, split, 0)
    part = next(iter(parts))

    def step_on(feed: Any, xla: bool = config.xla == "on") -> TrainStep:
        # The rate is tiny, so that nothing diverges: a skipped step would be quicker than a real one.
        return TrainStep(replicas, job.task, feed, split, Schedule(learning_rate=1e-8), seed=config.seed, xla=xla)

    start = time.perf_counter()
    together = step_on(feed)
    together.run(1)
    compile_seconds = max(0.0, time.perf_counter() - start - timed(together.run, 1))
    alone = step_on(repeating(feed, part))
    if hlo_folder:
        dump_stablehlo(alone if config.xla == "on" else step_on(feed, xla=True), hlo_folder)
        log.info("Wrote the step's programs to %s.", hlo_folder)

    log.info("Measuring for about %.0f s.", 4 * seconds)
    buffered = -(-(2 * PARTS_IN_FLIGHT + 2) // split.parts)
    works = {"model": alone.run, "input": costs.drain(parts, split.parts), "end_to_end": together.run}
    # Prefetched batches flatter a step only while the input is the slower.
    works["input"](buffered)
    starved = timed(works["input"], 1) > timed(together.run, 1) / 2
    lead_in = {"input": buffered, "end_to_end": (buffered + PREFETCHED_STEPS + 1) * starved}
    rates = {name: Rate.of(times, config.batch_size) for name, times in in_turn(works, seconds, lead_in).items()}
    stream.bad.check()
    peak_memory = _peak_memory(hardware.devices)

    short = SHORT_SHARE * seconds
    stock = build_network(job.task, portable=True)
    choose_what_learns(stock, config)
    flops_per_image = flops.training_flops(stock, config.size)
    dtype = keras.DTypePolicy(config.precision).compute_dtype
    peak_rate = flops.matrix_product_rate(hardware.devices[0], dtype, short) * (
        hardware.replicas if hardware.on_gpu else 1
    )
    return {
        **rates,
        "limited_by": min(("model", "input"), key=lambda name: rates[name].images_per_second),
        "compile_seconds": compile_seconds,
        "peak_memory_bytes": peak_memory,
        "flops_per_image": flops_per_image,
        "utilisation": flops_per_image * rates["end_to_end"].images_per_second / peak_rate,
        "seconds_per_image": costs.input_costs(stream, short),
        "seconds_per_step": costs.step_costs(alone, part, short),
        "settings": {
            **{
                name: getattr(config, name)
                for name in ("model", "precision", "xla", "batch_size", "part_size", "cache")
            },
            "devices": hardware.describe(),
            "replicas": hardware.replicas,
            "accum_steps": split.accum_steps,
            "on_gpu": hardware.on_gpu,
            "cached": stream.cache is not None,
            "data_threads": config.data_threads or available_cores(),
        },
    }


def _peak_memory(devices: tuple[str, ...]) -> int:
    """Of the fullest GPU, or on a CPU of the whole process."""
    if "GPU" in devices[0]:
        return max(tf.config.experimental.get_memory_info(device)["peak"] for device in devices)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
