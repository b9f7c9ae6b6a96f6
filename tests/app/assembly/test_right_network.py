"""The right weights in the right network, or a refusal."""

import keras
import numpy as np
import pytest
import runs
from tf1_checkpoints import save

import tapewright
from tapewright import Config, UsageError
from tapewright.assembly.job import prepare_job
from tapewright.assembly.network.model import build_network, first_weights, load_first_weights
from tapewright.models.catalog import build_model
from tapewright.models.errors import ModelError
from tapewright.tasks import Classification

pytestmark = pytest.mark.usefixtures("no_report")
TWO_LAYERS = """
from keras import Input, Sequential, layers

def build(shape, outputs):
    return Sequential([Input(shape), layers.Flatten(), layers.Dense(6, name="hidden"), layers.Dense(outputs)])
"""


def network(hidden=keras.ops.relu, dropout=0.1, last=None):
    def build(shape, outputs):
        layers = keras.layers
        middle = [layers.Dense(6, name="hidden"), layers.Lambda(lambda x: hidden(x)), layers.Dropout(dropout)]
        return keras.Sequential(
            [keras.Input(shape), layers.Flatten(), *middle, layers.Dense(outputs, last, name="out")]
        )

    return build


def train(folder, model, **settings):
    small = {"image_size": 4, "train_for": 3, "ema_decay": 0.5, "learning_rate": 0.1}
    return runs.train(folder, model=model, **small | settings)


def test_weights_are_not_run_in_a_network_that_the_code_now_builds_otherwise(tmp_path):
    run, edited = tmp_path / "run", network(hidden=keras.ops.tanh)
    train(run, network(), stop_after=1, precision="mixed_bfloat16")
    tapewright.evaluate(model_dir=run, model=network(dropout=0.5))  # The same function, at another precision.
    for command in (tapewright.evaluate, tapewright.export):
        with pytest.raises(UsageError, match="no longer builds the network"):
            command(model_dir=run, model=edited)
    with pytest.raises(UsageError, match=r"no longer builds the network.*--allow_change"):
        train(run, edited)
    assert train(run, edited, allow_change=True).resumed_from == 1
    tapewright.evaluate(model_dir=run, model=edited, checkpoint="latest")


def test_a_network_that_is_random_in_evaluation_still_opens(tmp_path):
    noisy = network(hidden=lambda x: x + np.random.default_rng().normal(size=6).astype("float32"))
    train(tmp_path, noisy, train_for=0)
    assert "outputs" not in runs.saved(tmp_path).note


class OwnHead(Classification):
    def build_model(self, spec):
        backbone = spec.features(self.model_input_shape)
        pooled = keras.layers.GlobalMaxPooling2D()(backbone.output[max(backbone.output)])
        return keras.Model(backbone.input, keras.layers.Dense(self.num_outputs)(keras.layers.Dense(7)(pooled)))


def loaded(task):
    model = build_network(task)
    load_first_weights(first_weights(task.config, task.class_names), model, task)
    return model.get_weights()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_tasks_own_head_gets_a_classifiers_backbone_or_all_of_its_own_weights(tmp_path):
    def task(name):
        config = Config(model="small_cnn", image_size=16, precision="float32", init_from=tmp_path / name)
        return OwnHead(config, ["a", "b"])

    classifier, rng = build_model("small_cnn", (16, 16, 3), 5, portable=True), np.random.default_rng(0)
    own = build_network(task("own.weights.h5"))
    for name, model in (("classifier", classifier), ("own", own)):
        model.set_weights([rng.random(weight.shape) for weight in model.weights])
        model.save_weights(tmp_path / f"{name}.weights.h5")
    np.testing.assert_equal(loaded(task("classifier.weights.h5"))[:-4], classifier.get_weights()[:-2])
    np.testing.assert_equal(loaded(task("own.weights.h5")), own.get_weights())


def test_a_checkpoint_of_tensorflow_1_that_leaves_something_over_or_holds_nan_is_refused(tmp_path):
    def task(name, variables, **settings):
        (tmp_path / name).mkdir()
        first = save(tmp_path / name / "model.ckpt", variables)
        return prepare_job(
            Config(model=f"{tmp_path}/net.py:build", image_size=4, precision="float32", init_from=first, **settings)
        ).task

    (tmp_path / "net.py").write_text(TWO_LAYERS)
    hidden = {"hidden/kernel": np.ones((48, 6), "float32"), "hidden/bias": np.ones(6, "float32")}
    np.testing.assert_equal(loaded(task("no_head", hidden | {"rate": np.float32(0.1)}))[:2], list(hidden.values()))
    more = hidden | {"second/kernel": np.ones((6, 6), "float32")}
    refusing = task("more", more)
    model = build_network(refusing)
    before = model.get_weights()
    with pytest.raises(ModelError, match=r"no place for second/kernel.*--accept=weights"):
        load_first_weights(first_weights(refusing.config), model, refusing)
    np.testing.assert_equal(model.get_weights(), before)
    np.testing.assert_equal(loaded(task("accepted", more, accept="weights"))[:2], list(hidden.values()))
    with pytest.raises(ModelError, match=r"NaN or infinity for \S*hidden/bias"):
        loaded(task("nan", hidden | {"hidden/bias": np.full(6, np.nan, "float32")}, accept="weights"))
