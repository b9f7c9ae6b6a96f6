"""Compiles exported programs for an H100, on a machine that has no GPU.

    python benchmarks/absent_h100.py KIT    # where jax[cuda13] is, at the version that the GPU's machine has

A GPU's compiler refuses things that a CPU's takes, so this finds what a rehearsal on a CPU cannot. Nothing is tuned or
run, and cuDNN is not asked whether it has a kernel. Prints a line for each program, and fails if any is refused.
"""

import argparse
import functools
import math
import re
import time
from pathlib import Path
from typing import Any

import jax
import jax.extend
from jax.experimental import topologies
from jax.interpreters import mlir
from jaxlib import _jax, xla_client

# XLA's `GpuTargetConfigProto` for the SXM card with 80 GB.
H100 = """
    platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3" dnn_version_info { major: 9 minor: 19 }
    gpu_device_info {
      cuda_compute_capability { major: 9 } core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
      device_memory_size: 84978434048 memory_bandwidth: 3352320000000 l2_cache_size: 52428800
      threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
      shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472
      registers_per_core_limit: 65536 registers_per_block_limit: 65536
      block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
    }"""
INSTRUCTION = re.compile(r"^  (?:ROOT )?(%\S+) = (.*?) ([a-z-]+)\((.*?)\)", re.MULTILINE)


@functools.cache
def _device() -> Any:
    jax.config.update("jax_platforms", "cpu")  # Or JAX would look for a driver.
    try:
        return topologies.get_topology_desc("h100", "cuda", target_config=H100, topology="1x1x1").devices[0]
    except NotImplementedError as error:
        raise SystemExit("This needs JAX's GPU compiler: pip install 'jax[cuda13]'") from error


def compiled(program: Path) -> Any:
    """Returns the `HloModule` that XLA's GPU compiler makes of a StableHLO file."""
    device, options = _device(), jax.extend.backend.get_compile_options(num_replicas=1, num_partitions=1)
    with mlir.make_ir_context():
        module = mlir.ir.Module.parse(program.read_text(encoding="utf-8"))
        return device.client.compile(module, xla_client.DeviceList((device,)), options).hlo_modules()[0]


def cost_of(module: Any) -> dict[str, float]:
    """Returns the bytes that a compiled module reads and writes, and its launches.

    XLA counts its own kernels, and takes a slice of a reshaped tensor for a read of all of it. It does not count calls
    to cuDNN and cuBLAS, so their operands and results are added.
    """
    own = _jax.hlo_module_cost_analysis(jax.extend.backend.get_backend("cpu"), module)["bytes accessed"]
    instructions = INSTRUCTION.findall(module.to_string().partition("\nENTRY")[2])
    sizes = {name: _bytes_of(shape) for name, shape, *_ in instructions}
    calls = [[name, *re.findall(r"%[^ ,]+", given)] for name, _, op, given in instructions if op == "custom-call"]
    return {
        "bytes": own + sum(sizes[name] for call in calls for name in call),
        "bytes_outside_libraries": own,
        "kernels": len(calls) + sum(op == "fusion" for _, _, op, _ in instructions),
    }


def _bytes_of(shape: str) -> int:
    """Of a shape such as `(bf16[8,64]{1,0}, u8[0]{0})`."""
    arrays = re.findall(r"\b(?:pred|[a-z]+(\d+))\[([\d,]*)\]", shape)
    return sum(int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", sides))) for bits, sides in arrays)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="from export_kit.py or export_step.py")
    folder, refused = parser.parse_args().folder, 0
    if not (programs := sorted(folder.rglob("*.mlir"))):
        parser.error(f"{folder} holds no programs.")
    for program in programs:
        start = time.monotonic()
        try:
            compiled(program)
            print(f"{program}: compiled in {time.monotonic() - start:.0f} s", flush=True)
        except (jax.errors.JaxRuntimeError, mlir.ir.MLIRError) as error:
            print(f"{program}: REFUSED: {error}", flush=True)
            refused += 1
    if refused:
        raise SystemExit(f"JAX {jax.__version__} refused {refused} of {len(programs)} programs.")


if __name__ == "__main__":
    main()
