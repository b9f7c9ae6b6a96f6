"""What a change adds to the compiled part, in FLOPs and in bytes read and written, by XLA's own count.

    python benchmarks/export_step.py --hlo=plain
    python benchmarks/export_step.py --hlo=crop --augment=resized_crop
    python benchmarks/part_cost.py plain crop    # where JAX is

Nothing is run. The bytes depend on how XLA fuses for the device that JAX finds. Prints one JSON object.
"""

import argparse
import json
from pathlib import Path

import jax
from replay_side import Program


def cost_of(folder: Path) -> dict[str, float]:
    manifest = json.loads((folder / "manifest.json").read_text(encoding="utf-8"))
    return Program(folder / "part.mlir", **manifest["part"]).cost()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("base", type=Path, help="a folder from export_step.py")
    parser.add_argument("changed", type=Path, nargs="+", help="more such folders")
    flags = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    base = cost_of(flags.base)
    added = {str(path): {name: n / base[name] - 1 for name, n in cost_of(path).items()} for path in flags.changed}
    print(json.dumps({"platform": jax.devices()[0].platform, "base": base, "share_added": added}, indent=2))


if __name__ == "__main__":
    main()
