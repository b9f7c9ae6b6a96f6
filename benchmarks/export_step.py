"""Writes the engine's part and update programs in the form that a GPU runs, from a machine that needs none.

    python benchmarks/export_step.py --hlo=DIR

That form is XLA, the GPU's faster layers and flat buffers. Nothing is compiled or run, so any part size is quick.
`part_cost.py DIR` counts what the part costs. Prints one JSON object.
"""

import argparse
import json
import os
from collections.abc import Sequence
from pathlib import Path


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--hlo", type=Path, required=True, help="the folder to write to")
    parser.add_argument("--model", default="resnet50", choices=["resnet18", "resnet50"])
    parser.add_argument("--image_size", type=int, default=224)
    parser.add_argument("--part_size", type=int, default=256)
    parser.add_argument("--norm_size", type=int, help="examples in a group of batch norm; default: the whole part")
    parser.add_argument("--precision", default="mixed_bfloat16", choices=["float32", "mixed_float16", "mixed_bfloat16"])
    parser.add_argument("--layers", default="gpu", choices=["gpu", "stock"], help="stock leaves out our faster layers")
    parser.add_argument(
        "--augment", default="none", choices=["none", "resized_crop", "randaugment"], help="on the device"
    )
    flags = parser.parse_args(argv)

    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import engine_side

    from tapewright.engine.step.hlo import dump_stablehlo

    model = engine_side.make_model(flags.model, flags.image_size, flags.precision, flags.layers)
    options = {"augment": flags.augment, "norm_size": flags.norm_size or flags.part_size}
    step = engine_side.make_step(model, flags.part_size, xla=True, flat=True, **options)
    files = dump_stablehlo(step, flags.hlo)
    print(json.dumps({**vars(flags), "files": files}, indent=2, default=str))


if __name__ == "__main__":
    main()
