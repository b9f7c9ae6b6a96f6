"""Hangs, and cards that are served badly."""

import json
import re

import on_gpus
import pretend_gpu
import pytest
import runs
from runs import TINY, cli

from tapewright import nvidia


def on(gpus, **settings):
    return {"env": {**on_gpus.environment(gpus, **settings), "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(gpus)))}}


def test_a_hang_in_nccl_ends_the_run_with_a_message_and_a_new_card_is_warned_of(tmp_path):
    settings = TINY | {"model_dir": tmp_path, "save_every": 2, "collective_timeout": "6s"}
    done = cli("train", process=on(2, hang_after=2 * 3, capability=120), **settings)
    assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
    assert re.match("Error: The replicas or workers hang.*the same command", done.stderr.splitlines()[-1])
    assert "Warning: Pretend GPU (compute capability 12.0) is newer" in done.stderr
    assert json.loads((tmp_path / "history.jsonl").read_text().splitlines()[-1])["status"] == "failed"
    assert runs.train(tmp_path).status == "finished"


def test_doctor_fails_where_kernels_do_nothing():
    done = cli("doctor", "--json", process=on(2, capability=61, cudnn=91200))
    checks = {check["name"]: (check["status"], check["detail"]) for check in json.loads(done.stdout)["checks"]}
    assert done.returncode == 1
    versions = [checks[name][1] for name in ("driver", "cuda", "cudnn", "nccl")]
    assert versions == ["575.57.08, for CUDA up to 12.9", "CUDA 12.9", "cuDNN 9.12.0", "NCCL 2.30.7"]
    assert checks["cards"][0] == "warning" and "nvidia-cudnn-cu12<9.11" in checks["cards"][1]
    assert (checks["cpu reference"][0], checks["gpu:1 mixed_float16 xla=on"][0]) == ("ok", "skipped")
    for name in (f"gpu:{gpu} float32 xla={xla}" for gpu in (0, 1) for xla in ("off", "on")):
        assert checks[name][0] == "failed" and re.search("from the CPU's.*--devices", checks[name][1]), checks[name]
    assert checks["all_reduce"][0] == checks["replicas"][0] == checks["replicas float32 xla=on"][0] == "failed"
    assert re.search("wrong on replica.s. 0, 1.*failed on its own.*--devices=cpu", checks["all_reduce"][1])


def test_the_newest_card_is_the_one_that_tensorflow_was_built_for():
    header = pretend_gpu.package_folder("tensorflow") / "include/third_party/gpus/cuda/cuda_config.h"
    if not header.exists():
        pytest.skip("needs TensorFlow's CUDA build")
    built_for = re.search(r"COMPUTE_CAPABILITIES (.*)", header.read_text())[1].split(",")
    assert max(map(int, built_for)) // 10 == nvidia.NEWEST_BUILT_FOR
    assert nvidia.card_warnings([{"compute_capability": (9, 0)}, {"compute_capability": (7, 5)}]) == []
