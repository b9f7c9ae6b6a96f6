"""Trains each recipe on real data, within a fixed budget, and prints the last evaluation beside its target.

--flowers holds train/ and val/ class folders, --wider is in WIDER FACE's layout, and --fashion holds Fashion-MNIST's
IDX files. An experiment whose data is not given is left out. Runs are kept in --work, so the script resumes.
"""

import argparse
import gzip
import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness import tapewright
from PIL import Image


class Experiment(NamedTuple):
    data: Callable[[argparse.Namespace], list[str]]
    needs: str
    flags: str
    metric: str
    target: float | None


def flowers(paths: argparse.Namespace) -> list[str]:
    return [f"--train_data={paths.flowers / 'train'}", f"--val_data={paths.flowers / 'val'}"]


def fashion(paths: argparse.Namespace) -> list[str]:
    files = (paths.fashion / f"{part}-images-idx3-ubyte.gz" for part in ("train", "t10k"))
    return [f"--train_data={next(files)}", f"--val_data={next(files)}"]


def wider_boxes(paths: argparse.Namespace) -> list[str]:
    lists = paths.wider / "wider_face_split"
    return [f"--{split}_data={lists / f'wider_face_{split}_bbx_gt.txt'}" for split in ("train", "val")]


def wider_photographs(paths: argparse.Namespace) -> list[str]:
    return [f"--{split}_data={paths.wider / f'WIDER_{split}' / 'images'}" for split in ("train", "val")]


def fashion_arrays(paths: argparse.Namespace, part: str) -> tuple[np.ndarray, np.ndarray]:
    images, labels = (
        np.frombuffer(gzip.decompress((paths.fashion / f"{part}-{name}-ubyte.gz").read_bytes()), np.uint8)
        for name in ("images-idx3", "labels-idx1")
    )
    return images[16:].reshape(-1, 28, 28), labels[8:]


def fashion_mosaics(paths: argparse.Namespace) -> list[str]:
    """One to four images on a black 2 × 2 grid, as PNG files, with the kinds present and the mean brightness."""
    kinds, flags, rng = {0: "top", 1: "trouser", 5: "sandal", 8: "bag"}, [], np.random.default_rng(0)
    folder = paths.work / "mosaics"
    folder.mkdir(exist_ok=True)
    for split, part, count in (("train", "train", 6000), ("val", "t10k", 1000)):
        images, labels = fashion_arrays(paths, part)
        pool, rows = np.flatnonzero(np.isin(labels, list(kinds))), ["file,tags,brightness"]
        for index in range(count):
            chosen, tiles = rng.choice(pool, rng.integers(1, 5)), np.zeros((4, 28, 28), np.uint8)
            tiles[rng.permutation(4)[: len(chosen)]] = images[chosen]
            Image.fromarray(np.block([[*tiles[:2]], [*tiles[2:]]])).save(folder / f"{split}_{index}.png")
            tags = "|".join(kinds[label] for label in np.unique(labels[chosen]))
            rows.append(f"{split}_{index}.png,{tags},{tiles.mean():.4f}")
        (folder / f"{split}.csv").write_text("\n".join(rows) + "\n")
        flags.append(f"--{split}_data={folder / split}.csv")
    return flags


def rotated_fashion(paths: argparse.Namespace) -> list[str]:
    """Raw records in the layout of the original's, turned by Pillow rather than by our own routine."""
    import tensorflow as tf

    flags, rng = [], np.random.default_rng(0)
    for split, part, count in (("train", "train", 20_000), ("val", "t10k", 2000)):
        images = fashion_arrays(paths, part)[0][:count]
        file = paths.work / f"output_{split}_part0.tfrecords"
        with tf.io.TFRecordWriter(str(file)) as writer:
            for image, angle in zip(images, rng.integers(0, 360, count).tolist(), strict=True):
                turned = Image.fromarray(image).convert("RGB").rotate(angle, Image.Resampling.BILINEAR)
                example = tf.train.Example()
                example.features.feature["image"].bytes_list.value.append(turned.tobytes())
                example.features.feature["label"].int64_list.value.append(angle)
                writer.write(example.SerializeToString(deterministic=True))
        flags.append(f"--{split}_data={file}")
    return flags


