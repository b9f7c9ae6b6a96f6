"""Writes a paused run and a pack of every task, with what the installed release makes of them, for tests/fixtures.

Run it once for each stored format, with that release installed: python tests/make_stored_runs.py /data/stored
Copy the folder into tests/fixtures, and never make it again. The runs hold its path, which the tests replace.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import tapewright

NETWORKS = """import keras
from keras import layers


def small(input_shape, num_outputs):
    body = [layers.Conv2D(4, 3, 4, name="conv"), layers.BatchNormalization(momentum=0.8, name="norm"), layers.ReLU()]
    head = [layers.GlobalAveragePooling2D(), layers.Dense(num_outputs, name="head")]
    return keras.Sequential([keras.Input(input_shape), *body, *head])


def detector(input_shape, num_outputs):
    images, values = keras.Input(input_shape), 5 + num_outputs
    features = layers.Conv2D(2, 8, 8, activation="tanh")(images)
    heads = [layers.Conv2D(n * values, 1)(layers.AveragePooling2D(k)(features)) for n, k in ((21, 4), (1, 8), (1, 16))]
    return keras.Model(images, layers.Concatenate(1)([layers.Reshape((-1, values))(head) for head in heads]))
"""
COUNT = 24


def write_data(home):
    """Photographs of a bright square on smooth colours, and a table for each kind of target."""
    rng, rows = np.random.default_rng(0), []
    for n in range(COUNT):
        name = f"photos/{'test' if n >= 20 else 'train'}/{'ab'[n % 2]}/{n}.jpg"
        pixels = np.array(Image.fromarray(rng.integers(0, 140, (4, 4, 3), np.uint8)).resize((80, 56)))
        side, x, y = 24 + n % 7, int(rng.integers(0, 48)), int(rng.integers(0, 24))
        pixels[y : y + side, x : x + side, n % 2] += 110
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(home / name, quality=60)
        rows.append((name, n, side, f"{x},{y},{x + side},{y + side},{'ab'[n % 2]}"))
    boxes = [f"{name},{box}" for name, _, _, box in rows]
    tables = {
        "classes": ["file,label", *(f"{name},{'ab'[n % 2]}" for name, n, _, _ in rows)],
        "tags": ["file,tags", *(f"{name},{'ab'[n % 2]}{'|large' * (side > 27)}" for name, n, side, _ in rows)],
        "numbers": ["file,side,patient_id", *(f"{name},{side}.5,p{n // 2}" for name, n, side, _ in rows)],
        "boxes": ["file,xmin,ymin,xmax,ymax,label", *boxes],
        "boxes_twice": ["file,xmin,ymin,xmax,ymax,label", *boxes, *boxes],
    }
    for name, lines in tables.items():
        (home / f"{name}.csv").write_text("\n".join(lines) + "\n")
    (home / "networks.py").write_text(NETWORKS)


def settings_of_runs(home):
    dense = {"task": "dense_detection", "image_size": 32, "task_option": {"min_stride": 4, "max_stride": 4, "width": 4}}
    return {
        "classification": {"train_data": home / "classes.csv", "augment": "resized_crop", "accum_steps": 2},
        "test_split": {"train_data": home / "photos", "val_fraction": None, "augment": "crop"},
        "multilabel": {"task": "multilabel", "train_data": home / "packs/tags"},
        "regression": {"task": "regression", "train_data": home / "numbers.csv", "label_column": "side"},
        "orientation": {"task": "orientation", "train_data": home / "classes.csv"},
        "calibration": {"task": "calibration", "train_data": home / "boxes.csv"},
        "detection": {
            **{"task": "detection", "train_data": home / "boxes.csv", "model": f"{home}/networks.py:detector"},
            **{"image_size": 128, "batch_size": 2},
        },
        "dense_detection": dense | {"train_data": home / "packs/boxes"},
        "misread": dense | {"train_data": home / "boxes_twice.csv"},
    }


def numbers_of(result):
    return {name: value for name, value in result.items() if isinstance(value, int | float)}


def main(home):
    write_data(home)
    packs = {"classes": {}, "tags": {"task": "multilabel"}, "boxes": {"task": "detection"}}
    packs["numbers"] = {"task": "regression", "label_column": "side", "group_column": "patient_id"}
    for name, settings in packs.items():
        tapewright.pack(train_data=home / f"{name}.csv", output=home / "packs" / name, **settings)
    usual = {"model": f"{home}/networks.py:small", "image_size": 16, "batch_size": 8, "val_fraction": 0.25}
    usual |= {"train_for": 4, "eval_every": 2, "optimizer": "sgd", "learning_rate": 0.01, "keep_checkpoints": 1}
    expected = {}
    for name, settings in settings_of_runs(home).items():
        run, given = home / "runs" / name, {key: value for key, value in (usual | settings).items() if value}
        tapewright.train(model_dir=run, stop_after=2, **given)
        for leftover in ("report.html", "findings.json", "train.log"):  # They are made again, and are large.
            (run / leftover).unlink(missing_ok=True)
        scored = tapewright.evaluate(model_dir=run, trust_code=True)
        ended = tapewright.train(model_dir=shutil.copytree(run, home / "ended"), trust_code=True)
        shutil.rmtree(home / "ended")
        expected[name] = {"scored": numbers_of(vars(scored)), "ended": numbers_of(ended.val)}
    (home / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
