"""Pretend NVIDIA GPUs, on which TensorFlow takes its real GPU path. See README.md."""

import contextlib
import ctypes
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

from .build import build, package_folder, what_is_missing

__all__ = ["Call", "bytes_taken", "environment", "journal", "package_folder", "what_is_missing"]

# Nothing can be tuned or captured without kernels.
XLA_FLAGS = "--xla_gpu_autotune_level=0 --xla_gpu_enable_command_buffer= --xla_gpu_enable_triton_gemm=false"
QUICK_TO_COMPILE = "--xla_backend_optimization_level=0 --xla_gpu_disable_gpuasm_optimizations=true"


def environment(gpus=1, **settings):
    """The variables for a new process. README.md lists the settings."""
    folder = build()
    return {
        "TAPEWRIGHT_CACHE": str(folder / f"cache-{settings.get('capability', 80)}"),
        **os.environ,
        "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(gpus))),
        **{f"PRETEND_{name.upper()}": str(value) for name, value in {"gpus": gpus, **settings}.items()},
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")])),
        "XLA_FLAGS": f"--xla_gpu_cuda_data_dir={package_folder('nvidia.cuda_nvcc')} {XLA_FLAGS} {QUICK_TO_COMPILE}",
    }


class Call(NamedTuple):
    time: float
    device: int
    function: str
    amount: int  # Bytes, or an all-reduce's elements.


@contextlib.contextmanager
def journal():
    """In a process on pretend GPUs: a list that, after the block, holds the calls that were made in it."""
    driver, calls = ctypes.CDLL("libcuda.so.1"), []
    with tempfile.NamedTemporaryFile() as file:
        driver.pretend_journal(os.fsencode(file.name))
        try:
            yield calls
        finally:
            driver.pretend_journal(None)
        for time, device, function, amount in map(str.split, Path(file.name).read_text().splitlines()):
            calls.append(Call(float(time), int(device), function, int(amount)))


def bytes_taken(device):
    """In a process on pretend GPUs."""
    used = ctypes.CDLL("libcuda.so.1").pretend_used
    used.restype = ctypes.c_size_t
    return used(device)
