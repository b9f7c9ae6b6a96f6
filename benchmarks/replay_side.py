"""The XLA side of `replay.py`: runs the programs that `dump_stablehlo` wrote, through JAX's runtime."""

import argparse
import functools
import json
from pathlib import Path
from typing import Any

import jax
import jax.extend
import numpy as np
import turns
from jax._src import compiler
from jax._src.lib import xla_client


class Program:
    """Takes its arguments and gives its results by the manifest's names."""

    def __init__(self, path: Path, arguments: list[str], results: list[str]) -> None:
        self._arguments, self._results = arguments, results
        # Both are the identity, and the GPU compiler refuses the first.
        text = path.read_text(encoding="utf-8").replace('"mhlo.copy"', '"stablehlo.convert"')
        device = xla_client.DeviceList((jax.devices()[0],))
        options = compiler.get_compile_options(num_replicas=1, num_partitions=1)
        self._executable = jax.extend.backend.get_backend().compile_and_load(text, device, options)

    def __call__(self, values: dict[str, jax.Array]) -> dict[str, jax.Array]:
        results = self._executable.execute([values[name] for name in self._arguments])
        return dict(zip(self._results, results, strict=True))

    def cost(self) -> dict[str, float]:
        """XLA's own count, after it has compiled the program for this machine."""
        counted = self._executable.cost_analysis()
        return {"flops": counted["flops"], "bytes": counted["bytes accessed"]}


class Replay:
    """Trains in earnest: each update reads the parts' sums, and the next part reads the updated weights."""

    def __init__(self, folder: Path) -> None:
        jax.config.update("jax_enable_x64", True)
        self._manifest = json.loads((folder / "manifest.json").read_text(encoding="utf-8"))
        self._part, self._update = (Program(folder / f"{p}.mlir", **self._manifest[p]) for p in ("part", "update"))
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hlo", type=Path, required=True)
    parser.add_argument("--parts", type=int, required=True)
    flags = parser.parse_args()

    def build() -> tuple[dict[str, turns.Side], dict[str, Any]]:
        replay, device = Replay(flags.hlo), jax.devices()[0]
        sides: dict[str, turns.Side] = {"one_part": replay.run}
        sides["accumulated"] = functools.partial(replay.run, parts=flags.parts)
        return sides, {"jax": jax.__version__, "platform": device.platform, "device": device.device_kind}

    turns.serve(build)


if __name__ == "__main__":
    main()
