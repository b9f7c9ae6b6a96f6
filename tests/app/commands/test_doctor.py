import os
import signal
import threading
import time

import pytest

import tapewright
from tapewright.commands.doctor import checks
from tapewright.commands.doctor.process import ProbeFailed, Prober


def test_a_cpu_passes():
    result = tapewright.doctor(devices="cpu:2")
    passed = [check.name for check in result.checks if check.status == "ok"]
    assert result.exit_status == 0 and {check.status for check in result.checks} == {"ok", "skipped"}
    assert {"cpu mixed_bfloat16 xla=on", "cpu mixed_float16 xla=off", "all_reduce", "replicas"} <= set(passed)
    assert result.describe().endswith("15 checks: 9 ok, 6 skipped.")


def test_no_answer_in_time_is_a_finding():
    result = tapewright.doctor(check_timeout="0.05s")
    assert (result.exit_status, result.checks[0].status) == (1, "failed")
    assert "No answer within 0.05 s" in result.checks[0].detail


def test_a_crash_is_a_finding():
    def crash():
        while not prober._running:
            time.sleep(0.01)
        os.kill(prober._running[0].pid, signal.SIGSEGV)

    prober = Prober("cpu", 600)
    threading.Timer(0.3, crash).start()
    with pytest.raises(ProbeFailed, match=r"crashed \(Segmentation fault\)"):
        prober("inventory")


@pytest.mark.parametrize(
    ("works", "remedies"),
    [
        (lambda precision, xla: not xla, ["--xla=off"] * 3),
        (lambda precision, xla: precision == "float32", ["--precision=float32"] * 4),
        (lambda precision, xla: precision == "float32" and not xla, ["--xla=off", *["float32 --xla=off"] * 4]),
    ],
)
def test_a_remedy_names_settings_that_passed(works, remedies):
    def prober(_, precision, xla):
        return {"change": [1.0, 2.0] if works(precision, xla) else [1.0, -2.0]}

    found = checks._training(prober, "gpu:0", [8, 0], {"change": [1.0, 2.0]})
    failures = [check.detail for check in found if check.status == "failed"]
    assert all(detail.endswith(f"{remedy}.") for detail, remedy in zip(failures, remedies, strict=True))


def together(works, generations=(9, 9, 9), failed_alone=(), rate=1e11):
    def prober(probe, precision="float32", xla=False, parts=None):
        good = works(precision, xla)
        return {"wrong": [] if good else [0], "bytes_per_second": rate, "identical": good, "change": [1.0]}

    found = {"replicas": len(generations), "capabilities": {f"gpu:{n}": [g, 0] for n, g in enumerate(generations)}}
    return list(checks._together(prober, found, lambda parts: {"change": [1.0]}, failed_alone))


@pytest.mark.parametrize(
    ("bad_cards", "remedy"),
    [([], "train on one device with --accum_steps."), ([1], "--devices=gpu:0,2."), ([0, 1, 2], "--devices=cpu.")],
)
def test_the_remedy_for_all_cards_names_only_cards_that_passed_alone(bad_cards, remedy):
    found = together(lambda *_: False, failed_alone=[f"gpu:{card} float32 xla=off" for card in bad_cards])
    assert [check.detail.endswith(remedy) for check in found] == [True] * 3


@pytest.mark.parametrize(
    ("generations", "precision"), [((9, 8), "mixed_bfloat16"), ((9, 7), "mixed_float16"), ((6, 8), "float32")]
)
def test_replicas_are_also_tried_as_train_runs_them(generations, precision):
    *plain, usual = together(lambda *settings: settings != (precision, True), generations)
    assert [check.status for check in plain] == ["ok", "ok"] and usual.name == f"replicas {precision} xla=on"
    assert usual.status == "failed" and usual.detail.endswith("--precision=float32 --xla=off.")


def test_slow_links_are_answered_with_a_larger_batch():
    slow = together(lambda *_: True, rate=1e9)[0]
    assert slow.status == "warning" and "--batch_size" in slow.detail and "--accum_steps" not in slow.detail
