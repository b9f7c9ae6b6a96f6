"""Scores the way from a few labels to a small file: a probe, its student, and that student as int8 TFLite.

    python benchmarks/distil_accuracy.py --flowers=DIR --work=DIR

Only the first 50 images of each class keep their labels. Runs are kept in --work, so the script resumes.
"""

import argparse
import json
import shutil
from pathlib import Path

from harness import tapewright

LABELS_A_CLASS, TEACHER_SIZE = 50, 154


def few_labelled(flowers: Path, work: Path) -> Path:
    """Copies the first images of each class, by name, and returns their folder."""
    for folder in filter(Path.is_dir, (flowers / "train").iterdir()):
        (copies := work / "few" / folder.name).mkdir(parents=True, exist_ok=True)
        for file in sorted(folder.iterdir())[:LABELS_A_CLASS]:
            shutil.copyfile(file, copies / file.name)
    return work / "few"


def train_teacher(flowers: Path, work: Path) -> dict:
    """Trains the probe in `work`/teacher, unless it is there."""
    data = [f"--train_data={few_labelled(flowers, work)}", f"--val_data={flowers / 'val'}"]
    return tapewright("train", "--recipe=probe", f"--image_size={TEACHER_SIZE}", *data, f"--model_dir={work}/teacher")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--flowers", type=Path, required=True, help="holds train/ and val/ class folders")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    found = {"teacher": train_teacher(flags.flowers, flags.work)["val"]["accuracy"]}
    student = [
        "--recipe=distil",
        f"--teacher={flags.work}/teacher",
        f"--train_for={flags.steps}",
        f"--seed={flags.seed}",
    ]
    for name, flag in {"labels_alone": "--teacher_weight=0", "student": f"--unlabelled={flags.flowers}/train"}.items():
        run = flags.work / f"{name}-{flags.steps}-{flags.seed}"
        found[name] = tapewright("train", *student, flag, f"--model_dir={run}")["val"]["accuracy"]

    from export_accuracy import measure

    files = measure(str(run), str(flags.flowers / "val"), ["float32", "int8"], trust_code=False)
    print(json.dumps(found | {"tflite": files}, indent=2))


if __name__ == "__main__":
    main()
