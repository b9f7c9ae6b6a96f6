"""NVIDIA's cards, the versions of its software, and which cards they serve badly. It needs no TensorFlow."""

import ctypes
import functools
import itertools
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

Version = tuple[int, ...]

NEWEST_BUILT_FOR = 9  # TensorFlow 2.22 holds kernels for compute capabilities 6 to 9.
CUDNN_WITHOUT_VOLTA = (9, 11)
TURING = (7, 5)
KIND_ATTRIBUTES = (75, 76, 16)  # The driver's numbers for compute capability, major and minor, and for processors.


@functools.cache
def driver_version() -> str | None:
    nvml, text = _library("libnvidia-ml.so.1"), ctypes.create_string_buffer(96)
    if not nvml or nvml.nvmlInit_v2():
        return None
    nvml.nvmlSystemGetDriverVersion(text, len(text))
    nvml.nvmlShutdown()
    return text.value.decode() or None


def kinds_of_card() -> set[tuple[str, Version]]:
    """Returns the distinct kinds of card that CUDA shows this process: a name, and the values of `KIND_ATTRIBUTES`."""
    cuda = _library("libcuda.so.1")
    if not cuda or cuda.cuInit(0):
        return set()
    kinds = set()
    for number in range(_query("libcuda.so.1", "cuDeviceGetCount")):
        card, name = _query("libcuda.so.1", "cuDeviceGet", number), ctypes.create_string_buffer(256)
        cuda.cuDeviceGetName(name, len(name), card)
        values = tuple(_query("libcuda.so.1", "cuDeviceGetAttribute", which, card) for which in KIND_ATTRIBUTES)
        kinds.add((name.value.decode(errors="replace"), values))
    return kinds


def newest_cuda_of_driver() -> Version | None:
    return _version(_query("libcuda.so.1", "cuDriverGetVersion"), 1000, 10)


def cuda_version() -> Version | None:
    return _version(_query("libcudart.so.12", "cudaRuntimeGetVersion"), 1000, 10)


def cudnn_version() -> Version | None:
    cudnn = _library("libcudnn.so.9")
    return _version(cudnn.cudnnGetVersion() if cudnn else 0, 10000, 100, 1)


def nccl_version() -> Version | None:
    return _version(_query("libnccl.so.2", "ncclGetVersion"), 10000, 100, 1)


def dotted(version: Version) -> str:
    return ".".join(map(str, version))


def card_warnings(cards: Iterable[Mapping[str, Any]]) -> list[str]:
    """Warns of cards that are too new or too old. `cards` are TensorFlow's details of each GPU."""
    warnings, cudnn = [], cudnn_version()
    for card in cards:
        capability = card.get("compute_capability", TURING)
        name = f"{card.get('device_name', 'The GPU')} (compute capability {dotted(capability)})"
        if capability[0] > NEWEST_BUILT_FOR:
            warnings.append(
                f"{name} is newer than this TensorFlow's kernels. The driver will compile them from PTX, which can "
                "take 30 minutes or more. Set CUDA_CACHE_MAXSIZE=4294967296, so that it keeps them for the next run."
            )
        if capability < TURING and cudnn and cudnn >= CUDNN_WITHOUT_VOLTA:
            warnings.append(
                f"{name} is too old for cuDNN {dotted(cudnn)}, so convolutions will fail. "
                "Run `pip install 'nvidia-cudnn-cu12<9.11'`."
            )
    return list(dict.fromkeys(warnings))


@functools.cache
def _library(name: str) -> ctypes.CDLL | None:
    """Loads the library that TensorFlow would: from NVIDIA's Python packages if they have it, else the system's."""
    packaged = (file for folder in sys.path for file in Path(folder).glob(f"nvidia/*/lib/{name}"))
    try:
        return ctypes.CDLL(str(next(packaged, name)))
    except OSError:
        return None


def _query(name: str, function: str, *arguments: int) -> int:
    """Returns the number that a library's function writes to its first argument, or 0 without the library."""
    library, number = _library(name), ctypes.c_int(0)
    if library:
        getattr(library, function)(ctypes.byref(number), *arguments)
    return number.value


def _version(number: int, *units: int) -> Version | None:
    """Splits a version that is packed into one number, such as 12090, at these units."""
    parts = tuple(number % above // unit for above, unit in itertools.pairwise((number + 1, *units)))
    return parts if any(parts) else None
