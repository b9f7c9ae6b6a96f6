"""A study's decisions, with tests/pretend_trial.py in place of the processes that train."""

import json
import math
import os
import re
import shlex
import signal
import sys
import threading
import time
from dataclasses import asdict
from pathlib import Path
from xml.sax.saxutils import unescape

import psutil
import pytest
import runs

import tapewright
from tapewright import Config, DivergedError, UsageError, cli
from tapewright.commands import report
from tapewright.commands.tune import processes, strategy
from tapewright.config.search import searches
from tapewright.data.io.writing import file_lock
from tapewright.run.folder import RunFolder, read_lines
from tapewright.run.stored import StoredRun
from tapewright.run.study import Study, Trial

STAND_IN = [sys.executable, "-I", "-S", str(Path(runs.__file__).with_name("pretend_trial.py"))]
DATA = {"train": {"examples": 90, "digest": "a"}, "val": {"examples": 10, "digest": "b"}}
RATES = "learning_rate=1e-2,1e-3,1e-4"
WRITE_PAGE = report.study_page


class Pretence:
    def __init__(self, home):
        self.home, self.folder = home, home / "study"
        settings = Config(train_data="synthetic").remembered()
        (home / "run.json").write_text(json.dumps(asdict(StoredRun({}, settings, settings, (), (), DATA, {}, {}, 4))))
        self.facts()

    def facts(self, **others):
        usual = {
            "metric": "accuracy",
            "direction": "max",
            "data": DATA,
            "has_test": False,
            "devices": 1,
            "on_gpu": False,
        }
        (self.home / "facts.json").write_text(json.dumps(usual | others))

    def tune(self, **settings):
        return tapewright.tune(**{"model_dir": self.folder} | settings)

    def jobs(self, job="train"):
        """Returns the requests of this kind since the last call."""
        requests = list(read_lines(self.home / "journal"))
        (self.home / "journal").write_text("")
        assert not [request for request in requests if psutil.pid_exists(request["pid"])]
        return [request for request in requests if request["job"] == job]


@pytest.fixture
def pretence(tmp_path, monkeypatch):
    monkeypatch.setenv("PRETEND_STUDY", str(tmp_path))
    monkeypatch.setattr(processes, "child_command", lambda module: STAND_IN)
    monkeypatch.setattr(report, "study_page", lambda *_: "")
    return Pretence(tmp_path)


def statuses(result, name):
    return {trial.settings[name]: trial.status for trial in result.trials}


@pytest.mark.parametrize(("direction", "value"), [("max", 1), ("min", -1)])
def test_a_grid_tries_each_combination_once_and_the_best_stands_for_the_study(pretence, capsys, direction, value):
    pretence.facts(direction=direction)
    result = pretence.tune(search=[RATES, "freeze_bn=true,false"], trials=9, prune=False)
    tried = sorted(tuple(trial.settings.values()) for trial in result.trials)
    assert tried == [(rate, frozen) for rate in (1e-4, 1e-3, 1e-2) for frozen in (False, True)]
    assert (result.best.settings["learning_rate"], result.best.value, result.status) == (1e-3, value, "finished")
    assert RunFolder(pretence.folder).path == Path(result.best.run)
    assert {"run", "settings", "value", "status"} <= result.as_json()["best"].keys()
    assert capsys.readouterr().err.count("Said by all.") == 1
    assert len(pretence.jobs()) == 6 and pretence.tune() == result and not pretence.jobs()


def test_more_trials_extend_a_study_as_if_it_had_been_that_long(pretence, tmp_path):
    search = {"learning_rate": "1e-6..1"}
    whole = pretence.tune(search=search, trials=10, model_dir=tmp_path / "whole")
    assert len(pretence.tune(search=search, trials=4).trials) == 4
    assert [(t.settings, t.status) for t in pretence.tune(trials=10).trials] == [
        (t.settings, t.status) for t in whole.trials
    ]
    pruned = [trial for trial in whole.trials if trial.status == "pruned"]
    assert pruned and all(trial.value < 0.75 for trial in pruned)  # Before the last of four evaluations.
    assert whole.best is not None and whole.best.value == max(trial.value for trial in whole.trials)
    other = pretence.tune(search=search, trials=1, seed=1, model_dir=tmp_path / "other")
    assert other.best.settings != whole.trials[0].settings


@pytest.mark.parametrize("settings", [{"prune": False}, {"warmup": 3}])
def test_no_trial_is_pruned_under_noprune_or_while_it_warms_up(pretence, monkeypatch, settings):
    monkeypatch.setattr(strategy, "lags", lambda *_: True)
    assert pretence.tune(search=RATES, trials=1, **settings).best.status == "finished"


