"""Runs the programs that `dump_stablehlo` wrote, through JAX's runtime."""

import functools
import json
from pathlib import Path
from typing import Any

import jax
import jax.extend
import numpy as np
from jaxlib import xla_client

jax.config.update("jax_enable_x64", True)  # Or JAX would narrow the seed and the counters to int32.


def manifest_of(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "manifest.json").read_text(encoding="utf-8"))


class Program:
    """A folder's `part` or `update`, compiled. It takes its arguments and gives its results by the manifest's names.

    The update uses up the arrays of the variables that it writes.
    """

    def __init__(self, folder: Path, name: str) -> None:
        self._names = manifest_of(folder)[name]
        text = (folder / f"{name}.mlir").read_text(encoding="utf-8")
        device = xla_client.DeviceList((jax.devices()[0],))
        options = jax.extend.backend.get_compile_options(num_replicas=1, num_partitions=1)
        self._executable = jax.extend.backend.get_backend().compile_and_load(text, device, options)

    def __call__(self, values: dict[str, jax.Array]) -> dict[str, jax.Array]:
        results = self._executable.execute([values[name] for name in self._names["arguments"]])
        return dict(zip(self._names["results"], results, strict=True))

    def on_host(self, values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Runs on copies of NumPy arrays, and returns NumPy arrays."""
        return jax.device_get(self({name: jax.device_put(values[name].copy()) for name in self._names["arguments"]}))

    def cost(self) -> dict[str, float]:
        """XLA's own count, after it has compiled the program for this machine."""
        counted = self._executable.cost_analysis()
        return {"flops": counted["flops"], "bytes": counted["bytes accessed"]}


class Replay:
    """Trains from stand-in values: each update reads the parts' sums, and the next part reads the updated weights."""

    def __init__(self, folder: Path) -> None:
        self._manifest = manifest_of(folder)
        self._part, self._update = Program(folder, "part"), Program(folder, "update")
        rng = np.random.default_rng(0)
        self.values = {name: jax.device_put(stand_in(value, rng)) for name, value in self._manifest["values"].items()}

    def run(self, steps: int, parts: int = 1) -> None:
        for _ in range(steps):
            self.values |= self._sums(parts)
            self.values |= self._update(self.values)
        jax.block_until_ready(self.values["logged/steps"])
        if not self.values["logged/steps"]:
            raise RuntimeError("The last step was skipped as not finite, so its time would mislead.")

    def _sums(self, parts: int) -> dict[str, jax.Array]:
        if parts == 1:
            return self._part(self.values)
        # The update divides by the number of parts that it was exported for, so the sums are brought to that number.
        share, totals = self._manifest["parts"] / parts, None
        for _ in range(parts):
            sums = self._part(self.values)
            totals = _add(_zeros_like(sums) if totals is None else totals, sums, share)
        assert totals is not None
        return totals


@jax.jit
def _zeros_like(sums: dict[str, jax.Array]) -> dict[str, jax.Array]:
    return jax.tree.map(jax.numpy.zeros_like, sums)


@functools.partial(jax.jit, donate_argnums=0, static_argnums=2)
def _add(totals: dict[str, jax.Array], sums: dict[str, jax.Array], share: float) -> dict[str, jax.Array]:
    return {name: total + share * sums[name] for name, total in totals.items()}


def stand_in(value: dict[str, Any], rng: np.random.Generator) -> np.ndarray:
    """Random values like the real ones. Any task takes 0 and 1 as labels."""
    shape, dtype = value["shape"], np.dtype(value["dtype"])
    if "mean" in value:
        drawn = np.maximum(rng.normal(value["mean"], value["deviation"], shape), value["least"])
    elif dtype.kind in "iub":
        drawn = rng.integers(0, 256 if dtype == np.uint8 else 2, shape, np.uint8)
    else:
        drawn = rng.random(shape)
    return np.asarray(drawn, dtype)
