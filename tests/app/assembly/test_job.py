"""The shared start-up, and the models that it builds."""

from pathlib import Path

import numpy as np
import pytest
import runs
from PIL import Image
from workplace import SETTINGS, own_model, snapshot

import tapewright
from tapewright import Config, UsageError
from tapewright.assembly.datasets.earlier import Earlier
from tapewright.assembly.job import open_job, prepare_job
from tapewright.assembly.network.model import build_network
from tapewright.engine import SetupError
from tapewright.models.errors import ModelError
from tapewright.run.folder import RunFolder

pytestmark = pytest.mark.usefixtures("no_report", "no_near_copies")
OWN_CODE = """
import keras
from keras import layers
from tapewright.tasks import Classification

class OwnHead(Classification):
    def build_model(self, spec):
        backbone = spec.features(self.model_input_shape)
        pooled = layers.GlobalMaxPooling2D()(backbone.output[2])
        return keras.Model(backbone.input, layers.Dense(self.num_outputs, name="own_head")(pooled))

class TakesAnySize(Classification):
    def check_outputs(self, model):
        self.checked = model.output_shape

def halving(input_shape, num_outputs):
    body = [layers.Conv2D(5, 2, 2), layers.Flatten(), layers.Dense(7)]
    return keras.Sequential([keras.Input(input_shape), *body])

def twins(input_shape, num_outputs):
    body = [layers.Conv2D(3, 1, name=name) for name in open("order.txt").read()]
    return keras.Sequential([keras.Input(input_shape), *body, layers.Flatten(), layers.Dense(num_outputs)])
"""


@pytest.fixture
def code(home):
    Path("own.py").write_text(OWN_CODE)
    return SETTINGS | {"train_data": "photos", "model_dir": "other"}


def test_a_job_comes_back_with_every_setting_worked_out(home):
    seen = []
    config = Config(train_data="photos", model="net.py:build", val_fraction=0.25, batch_size=8, accum_steps=2)
    config = config.with_values(norm_size=2)
    job, replicas = open_job(config.with_values(devices="cpu:2"), check=lambda job: seen.append(job.config.normalize))
    expected = {"precision": "float32", "xla": "off", "image_size": (10, 10), "eval_crop": 1, "normalize": "unit"}
    expected |= {"best_metric": "accuracy", "part_size": 2, "accum_steps": None, "decay_for": config.train_for}
    assert {name: getattr(job.config, name) for name in expected} == expected
    assert (job.task.classes, len(job.data.train), len(job.data.val)) == (("blue", "red"), 6, 2)
    assert (len(replicas.local), replicas.network.model.output_shape) == (2, (None, 2))
    assert seen == [None]  # Before the work on the model.


def test_a_batch_that_does_not_divide_is_refused_before_the_data_is_read():
    with pytest.raises(SetupError, match="does not divide"):
        open_job(Config(train_data="nowhere", batch_size=30, accum_steps=4))


@pytest.mark.parametrize("folder", ["run", "other"])
@pytest.mark.parametrize("bad", [{"devices": "abacus"}, {"cache": "device", "augment_on": "host"}, {"accum_steps": 3}])
def test_a_refused_command_changes_nothing_and_holds_no_lock(home, folder, bad):
    before = snapshot(home)
    with pytest.raises(tapewright.TapewrightError, match=r"abacus|no images to augment|does not divide"):
        tapewright.train(model_dir=folder, train_data="photos", model="net.py:build", **bad)
    assert snapshot(home) == before
    with RunFolder(home / "run").locked():
        pass


def test_a_resumed_job_keeps_what_was_worked_out_and_loads_no_first_weights(home):
    stored = RunFolder(home / "run").require()
    stored.resolved.update(normalize="caffe", part_size=2, norm_size=2)
    config = own_model().over(stored.settings, stored.asked).with_values(init_from="gone.keras")
    job, _ = open_job(config, resumed=Earlier(RunFolder(home / "run"), stored))
    assert (job.config.normalize, job.config.part_size) == ("caffe", 2)
    with pytest.raises(ModelError, match=r"gone\.keras"):
        open_job(config)


@pytest.mark.slow
def test_a_task_with_its_own_head_trains_resumes_and_predicts(code):
    config = Config(**code | {"task": "own.py:OwnHead", "model": "own.py:halving", "val_fraction": 0})
    tapewright.train(config, stop_after=2)
    paused = runs.saved(Path("other")).groups["model"]
    assert tapewright.train(config).resumed_from == 2
    kernel, bias, head, head_bias = runs.saved(Path("other")).groups["model"]
    assert head.shape == (5, 2) and 0 < np.abs(head - paused[2]).max() < 0.01

    pixels = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    Image.fromarray(pixels).save("new.png")
    [line] = tapewright.predict(config, input="new.png", scores="all").predictions
    pooled = (np.einsum("yaxbc,abcf->yxf", pixels.reshape(4, 2, 4, 2, 3) / 255, kernel) + bias).max((0, 1))
    odds = np.exp(pooled @ head + head_bias)
    np.testing.assert_allclose(list(line["probabilities"].values()), odds / odds.sum(), atol=1e-5)


def test_the_task_judges_the_models_outputs(code):
    def task(name):
        return prepare_job(Config(**code, precision="float32", task=name, model="own.py:halving")).task

    with pytest.raises(ModelError, match=r"shape \(None, 7\), but the task needs 2"):
        build_network(task("classification"))
    build_network(lenient := task("own.py:TakesAnySize"))
    assert lenient.checked == (None, 7)


def test_no_command_loads_weights_into_layers_that_changed_places(code, capsys):
    config, order = Config(**code, model="own.py:twins"), Path("order.txt")
    order.write_text("ab")
    tapewright.train(config, stop_after=1)
    order.write_text("ba")
    for command, settings in (
        (tapewright.train, {}),
        (tapewright.evaluate, {}),
        (tapewright.train, {"model_dir": "third", "init_from": "other"}),
    ):
        with pytest.raises(UsageError, match=r"another order: the model has \S*b/kernel where"):
            command(config, **settings)
    assert not Path("third").exists()
    order.write_text("ac")
    assert tapewright.evaluate(config).step == 1
    assert "their names have changed" in capsys.readouterr().err
