"""Opens the hardware, and applies the `auto` rules. They look at what the hardware is, never at a timing."""

import logging
import os
import re
from importlib.metadata import version
from pathlib import Path
from typing import Any

import tensorflow as tf

from ...config import Config
from ...config.parsers import seconds_in
from ...data.images.scan import available_cores
from ...engine import open_hardware
from ...engine.devices.determinism import is_deterministic, set_determinism
from ...engine.devices.hardware import Hardware, gpu_details, unusable_gpu_warning
from ...errors import UsageError
from ...nvidia import card_warnings
from ...runtime import hushed

log = logging.getLogger(__name__)

CPU_INFO = Path("/proc/cpuinfo")
ISAS_WITH_BFLOAT16 = re.compile(r"ALL|DEFAULT|AVX10.*|AVX512_CORE_(BF16|FP16|AMX.*)", re.IGNORECASE)

_determinism_is_ours = False


def open_devices(config: Config) -> Hardware:
    """Opens the devices that the settings name, warns of their flaws, and applies --deterministic."""
    if config.cluster != "none":
        log.info("Waiting for the other workers.")
    with hushed():
        hardware = open_hardware(config.devices, config.cluster, seconds_in(config.collective_timeout))
    if config.devices == "auto" and (warning := unusable_gpu_warning()):
        log.warning("%s", warning)
    for warning in card_warnings(gpu_details()) if hardware.on_gpu else ():
        log.warning("%s", warning)
    _use_determinism(config.deterministic)
    return hardware


def auto_xla(config: Config, hardware: Hardware) -> str:
    """Returns `on` for GPUs, unless --deterministic: XLA has no deterministic gradient of max pooling there."""
    return "on" if hardware.on_gpu and not config.deterministic else "off"


def choose_augment_on(config: Config, hardware: Hardware) -> str:
    """Returns --augment_on. On a GPU `auto` stays, until the cache shows whether its images are of one size."""
    if config.cache != "device":
        return "host" if config.augment_on == "auto" and not hardware.on_gpu else config.augment_on
    if config.ever_asked.get("augment_on") == "host":
        raise UsageError("With --cache=device the host has no images to augment. Pass --augment_on=auto.")
    return "device"


def _use_determinism(wanted: bool) -> None:
    """Sets the process's determinism. A run undoes what an earlier run asked for, but not what the user did."""
    global _determinism_is_ours
    if wanted != is_deterministic() and (wanted or _determinism_is_ours):
        set_determinism(wanted)
        _determinism_is_ours = wanted


def auto_precision(hardware: Hardware) -> str:
    """Returns the precision for the oldest GPU of any worker: bfloat16 from Ampere, float16 from Volta."""
    generation = min(gpu.get("compute_capability", (0, 0))[0] for gpu in gpu_details()) if hardware.on_gpu else 0
    generation = -hardware.agree([-generation])[0]
    return "mixed_bfloat16" if generation >= 8 else "mixed_float16" if generation == 7 else "float32"


def cpu_has_bfloat16() -> bool:
    """Returns whether the CPU has bfloat16 instructions, and oneDNN is allowed to use them."""
    isa = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA") or "ALL"
    is_allowed = os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0" and ISAS_WITH_BFLOAT16.fullmatch(isa)
    return bool(is_allowed and CPU_INFO.exists() and re.search(r"\b(avx512|amx)_bf16\b", CPU_INFO.read_text("utf-8")))


def environment(config: Config, hardware: Hardware) -> dict[str, Any]:
    """Returns the hardware and the settings that affect only a run's rounding."""
    return {
        "devices": hardware.describe(),
        "part_size": config.part_size,
        "threads": int(os.environ.get("TF_NUM_INTRAOP_THREADS") or available_cores()),
        "onednn": os.environ.get("TF_ENABLE_ONEDNN_OPTS", "default"),
        "precision": config.precision,
        "xla": config.xla,
        "augment_on": config.augment_on,
        "cache_features": config.cache_features,
        "deterministic": config.deterministic,
        "tensorflow": tf.__version__,
        "keras": version("keras"),
    }
