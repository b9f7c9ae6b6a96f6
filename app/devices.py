"""Opens the hardware, and applies the `auto` rules. They look at what the hardware is, never at a timing."""

import logging
import os
from importlib.metadata import version
from typing import Any

import tensorflow as tf

from .config import Config
from .data.scan import available_cores
from .engine import Hardware, open_hardware
from .engine.hardware import gpu_details, unusable_gpu_warning
from .runtime import hushed

log = logging.getLogger(__name__)


def open_devices(config: Config) -> tuple[Config, Hardware]:
    if config.cluster != "none":
        log.info("Waiting for the other workers.")
    with hushed():
        hardware = open_hardware(config.devices, config.cluster)
    if config.devices == "auto" and (warning := unusable_gpu_warning()):
        log.warning("%s", warning)
    if config.deterministic:
        tf.config.experimental.enable_op_determinism()
    precision = auto_precision(hardware) if config.precision == "auto" else config.precision
    xla = ("on" if hardware.on_gpu else "off") if config.xla == "auto" else config.xla
    return config.with_values(precision=precision, xla=xla), hardware


def auto_precision(hardware: Hardware) -> str:
    """By the oldest GPU of any worker: bfloat16 from Ampere, float16 from Volta."""
    generation = min(gpu.get("compute_capability", (0, 0))[0] for gpu in gpu_details()) if hardware.on_gpu else 0
    generation = -hardware.agree([-generation])[0]
    return "mixed_bfloat16" if generation >= 8 else "mixed_float16" if generation == 7 else "float32"


def environment(config: Config, hardware: Hardware) -> dict[str, Any]:
    """What changes the rounding of a run, but not its meaning."""
    return {
        "devices": hardware.describe(),
        "threads": int(os.environ.get("TF_NUM_INTRAOP_THREADS") or available_cores()),
        "onednn": os.environ.get("TF_ENABLE_ONEDNN_OPTS", "default"),
        "precision": config.precision,
        "xla": config.xla,
        "deterministic": config.deterministic,
        "tensorflow": tf.__version__,
        "keras": version("keras"),
    }
