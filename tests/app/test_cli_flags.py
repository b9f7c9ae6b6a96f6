"""The general flags, absl's own, the hints and the help. None of this starts TensorFlow in a new process."""

import json
import logging
import os
import pty
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from absl.testing import flagsaver
from runs import TINY

from tapewright import Config, UsageError, cli, console
from tapewright.commands import COMMANDS
from tapewright.config.fields import flag_words
from tapewright.config.hints import HABITS

# `list` is replaced by a command that logs as a user's model file would, and defines a flag named as one of ours.
LOGGING_COMMAND = """
import logging as python_logging
from absl import flags, logging
from tapewright import cli, results

def run_command(*_):
    flags.DEFINE_integer("json", 7, "Theirs")
    logging.get_absl_handler().python_handler.stream = open("absl.log", "w")
    logging.info("theirs %d", flags.FLAGS.json)
    python_logging.getLogger("tapewright.x").info("ours")
    return results.Result()

cli.run_command = run_command
cli.main()"""


@pytest.fixture
def run(capsys):
    def run(*words):
        with flagsaver.flagsaver():
            status = cli._main(list(map(str, words)))
        return status, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        ("train --lr=0.1", "--learning_rate?"),
        ("train --epochs=5", "--train_for=5ep?"),
        ("train --num-epochs 5", "--train_for=5ep?"),
        ("train --epochs", "--train_for=Nep?"),
        ("--lr 0.1 train", "--learning_rate?"),
        ("--verbose list", "--verbosity=1?"),
        ("train --log_dir=runs/a", "--model_dir?"),
        ("export --qiet", "--quiet"),
    ],
)
def test_a_habit_from_elsewhere_gets_our_name(run, words, hint):
    status, _, errors = run(*words.split())
    assert status == 2 and f"Did you mean {hint}" in errors


def test_hints_name_only_what_the_command_has(run):
    assert "learning_rate" not in run("export", "--lr=1")[2]
    assert "learning_rate" not in run("find_lr", "--lr=1")[2]  # It accepts that flag, to no effect.
    assert {ours.partition("=")[0] for ours in HABITS} - Config.declared().keys() == {"verbosity"}
    assert not {name for theirs in HABITS.values() for name in theirs} & Config.declared().keys()
    with pytest.raises(UsageError, match="Did you mean train_for=3ep"):
        Config(epochs=3)


@pytest.mark.parametrize("words", ["--json", "train --nojson=1", "-v x list", "--flagfile=missing list", "tran -h"])
def test_a_wrong_command_line_gets_one_line(run, words):
    status, printed, errors = run(*words.split())
    assert (status, printed, errors.count("\n")) == (2, "", 1) and errors.startswith("Error: ")


@pytest.mark.parametrize(
    "words",
    [
        "train --train_data x --data_format=a --train_data y --data_format=b",
        "evaluate --val_data=a --val_data=b",
        "predict --input=a --input=b",
        "check --label_column=a --label_column=b",
        "check --flagfile=flags",
    ],
)
def test_a_second_data_set_is_refused(run, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "flags").write_text("--val_data=a\n--val_data=b\n")
    status, _, errors = run(*words.split())
    assert status == 2 and "is given twice, as a and b" in errors


@pytest.mark.parametrize("defaults", ["--val_data=a --batch_size=4", "--flagfile=flags"])
def test_data_after_a_scripts_defaults_replaces_theirs_aloud(run, defaults, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "flags").write_text("--val_data=a\n")
    errors = run("check", *defaults.split(), "--val_data=b")[2]
    assert "--val_data=b replaces --val_data=a" in errors and "b: no such file" in errors


def test_flags_may_come_before_the_command(run, tmp_path):
    (tmp_path / "flags").write_text("--model_dir=train\n")
    for before in (["--model_dir", "train"], ["-v", "-1", "--logtostderr", "--flagfile", tmp_path / "flags"]):
        status, _, errors = run(*before, "evaluate")
        assert status == 2 and f"{os.path.abspath('train')} holds no run" in errors