ADAM = "--optimizer=adam --learning_rate=1e-3 --lr_schedule=polynomial"
TUNED_PATH = "--batch_size=128 --devices=cpu:2 --accum_steps=2 --precision=mixed_float16 --xla=on"
SHORT_FINETUNE = "--recipe=finetune --image_size=96 --train_for=2ep --eval_every=0"
SHORT_FACEBOXES = (
    "--recipe=faceboxes --image_size=256 --train_for=2500 --optimizer=adam --learning_rate=1e-3 --lr_schedule=cosine "
    "--eval_every=0 --cache=memory --noantialias"
)
EXPERIMENTS = {
    "fashion_mnist": Experiment(fashion, "fashion", "--model=small_cnn --train_for=3ep", "accuracy", 0.92),
    "mosaic_tags": Experiment(
        fashion_mosaics, "fashion", "--task=multilabel --model=small_cnn --train_for=6ep", "micro_f1", 0.97
    ),
    "mosaic_brightness": Experiment(
        fashion_mosaics, "fashion", "--task=regression --model=small_cnn --train_for=6ep", "r2", 0.97
    ),
    "flowers_defaults": Experiment(flowers, "flowers", "", "accuracy", None),
    "flowers_tuned_path": Experiment(flowers, "flowers", f"{TUNED_PATH} --train_for=3ep", "accuracy", None),
    "finegrained": Experiment(
        flowers,
        "flowers",
        f"--recipe=finegrained --model=resnet18 --image_size=128 --batch_size=32 --train_for=3ep {ADAM}",
        "accuracy",
        0.89,
    ),
    "finetune": Experiment(flowers, "flowers", "--recipe=finetune", "accuracy", 0.93),
    **{
        f"finetune_{batch}_{name}": Experiment(
            flowers, "flowers", f"--recipe=finetune --batch_size={batch} {flags}", "accuracy", None
        )
        for batch in (32, 256)
        for name, flags in (("one_device", "--devices=cpu"), ("four_devices", "--devices=cpu:4 --accum_steps=2"))
    },
    **{
        f"{name}_seed_{seed}": Experiment(
            flowers, "flowers", f"{SHORT_FINETUNE} --seed={seed} {flags}", "accuracy", None
        )
        for seed in range(3)
        for name, flags in (("no_canvas", ""), ("canvas", "--canvas=110 --augment_on=device"))
    },
    "probe": Experiment(flowers, "flowers", "--recipe=probe", "accuracy", 0.955),
    "probe_154": Experiment(flowers, "flowers", "--recipe=probe --image_size=154", "accuracy", 0.955),
    "vgg_bn": Experiment(
        flowers, "flowers", "--recipe=vgg_bn --classes=daisy,tulips --image_size=64 --train_for=4ep", "accuracy", None
    ),
    # So short a run is far from overfitting: it needs no penalty, and gains from a rate that stays high for longer.
    "faceboxes_short_run": Experiment(
        wider_boxes,
        "wider",
        f"--recipe=faceboxes --image_size=256 --train_for=2500 {ADAM} --l2=0 --lr_power=0.5",
        "ap50",
        0.42,
    ),
    **{
        f"faceboxes_{name}_seed_{seed}": Experiment(
            wider_boxes, "wider", f"{SHORT_FACEBOXES} --l2={l2} --seed={seed}", "ap50", 0.42
        )
        for seed in range(3)
        for name, l2 in (("penalty", 5e-4), ("no_penalty", 0))
    },
    "calibration48": Experiment(wider_boxes, "wider", "--recipe=calibration48 --train_for=1500", "iou_after", 0.77),
    "orientation_records": Experiment(
        rotated_fashion,
        "fashion",
        f"--recipe=orientation --model=small_cnn --batch_size=64 --train_for=1500 {ADAM}",
        "angle_error",
        20,
    ),
    "orientation_photographs": Experiment(
        wider_photographs,
        "wider",
        "--recipe=orientation --model=resnet18 --init_from=imagenet --image_size=96 --batch_size=32 "
        f"--train_for=300 {ADAM}",
        "angle_error",
        None,
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("flowers", "wider", "fashion"):
        parser.add_argument(f"--{name}", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=EXPERIMENTS, default=list(EXPERIMENTS))
    paths = parser.parse_args()
    paths.work.mkdir(parents=True, exist_ok=True)
    results = {}
    for name in paths.only:
        experiment = EXPERIMENTS[name]
        if getattr(paths, experiment.needs):
            flags = [*experiment.data(paths), *experiment.flags.split(), f"--model_dir={paths.work / name}"]
            run = tapewright("train", *flags)
            results[name] = {
                "metric": experiment.metric,
                "target": experiment.target,
                "step": run["step"],
                **run["val"],
            }
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
