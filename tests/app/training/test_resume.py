"""Continuing a run, and what it survives, within one process. test_kills.py uses real ones."""

import io
import json
import os
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import runs
from runs import class_folders, curves, difference, saved, train

import tapewright
from tapewright import DivergedError, UsageError
from tapewright.engine import Evaluator

SETTINGS = {
    "train_for": 12,
    "save_every": 3,
    "eval_every": 4,
    "log_every": 5,
    "learning_rate": 0.02,
    "devices": "cpu:2",
    "norm_size": 8,
}
FIXTURE = Path(__file__).parents[2] / "fixtures" / "run_format_1"


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    root = tmp_path_factory.mktemp("originals")
    settings = SETTINGS | {"train_data": class_folders(root / "photos"), "val_fraction": 0.25, "augment": "crop"}
    train(root / "unbroken", **settings)
    result = train(root / "paused", **settings, stop_after=8)
    assert (result.status, result.step, curves(root / "paused")[-1]["step"]) == ("paused", 8, 5)
    return root


@pytest.fixture
def paused(originals, tmp_path):
    return shutil.copytree(originals / "paused", tmp_path / "moved")


def resume(folder, **settings):
    return tapewright.train(model_dir=folder, trust_code=True, **settings)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file() and file.name != ".lock"}


def assert_as_unbroken(folder, originals):
    unbroken = originals / "unbroken"
    assert (difference(folder, unbroken), difference(folder, unbroken, "best")) == (0, 0)
    assert curves(folder) == curves(unbroken)


def test_a_moved_run_with_moved_data_ends_as_the_unbroken_one(paused, originals, tmp_path, capsys):
    result = resume(paused, train_data=shutil.copytree(originals / "photos", tmp_path / "elsewhere"), steps_per_loop=1)
    assert (result.status, result.resumed_from) == ("finished", 8)
    assert_as_unbroken(paused, originals)
    assert resume(paused) == tapewright.results.TrainResult(**vars(result) | {"resumed_from": 12})
    assert "Already finished" in capsys.readouterr().err
    assert_as_unbroken(paused, originals)


def test_accumulation_makes_up_for_fewer_devices(paused, originals, capsys):
    resume(paused, devices="cpu")
    said = capsys.readouterr().err
    assert "1 device(s) × 2 accumulation step(s) × parts of 8" in said and "devices 2 × CPU → 1 × CPU" in said
    assert difference(paused, originals / "unbroken") < 1e-5


def flip_a_byte(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 3] ^= 1
    file.write_bytes(content)


def test_with_every_latest_checkpoint_damaged_the_run_and_its_logs_go_back_to_the_best(paused, originals, capsys):
    for file in (paused / "checkpoints" / "latest").glob("*.data*"):
        flip_a_byte(file)
    with (paused / "metrics.jsonl").open("a") as metrics:
        metrics.write('{"step": 10, "spl')
    assert resume(paused).resumed_from == 4
    assert "is damaged" in capsys.readouterr().err
    assert_as_unbroken(paused, originals)


@pytest.mark.parametrize("lose", [lambda path: [flip_a_byte(f) for f in path.glob("*/*.data*")], shutil.rmtree])
def test_without_a_good_checkpoint_nothing_starts_again_or_is_deleted(lose, paused):
    lose(paused / "checkpoints")
    before = contents(paused)
    with pytest.raises(UsageError, match="nothing was deleted"):
        resume(paused)
    assert contents(paused) == before


def test_changes_are_listed_and_refused_unless_allowed(paused, tmp_path):
    changes = {"seed": 1, "optimizer": "momentum", "train_data": class_folders(tmp_path / "other", size=(20, 20))}
    before = contents(paused)
    with pytest.raises(UsageError, match=r"(?s)--seed: 0 → 1.*--optimizer: adam → momentum.*--train_data: other"):
        resume(paused, **changes)
    with pytest.raises(UsageError, match="--norm_size: 8 → 4"):
        resume(paused, norm_size=4)
    assert contents(paused) == before
    assert resume(paused, **changes, allow_change=True).resumed_from == 8
    assert json.loads((paused / "config.json").read_text())["settings"]["optimizer"] == "momentum"


def test_an_extension_must_have_a_rate(paused):
    with pytest.raises(UsageError, match="--decay_for=15"):
        resume(paused, train_for=15)
    assert resume(paused, train_for=15, decay_for=15, allow_change=True).step == 15
    assert curves(paused)[-2]["learning_rate"] == pytest.approx(0.02 / 15)


def test_a_constant_run_extends_to_what_a_longer_one_gives(tmp_path):
    for folder, lengths in (("extended", (3, 6)), ("whole", (6,))):
        for length in lengths:
            train(tmp_path / folder, train_for=length, lr_schedule="constant", val_fraction=0)
    assert difference(tmp_path / "extended", tmp_path / "whole") == 0


def test_patience_ends_a_run(tmp_path):
    result = train(tmp_path, train_for=40, eval_every=1, patience=3, best_metric="top5_accuracy")  # Always 1.
    assert (result.status, result.step, result.best.step, saved(tmp_path, "best").step) == ("stopped_early", 4, 1, 1)