@pytest.mark.parametrize("name", COMMANDS)
def test_the_full_helps_have_every_flag(run, name):
    declared = COMMANDS[name].options.declared().keys() - {"runs"}
    wanted = declared | {"json", "quiet", "verbosity", "logtostderr", "pdb_post_mortem"}
    listed = {flag.findtext("name"): flag for flag in ElementTree.fromstring(run("--helpxml", name)[1]).iter("flag")}
    assert wanted <= listed.keys() and all("no help" not in listed[flag].findtext("meaning") for flag in wanted)
    assert wanted <= set(re.findall(r"--(?:\[no\])?(\w+)", run(name, "--helpfull")[1]))
    assert {*COMMANDS[name].options.HELP, *COMMANDS[name].options.UNLISTED} <= declared
    if name == "train":
        facts = [listed["batch_size"].findtext(key) for key in ("default", "type", "meaning")]
        assert facts[:2] == ["64", "int"] and facts[2].startswith("The whole batch")


@pytest.mark.parametrize("name", ["bench", "check", "pack", "find_lr"])
def test_a_command_that_takes_trains_flags_describes_itself_and_accepts_the_rest(run, name):
    text = " ".join(run("help", name)[1].split())
    assert "--model_dir A run whose" in text and "--stop_after" not in text and "--allow_change" not in text
    given, _ = cli.parse_flags(name, ["--train_for=3", "--stop_after=2", "--allow_change"])
    assert COMMANDS[name].options(**given).stop_after == "2"


def test_quiet_shows_warnings_and_the_result_and_the_log_stays_full(run, tmp_path):
    train = ["train", *flag_words(TINY | {"model_dir": tmp_path, "train_for": 2, "momentum": 0.5, "val_fraction": 0})]
    status, printed, errors = run("--quiet", *train)
    assert (status, printed) == (0, "")
    warning, result = errors.splitlines()
    assert warning.startswith("Warning: --momentum") and result.startswith("Finished at step 2")
    assert all(words in (tmp_path / "train.log").read_text() for words in ("Model ", "train loss", warning, result))

    assert run("report", tmp_path, "--quiet")[2].startswith("Report: ")
    _, printed, errors = run("report", tmp_path, "--quiet", "--json")
    assert json.loads(printed)["runs"] == [str(tmp_path)] and not errors
    (tmp_path / "findings.json").write_text("damaged")
    shown = {level: run("report", tmp_path, "-v", level)[2].splitlines() for level in (-2, -1, 0, 1)}
    openings = [[line.split()[0] for line in lines] for lines in shown.values()]
    assert openings == [[], ["Warning:"], ["Warning:", "Report:"], ["Given:", "Warning:", "Report:"]]
    assert "Traceback" in run("report", tmp_path / "none", "-v=1")[2]


def test_quiet_draws_no_progress_on_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    for level, drawn in ((console.RESULT, False), (logging.INFO, True)):
        with console.showing(level), console.progress("Packing") as tick:
            tick(1, 2)
        assert ("Packing" in capsys.readouterr().err) == drawn


@pytest.mark.parametrize(
    ("words", "on_screen", "in_file"),
    [("list", False, False), ("--verbosity=0 list", False, True), ("list -v 0 --logtostderr", True, False)],
)
def test_absls_logging_flags_reach_the_users_code(tmp_path, words, on_screen, in_file):
    arguments = [sys.executable, "-c", LOGGING_COMMAND, *words.split()]
    errors = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    assert ("theirs 7" in errors, "theirs 7" in (tmp_path / "absl.log").read_text()) == (on_screen, in_file)
    assert errors.count("ours") == 1


def test_the_debugger_opens_where_an_error_was_raised(tmp_path):
    screen, terminal = pty.openpty()
    arguments = [sys.executable, "-m", "tapewright", "--pdb_post_mortem", "evaluate", f"--model_dir={tmp_path}"]
    subprocess.run(arguments, input=b"p self.path.name * 2\nq\n", stdout=terminal, stderr=subprocess.DEVNULL)
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as reader, pytest.raises(OSError):  # Raised once all has been read.
        while True:
            shown += reader.read(4096)
    assert (tmp_path.name * 2).encode() in shown
