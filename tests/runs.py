"""Small runs for the application's tests, in this process or in a real one."""

import json
import os
import subprocess
import sys
import time

import numpy as np
import pytest
from PIL import Image

import tapewright
from tapewright.config.fields import flag_words
from tapewright.engine.loop.checkpoints import CheckpointFolder
from tapewright.run.folder import read_lines

TINY_MODEL = f"{__file__.removesuffix('runs.py')}tiny_model.py:build"
TINY = {"model": TINY_MODEL, "train_data": "synthetic", "image_size": 12, "batch_size": 16, "train_for": 6}
MAIN = ("-m", "tapewright")
TIMINGS = ("images_per_second", "input_wait")


def train(folder, **settings):
    return tapewright.train(model_dir=folder, **{**TINY, **settings})


def command_line(command, *words, program=MAIN, **settings):
    return [sys.executable, *program, command, *map(str, words), *flag_words(settings)]


def _process(more):
    """The application has to set these up for itself."""
    ours = ("TF_USE_LEGACY_KERAS", "TF_CPP_MIN_LOG_LEVEL", "TF_ENABLE_ONEDNN_OPTS")
    environment = {name: value for name, value in os.environ.items() if name not in ours}
    return {**(more or {}), "env": environment | (more or {}).get("env", {})}


def cli(command, *words, process=None, **settings):
    """`process` holds more arguments for `subprocess.run`."""
    arguments = command_line(command, *words, **settings)
    return subprocess.run(arguments, capture_output=True, text=True, timeout=600, **_process(process))


def start(command, process=None, program=MAIN, **settings):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command_line(command, program=program, json=True, **settings), **pipes | _process(process))


def result_of(process, status=0):
    output, errors = process.communicate(timeout=600)
    assert process.returncode == status, errors
    return json.loads(output)


def wait_for(condition, process):
    deadline = time.monotonic() + 600
    while not condition():
        if process.poll() is not None or time.monotonic() > deadline:
            process.kill()
            pytest.fail(f"the process ended or hung first:\n{process.communicate()[1]}")
        time.sleep(0.005)


def curves(folder):
    rows = read_lines(folder / "metrics.jsonl")
    return [{name: value for name, value in row.items() if name not in TIMINGS} for row in rows]


def last_logged_step(folder):
    return max((row["step"] for row in curves(folder)), default=0)


def saved(folder, kind="latest"):
    return CheckpointFolder(folder / "checkpoints" / kind).newest_good(pytest.fail)


def difference(left, right, kind="latest"):
    """The largest difference between any two values of two runs' checkpoints."""
    first, second = saved(left, kind), saved(right, kind)
    assert (first.step, first.groups.keys()) == (second.step, second.groups.keys())
    pairs = (pair for name in first.groups for pair in zip(first.groups[name], second.groups[name], strict=True))
    return max(float(np.abs(a - b).max()) for a, b in pairs)


def class_folders(root, counts=(("blue", 12), ("red", 12)), size=(30, 40)):
    """JPEG noise, tinted by class. A folder named `val` gets other noise, so that it holds no copies."""
    rng = np.random.default_rng(int(root.name == "val"))
    for number, (name, count) in enumerate(counts):
        (root / name).mkdir(parents=True)
        for index in range(count):
            pixels = rng.integers(0, 128, (*size, 3)) + 120 * (np.arange(3) == (2 - 2 * number) % 3)
            Image.fromarray(pixels.astype(np.uint8)).save(root / name / f"{index:02}.jpg", quality=90)
    return root
