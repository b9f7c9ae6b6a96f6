"""The GPU kit of `benchmarks/`: rehearsed on a CPU at a toy size, and its runner against stages that misbehave.

The rehearsal needs JAX, here or in the interpreter that JAX_PYTHON names.
"""

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import psutil
import pytest

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
JAX_PYTHON = os.environ.get("JAX_PYTHON") or (importlib.util.find_spec("jax") and sys.executable)
TOY = ["--model=small_cnn", "--image_size=8", "--part_size=4", "--norm_size=2", "--precision=float32"]
STAGES = ["numbers", "attention", "rate", "groups", "augment", "torch_eager", "torch_compile"]
needs_jax = pytest.mark.skipif(not JAX_PYTHON, reason="needs JAX: install it, or set JAX_PYTHON to a Python with it")


def command(kit: Path, out: Path, *flags: str, python: str = sys.executable) -> list[str]:
    return [python, str(kit / "replay.py"), f"--out={out}", "--device=cpu", "--steps=1", "--rounds=2", *flags]


def replay(kit: Path, out: Path, *flags: str, python: str = sys.executable) -> subprocess.CompletedProcess:
    quick = os.environ | {"XLA_FLAGS": "--xla_backend_optimization_level=0"}
    return subprocess.run(command(kit, out, *flags, python=python), capture_output=True, text=True, env=quick)


def results_in(out: Path) -> dict[str, Any]:
    return json.loads((out / "results.json").read_text())


def statuses_in(out: Path) -> dict[str, str]:
    return {name: stage["status"] for name, stage in results_in(out)["stages"].items()}


@pytest.fixture
def script(monkeypatch: pytest.MonkeyPatch) -> Callable[[str], Any]:
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module


