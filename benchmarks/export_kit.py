"""Writes a kit: one folder with all that `replay.py` needs on a GPU's machine, from a machine that needs no GPU.

    python benchmarks/export_kit.py --kit=KIT

It holds the engine's programs, small inputs with TensorFlow's results for them, and the scripts that run them. The
timed programs come without weights. Prints one JSON object.
"""

import argparse
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

LARGEST_MIB = 30
CHECKS = ["cnn_float32", "cnn_bfloat16", "vit_float32", "vit_bfloat16", "vit_cudnn"]
SCRIPTS = "replay replay_numbers replay_results replay_side replay_stages time_limit torch_side turns"


def write(kit: Path, flags: argparse.Namespace) -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    import engine_side
    import tensorflow as tf
    from export_checks import write_checks

    from tapewright.engine.step.hlo import dump_stablehlo

    checks = write_checks(kit, [name for name in CHECKS if name in flags.checks])
    model = engine_side.make_model(flags.model, flags.image_size, flags.precision, "gpu")
    timed = {"groups": {}, "one_group": {"norm_size": flags.part_size}}
    timed |= {augment: {"augment": augment} for augment in ("resized_crop", "randaugment")}
    for name, changes in timed.items():
        options = {"xla": True, "flat": True, "norm_size": flags.norm_size} | changes
        dump_stablehlo(engine_side.make_step(model, flags.part_size, **options), kit / name)

    about = {name: getattr(flags, name) for name in ("model", "image_size", "part_size", "norm_size", "precision")}
    programs = b"".join(path.read_bytes() for path in sorted(kit.rglob("*.mlir")))
    about |= {"tensorflow": tf.__version__, "programs_sha256": hashlib.sha256(programs).hexdigest()}
    (kit / "kit.json").write_text(json.dumps(about | {"checks": checks}), encoding="utf-8")
    for script in SCRIPTS.split():
        shutil.copy(Path(__file__).with_name(f"{script}.py"), kit)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kit", type=Path, required=True, help="the folder to make")
    parser.add_argument("--model", default="resnet50", choices=["small_cnn", "resnet18", "resnet50"], help="to time")
    for name, default in {"image_size": 224, "part_size": 256, "norm_size": 32}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--precision", default="mixed_bfloat16", choices=["float32", "mixed_bfloat16"])
    parser.add_argument("--checks", nargs="+", default=CHECKS, choices=CHECKS, help="of numbers; default: all")
    flags = parser.parse_args(argv)
    if flags.kit.exists():
        parser.error(f"{flags.kit} exists. Remove it, or name a new folder.")
    if not 0 < flags.norm_size < flags.part_size or flags.part_size % flags.norm_size:
        parser.error("--part_size must be two or more whole groups of --norm_size.")

    flags.kit.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=flags.kit.parent) as scratch:  # A kit appears whole, or not at all.
        (draft := Path(scratch) / "kit").mkdir()
        write(draft, flags)
        mib = sum(path.stat().st_size for path in draft.rglob("*") if path.is_file()) / 2**20
        if mib > LARGEST_MIB:
            raise SystemExit(f"The kit would take {mib:.1f} MiB, and may take {LARGEST_MIB}. Give fewer --checks.")
        draft.rename(flags.kit)
    print(json.dumps({**vars(flags), "mib": mib}, indent=2, default=str))


if __name__ == "__main__":
    main()
