"""One measurement of the model alone, the input alone, and both together."""

import logging
import resource
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from ...assembly.inputs.augmentation import device_can_augment
from ...assembly.inputs.batch import idle_devices
from ...assembly.inputs.features import backbone_features
from ...assembly.inputs.streams import feed_of, training_stream
from ...assembly.job import Job, describe_job, make_step, open_job
from ...assembly.network.devices import cpu_has_bfloat16
from ...assembly.network.model import build_network, choose_what_learns
from ...assembly.resolve import variant
from ...config import Config
from ...console import shown
from ...data.images.scan import available_cores
from ...data.pipeline.stream import PARTS_IN_FLIGHT, Stream
from ...engine import Schedule, TrainStep
from ...engine.feed.feed import local_parts
from ...engine.feed.prefetch import PREFETCHED_STEPS
from ...engine.feed.staged_feed import repeating
from ...engine.step.hlo import dump_stablehlo
from . import costs, flops
from .disk import measure_reading
from .stopwatch import Lap, Rate, laps_in_turn, timed

log = logging.getLogger(__name__)

SHORT_SHARE = 0.1  # Of `seconds`, for each of the smaller measurements.
UNCACHED_SHARE = 0.5
REPORTED_SETTINGS = ("model", "precision", "xla", "batch_size", "norm_size", "cache", "augment")


def measure(config: Config, seconds: float, hlo_folder: Path | None) -> dict[str, Any]:
    """Returns the fields of a `BenchResult`, except for the verdict and the advice."""
    start = time.perf_counter()
    job, replicas = open_job(config, load_first_weights=False, cluster="none")
    config = job.config
    uses, features = job.intervals.train_steps * config.batch_size, backbone_features(job.task, replicas)
    stream = training_stream(job.task, job.data.train, uses, exact=False, features=features)
    start_seconds, cached = time.perf_counter() - start, stream.cache is not None
    feed = feed_of(stream)

    def step_on(feed: Any, **options: Any) -> TrainStep:
        # The rate is tiny, so that nothing diverges: a skipped step would be quicker than a real one.
        return make_step(job, replicas, stream, Schedule(learning_rate=1e-8), feed, **options)

    start = time.perf_counter()
    with shown("Compiling"):
        together = step_on(feed)
        together.run(1)
    compile_seconds = max(0.0, time.perf_counter() - start - timed(together.run, 1))
    describe_job(job, together, stream)
    split, hardware = together.split, together.hardware  # Without any idle devices.
    parts = local_parts(hardware, feed, split, 0)
    part = next(iter(parts))
    alone = step_on(repeating(feed, part))
    if hlo_folder:
        dump_stablehlo(alone if config.xla == "on" else step_on(feed, xla=True), hlo_folder)

    log.info("Measuring for about %.0f s.", (4 + UNCACHED_SHARE if cached and not features else 4) * seconds)
    buffered = -(-(2 * PARTS_IN_FLIGHT + 2) // split.parts)
    works = {"model": alone.run, "input": costs.drain(parts, split.parts), "end_to_end": together.run}
    # Prefetched batches flatter a step only while the input is the slower.
    works["input"](buffered)
    starved = timed(works["input"], 1) > timed(together.run, 1) / 2
    lead_in = {"input": buffered, "end_to_end": buffered + PREFETCHED_STEPS + 1 if starved else 0}
    laps = laps_in_turn(works, seconds, lead_in)
    rates = {name: Rate.of(own, config.batch_size) for name, own in laps.items()}
    stream.bad.check()
    peak_memory = _peak_memory(hardware.devices)

    inputs, uncached = {"": laps["input"]}, None
    if cached and not features:
        inputs["uncached_"] = _uncached_laps(job, together, stream, UNCACHED_SHARE * seconds, buffered)
        uncached = Rate.of(inputs["uncached_"], config.batch_size)
    host = {}
    for prefix, own in inputs.items():  # CPU time counts every thread, and no waiting for a disk or a core.
        host[f"{prefix}host_seconds_per_image"] = cpu = statistics.fmean(lap.cpu for lap in own) / config.batch_size
        host[f"{prefix}cores_per_device"] = cpu * rates["model"].images_per_second / hardware.replicas

    short, threads = SHORT_SHARE * seconds, config.data_threads or available_cores()
    reading = measure_reading(job.data.train, threads, 2 * short)
    evaluation_seconds = costs.evaluation_seconds(job, replicas, cached, features)
    stock = build_network(job.task, portable=True)
    choose_what_learns(stock, config)
    flops_per_image = flops.head_flops(stock) if features else flops.training_flops(stock, config.size)
    dtype = keras.DTypePolicy(config.precision).compute_dtype
    peak_rate = flops.matrix_product_rate(hardware.devices[0], dtype, short)
    peak_rate *= hardware.replicas if hardware.on_gpu else 1
    rate = rates["end_to_end"].images_per_second
    return {
        **rates,
        **host,
        **reading,
        "uncached_input": uncached,
        "epoch_seconds": len(job.data.train) / rate,
        "run_seconds": uses / rate,
        "overhead_seconds": {"start": start_seconds, "compile": compile_seconds, "evaluate": evaluation_seconds},
        "idle_devices": idle_devices(together),
        "limited_by": min(("model", "input"), key=lambda name: rates[name].images_per_second),
        "compile_seconds": compile_seconds,
        "peak_memory_bytes": peak_memory,
        "flops_per_image": flops_per_image,
        "utilisation": flops_per_image * rate / peak_rate,
        "seconds_per_image": costs.input_costs(stream, short),
        "seconds_per_step": costs.step_costs(alone, part, short),
        "settings": {
            **{name: getattr(config, name) for name in REPORTED_SETTINGS},
            "devices": replicas.hardware.describe(),
            "replicas": hardware.replicas,
            "idle_replicas": replicas.hardware.replicas - hardware.replicas,
            "part_size": split.part_size,
            "accum_steps": split.accum_steps,
            "on_gpu": hardware.on_gpu,
            "cpu_has_bfloat16": cpu_has_bfloat16(),
            "cached": cached,
            "cache_features": config.cache_features,
            "augmented_on": stream.side,  # host, device, or resident if the cache is there too.
            "device_can_augment": device_can_augment(stream.source, stream.transform),
            "one_size": stream.cache.stacked() is not None if stream.cache else bool(stream.transform.fixed_size),
            "data_threads": threads,
            "cores": available_cores(),
            "epochs": uses / len(job.data.train),
        },
    }


def _uncached_laps(job: Job, step: TrainStep, cached: Stream, seconds: float, buffered: int) -> list[Lap]:
    """Times the input alone, as it would be if the data were too large for a cache."""
    # Without a cache, only a user's wish puts the random stage on the device.
    on_device = job.config.ever_asked.get("augment_on") == "device" and cached.transform.fixed_size
    task = variant(job.task, cache="none", augment_on="device" if on_device else "host")
    stream = training_stream(task, job.data.train, 0, exact=False)
    split, hardware = step.split, step.hardware
    work = costs.drain(local_parts(hardware, feed_of(stream), split, 0), split.parts)
    work(buffered)  # Nothing runs in between, so little is prefetched after this.
    return laps_in_turn({"input": work}, seconds, {"input": -(-PARTS_IN_FLIGHT // split.parts)})["input"]


def _peak_memory(devices: tuple[str, ...]) -> int:
    """Returns the peak bytes of the fullest GPU, or on a CPU of the whole process."""
    if "GPU" in devices[0]:
        return max(tf.config.experimental.get_memory_info(device)["peak"] for device in devices)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
