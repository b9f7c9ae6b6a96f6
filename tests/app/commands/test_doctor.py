import itertools
import os
import signal
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

import tapewright
from tapewright.commands.doctor import checks, engine_probes, paths
from tapewright.commands.doctor.process import ProbeFailed, Prober

RIGHT, WRONG = {"values": {"a": [1.0, 2.0], "b": [3.0]}}, {"values": {"a": [1.0, 2.0], "b": [-3.0]}}


def passed_on_two_cpus(monkeypatch, precisions):
    monkeypatch.setenv("XLA_FLAGS", "--xla_backend_optimization_level=0")  # Quicker to compile.
    monkeypatch.setattr(paths, "PRECISIONS", precisions)
    result = tapewright.doctor(devices="cpu:2")
    assert result.exit_status == 0 and {check.status for check in result.checks} == {"ok", "skipped"}, result.describe()
    return {check.name for check in result.checks if check.status == "ok"}, result.describe()


def test_a_cpu_passes(monkeypatch):
    """Slow tests run the other probes, here and on pretend GPUs."""
    monkeypatch.setattr(paths, "OTHER_PATHS", [path for path in paths.OTHER_PATHS if path.probe == "mixing"])
    passed, shown = passed_on_two_cpus(monkeypatch, [])
    assert {"cpu mixing", "compile cache", "all_reduce", "replicas", "replicas float32 xla=on"} <= passed
    assert shown.endswith("12 checks: 7 ok, 5 skipped.")


@pytest.mark.slow
def test_a_cpu_passes_on_every_path(monkeypatch):
    passed, shown = passed_on_two_cpus(monkeypatch, ["mixed_bfloat16"])
    assert {"cpu mixed_bfloat16 xla=on", "cpu attention mixed_float16", "compile cache", "replicas"} <= passed
    assert shown.endswith("21 checks: 16 ok, 5 skipped.")


def test_no_answer_in_time_is_a_finding():
    result = tapewright.doctor(check_timeout="0.05s")
    assert (result.exit_status, result.checks[0].status) == (1, "failed")
    assert "No answer within 0.05 s" in result.checks[0].detail


def test_a_crash_is_a_finding(tmp_path):
    def crash():
        while not prober._running:
            time.sleep(0.01)
        os.kill(prober._running[0].pid, signal.SIGSEGV)

    prober = Prober("cpu", 600, str(tmp_path))
    threading.Timer(0.3, crash).start()
    with pytest.raises(ProbeFailed, match=r"crashed \(Segmentation fault\)"):
        prober("inventory")


def failures(fails, generation=8):
    """The last sentence of each check that fails on a card where `fails(probe, precision, xla)`."""

    def probe(name, precision, xla):
        return WRONG if fails(name, precision, xla) else RIGHT

    found = paths.DeviceChecks("gpu:0", generation, probe, lambda name: RIGHT)
    return {c.name.removeprefix("gpu:0 "): c.detail.split(". ")[-1] for c in found if c.status == "failed"}


@pytest.mark.parametrize(
    ("fails", "remedies"),
    [
        (lambda precision, xla: xla, ["--xla=off"] * 3),
        (lambda precision, xla: precision != "float32", ["--precision=float32"] * 4),
        (
            lambda precision, xla: precision == "mixed_float16" or (precision, xla) == ("float32", True),
            ["--xla=off", "--precision=float32", "--precision=float32 --xla=off"],
        ),
    ],
)
def test_a_remedy_names_settings_that_passed(fails, remedies):
    found = failures(lambda name, *mode: name == "train" and fails(*mode))
    assert list(found.values()) == [f"Train with {flags}." for flags in remedies]


@pytest.mark.parametrize(
    ("bad", "names", "remedy"),
    [
        ("attention", ["attention mixed_float16", "attention mixed_bfloat16"], "with --xla=off"),
        ("detection", ["detection"], "with --xla=off"),
        ("augmentation", ["augmentation"], "with --augment_on=host, and without --cache=device"),
    ],
)
def test_one_bad_kernel_fails_its_own_check_only(bad, names, remedy):
    assert failures(lambda name, _, xla: name == bad and xla) == dict.fromkeys(names, f"Train {remedy}.")


def test_a_remedy_for_a_kernel_must_also_train():
    def fails(name, precision, xla):
        return precision != "float32" and (name, xla) in [("attention", True), ("train", False)]

    assert failures(fails)["attention mixed_bfloat16"] == "Train with --precision=float32."