def test_trials_are_compared_at_the_same_share_of_their_own_length():
    rivals = [Trial(n, {}, "finished", 0.9, [[0.25, 0.1 * n], [0.5, 0.2 * n], [1, 0.9]]) for n in (1, 2, 3)]

    def lags(*scores, others=rivals, direction="max"):
        return strategy.lags(Study({}, {}, 9, direction=direction, trials=others), Trial(9, {}, scores=list(scores)))

    assert [lags([0.5, score]) for score in (0.39, 0.4, 0.41)] == [True, False, False]
    assert [lags([0.4, score]) for score in (0.19, 0.21)] == [True, False]  # Against what the others had by then.
    assert not any([lags([0.25, 0]), lags([0.9, 0]), lags([0.3, 0.8], [0.5, 0]), lags([0.5, 0], others=rivals[:2])])
    assert lags([0.5, 0.3], direction="min") and not lags([0.5, 0.1], direction="min")


def test_the_scores_guide_later_trials_away_from_failures_and_towards_the_best():
    study = Study({}, searches("learning_rate=1e-8..100"), 30, direction="min")
    for number in range(30):
        miss = math.log10((points := strategy.next_points(study))["learning_rate"]) + 3
        study.trials.append(
            Trial(number, points, "failed") if miss > 2 else Trial(number, points, "finished", abs(miss))
        )
    # A random draw would fall within one decade of the best once in five.
    assert sum(trial.status == "finished" and trial.value < 1 for trial in study.trials[10:]) >= 2 * 20 / 5


def test_a_trial_that_diverges_or_runs_out_of_memory_fails_alone_and_a_killed_one_resumes(pretence):
    result = pretence.tune(search="mixup=3,4,5,6,7,0")
    assert statuses(result, "mixup") == dict.fromkeys((3, 4, 5, 7), "failed") | dict.fromkeys((0, 6), "finished")
    assert sorted(job["own"]["mixup"] for job in pretence.jobs()) == [0, 3, 4, 5, 6, 6, 7, 7]
    assert pretence.tune() == result and {job["own"]["mixup"] for job in pretence.jobs()} == {4, 5, 7}
    with pytest.raises(DivergedError, match=r"No trial finished.*diverged"):
        pretence.tune(search=RATES, mixup=3, model_dir=pretence.home / "other")


def test_a_mistake_that_all_trials_share_ends_the_study_and_costs_no_trial(pretence):
    (pretence.home / "broken").touch()
    with pytest.raises(UsageError, match=r"^A bad image\.$"):
        pretence.tune(search=RATES, cutmix=1)
    assert len(pretence.jobs()) == 2
    (pretence.home / "broken").unlink()
    assert set(statuses(pretence.tune(search=RATES, recipe="quickstart"), "learning_rate").values()) == {"finished"}
    assert not any("cutmix" in job["shared"] for job in pretence.jobs())


@pytest.mark.parametrize(("devices", "cards"), [("auto", ["5", "GPU-b", "1"]), ("gpu:2,0", ["1", "5"])])
def test_each_card_has_a_trial_and_a_signal_pauses_them_all(pretence, monkeypatch, devices, cards):
    def interrupt():
        deadline = time.monotonic() + 60
        while len(list(pretence.folder.glob("*/waiting"))) < len(cards) and time.monotonic() < deadline:
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,GPU-b,1")
    pretence.facts(devices=len(cards), on_gpu=True)
    (pretence.home / "slow").touch()
    threading.Thread(target=interrupt).start()
    paused = pretence.tune(search="learning_rate=1e-5..1", trials=4, devices=devices)
    assert (paused.status, paused.exit_status, paused.best) == ("paused", 130, None)
    jobs = sorted(pretence.jobs(), key=lambda job: job["shared"]["model_dir"])
    assert [job["environ"]["CUDA_VISIBLE_DEVICES"] for job in jobs] == cards
    assert {(job["environ"]["TAPEWRIGHT_SHARERS"], job["shared"]["devices"]) for job in jobs} == {
        (str(len(cards)), devices.partition(":")[0])
    }
    (pretence.home / "slow").unlink()
    ended = pretence.tune()
    assert (ended.status, len(ended.trials)) == ("finished", 4)
    assert [trial.settings for trial in ended.trials[: len(cards)]] == [trial.settings for trial in paused.trials]


@pytest.mark.parametrize(("limit", "begun"), [("0.001s", 1), ("2", 3)])
def test_stop_after_pauses_the_study_by_a_time_and_each_trial_by_steps(pretence, limit, begun):
    assert [trial.status for trial in pretence.tune(search=RATES, stop_after=limit).trials] == ["paused"] * begun
    assert pretence.tune().status == "finished"


def test_trials_on_one_cpu_divide_its_cores(pretence, monkeypatch):
    monkeypatch.delenv("TF_NUM_INTRAOP_THREADS")
    pretence.facts(devices=2, cores=9)
    pretence.tune(search=RATES, trials=2, devices="cpu:2")
    given = [(job["environ"]["TF_NUM_INTRAOP_THREADS"], job["shared"]["devices"]) for job in pretence.jobs()]
    assert given == [("4", "cpu")] * 2


def test_of_equal_scores_the_lowest_loss_wins(pretence):
    assert pretence.tune(search="l2=0.3,0.1,0.2").best.settings == {"l2": 0.1}


