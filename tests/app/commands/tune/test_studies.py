"""Studies that really train. Their children's jobs run in this process where that shows as much."""

import io
import json
import shutil
import signal
import statistics
from pathlib import Path

import psutil
import pytest
import runs
from runs import TINY, TINY_MODEL, class_folders

import tapewright
from tapewright import UsageError
from tapewright.commands.tune import child
from tapewright.commands.tune.opening import open_study
from tapewright.commands.tune.processes import supervised
from tapewright.config.commands import TuneOptions
from tapewright.engine.loop import signals
from tapewright.run.folder import RunFolder
from tapewright.run.study import Trial

pytestmark = pytest.mark.usefixtures("no_report", "no_near_copies")
SMALL = {"model": TINY_MODEL, "image_size": 8, "batch_size": 4, "train_for": 4, "eval_every": 2}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Each split has a size of its own, so that no image is a copy."""
    root = tmp_path_factory.mktemp("photos")
    for side, (split, count) in enumerate({"train": 8, "val": 2, "test": 3}.items(), 10):
        class_folders(root / split, (("blue", count), ("red", count)), size=(side, side))
    return root


def survey(folder, **settings):
    with open_study(TuneOptions(model_dir=folder, **SMALL | settings)) as opened:
        return child._survey(json.loads(json.dumps(opened.request("survey"))), None)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"search": "optimizer=adam,adamm"}, "^No trial can have optimizer=adamm. Unknown optimizer"),
        ({"search": "init_from=,/nowhere.keras"}, "^No trial can have init_from=/nowhere.keras"),
        ({"search": f"model={TINY_MODEL},/nowhere.py:f"}, "^No trial can have model=/nowhere.py:f"),
        ({"search": "mixup=0,1", "optimizer": "adamm"}, "^Unknown optimizer"),
        ({"search": "mixup=0,1", "train_data": "/nowhere"}, "^/nowhere: no such file"),
        ({"search": "mixup=0,1", "val_fraction": 0}, "compared on validation data"),
        ({"search": "label_smoothing=0..0.2", "best_metric": "loss"}, "--label_smoothing changes the loss"),
    ],
)
def test_a_mistake_is_refused_before_the_first_trial(photos, tmp_path, settings, cause):
    with pytest.raises(UsageError, match=cause):
        survey(tmp_path, **{"train_data": photos} | settings)


def test_the_survey_finds_the_metric_and_any_test_split_that_chooses_nothing(photos, tmp_path):
    found = survey(tmp_path, train_data=photos, search=["batch_size=4,8", "norm_size=8,2"], best_metric="loss")
    assert (found["metric"], found["direction"], found["has_test"], found["devices"]) == ("loss", "min", True, 1)
    search = {"train_data": photos, "search": "l2=0,1"}
    assert not survey(tmp_path, val_data=photos / "test", **search)["has_test"]
    with pytest.raises(UsageError, match="has images of the validation data"):
        survey(tmp_path / "study", test_data=shutil.copytree(photos / "val", tmp_path / "copy"), **search)
    shutil.rmtree(tmp_path / "copy")
    with pytest.raises(UsageError, match="is mostly training images"):
        survey(tmp_path, test_data=photos / "train", **search)
    with pytest.raises(UsageError, match="--train_data changes the validation data"):
        survey(tmp_path, search={"train_data": [photos, photos / "train"]})


def test_code_that_only_a_file_names_needs_trust(photos, tmp_path):
    (loader := tmp_path / "loader.py").write_text("raise ValueError('it ran')")
    (file := tmp_path / "study.yaml").write_text(json.dumps({"search": {"train_data": [f"{loader}:load"]}}))
    with pytest.raises(UsageError, match=r"study\.yaml names Python code"):
        survey(tmp_path / "study", config=file)
    for settings in ({"config": file, "trust_code": True}, {"search": f"train_data={loader}:load"}):
        with pytest.raises(UsageError, match="it ran"):
            survey(tmp_path / "study", **settings)


def test_a_pruned_trial_is_a_paused_run_and_the_test_split_is_what_scores_a_winner(photos, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO('"stop"\n'))
    monkeypatch.setattr(signals, "_stops", [])
    events, trial = [], Trial(0, {"l2": 1})
    with open_study(TuneOptions(model_dir=tmp_path, train_data=photos, search="l2=0,0.5", **SMALL)) as opened:
        request = json.loads(json.dumps(opened.request("train", trial)))
    result = child._train(request, lambda **event: events.append(event))
    assert result["status"] == "paused" and result["step"] < 4
    assert {"share": 0.5, "score": result["best"]["value"], "warm": True} in events
    stored = RunFolder(tmp_path / "trial-00").require()
    assert (stored.resolved["l2"], stored.direction) == (0.5, "max")
    scores = child._test(request, None)
    assert (scores["examples"], scores["chosen_here"]) == (6, False)


def test_a_trial_that_evaluates_only_at_its_end_is_scored_on_the_way_and_keeps_its_last_weights(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO())
    events, settings = [], TINY | {"train_for": 3, "eval_every": 0, "search": "learning_rate=1e-12"}  # All scores tie.
    with open_study(TuneOptions(model_dir=tmp_path, **settings)) as opened:
        request = json.loads(json.dumps(opened.request("train", Trial(0, {"learning_rate": 0}))))
    assert child._train(request, lambda **event: events.append(event))["best"]["step"] == 3
    assert [event["share"] for event in events if "share" in event] == [1 / 3, 2 / 3, 1]


def test_a_real_child_hands_back_its_error(tmp_path):
    with open_study(TuneOptions(model_dir=tmp_path, search="l2=0,1")) as opened, supervised() as children:
        request = opened.request("test", Trial(0, {"l2": 0}))
        with pytest.raises(UsageError, match="trial-00 holds no run"):
            children.ask(request, {})
        with pytest.raises(tapewright.TapewrightError, match=r"crashed \(exit status 1\): KeyError: 'rest'"):
            children.ask(request | {"job": "rest"}, {})


def wait_until_gone(processes):
    _, alive = psutil.wait_procs(processes, timeout=10)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_study_ends_as_an_unbroken_one_and_leaves_no_process(tmp_path, how):
    shared = TINY | {"train_for": 600, "eval_every": 100, "save_every": 100}
    settings = shared | {"model_dir": tmp_path / "study", "search": "learning_rate=1e-4..1e-2", "trials": 2}
    study = runs.start("tune", **settings)
    runs.wait_for(lambda: any(tmp_path.glob("study/trial-00/checkpoints/latest/*.index")), study)
    children = psutil.Process(study.pid).children(recursive=True)
    study.send_signal(how)
    study.communicate()
    wait_until_gone(children)
    result = runs.result_of(runs.start("tune", **settings))
    assert [trial["status"] for trial in result["trials"]] == ["finished"] * 2
    first = result["trials"][0]
    assert any(event.get("resumed") for event in RunFolder(Path(first["run"])).history())
    assert runs.train(tmp_path / "alone", **shared | first["settings"]).best.value == first["value"]
    assert runs.curves(tmp_path / "alone")[-1] == pytest.approx(runs.curves(Path(first["run"]))[-1], abs=1e-5)
    assert tapewright.evaluate(model_dir=tmp_path / "study", model=TINY_MODEL).accuracy == result["best"]["value"]


@pytest.mark.slow
def test_all_folds_train_and_get_their_report(photos, tmp_path):
    result = tapewright.train(model_dir=tmp_path, train_data=photos / "train", folds=2, devices="cpu:2", **SMALL)
    scores = [tapewright.evaluate(model_dir=run, model=TINY_MODEL) for run in result.runs]
    [found] = result.cross_validations
    assert (result.status, found["warnings"], sum(score.examples for score in scores)) == ("finished", [], 16)
    assert found["best"]["accuracy"]["mean"] == pytest.approx(statistics.mean(score.accuracy for score in scores))
    assert "2 of 2 folds" in (tmp_path / "report.html").read_text()
    assert tapewright.report(tmp_path).cross_validations == result.cross_validations
