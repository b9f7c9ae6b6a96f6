"""Compiles the pretend driver, once for each version of its source and of TensorFlow."""

import hashlib
import importlib.util
import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

HERE = Path(__file__).parent
BUILDS = HERE.parents[1] / "build" / "pretend_gpu"
LIBRARIES = ["cuda.so.1", "cudart.so.12", "nvidia-ml.so.1", "nvrtc.so.12", "nccl.so.2", "cudnn.so.9"]
LIBRARIES += ["cublas.so.12", "cublasLt.so.12", "cufft.so.11", "cusolver.so.11", "cusparse.so.12"]
NVIDIA_FUNCTION = r"\b(__)?(cu|cuda|cublas|cudnn|cufft|cusolver|cusparse|nccl|nvml|nvrtc)[A-Z]\w+"

# Functions whose only effect is on their first argument: it becomes a new handle, or a number.
MAKE_A_HANDLE = """
    cuStreamCreate cuStreamCreateWithPriority cuEventCreate cudaEventCreateWithFlags cuGraphCreate
    cuGraphInstantiateWithFlags cuModuleLoadDataEx cuModuleGetFunction
    cuLibraryLoadData cuLibraryGetKernel cuKernelGetFunction cudaGetFuncBySymbol ncclCommInitRank ncclCommInitRankConfig
    cublasCreate_v2 cublasLtCreate cublasLtMatmulDescCreate cublasLtMatmulPreferenceCreate cublasLtMatrixLayoutCreate
    cudnnCreate cudnnCreateTensorDescriptor cudnnCreateFilterDescriptor cudnnCreateConvolutionDescriptor
    cudnnCreatePoolingDescriptor cudnnCreateActivationDescriptor
"""
GIVE_A_NUMBER = {
    "ncclGetVersion": 23007,
    "cuFuncGetAttribute": 32,
    "cuOccupancyMaxActiveBlocksPerMultiprocessor": 2,
    "cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags": 2,
    "cudaOccupancyMaxActiveBlocksPerMultiprocessor": 2,
    "cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags": 2,
}


def package_folder(name):
    try:
        spec = importlib.util.find_spec(name)
    except ModuleNotFoundError:
        return None
    return spec and Path(spec.submodule_search_locations[0])


def what_is_missing():
    """Why the driver cannot be built here, or None."""
    if sys.platform != "linux" or not (package_folder("tensorflow") / "include/third_party/gpus/cudnn").is_dir():
        return "pretend GPUs need TensorFlow's CUDA build, on Linux"
    if not (shutil.which("gcc") and shutil.which("nm")):
        return "pretend GPUs need gcc and nm"
    if not package_folder("nvidia.cuda_nvcc"):
        return "pretend GPUs need ptxas, from the `dev` extra"
    if package_folder("nvidia.cudnn"):
        return "pretend GPUs need an environment without the `cuda` extra, whose libraries TensorFlow would load first"
    return None


def build():
    """The folder that holds the driver under the name of each of NVIDIA's libraries."""
    sources = [*sorted(HERE.glob("*.[ch]")), Path(__file__)]
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:12]
    folder = BUILDS / f"{version('tensorflow')}-{digest}"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if not (folder / "pretend.so").exists():
            _compile(folder)
    return folder


def _compile(folder):
    tensorflow = package_folder("tensorflow")
    headers = [tensorflow / "include/third_party/gpus" / name / "include" for name in ("cuda", "cuda/nvml", "cudnn")]
    gcc = ["gcc", "-std=gnu2x", "-O1", "-fPIC", "-Wall", f"-I{HERE}", *(f"-isystem{path}" for path in headers)]
    _run(*gcc, "-r", *HERE.glob("*.c"), "-o", folder / "written.o")
    written = set(re.findall(r" T (\w+)", _run("nm", folder / "written.o")))
    wanted = set(_run("grep", "-haoE", NVIDIA_FUNCTION, *tensorflow.glob("libtensorflow_*.so.2")).split())
    (folder / "stubs.c").write_text("\n".join(['#include "pretend.h"', *map(_stub, sorted(wanted - written)), ""]))
    # -Bsymbolic, or the driver's calls to itself would reach TensorFlow's forwarders of the same names.
    _run(*gcc, "-shared", "-Wl,-Bsymbolic", "-pthread", folder / "stubs.c", folder / "written.o", "-o", folder / "new")
    for name in LIBRARIES:
        (folder / f"lib{name}").unlink(missing_ok=True)
        (folder / f"lib{name}").symlink_to("pretend.so")
    (folder / "new").rename(folder / "pretend.so")


def _stub(name):
    """All that TensorFlow may look up and the C files lack succeeds, kernel launches included."""
    if name in MAKE_A_HANDLE.split():
        return f"int {name}(void **handle) {{ *handle = new_handle(); return 0; }}"
    if name in GIVE_A_NUMBER:
        return f"int {name}(int *number) {{ *number = {GIVE_A_NUMBER[name]}; return 0; }}"
    return f"int {name}(void) {{ {'' if name.startswith('__') else 'RECORD(0);'} return 0; }}"


def _run(*command):
    return subprocess.check_output(command, text=True, env=os.environ | {"LC_ALL": "C"})