@pytest.mark.parametrize("precision", ["float32", pytest.param("mixed_float16", marks=pytest.mark.slow)])
def test_divergence_keeps_the_last_good_checkpoint(precision, tmp_path):
    rates = {"lr_schedule": "piecewise", "lr_boundaries": 4, "lr_values": "0.01,1e30", "optimizer": "sgd"}
    with pytest.raises(DivergedError, match="lower --learning_rate") as raised:
        train(tmp_path, **rates, precision=precision, train_for=100, save_every=1, eval_every=4)
    assert raised.value.exit_status == 3 and saved(tmp_path, "best").step == 4
    assert all(np.isfinite(value).all() for group in saved(tmp_path).groups.values() for value in group)
    mended = resume(tmp_path, lr_values="0.01,0.01", eval_every=0, save_every="1h", allow_change=True)
    assert mended.status == "finished" and mended.val["loss"] < 2


@pytest.mark.slow
def test_a_signal_cuts_an_evaluation_short_and_the_resume_does_it(paused, originals, monkeypatch):
    run = Evaluator.run

    def signalled(*arguments):
        os.kill(os.getpid(), signal.SIGUSR1)
        return run(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Evaluator, "run", signalled)
        result = resume(paused)
    assert (result.status, result.step, result.exit_status) == ("paused", 8, 128 + signal.SIGUSR1)
    assert [row["step"] for row in curves(paused) if row["split"] == "val"] == [4]
    resume(paused)
    assert_as_unbroken(paused, originals)


def test_a_pause_by_time(tmp_path):
    result = train(tmp_path, train_for=10**8, stop_after="0.1s")
    assert (result.status, result.val, saved(tmp_path).step) == ("paused", None, result.step)


def test_other_content_and_newer_formats_are_left_alone(paused, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(UsageError, match="not empty"):
        train(tmp_path)
    (paused / "config.json").write_text((paused / "config.json").read_text().replace('"format": 2', '"format": 3'))
    for command in (resume, lambda folder: tapewright.evaluate(model_dir=folder)):
        with pytest.raises(UsageError, match=r"run format 3.*Upgrade"):
            command(paused)
    assert sorted(os.listdir(tmp_path)) == ["moved", "thesis.txt"]


def test_a_format_1_run_is_evaluated_and_resumed(tmp_path):
    """Never make this fixture again: every release must open what the first one stored."""
    folder, expected = (
        shutil.copytree(FIXTURE / "run", tmp_path / "run"),
        json.loads((FIXTURE / "end.json").read_text()),
    )
    data = {"train_data": FIXTURE / "shapes.npz"}
    evaluated = [row for row in curves(folder) if row["split"] == "val"][-1]
    scored = tapewright.evaluate(model_dir=folder, checkpoint=evaluated["step"], **data)
    assert scored.loss == pytest.approx(evaluated["loss"], rel=1e-4)
    result = tapewright.train(model_dir=folder, **data)
    assert (result.resumed_from, result.step, result.best.step) == (5, 8, expected["best"]["step"])
    assert {name: result.val[name] for name in expected["val"]} == pytest.approx(expected["val"], rel=1e-3)
    assert runs.last_logged_step(folder) == 8


def test_a_finished_run_does_not_take_other_preprocessing(originals, tmp_path):
    with pytest.raises(UsageError, match="no step is left"):
        resume(shutil.copytree(originals / "unbroken", tmp_path / "run"), normalize="caffe", allow_change=True)


def test_an_attempt_without_a_checkpoint_lends_nothing_to_a_new_command(tmp_path):
    with pytest.raises(DivergedError):
        train(tmp_path, optimizer="sgd", learning_rate=1e30, label_smoothing=0.3, cache=tmp_path / "cache")
    train(tmp_path, val_fraction=0)
    assert json.loads((tmp_path / "config.json").read_text())["resolved"]["label_smoothing"] == 0


def test_a_closed_pipe_does_not_stop_the_save(tmp_path, monkeypatch):
    reading, writing = os.pipe()
    os.close(reading)
    with io.TextIOWrapper(io.FileIO(writing, "w"), write_through=True) as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", pipe)
        train(tmp_path, val_fraction=0, stop_after=2, log_every=1)
    assert saved(tmp_path).step == 2


@pytest.mark.slow
def test_a_run_that_met_a_bad_image_ends_as_if_it_never_had(tmp_path):
    split = {"batch_size": 4, "norm_size": 1, "devices": "cpu:2", "accum_steps": 2}
    photos = runs.class_folders(tmp_path / "photos", (("blue", 40), ("red", 40)))
    settings = {"train_data": photos, "val_fraction": 0.1, "cache": "none", "train_for": 20, **split}
    train(tmp_path / "whole", **settings)
    good = (photos / "red" / "07.jpg").read_bytes()
    (photos / "red" / "07.jpg").write_bytes(good[:200])
    with pytest.raises(UsageError, match=r"red/07\.jpg"):
        train(tmp_path / "mended", **settings)
    (photos / "red" / "07.jpg").write_bytes(good)
    assert train(tmp_path / "mended", **settings).resumed_from > 0
    assert [runs.difference(tmp_path / "mended", tmp_path / "whole", kind) for kind in ("latest", "best")] == [0, 0]
    assert runs.curves(tmp_path / "mended") == runs.curves(tmp_path / "whole")