def test_no_flag_is_offered_for_a_card_that_cannot_train_at_all():
    found = failures(lambda *_: True, generation=6)
    assert {"attention float32", "augmentation", "deterministic"} <= found.keys()
    assert not [name for name, remedy in found.items() if "Train" in remedy or "float16" in name]


def test_numbers_that_are_not_finite_fail():
    assert paths.compare({"values": {"a": [1.0, 2.0], "b": [np.nan]}}, RIGHT, 0.1)[0] == "failed"


def test_a_gpu_that_does_not_repeat_itself_is_found(monkeypatch):
    runs = itertools.count()
    monkeypatch.setattr(engine_probes, "open_hardware", lambda _: SimpleNamespace(on_gpu=True))
    monkeypatch.setattr(engine_probes, "train", lambda *_, **__: {"values": {"a": np.array([1 + next(runs) * 1e-9])}})
    with pytest.raises(RuntimeError, match="different weights"):
        engine_probes.deterministic("gpu:0", "float32", xla=False)


def machine(*generations):
    cards = {f"gpu:{number}": [generation, 0] for number, generation in enumerate(generations)}
    return {"replicas": len(cards), "capabilities": cards, "uncached": None}


def crash(_):
    raise ProbeFailed("The process crashed")


@pytest.mark.parametrize(
    ("second_run", "home", "status", "advice"),
    [
        (lambda cache: RIGHT, "folder", "ok", "same result"),
        (lambda cache: WRONG, "folder", "failed", "TF_XLA_FLAGS=--tf_xla_persistent_cache_directory= before"),
        (crash, "folder", "failed", "crashed. Put TF_XLA_FLAGS"),
        (lambda cache: (cache / "new.pb").touch() or RIGHT, "folder", "warning", "compiled its programs again"),
        (lambda cache: RIGHT, "old.pb", "warning", "Set TAPEWRIGHT_CACHE"),
    ],
)
def test_the_compile_cache_is_judged_by_a_second_run(second_run, home, status, advice, monkeypatch, tmp_path):
    (tmp_path / "old.pb").touch()
    monkeypatch.setenv("TAPEWRIGHT_CACHE", str(tmp_path / home))
    answers = iter([RIGHT])
    together = checks.Together(lambda *_, **__: next(answers, None) or second_run(tmp_path), machine(8))
    check = together.cache_check(tmp_path)
    assert check.status == status and advice in check.detail


def together(works, generations=(9, 9, 9), sound=("gpu:0", "gpu:1", "gpu:2"), rate=1e11):
    def probe(name, precision="float32", xla=False, parts=None):
        good = works(precision, xla)
        return RIGHT | {"wrong": [] if good else [0], "bytes_per_second": rate, "identical": good}

    return list(checks.Together(probe, machine(*generations)).replica_checks(lambda *_, **__: RIGHT, sound))


@pytest.mark.parametrize(
    ("sound", "remedy"),
    [([0, 1, 2], "train on one device with --accum_steps."), ([0, 2], "--devices=gpu:0,2."), ([], "--devices=cpu.")],
)
def test_the_remedy_for_all_cards_names_only_cards_that_passed_alone(sound, remedy):
    found = together(lambda *_: False, sound=[f"gpu:{card}" for card in sound])
    assert [check.detail.endswith(remedy) for check in found] == [True] * 3


@pytest.mark.parametrize(
    ("generations", "precision"), [((9, 8), "mixed_bfloat16"), ((9, 7), "mixed_float16"), ((6, 8), "float32")]
)
def test_replicas_are_also_tried_as_train_runs_them(generations, precision):
    *plain, usual = together(lambda *settings: settings != (precision, True), generations)
    assert [check.status for check in plain] == ["ok", "ok"] and usual.name == f"replicas {precision} xla=on"
    assert usual.status == "failed" and usual.detail.endswith("--precision=float32 --xla=off.")


def test_a_first_run_that_crashed_fails_its_own_check_and_skips_the_caches(tmp_path):
    together = checks.Together(lambda name, **_: crash(name), machine(9, 9))
    assert together.cache_check(tmp_path).status == "skipped"
    *_, usual = together.replica_checks(lambda *_, **__: RIGHT, [])
    assert usual.status == "failed" and usual.detail.startswith("The process crashed. Every card")


def test_slow_links_are_answered_with_a_larger_batch():
    slow = together(lambda *_: True, rate=1e9)[0]
    assert slow.status == "warning" and "--batch_size" in slow.detail and "--accum_steps" not in slow.detail
