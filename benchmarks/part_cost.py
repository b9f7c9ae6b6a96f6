"""What a change adds to the compiled part, in FLOPs and in bytes read and written, by XLA's own count.

    python benchmarks/export_step.py --hlo=one_group
    python benchmarks/export_step.py --hlo=groups --norm_size=32
    python benchmarks/part_cost.py --h100 one_group groups    # where jax[cuda13] is; it needs no GPU

Nothing is run. The bytes depend on how XLA fuses, and a CPU's say little about a GPU's. Without --h100 they are for
the device that JAX finds. Prints one JSON object.
"""

import argparse
import json
from pathlib import Path

import absent_h100
import jax
from replay_side import Program


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("base", type=Path, help="a folder from export_step.py")
    parser.add_argument("changed", type=Path, nargs="+", help="more such folders")
    parser.add_argument("--h100", action="store_true", help="compile for an H100, and count kernels in place of FLOPs")
    flags = parser.parse_args()

    def cost_of(folder: Path) -> dict[str, float]:
        if flags.h100:
            return absent_h100.cost_of(absent_h100.compiled(folder / "part.mlir"))
        return Program(folder, "part").cost()

    base = cost_of(flags.base)
    added = {str(path): {name: n / base[name] - 1 for name, n in cost_of(path).items()} for path in flags.changed}
    platform = "h100" if flags.h100 else jax.devices()[0].platform
    print(json.dumps({"platform": platform, "jax": jax.__version__, "base": base, "share_added": added}, indent=2))


if __name__ == "__main__":
    main()