@pytest.fixture(scope="module")
def kit(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder, policy = tmp_path_factory.mktemp("kit") / "kit", keras.config.dtype_policy()
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(BENCHMARKS)
        try:
            checks = ["--checks", "cnn_float32", "vit_bfloat16", "vit_cudnn"]
            importlib.import_module("export_kit").main([f"--kit={folder}", *TOY, *checks])
        finally:
            keras.config.set_dtype_policy(policy)
    return folder


@pytest.mark.slow
@needs_jax
def test_the_kit_runs_from_its_own_folder(kit: Path, tmp_path: Path) -> None:
    ran = replay(kit, tmp_path, python=JAX_PYTHON)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["log.txt", "results.json"]
    skipped = ["attention", "torch_eager", "torch_compile"]
    assert list(statuses_in(tmp_path).items()) == [(n, "skipped" if n in skipped else "done") for n in STAGES]

    stages, packages = results_in(tmp_path)["stages"], results_in(tmp_path)["calls"][0]["packages"]
    assert (stages["torch_eager"]["skipped"] == "torch is not installed") == ("torch" not in packages)
    verdicts = stages["numbers"]["results"]
    assert list(verdicts) == [f"{check}/{p}" for check in ("cnn_float32", "vit_bfloat16") for p in ("part", "update")]
    assert all(verdict["agrees"] and verdict["compared"] > 10 for verdict in verdicts.values())
    figures = {name: figure for stage in STAGES[2:5] for name, figure in stages[stage]["results"].items()}
    assert {f"{name}_against_groups" for name in ("one_group", "resized_crop", "randaugment")} < set(figures)
    assert all(0 < figure["low"] <= figure["high"] for figure in figures.values())
    assert len({path.read_text() for path in kit.glob("*/part.mlir")}) == 7


@pytest.mark.slow
@needs_jax
def test_wrong_programs_fail_the_check_and_each_is_named(kit: Path, tmp_path: Path) -> None:
    broken = shutil.copytree(kit, tmp_path / "kit")
    for file, old, new in [
        ("cnn_float32/part.mlir", "dense<9.99999974E-6>", "dense<1.0E-2>"),  # Batch norm's epsilon.
        ("cnn_float32/update.mlir", "dense<0.899999976>", "dense<0.89>"),  # The momentum.
        ("vit_bfloat16/part.mlir", "stablehlo.add", "stablehlo.unheard_of"),
    ]:
        text = (broken / file).read_text()
        assert old in text
        (broken / file).write_text(text.replace(old, new))
    ran = replay(broken, tmp_path, "--stages=numbers", python=JAX_PYTHON)
    stage = results_in(tmp_path)["stages"]["numbers"]
    assert (ran.returncode, stage["status"], ran.stdout.count("DIFFERS")) == (1, "failed", 2)
    assert "gradient of block1_conv/kernel: off by" in stage["errors"]["cnn_float32/part"]
    assert "model/0: off by" in stage["errors"]["cnn_float32/update"]
    assert re.match(r"Traceback.*unheard_of", stage["errors"]["vit_bfloat16/part"], re.DOTALL)
    assert stage["results"]["vit_bfloat16/update"]["agrees"]


@pytest.mark.slow
def test_the_checks_are_written_as_a_gpu_needs_them(kit: Path) -> None:
    fused, exact = ((kit / name / "part.mlir").read_text() for name in ("vit_cudnn", "cnn_float32"))
    assert re.findall(r"custom_call @(\S+)\(", fused) == ["__cudnn$fmhaSoftmax", "__cudnn$fmhaSoftmaxBackward"]
    assert "result_layouts" in fused and "result_tilings" not in fused
    assert "HIGHEST" in exact and "DEFAULT" not in exact
    assert "HIGHEST" not in (kit / "groups" / "part.mlir").read_text()


@pytest.mark.parametrize("wrong", [0.0, np.nan, np.inf, -1e-6])
def test_a_small_gradient_is_not_hidden_by_a_large_one(script: Callable, wrong: float) -> None:
    numbers, expected = script("replay_numbers"), {"sums/0": np.array([100.0, 1e-6])}
    pieces = {"large": numbers.Piece("sums/0", 0, 1, 0.5), "small": numbers.Piece("sums/0", 1, 2, 0.5)}
    assert numbers.judge_part(expected, expected, pieces)["agrees"]
    (complaint,) = numbers.judge_part({"sums/0": np.array([100.0, wrong])}, expected, pieces)["wrong"]
    assert complaint.startswith("small:")


def test_a_kit_over_30_mib_is_refused(script: Callable, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    export_kit = script("export_kit")
    monkeypatch.setattr(export_kit, "write", lambda kit, _: (kit / "large").write_bytes(bytes(30 * 2**20 + 1)))
    with pytest.raises(SystemExit, match="may take 30"):
        export_kit.main([f"--kit={tmp_path / 'kit'}"])
    assert list(tmp_path.iterdir()) == []


MISBEHAVING = """
import os, signal, subprocess, time
import real_stages

def timed(stage, median=2.0, device="a card"):
    stage.report(device=device, results={"images_per_second": {"median": median, "low": median, "high": median}})

def hang(stage):
    timed(stage)
    child = subprocess.Popen(["sh", "-c", "trap '' TERM; exec sleep 100"])
    stage.report(pids=[os.getpid(), child.pid])
    stage.doing("waiting for ever")
    time.sleep(100)

def crash(stage):
    stage.report(pids=[subprocess.Popen(["sleep", "100"]).pid])
    print("last words")
    os.kill(os.getpid(), signal.SIGKILL)

def fail(stage):
    raise ValueError("RESOURCE_EXHAUSTED " + "long " * 1000 + "end")

real_stages.WORK = dict.fromkeys(real_stages.WORK, timed) | {"numbers": crash, "attention": fail, "rate": hang}
real_stages.WORK["torch_eager"] = lambda stage: timed(stage, 4.0)
real_stages.WORK["torch_compile"] = lambda stage: timed(stage, 8.0, "another card")
real_stages.main()
"""


@pytest.fixture
def bad_kit(tmp_path: Path) -> Path:
    """The real runner. Its first three stages crash, fail and hang."""
    (folder := tmp_path / "kit").mkdir()
    for name in ("replay", "replay_results", "time_limit", "turns"):
        shutil.copy(BENCHMARKS / f"{name}.py", folder)
    shutil.copy(BENCHMARKS / "replay_stages.py", folder / "real_stages.py")
    (folder / "replay_stages.py").write_text(MISBEHAVING)
    (folder / "kit.json").write_text('{"model": "none"}')
    return folder


def soon(condition: Callable[[], Any]) -> bool:
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return bool(condition())


def has_ended(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_bad_stages_cost_the_others_nothing_and_leave_no_process(bad_kit: Path, tmp_path: Path) -> None:
    ran = replay(bad_kit, tmp_path, "--limit=rate=4")
    assert ran.returncode == 1
    assert list(statuses_in(tmp_path).values()) == ["crashed", "failed", "timed_out", *["done"] * 4]
    crashed, failed, hung, *_ = results_in(tmp_path)["stages"].values()
    assert re.match(r"Signal 9.*last words", crashed["errors"]["process"], re.DOTALL)
    assert "long " * 1000 + "end" in failed["errors"]["attention"] and "smaller --part_size" in ran.stdout
    assert re.match(r"Out of time after 4 s, at: waiting for ever.* in hang\n", hung["errors"]["process"], re.DOTALL)
    assert soon(lambda: all(map(has_ended, crashed["pids"] + hung["pids"])))
    assert results_in(tmp_path)["against_torch"] == {"groups_against_torch_eager": 2.0 / 4.0}


def test_a_runner_that_is_killed_keeps_its_results_and_ends_its_stage(bad_kit: Path, tmp_path: Path) -> None:
    def stage() -> dict[str, Any]:
        return results_in(tmp_path)["stages"].get("rate", {}) if (tmp_path / "results.json").exists() else {}

    with subprocess.Popen(command(bad_kit, tmp_path, "--stages=rate"), env=os.environ | {"TMPDIR": tmp_path}) as runner:
        has_begun = soon(lambda: "pids" in stage())
        runner.kill()
    assert has_begun and soon(lambda: all(map(has_ended, stage()["pids"])))
    assert (stage()["status"], list(stage()["results"])) == ("unfinished", ["images_per_second"])


def test_calls_keep_to_their_time_and_resume_with_what_was_not_tried(bad_kit: Path, tmp_path: Path) -> None:
    first, second = tmp_path / "first", tmp_path / "second"
    assert replay(bad_kit, first, "--stages=augment").returncode == 0
    ran = replay(bad_kit, first, "--stages", "rate", "groups", "--seconds=1")
    assert (ran.returncode, statuses_in(first)) == (1, {"augment": "done", "rate": "timed_out"})
    assert "Too little time was left for groups" in ran.stdout

    ran = replay(bad_kit, second, f"--resume={first / 'results.json'}", "--limit=rate=0.1")
    order = [line.partition(":")[0] for line in ran.stderr.splitlines()]
    assert order == ["numbers", "attention", "groups", "torch_eager", "torch_compile", "rate"]
    assert statuses_in(second)["augment"] == "done"
    assert [attempt["stage"] for attempt in results_in(second)["superseded"]] == ["rate"]

    assert "another kit or --device" in replay(bad_kit, second, "--device=cuda").stderr
    (bad_kit / "kit.json").write_text('{"model": "another"}')
    assert "another kit or --device" in replay(bad_kit, second).stderr
