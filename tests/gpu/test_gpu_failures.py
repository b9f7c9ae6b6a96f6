"""Hangs, unlike cards, and cards that are served badly."""

import json
import re
import subprocess
import sys
from contextlib import ExitStack, closing, nullcontext

import on_gpus
import pretend_gpu
import pytest
import runs
from runs import TINY, cli

import tapewright
from tapewright import nvidia
from tapewright.commands.doctor import checks, paths, process

# What memory that no kernel has written can give.
COMPARED = "(It differs from the CPU|Some numbers in|The replicas' weights differ|Two runs of the same steps)"


def on(gpus, **settings):
    return {"env": on_gpus.environment(gpus, **settings)}


def test_a_hang_in_nccl_ends_the_run_with_a_message_and_a_new_card_is_warned_of(tmp_path):
    settings = TINY | {"model_dir": tmp_path, "save_every": 2, "collective_timeout": "6s", "norm_size": 8}
    done = cli("train", process=on(2, hang_after=2 * 3, capability="120,80"), **settings)
    assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
    assert re.match("Error: The replicas or workers hang.*the same command", done.stderr.splitlines()[-1])
    assert "Warning: Pretend GPU (compute capability 12.0) is newer" in done.stderr
    assert json.loads((tmp_path / "history.jsonl").read_text().splitlines()[-1])["status"] == "failed"
    assert runs.train(tmp_path).status == "finished"


def examined(monkeypatch):
    """The status and detail of each of doctor's checks, on an old card and a new one."""
    for name, value in on_gpus.environment(2, capability="61,80", cudnn=91200).items():
        monkeypatch.setenv(name, value)
    result = tapewright.doctor()
    assert result.exit_status == 1
    return {check.name: (check.status, check.detail) for check in result.checks}


@pytest.mark.slow
def test_doctor_tries_every_path_on_unlike_cards_and_fails_where_kernels_do_nothing(monkeypatch):
    def crash(*_, **__):
        raise process.ProbeFailed("The process crashed")

    # To save time, the old card runs only as a replica, which is also where the two train with XLA.
    monkeypatch.setattr(checks, "Prober", lambda on, *more: crash if on == "gpu:0" else process.Prober(on, *more))
    monkeypatch.setattr(paths, "PRECISIONS", [])
    crash.close = lambda: None
    with ExitStack() as stack:  # And no process starts twice.
        monkeypatch.setattr(checks, "closing", lambda prober: nullcontext(stack.enter_context(closing(prober))))
        found = examined(monkeypatch)
    assert found["cpu reference"][0] == "ok"
    versions = [found[name][1] for name in ("driver", "cuda", "cudnn", "nccl")]
    assert versions == ["575.57.08, for CUDA up to 12.9", "CUDA 12.9", "cuDNN 9.12.0", "NCCL 2.30.7"]
    assert found["cards"][0] == "warning" and "nvidia-cudnn-cu12<9.11" in found["cards"][1]
    assert found["compile cache"][0] == "skipped" and "cards differ" in found["compile cache"][1]
    assert re.search("wrong on replica.s. 0, 1.*failed on its own.*--devices=cpu", found["all_reduce"][1])
    assert re.match("The process crashed.*--devices", found["gpu:0 evaluation"][1])

    # Each ran to its end and was compared. A card that was given the other's program would have raised.
    names = [f"gpu:1 {path}" for path in ("evaluation", "transformer", "optimizers", "augmentation", "mixing")]
    for name in [*names, "gpu:1 detection", "gpu:1 deterministic", "replicas", "replicas float32 xla=on"]:
        assert found[name][0] == "failed" and re.match(f"{COMPARED}.*--devices", found[name][1]), found[name]
    for precision in ("mixed_float16", "mixed_bfloat16"):
        assert found[f"gpu:1 attention {precision}"][1].startswith("cuDNN's fused kernel differs from the CPU")


@pytest.mark.slow
def test_doctor_trains_on_each_of_two_unlike_cards_alone(monkeypatch):
    monkeypatch.setattr(paths, "OTHER_PATHS", [])
    monkeypatch.setattr(paths, "PRECISIONS", ["float32"])
    found = examined(monkeypatch)
    for name in (f"gpu:{gpu} float32 xla={xla}" for gpu in (0, 1) for xla in ("off", "on")):
        assert found[name][0] == "failed" and re.match(f"{COMPARED}.*--devices", found[name][1]), found[name]


def test_each_kind_of_card_has_a_compile_cache_of_its_own_and_unlike_cards_have_none():
    code = """if True:
        import os
        from tapewright.runtime.programs import compile_cache, why_not_cached
        for os.environ["CUDA_VISIBLE_DEVICES"] in "0", "2", "2,0", "1", "0,1":
            print(None if why_not_cached() else compile_cache().name)
    """
    said = subprocess.check_output([sys.executable, "-c", code], text=True, **on(3, capability="80,90,80"))
    first, twin, both, other, mixed = said.split()
    assert first == twin == both and len({first, other, mixed}) == 3 and mixed == "None"


def test_the_newest_card_is_the_one_that_tensorflow_was_built_for():
    header = pretend_gpu.package_folder("tensorflow") / "include/third_party/gpus/cuda/cuda_config.h"
    if not header.exists():
        pytest.skip("needs TensorFlow's CUDA build")
    built_for = re.search(r"COMPUTE_CAPABILITIES (.*)", header.read_text())[1].split(",")
    assert max(map(int, built_for)) // 10 == nvidia.NEWEST_BUILT_FOR
    assert nvidia.card_warnings([{"compute_capability": (9, 0)}, {"compute_capability": (7, 5)}]) == []
