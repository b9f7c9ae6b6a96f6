"""`tapewright.load`. Its masks are tested with segmentation, and the forms of images in data/images/test_given.py."""

import io
import logging
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from runs import TINY_MODEL, saved
from tensorflow.python.eager import context
from trained_runs import blotches, predict, trained_run

import tapewright
from tapewright import UsageError
from tapewright.engine.devices.determinism import is_deterministic, set_determinism
from tapewright.engine.loop.checkpoints import CheckpointFolder
from tapewright.tasks import Classification

pytestmark = pytest.mark.xdist_group("trained_runs")

SIZES = [(200, 310), (40, 33), (17, 64)]
OTHER_TASKS = ("dense_detection", "calibration", "orientation", "multilabel", "regression")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return lambda name="classification": trained_run(name, tmp_path_factory.getbasetemp())


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    files = blotches(tmp_path_factory.mktemp("given"), SIZES)
    Image.open(files[0]).resize((1100, 800)).save(large := files[0].with_name("large.jpg"))
    return [*files, large]


@pytest.fixture(scope="module")
def model(run):
    return tapewright.load(run(), trust_code=True)


def nameless(lines):
    return [line | {"file": None} for line in lines]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("classification", {"scores": "all", "embeddings": True, "tta": "flip", "checkpoint": "latest"}),
        pytest.param("detection", {"score_threshold": 0, "devices": "cpu:2"}, marks=pytest.mark.slow),
        ("own", {"batch_size": 3}),
        *(pytest.param(name, {}, marks=pytest.mark.slow) for name in OTHER_TASKS),
    ],
)
def test_every_form_gives_the_commands_lines_though_the_run_is_gone(run, paths, tmp_path, name, settings):
    written = list(predict(run(name), paths[0].parent, **{"batch_size": 1, **settings}).predictions)
    loaded = tapewright.load(shutil.copytree(run(name), tmp_path / "run"), trust_code=True, **settings)
    shutil.rmtree(tmp_path / "run")
    assert loaded.predict(paths) == written
    assert loaded.predict(str(paths[1])) == written[1]
    assert loaded.predict(path.read_bytes() for path in paths) == nameless(written)
    forms = [np.asarray(Image.open(paths[0])), Image.open(paths[1]), io.BytesIO(paths[2].read_bytes())]
    assert loaded.predict(forms) == nameless(written[:3])


@pytest.mark.slow
def test_a_large_jpeg_is_decoded_as_evaluation_decodes_it(run, model, tmp_path):
    (tmp_path / "red").mkdir()
    noise = np.random.default_rng(0).integers(0, 256, (800, 900, 3), np.uint8)
    Image.fromarray(noise).save(path := tmp_path / "red/noise.jpg")
    loss = tapewright.evaluate(model_dir=run(), val_data=tmp_path, trust_code=True, batch_size=1).loss
    scaled, whole = (
        next(-np.log(entry["score"]) for entry in line["top"] if entry["label"] == "red")
        for line in model.predict([path, Image.open(path)])
    )
    assert abs(scaled - loss) < 1e-5 < abs(whole - loss)


def test_threads_share_two_models_and_nothing_is_traced_again(run, model, paths, monkeypatch):
    models, images = [model, tapewright.load(run("own"), trust_code=True)], [*map(Image.open, paths[:3]), paths[3]]
    monkeypatch.setattr(tf.__internal__.FuncGraph, "__init__", lambda *_, **__: pytest.fail("traced again"))
    jobs = [(models[number % 2], images[number % 3 :]) for number in range(60)]
    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(lambda job: job[0].predict(job[1]), jobs))
    assert together == [one.predict(some) for one, some in jobs]
    batch = np.stack([np.asarray(images[1].convert("L"))[..., None]] * 2)
    assert model.predict(batch) == [model.predict(images[1].convert("L"))] * 2
    assert model.predict([]) == []


def test_a_bad_image_is_named_or_keeps_its_place(run, model, paths):
    bad = {
        "Image 1 of the list: .*pixel_range=.0,255": np.float32([[0, 255]]),
        "Image 1 of the list: .*damaged": paths[3].read_bytes()[:900],
        "Image 1 of the list: .*not this NoneType": None,
        "gone.jpg: no such file": "gone.jpg",
        "not URLs": "file:///rose.jpg",
    }
    for message, image in bad.items():
        with pytest.raises(UsageError, match=message):
            model.predict([paths[1], image])
    lenient = tapewright.load(run(), trust_code=True, on_bad_example="skip", pixel_range=(0, 255))
    floats = np.float32(Image.open(paths[1]))
    lines = lenient.predict([*list(bad.values())[1:], floats])
    assert lines == [None] * 4 + nameless([model.predict(paths[1])])


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("own", {"trust_code": False}, "names Python code to run"),
        ("own", {"scores": "all"}, "one probability a class"),
        ("own", {"output": "a.csv"}, "`load` has no output"),
    ],
)
def test_mistakes_are_refused_at_the_load(run, name, settings, message):
    with pytest.raises(UsageError, match=message):
        tapewright.load(run(name), **{"trust_code": True, **settings})


def test_weights_that_hold_nan_are_refused(run, tmp_path):
    folder = shutil.copytree(run(), tmp_path / "run")
    first, *others = (last := saved(folder)).groups["model"]
    spoilt = [tf.Variable(weight) for weight in (first * np.nan, *others)]
    CheckpointFolder(folder / "checkpoints/best").save(last.step + 1, {"model": spoilt}, last.note)
    with pytest.raises(UsageError, match="hold NaN"):
        tapewright.load(folder, trust_code=True)


def test_a_preprocess_that_disagrees_with_evaluation_is_refused(run, monkeypatch):
    monkeypatch.setattr(Classification, "preprocess", lambda task, images: images[:, :10, :14], raising=False)
    with pytest.raises(UsageError, match="`transform` and `preprocess` disagree"):
        tapewright.load(run(), trust_code=True)


def test_the_process_is_left_as_it_was(run, paths, capfd):
    def state():
        log = logging.getLogger("tapewright")
        generators = random.getstate(), str(np.random.get_state()), context.global_seed()
        return *generators, is_deterministic(), log.level, log.propagate, list(log.handlers)

    folder, names = run(), {keras.layers.Dense(1).name for _ in range(5)}
    set_determinism(True)
    tf.random.set_seed(5)
    try:
        before, _ = state(), capfd.readouterr()
        tapewright.load(folder, trust_code=True).predict(paths)
        assert state() == before
    finally:
        set_determinism(False)
    assert keras.layers.Dense(1).name not in names
    assert capfd.readouterr() == ("", "")


@pytest.mark.slow
def test_a_training_beside_it_gives_the_same_weights(run, model, paths, tmp_path):
    settings = {"model": TINY_MODEL, "train_data": "synthetic", "image_size": 8, "train_for": 20, "deterministic": True}
    tapewright.train(model_dir=tmp_path / "alone", **settings)
    expected = model.predict(paths)

    def serve():
        while not ended:
            assert tapewright.load(run(), trust_code=True).predict(paths) == model.predict(paths) == expected

    with ThreadPoolExecutor(1) as pool:
        ended = False
        serving = pool.submit(serve)
        try:
            tapewright.train(model_dir=tmp_path / "beside", **settings)
        finally:
            ended = True
        serving.result()
    np.testing.assert_equal(*(saved(tmp_path / name).groups["model"] for name in ("alone", "beside")))
