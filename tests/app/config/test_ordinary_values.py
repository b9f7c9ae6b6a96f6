"""Ordinary paths, edits and objects work, or get one message."""

import dataclasses
import json
import pickle
import shutil
from pathlib import Path

import pytest
from PIL import Image
from workplace import SETTINGS, enter_copy, own_model, store

import tapewright
from tapewright import Config, UsageError, api
from tapewright.run.folder import RunFolder

pytestmark = pytest.mark.usefixtures("no_near_copies")


@pytest.mark.parametrize("name", ["a [1] 100%s é*", pytest.param("latin \udce9", marks=pytest.mark.slow)], ids=ascii)
def test_any_path_trains_and_exports(name, tmp_path_factory, tmp_path, monkeypatch):
    enter_copy(tmp_path_factory.getbasetemp(), tmp_path / name, monkeypatch)
    assert tapewright.train(own_model(), cache="cache").resumed_from == 3
    assert Path(tapewright.export(own_model()).output, "saved_model.pb").is_file()


@pytest.mark.parametrize("cache", ["other", "shortcut/a/b"])
def test_a_new_runs_cache_may_lie_anywhere_in_it(home, no_report, cache):
    Path("shortcut").symlink_to("other")
    settings = SETTINGS | {"train_data": "photos", "model": "net.py:build", "train_for": 1, "val_fraction": 0}
    tapewright.train(model_dir="other", cache=cache, **settings)
    assert len(list(Path("other").rglob("*.pixels"))) == 1


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda run: run.pop("resolved"), "`resolved` must be an object"),
        (lambda run: run.update(classes="ab"), "`classes` must be a list"),
        (lambda run: run.update(class_names=[1, None]), "`class_names` must be a list of strings"),
        (lambda run: run["class_names"].pop(), "one name for each"),
        (lambda run: run.update(train_steps=1e999), "`train_steps` must be a count"),
        (lambda run: run["data"].update(val=None), "for val must be a count"),
        (lambda run: run["resolved"].update(image_size=None), "no value for image_size"),
        (lambda run: run["resolved"].pop("normalize"), "no value for normalize"),
        (lambda run: run["resolved"].update(part_size=5), "larger than batch_size"),
        (lambda run: run["settings"].update(seed=[]), "seed=: give a whole number"),
    ],
)
def test_an_edited_config_gets_one_message(home, edit, message):
    file = Path("run/config.json")
    document = json.loads(file.read_text())
    edit(document)
    file.write_text(json.dumps(document))
    for command in (tapewright.train, tapewright.evaluate, tapewright.export):
        with pytest.raises(UsageError, match=rf"config\.json.*{message}"):
            command(own_model())


def test_a_stored_run_cannot_allow_its_own_change(home):
    store(allow_change=True)
    with pytest.raises(UsageError, match="--seed: 0 → 1"):
        tapewright.train(own_model(), seed=1)


def test_an_image_that_gives_nan_is_left_out(home, no_report):
    Path("net.py").write_text(
        Path("net.py")
        .read_text()
        .replace("layers.Conv2D", "layers.Lambda(lambda x: x / keras.ops.max(x, (1, 2, 3), True)), layers.Conv2D")
    )
    shutil.rmtree("run")
    tapewright.train(own_model(), train_data="photos", image_size=8, train_for=0, val_fraction=0)
    Image.new("RGB", (9, 9)).save("new/black.png")
    result = tapewright.predict(own_model(), input="new")
    assert (result.images, [Path(problem["where"]).name for problem in result.unreadable]) == (2, ["black.png"])
    with pytest.raises(UsageError, match="NaN for every image"):
        tapewright.predict(own_model(), input="new/black.png", output="labels.csv")
    assert not Path("labels.csv").exists()


def test_results_survive_pickling(home):
    config = own_model()
    for result in (tapewright.evaluate(config), tapewright.predict(config, input="new"), tapewright.report(config)):
        copy = pickle.loads(pickle.dumps(result))
        assert copy == result and copy.as_json() == result.as_json()


@pytest.fixture(params=[Config.with_values, dataclasses.replace], ids=["with_values", "replace"])
def change(request):
    return request.param


@pytest.fixture
def received(monkeypatch):
    """Each function gives back the settings that its command would get."""
    monkeypatch.setattr(api, "run_command", lambda _, options, *__, **objects: options)


def test_a_changed_config_reaches_every_command(change, received, tmp_path):
    config = change(Config(train_data="photos", seed=1), model_dir=tmp_path, val_data="new", devices="cpu", l2=0.5)
    wanted = Config(train_data="photos", seed=1, model_dir=tmp_path, val_data="new", devices="cpu", l2=0.5)
    for command in (api.train, api.evaluate, api.predict, api.export, api.report, api.check, api.bench, api.doctor):
        assert command(config).given == command(wanted).given


def test_a_change_acts_as_its_keyword_would(change, received):
    assert api.train(change(Config(recipe="faceboxes"), learning_rate=0.5)).lr_values[0] == 0.5
    assert api.train(change(Config(recipe="finetune"), init_from=None)).init_from is None
    assert api.train(Config(part_size=4).with_values(accum_steps=2)).part_size is None
    assert api.train(Config().with_values(train_for="10ep")).asked == {"train_for": "10ep"}  # Though it is the default.
    with pytest.raises(UsageError, match="--batch_size=0"):
        api.train(change(Config(), batch_size=0))


def test_a_changed_config_continues_a_run_with_only_its_change(home, no_report):
    assert tapewright.train(dataclasses.replace(own_model(), keep_checkpoints=1)).resumed_from == 3
    stored = RunFolder(home / "run").require()
    assert stored.asked["keep_checkpoints"] == 1 and not {"normalize", "seed"} & stored.asked.keys()
