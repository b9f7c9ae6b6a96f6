"""The examples of objectives learn, and such runs end bit for bit after a kill."""

import runpy
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from runs import difference

EXAMPLES = Path(__file__).parents[1] / "examples"
# Runs an example for 12 steps in each folder. In one marked with ! it dies at step 9, after saving step 6.
KILLED = """
import os, runpy, sys
from tapewright import engine

folders, sys.argv = sys.argv[1].split(), sys.argv[2:]
make, train = engine.Trainer.__init__, engine.Trainer.train

class Killer(engine.Observer):
    def on_row(self, row):
        if row["step"] == 9 and folder.endswith("!"):
            os.kill(os.getpid(), 9)

def briefly(self, data, **_):
    train(self, data, 12, observers=[Killer()], log_every=1, save_every=6)
    raise SystemExit

engine.Trainer.__init__ = lambda *given, **more: make(*given, **more | {"model_dir": checkpoints})
engine.Trainer.train = briefly
for folder in folders:
    checkpoints = folder.strip("!") + "/checkpoints"
    try:
        runpy.run_path(sys.argv[0])
    except SystemExit:
        pass
"""


def numbers_from(name, *arguments, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    runpy.run_path(str(EXAMPLES / name))
    return [float(word) for word in capsys.readouterr().out.split() if "." in word]


def test_the_contrastive_example_learns(monkeypatch, capsys):
    before, after = numbers_from("contrastive.py", "cpu:2", monkeypatch=monkeypatch, capsys=capsys)
    assert after > before + 0.05


def test_the_student_learns_from_the_teacher(monkeypatch, capsys):
    assert numbers_from("distil.py", "cpu:2", monkeypatch=monkeypatch, capsys=capsys)[0] > 0.85


def test_the_gan_finds_the_points(tmp_path, monkeypatch, capsys):
    centre = numbers_from("gan.py", tmp_path, "cpu", monkeypatch=monkeypatch, capsys=capsys)
    assert centre == pytest.approx([3, -2], abs=0.8)


@pytest.mark.slow
@pytest.mark.parametrize(
    "example", [["gan.py", "", "cpu:2"], pytest.param(["contrastive.py", "cpu:2"], marks=pytest.mark.slow)]
)
def test_a_run_that_is_killed_ends_bit_for_bit(example, tmp_path):
    def run(*folders):
        command = [sys.executable, "-c", KILLED, " ".join(folders), EXAMPLES / example[0], *example[1:]]
        return subprocess.run(command, cwd=tmp_path).returncode

    assert (run("unbroken", "killed!"), run("killed")) == (-signal.SIGKILL, 0)
    assert difference(tmp_path / "killed", tmp_path / "unbroken") == 0
