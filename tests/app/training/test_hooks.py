"""What a script can hand to `train`: observers, a model function and an augmentation."""

import functools
import json
import random
import runpy
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import tiny_model
from PIL import Image
from runs import TINY_MODEL, class_folders, curves, difference, saved, train

import tapewright
from tapewright import Config, UsageError, api
from tapewright.assembly.inputs.augmentation import try_own_augmentation
from tapewright.assembly.inputs.streams import training_stream
from tapewright.assembly.job import prepare_job
from tapewright.data.transforms.custom import Augmented
from tapewright.engine import Observer
from tapewright.errors import explained
from tapewright.models.user.importer import using
from tapewright.run.folder import RunFolder

AUGMENTATIONS = """
import tensorflow as tf

def stamp(image, seed):
    if tf.random.stateless_uniform([], seed) < 2:
        image = tf.concat([tf.cast(tf.random.stateless_uniform([1, 12, 3], seed, 0, 256), tf.uint8), image[1:]], 0)
    return image

def blacken(image, seed):
    return image * 0
"""
SCRIPT = "import tapewright\ndef net(shape, n): ...\n{}name = tapewright.Config(model=net).model"


@pytest.fixture
def photos(tmp_path):
    return class_folders(tmp_path / "photos")


@pytest.fixture
def code(tmp_path):
    (tmp_path / "augment.py").write_text(AUGMENTATIONS)
    return tmp_path / "augment.py"


def test_the_example_logger_hears_every_row(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["own_logger.py", str(tmp_path)])
    runpy.run_path(str(Path(__file__).parents[3] / "examples" / "own_logger.py"), run_name="__main__")
    heard = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    logged = curves(tmp_path)
    assert [row["step"] for row in logged] == [line["step"] for line in heard] == [10, 20, 20]
    assert all(line["metrics"][f"{row['split']}/loss"] == row["loss"] for line, row in zip(heard, logged, strict=True))


@pytest.mark.slow
def test_functions_without_a_file_resume_exactly_after_an_observers_error(tmp_path, photos, code):
    class Failing(Observer):
        def on_evaluation(self, step, evaluation, is_best):
            raise ConnectionRefusedError(111, "The tracker is down")

    functions = {
        "model": lambda shape, n: tiny_model.build(shape, n),
        "augment": lambda image, seed: tf.image.stateless_random_brightness(image, 0.3, seed),
    }
    settings = {"train_data": photos, "train_for": 4, "eval_every": 2, "steps_per_loop": 1, **functions}
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    result = train(whole, **settings)
    with pytest.raises(ConnectionError):
        train(broken, observers=[Failing()], **settings)
    assert saved(broken).step == 3
    with pytest.raises(UsageError, match="pass it again as augment=FUNCTION"):
        tapewright.train(model_dir=broken, model=functions["model"])
    train(broken, **settings | {"model": TINY_MODEL, "cache": "none"})
    assert difference(whole, broken) == 0 and RunFolder(whole).require().resolved["model"] == "<model>:lambda"

    assert tapewright.evaluate(model_dir=whole, checkpoint="latest").loss == pytest.approx(result.val["loss"])
    api._functions_of_runs.clear()  # As in a new process.
    with pytest.raises(UsageError, match=r"pass --model=FILE\.py:FUNCTION"):
        tapewright.evaluate(model_dir=whole)
    with pytest.raises(UsageError, match="only says where the function"):
        tapewright.evaluate(model_dir=whole, model="resnet18")
    assert tapewright.predict(model_dir=whole, input=photos / "red" / "00.jpg", model=TINY_MODEL).images == 1


@pytest.mark.parametrize(("observers", "message"), [([Observer], r"Give Observer\(\)"), ([print], "subclass that")])
def test_what_is_no_observer_is_refused(tmp_path, observers, message):
    with pytest.raises(UsageError, match=message):
        train(tmp_path, observers=observers)


def test_a_function_is_stored_by_the_name_that_imports_it(tmp_path):
    assert Config(model=tiny_model.build).model == TINY_MODEL
    assert Config(model=prepare_job).model == "tapewright.assembly.job:prepare_job"
    assert Config(model=functools.partial(tiny_model.build)).model == "<model>:build"
    script = tmp_path / "script.py"
    for guard, expected in (("", "<model>:net"), ("if __name__ == '__main__': ", f"{script}:net")):
        script.write_text(SCRIPT.format(guard))
        assert runpy.run_path(str(script), run_name="__main__")["name"] == expected
    assert Config(model=keras.Sequential).model.endswith(":Sequential")  # A class is called as a function is.
    with pytest.raises(UsageError, match="not a Keras model"):
        Config(model=keras.Sequential())


