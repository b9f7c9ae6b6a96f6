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
    assert result.describe().endswith("14 checks: 9 ok, 5 skipped.")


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