def test_only_the_winner_is_tested_and_only_once(pretence):
    pretence.facts(has_test=True)
    result = pretence.tune(search=RATES)
    assert [job["shared"]["model_dir"] for job in pretence.jobs("test")] == [result.best.run]
    assert pretence.tune().test == result.test == {"accuracy": 0.625, "examples": 8} and not pretence.jobs("test")
    assert "chosen on the validation data" in result.describe() and "accuracy is 0.6250" in result.describe()
    pretence.tune(test_data="/more")
    assert [job["test_data"] for job in pretence.jobs("test")] == ["/more"]


def test_what_would_spoil_a_study_is_refused_and_changes_nothing(pretence):
    pretence.tune(search=RATES, trials=1)
    before = (pretence.folder / "study.json").read_bytes()
    for settings, cause in [
        ({"search": "learning_rate=1,2"}, "--search: learning_rate: 0.01, 0.001, 0.0001 → learning_rate: 1.0, 2.0"),
        ({"train_for": 7}, "--train_for: 2ep → 7"),
        ({"allow_change": True}, "takes no --allow_change"),
        ({"cluster": "slurm"}, "one machine"),
        ({"model_dir": pretence.home}, "is not empty"),
        ({"model_dir": pretence.home / "new"}, "Say what to search"),
        ({"model_dir": pretence.home / "new", "search": RATES, "folds": 3}, "one hold-out"),
        ({"model_dir": pretence.home / "new", "search": RATES, "model": lambda *_: None}, "Put it in a file"),
    ]:
        with pytest.raises(UsageError, match=re.escape(cause)):
            pretence.tune(**settings)
    with pytest.raises(UsageError, match=r"holds several runs.*trial-00"):
        tapewright.train(model_dir=pretence.folder)
    with file_lock(pretence.folder / ".lock"), pytest.raises(UsageError, match="Another process"):
        pretence.tune()
    pretence.facts(data=DATA | {"val": {"examples": 11}})
    with pytest.raises(UsageError, match="The data is not the same"):
        pretence.tune()
    assert (pretence.folder / "study.json").read_bytes() == before and not (pretence.home / "new").exists()
    (pretence.folder / "study.json").write_bytes(before.replace(b'"number": 0', b'"number": "/../x"'))
    with pytest.raises(UsageError, match="is damaged"):
        pretence.tune()


def test_the_page_plots_each_setting_and_ends_with_the_command_for_the_best(pretence, monkeypatch, capsys):
    monkeypatch.setattr(report, "study_page", WRITE_PAGE)
    flags = ["--search=learning_rate=1e-4..1e-2", "--search", "mixup=0,5", "--freeze=it's <i>", "--trials=6", "--json"]
    assert cli._main(["tune", f"--model_dir={pretence.folder}", "--train_data=synthetic", *flags]) == 0
    result, page = json.loads(capsys.readouterr().out), (pretence.folder / "report.html").read_text()
    shown = unescape(
        re.sub("<.*?>", "", re.findall("<pre.*</pre>(?=</section></main>)", page)[0]), {"&#39;": "'", "&#34;": '"'}
    )
    for command in (shown, result["command"]):
        again = Config(**cli.parse_flags("train", shlex.split(command)[2:])[0])
        assert (again.learning_rate, again.freeze) == (result["best"]["settings"]["learning_rate"], "it's <i>")
    assert "Mistaken" in page and "<b>Mistaken" not in page and str(pretence.home) not in page
    chart = re.findall(r'aria-label="accuracy by learning_rate".*?</svg>', page)[0]
    dots = {
        name: (float(x), float(y)) for x, y, name in re.findall(r'cx="(.*?)" cy="(.*?)" r="3.5"><title>(.*?):', chart)
    }
    scored = {Path(trial["run"]).name: trial for trial in result["trials"] if trial["value"] is not None}
    places = {
        name: 46 + 282 * (math.log10(trial["settings"]["learning_rate"]) + 4) / 2 for name, trial in scored.items()
    }
    assert {name: x for name, (x, _) in dots.items()} == pytest.approx(places, abs=0.05)
    assert min(dots, key=lambda name: dots[name][1]) == Path(result["best"]["run"]).name
    assert Path(tapewright.report(pretence.folder, output=pretence.home / "again.html").output).read_text() == page


def test_folds_continue_as_a_run_does(pretence, monkeypatch):
    def train(**settings):
        result = tapewright.train(model_dir=pretence.folder, **settings)
        return result.status, [job["own"]["fold"] for job in pretence.jobs()]

    monkeypatch.setattr(report, "write_report", lambda *_: [])
    assert train(folds=3, stop_after=1) == ("paused", [0, 1, 2])
    assert [train(), train(folds=3), train(train_for="5ep")] == [
        ("finished", folds) for folds in ([0, 1, 2], [], [0, 1, 2])
    ]
    for settings, cause in [
        ({"seed": 1}, "Pass --allow_change"),
        ({"folds": 4, "allow_change": True}, "--folds: 3 → 4"),
    ]:
        with pytest.raises(UsageError, match=cause):
            train(**settings)
    with pytest.raises(DivergedError, match="fold-0 failed"):
        train(mixup=3, allow_change=True)
    for command, cause in [(tapewright.evaluate, "a run for each fold"), (tapewright.tune, "holds folds")]:
        with pytest.raises(UsageError, match=cause):
            command(model_dir=pretence.folder)
