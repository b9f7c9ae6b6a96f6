import importlib.util
import json
import os
import pty
import subprocess
import sys

import pytest
import runs
from runs import TINY, cli

from tapewright.cli import _main
from tapewright.commands import COMMANDS


def test_help_and_a_wrong_flag_answer_without_tensorflow():
    script = f"""
import sys
from tapewright import cli
codes = [cli._main([name, "--help"]) for name in {list(COMMANDS)}] + [cli._main(["train", "--batch_sise=3"])]
print(codes, "tensorflow" in sys.modules)"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.endswith(f"{[0] * len(COMMANDS) + [2]} False\n")
    assert "Did you mean --batch_size" in done.stderr


def test_help_lists_only_a_commands_own_flags():
    train, export = cli("train", "--help").stdout, cli("export", "--help").stdout
    assert "Schedule:\n  --lr_schedule" in train and "--quantize" not in train
    assert "--quantize" in export and "--learning_rate" not in export


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--train_data=empty"], "empty"),
        (["--model=resnet19"], "Did you mean resnet18"),
        (["--batch_size=30", "--accum_steps=4"], "--batch_size=28 or --batch_size=32"),
    ],
)
def test_wrong_input_gives_one_message_and_leaves_nothing(flags, message, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    os.mkdir("empty")
    status, (output, errors) = _main(["train", *flags, "--json"]), capfd.readouterr()
    assert (status, output, errors.count("\n")) == (2, "", 1), errors
    assert message in errors
    assert os.listdir(tmp_path) == ["empty"]


@pytest.mark.slow
def test_starting_tensorflow_adds_nothing_to_that_message(tmp_path):
    done = cli("train", "--train_data=nowhere", "--json", process={"cwd": tmp_path})
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
    assert "nowhere: no such file or folder" in done.stderr and not os.listdir(tmp_path)


def test_no_flags_train_the_quickstart(tmp_path):
    done = cli("train", "--json", process={"cwd": tmp_path})
    result = json.loads(done.stdout)
    assert (result["status"], result["resumed_from"], result["skipped_steps"]) == ("finished", None, 0)
    assert result["val"]["accuracy"] > 0.9
    openings = ("Devices ", "Data ", "Model ", "Batch ", "Run ", "step ", "Finished ", "Report: ", "Still ")
    assert all(line.startswith(openings) for line in done.stderr.splitlines()), done.stderr
    written = {"config.json", "metrics.jsonl", "checkpoints", "train.log", "tensorboard", "report.html"}
    assert written <= set(os.listdir(tmp_path / "runs" / "quickstart"))


@pytest.mark.slow
def test_the_tuned_path_with_an_addons_optimizer_on_a_terminal(tmp_path):
    optimizer = "addons.Yogi" if importlib.util.find_spec("tensorflow_addons") else "adam"
    tuned = {"devices": "cpu:2", "accum_steps": 2, "precision": "mixed_float16", "xla": "on", "batch_size": 128}
    screen, terminal = pty.openpty()
    settings = TINY | tuned | {"optimizer": optimizer, "train_for": 300, "learning_rate": 0.02, "eval_every": 0}
    process = runs.start("train", {"stderr": terminal, "env": {"TERM": "xterm"}}, model_dir=tmp_path, **settings)
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as reader, pytest.raises(OSError):  # It ends when the process does.
        while True:
            shown += reader.read(4096)
    assert runs.result_of(process)["val"]["accuracy"] > 0.4
    assert b"Training" in shown and b"images/s" in shown and b"/300" in shown
    assert b"train loss" not in shown and "train loss" in (tmp_path / "train.log").read_text()
    assert b"I0000" not in shown and b"WARNING" not in shown, shown