def test_an_augmentation_follows_the_resize_and_is_a_function_of_seed_and_place(photos, code):
    def images(seed=0, part=8, **settings):
        job = prepare_job(
            Config(train_data=photos, val_fraction=0, image_size=12, seed=seed, augment_on="host", **settings)
        )
        places = tf.data.Dataset.range(32).batch(part, drop_remainder=True)
        return np.concatenate([batch["image"] for batch in training_stream(job.task, job.data.train, 32).parts(places)])

    plain, stamped = images(cache="memory"), images(augment=f"{code}:stamp", cache="memory")
    np.testing.assert_array_equal(stamped[:, 1:], plain[:, 1:])
    np.testing.assert_array_equal(stamped, images(augment=f"{code}:stamp", cache="none", part=2))
    stamps = np.concatenate([stamped, images(1, augment=f"{code}:stamp", cache="memory")])[:, 0]
    assert len(np.unique(stamps, axis=0)) == 64


def test_check_shows_the_augmentation_and_only_a_trusted_one(tmp_path, photos, code):
    settings = {"train_data": str(photos), "image_size": 12, "augment": f"{code}:blacken"}
    sheet = np.asarray(Image.open(tapewright.check(**settings, output=tmp_path / "sheet").samples).convert("RGB"), int)
    assert (sheet == 0).all(-1).mean() > 0.3 and np.ptp(sheet, axis=-1).max() < 60  # The photos are red or blue.
    (tmp_path / "theirs.json").write_text(json.dumps(settings))
    with pytest.raises(UsageError, match=r"augment: .*blacken.*--trust_code"):
        tapewright.check(config=tmp_path / "theirs.json")


@pytest.mark.slow
def test_without_a_cache_an_augmentations_failure_is_its_own_and_a_bad_image_is_still_replaced(photos):
    def images(function, cache):
        settings = {"image_size": 4, "val_fraction": 0, "on_bad_example": "skip", "augment_on": "host", "cache": cache}
        job = prepare_job(Config(train_data=photos, **settings))
        transform = job.task.transform(job.data.train, True)
        job.task.transform = lambda source, training: Augmented.after(transform, function)
        stream = training_stream(job.task, job.data.train, 24)
        with explained():
            (batch,) = stream.parts(tf.data.Dataset.range(24).batch(24, drop_remainder=True))
        assert len(stream.bad) == 1
        return batch["image"]

    def brighten(image, seed):
        return tf.image.stateless_random_brightness(image, 0.3, seed)

    (photos / "red" / "03.jpg").write_bytes(b"no image")
    np.testing.assert_array_equal(images(brighten, "none"), images(brighten, "memory"))
    with pytest.raises(UsageError, match=r"--augment failed.*expected shape \[4,4,3\]"):
        images(lambda image, seed: image[seed[0] % 2 :], "none")


def _noisy(image):
    return image + np.random.default_rng().integers(0, 99, image.shape, np.uint8)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda image, seed: image[1:], r"into one of \(3, 4, 3\)"),
        (lambda image, seed: tf.image.resize(image, (4, 4)), "returns float32"),
        (lambda image, seed: (image, seed), "returns tuple"),
        (lambda image: image, r"gets tensors.*TypeError"),
        (lambda image, seed: image.numpy(), r"It is traced.*test_hooks\.py"),
        (lambda image, seed: tf.image.random_flip_left_right(image), r"random state \(RandomUniform\)"),
        (lambda image, seed: image[::-1] if random.random() < 1 else image, "Python's or NumPy's generator"),
        (lambda image, seed: image + np.random.randint(1, 3) * 0, "Python's or NumPy's generator"),
        (lambda image, seed: tf.numpy_function(_noisy, [image], tf.uint8), "two results for one image and seed"),
    ],
)
def test_a_faulty_augmentation_is_explained(function, message):
    config = Config(augment=function, image_size=4)
    with pytest.raises(UsageError, match=f"(?s){message}"), explained(), using([config.augment]):
        try_own_augmentation(config)
