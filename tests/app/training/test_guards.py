"""The guards that `train` shares with `engine.Trainer`."""

import signal

import keras
import pytest
import tensorflow as tf
from runs import class_folders, saved, train

from tapewright import UsageError
from tapewright.engine import Observer
from tapewright.engine.loop import signals

SPOILT_TASK = """import tensorflow as tf
from tapewright.tasks import Classification
class Spoilt(Classification):
    def prepare(self, batch, seed, training):
        images, targets = super().prepare(batch, seed, training)
        return images if training else images * float("nan"), targets
"""


def test_a_model_with_its_own_train_step_is_refused_although_it_gets_wrapped(tmp_path):
    class Own(keras.Sequential):
        def train_step(self, batch):
            return tf.zeros(())

    def build(shape, outputs):
        return Own([keras.Input(shape), keras.layers.Flatten(), keras.layers.Dense(outputs)])

    with pytest.raises(UsageError, match=r"its own `train_step`.*engine\.Objective.*--task"):
        train(tmp_path / "run", model=build)
    assert not (tmp_path / "run").exists()


def test_a_validation_loss_of_nan_names_the_files_and_keeps_the_steps(tmp_path):
    (tmp_path / "task.py").write_text(SPOILT_TASK)
    settings = {"train_data": class_folders(tmp_path / "photos"), "val_fraction": 0.25, "train_for": 2}
    with pytest.raises(UsageError, match=r"6 of 6 examples \(.*\.jpg.*cause is in the validation data"):
        train(tmp_path / "run", task=f"{tmp_path}/task.py:Spoilt", **settings)
    assert saved(tmp_path / "run").step == 2


def test_after_sigterm_no_other_run_begins_even_if_it_came_with_the_last_save(tmp_path, monkeypatch):
    class Terminating(Observer):
        def on_saved(self, step):
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(signals, "_stops", [])
    assert train(tmp_path / "first", train_for=1, val_fraction=0, observers=[Terminating()]).status == "finished"
    with pytest.raises(SystemExit, match="143"):
        train(tmp_path / "second")
    assert not (tmp_path / "second").exists()
