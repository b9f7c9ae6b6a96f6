"""A tiny trained run for each task, made once a process, and images to try them on."""

import functools

import numpy as np
from coco_scenes import write_scenes
from PIL import Image
from runs import TINY_MODEL, class_folders

import tapewright

FORMULA = "=1+1"
DETECT = {"recipe": "detect", "model": TINY_MODEL, "init_from": None, "image_size": 32}
DETECT["task_option"] = {"min_stride": 4, "max_stride": 8, "width": 16, "max_boxes": 7, "score_threshold": 0}
OWN_CODE = """
import keras
import tensorflow as tf
from keras import layers
from tapewright.engine import Terms
from tapewright.tasks import Task


def detector(input_shape, num_outputs):
    images, values = keras.Input(input_shape), 5 + num_outputs
    features = layers.Conv2D(8, 8, 8, activation="tanh")(images)
    heads = [layers.Conv2D(anchors * values, k, k)(features) for anchors, k in ((21, 4), (1, 8), (1, 16))]
    return keras.Model(images, layers.Concatenate(1)([layers.Reshape((-1, values))(head) for head in heads]))


class OneAgainstAll(Task):
    def score(self, outputs, targets):
        wanted = tf.one_hot(targets["label"], self.num_outputs)
        return Terms(tf.reduce_sum(tf.nn.sigmoid_cross_entropy_with_logits(wanted, outputs), -1))
"""


@functools.cache
def trained_run(name, base):
    """`base` is `tmp_path_factory.getbasetemp()`."""
    home = base / f"trained_{name}"
    home.mkdir()
    code = home / "own.py"
    code.write_text(OWN_CODE)
    settings = {"model": TINY_MODEL, "image_size": "10x14", "batch_size": 8, "train_for": 2} | {
        "classification": {"eval_crop": 0.8, "normalize": "caffe", "ema_decay": 0.5, "learning_rate": 0.01},
        "detection": {
            "model": f"{code}:detector",
            "image_size": 128,
            "augment": "none",
            "shrink_to": 160,
            "batch_size": 2,
            "task_option": {"max_boxes": 7},
        },
        "dense_detection": DETECT | {"train_for": 80, "learning_rate": 0.01, "warmup": 10, "log_every": 80},
        "calibration": {"normalize": "per_image", "task_option": {"threshold": 0.04}},
        "orientation": {"image_size": 12},
        "multilabel": {"learning_rate": 0.01, "interpolation": "bicubic"},
        "regression": {"learning_rate": 0.01, "resize": "pad"},
        "own": {"task": f"{code}:OneAgainstAll"},
    }[name]
    if name in ("classification", "own"):
        settings["train_data"] = class_folders(home / "train", (("blue", 6), (FORMULA, 6), ("red", 6)))
        settings["val_data"] = home / "val"
        for label in ("blue", FORMULA, "red"):
            blotches(
                home / "val" / label, [(20 + 3 * i, 45 - 2 * i) for i in range(7)], seed=len(label) + ord(label[0])
            )
    if name == "dense_detection":
        settings["train_data"] = write_scenes(home / "data", "train", 60)
        settings["val_data"] = write_scenes(home / "data", "val", 21)
    tapewright.train(model_dir=home / "run", **{"task": name, "train_data": "synthetic", **settings})
    return home / "run"


def blotches(folder, sizes, seed=0):
    """PNG files without flat areas, in which a detector's scores would tie."""
    folder.mkdir(parents=True, exist_ok=True)
    rng, paths = np.random.default_rng(seed), [folder / f"{index:03}.png" for index in range(len(sizes))]
    for path, (height, width) in zip(paths, sizes, strict=True):
        coarse = Image.fromarray(rng.integers(0, 200, (3, 3, 3), np.uint8)).resize((width, height))
        Image.fromarray(np.asarray(coarse) + rng.integers(0, 56, (height, width, 3), np.uint8)).save(path)
    return paths


def predict(run, pictures, **settings):
    return tapewright.predict(model_dir=run, input=pictures, trust_code=True, **settings)
