"""The examples of objectives learn, and such runs end bit for bit after a kill."""

import runpy
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from runs import difference

EXAMPLES = Path(__file__).parents[1] / "examples"
# Runs both examples for 12 steps on 2 × 2 parts. The one that it is told dies at step 9, with a checkpoint of step 6.
KILLED = """
import os, runpy, sys
from tapewright import engine

examples, folder, *victims = sys.argv[1:]
make, train = engine.Trainer.__init__, engine.Trainer.train

class Killer(engine.Observer):
    def on_row(self, row):
        if row["step"] == 9 and name in victims:
            os.kill(os.getpid(), 9)

def briefly(self, data, **_):
    train(self, data, 12, observers=[Killer()], log_every=1, save_every=6)
    raise SystemExit

engine.Trainer.__init__ = lambda *given, **more: make(*given, **more | {"model_dir": f"{folder}/{name}/checkpoints"})
engine.Trainer.train = briefly
for name, arguments in {"contrastive": ["cpu:2"], "gan": ["", "cpu:2"]}.items():
    sys.argv[1:] = arguments
    try:
        runpy.run_path(f"{examples}/{name}.py")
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


def test_infonce_and_a_gan_that_are_killed_end_bit_for_bit(tmp_path):
    def run(folder, *victims):
        return subprocess.run([sys.executable, "-c", KILLED, EXAMPLES, tmp_path / folder, *victims]).returncode

    assert (run("killed", "contrastive"), run("killed", "gan")) == (-signal.SIGKILL,) * 2
    assert (run("killed"), run("unbroken")) == (0, 0)
    for name in ("contrastive", "gan"):
        assert difference(tmp_path / "killed" / name, tmp_path / "unbroken" / name) == 0
