"""Code runs only if this invocation's user named or trusted it."""

import dataclasses
import json
import py_compile
import subprocess
from pathlib import Path

import keras
import numpy as np
import pytest
from workplace import SETTINGS, own_model, store

import tapewright
from tapewright import Config, UsageError, cli
from tapewright.commands.bench import sweep
from tapewright.data.errors import DataError
from tapewright.data.formats.discovery import read_source
from tapewright.data.pack import write_shards
from tapewright.models.user.importer import load_symbol

THEIRS = """
open("ran", "w").close()
from tapewright.tasks import Classification
def load():
    return ["photos/blue/00.jpg", "photos/red/00.jpg"], ["blue", "red"]
"""


@pytest.fixture
def theirs(home):
    Path("theirs.py").write_text(THEIRS)
    return home / "theirs.py"


def refused(command, *config, match="--trust_code", **settings):
    with pytest.raises(UsageError, match=match):
        command(*config, **settings)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("command", "stored"),
    [
        (tapewright.evaluate, {"val_data": "theirs.py:load", "val_fraction": None}),
        (tapewright.evaluate, {"train_data": "theirs.py:load", "data_format": "loader"}),
        (tapewright.evaluate, {"task": "theirs:Classification"}),
        (tapewright.evaluate, {"model": "theirs.py:load", "trust_code": True}),
        (tapewright.export, {"train_data": "theirs.py:load"}),
        (tapewright.check, {"val_data": "theirs.py:load", "val_fraction": None, "trust_code": True}),
        (tapewright.find_lr, {"task": "theirs.py:Classification"}),
    ],
)
def test_a_stored_run_runs_no_code_beside_what_the_user_named(theirs, command, stored):
    store(**stored)
    refused(command, own_model(), match=r"config\.json names .*theirs.*--trust_code")


def test_a_model_that_only_the_resolved_settings_name_is_refused(theirs):
    store("asked", "settings", model=None)
    store("resolved", model="theirs.py:load")
    refused(tapewright.train, model_dir="run")


def test_the_remedy_and_each_way_of_naming_code_work(theirs, capsys):
    store(val_data="theirs.py:load", val_fraction=None)
    assert tapewright.evaluate(own_model(), trust_code=True).examples == 2
    assert tapewright.evaluate(own_model().with_values(val_data="./photos/../theirs.py:load")).examples == 2
    Path("flags").write_text("--train_data=theirs.py:load\n--val_fraction=0\n")
    assert cli._main(["check", "--flagfile=flags"]) == 0
    assert "train: 2 examples" in capsys.readouterr().out


def test_an_export_is_checked_on_the_loader_that_its_config_names(home):
    store(train_data="loader.py:load")
    result = tapewright.export(own_model().with_values(train_data="loader.py:load"))
    assert result.checked_on == "the run's validation data"


def test_a_config_file_is_not_taken_for_the_user(theirs):
    Path("c.json").write_text(json.dumps({"train_data": "theirs.py:load", "trust_code": True}))
    config = Config(config="c.json")
    for changed in (config, config.with_values(seed=1), dataclasses.replace(config, seed=1)):
        refused(tapewright.check, changed, match=r"c\.json names .*train_data: .*--trust_code")


def test_a_link_to_trusted_code_does_not_bring_its_neighbours(theirs):
    Path("run/loader.py").symlink_to("../loader.py")
    store(val_data="run/loader.py:load", val_fraction=None)
    refused(tapewright.evaluate, own_model().with_values(train_data="loader.py:load"))


def test_a_glob_never_names_code(theirs):
    Path("theirs.py:load").symlink_to("nowhere")
    refused(tapewright.predict, own_model(), input="*:lo*", trust_code=True, match="nothing matches")
    with pytest.raises(DataError, match="nothing matches"):
        read_source("*:lo*")


def test_trusted_code_may_name_more(home):
    Path("task.py").write_text(
        "from tapewright.tasks import Classification\nclass Mine(Classification):\n default_model = 'outer.py:build'"
    )
    Path("outer.py").write_text(
        "from tapewright.models.catalog import build_model\ndef build(*a): return build_model('net.py:build', *a)"
    )
    Path("wrapper.py").write_text(
        "from tapewright.data.formats.discovery import read_source\n"
        "def load(): return [(p, p.split('/')[-2]) for p in read_source('loader.py:load').images.paths]"
    )
    settings = SETTINGS | {"task": "task.py:Mine", "train_data": "wrapper.py:load", "train_for": 1, "val_fraction": 0}
    assert tapewright.train(model_dir="other", **settings).status == "finished"


def test_bytecode_beside_named_code_is_not_run(theirs):
    mine = Path("mine.py")
    mine.write_text(THEIRS)
    py_compile.compile(mine, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    mine.write_text("value = 1")
    assert load_symbol("mine.py:value") == 1 and not Path("ran").exists()


def test_a_sweeps_processes_get_no_more_trust_than_it_has(theirs, monkeypatch):
    Path("c.json").write_text('{"model": "theirs.py:load"}')
    Path("tapewright.py").write_text(THEIRS)
    commands, run = [], subprocess.run

    def without_its_command(command, **options):
        commands.append(command)
        return run([*command[: command.index("bench")], "no_command"], **options)

    monkeypatch.setattr(sweep.subprocess, "run", without_its_command)
    refused(tapewright.bench, dataclasses.replace(Config(config="c.json"), seed=1), sweep="xla", match="not a command")
    assert [word for word in commands[0] if "theirs" in word or "trust" in word] == []


class Pickled:
    def __reduce__(self):
        return open, ("ran", "w")


def test_data_and_weights_hold_no_code_that_runs(theirs):
    np.savez("a.npz", images=np.zeros((2, 4, 4), np.uint8), labels=np.array([Pickled(), Pickled()]))
    refused(tapewright.check, train_data="a.npz", match="plain arrays")
    layers = [keras.Input((8, 8, 3)), keras.layers.Lambda(lambda x: (open("ran", "w").close(), x)[1])]
    keras.Sequential(layers).save("lambda.keras")
    Path("ran").unlink()
    named = {"train_data": "photos", "model": "net.py:build", "init_from": "lambda.keras", "model_dir": "other"}
    refused(tapewright.train, **named, **SETTINGS, match=r"lambda\.keras")


def test_a_pack_names_no_shard_outside_itself(home):
    write_shards(read_source("photos"), "pack")
    manifest = Path("pack/tapewright-pack.json")
    manifest.write_text(manifest.read_text().replace('"shard-', '"../pack/shard-'))
    with pytest.raises(DataError, match="damaged"):
        read_source("pack")
