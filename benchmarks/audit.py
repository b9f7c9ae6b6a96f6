"""What `check --audit` finds of wrong labels and near copies that were planted, and how many others it names.

    python benchmarks/audit.py --flowers=flower_photos/val [--bccd=BCCD/JPEGImages] [--fashion=fashion-mnist]

Each data set gets 8 copies of each kind. Then, for each seed, 12 of the flowers are moved to another class. Features
are cached, so only the first audit of some data runs the model. Prints one JSON object.
"""

import argparse
import json
import shutil
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from audit_data import plant_copies, write_fashion

import tapewright

COPIES_OF_A_KIND, WRONG, READ, FASHION_IMAGES = 8, 12, 24, 1500


def audited(folder: Path, **settings: Any) -> Any:
    return tapewright.check(train_data=folder, val_fraction=0, audit=True, **settings)


def copies(folder: Path) -> dict[str, Any]:
    planted, start = plant_copies(folder, COPIES_OF_A_KIND), time.perf_counter()
    result = audited(folder)
    group_of = {file: set(group) for group in result.near_copies for file in group}
    found = [edit for copy, (original, edit) in planted.items() if original in group_of.get(copy, ())]
    originals = [set(group) - planted.keys() for group in result.near_copies]
    for copy in planted:
        Path(copy).unlink()
    return {
        "images": result.train["examples"],
        "found": f"{len(found)} of {len(planted)}",
        "found_by_edit": Counter(found),
        "other_groups": [sorted(Path(file).name for file in group) for group in originals if len(group) > 1],
        "suspect_labels": len(result.suspect_labels),
        "seconds": time.perf_counter() - start,
    }


def wrong_labels(folder: Path, seed: int) -> int:
    """Returns how many of the images that it moves to another class are among the first suspects."""
    rng, files, moved = np.random.default_rng(seed), sorted(folder.glob("*/*")), {}
    for file in (files[place] for place in rng.choice(len(files), WRONG, replace=False)):
        others = sorted({other.parent for other in files} - {file.parent})
        moved[file.rename(others[rng.integers(len(others))] / file.name)] = file
    first = [Path(suspect["file"]) for suspect in audited(folder).suspect_labels[:READ]]
    for new, old in moved.items():
        new.rename(old)
    return len(moved.keys() & first)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--flowers", type=Path, required=True, help="a folder for each class")
    parser.add_argument("--bccd", type=Path, help="a folder of images")
    parser.add_argument("--fashion", type=Path, help="the folder of Fashion-MNIST's idx files")
    parser.add_argument("--seeds", type=int, default=5)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        flowers, bccd, fashion = (Path(scratch, name).resolve() for name in ("flowers", "bccd", "fashion"))
        result = {"flowers": copies(shutil.copytree(flags.flowers, flowers))}
        result["flowers"][f"wrong_among_first_{READ}"] = [wrong_labels(flowers, seed) for seed in range(flags.seeds)]
        if flags.bccd:
            result["bccd"] = copies(shutil.copytree(flags.bccd, bccd))
        if flags.fashion:
            write_fashion(flags.fashion, fashion, FASHION_IMAGES)
            result["fashion"] = copies(fashion)
    print(json.dumps(result))


if __name__ == "__main__":
    main()
