import os
from functools import partial
from types import SimpleNamespace

import keras
import pytest
from PIL import Image
from runs import TINY, class_folders

import tapewright
from tapewright.assembly.inputs.intervals import StepIntervals
from tapewright.commands.bench import stopwatch, sweep, verdict
from tapewright.commands.bench.costs import scaled_up
from tapewright.commands.bench.flops import training_flops
from tapewright.commands.bench.stopwatch import Rate
from tapewright.config import Config


def test_bench_reports_every_figure_and_writes_no_run(tmp_path):
    settings = TINY | {"train_data": class_folders(tmp_path / "photos"), "devices": "cpu:2", "cache": "none"}
    settings["norm_size"] = 8
    result = tapewright.bench(**settings, model_dir=tmp_path / "run", seconds=0.1, dump_hlo=tmp_path / "hlo").as_json()
    rates = {name: result[name]["images_per_second"] for name in ("model", "input", "end_to_end")}
    assert min(rates.values()) > 0 and rates[result["limited_by"]] == min(rates["model"], rates["input"])
    convolution, dense = 5 * 5 * 8 * 27, 200 * 2
    assert result["flops_per_image"] == 2 * (2 * convolution + 3 * dense)  # The image itself needs no gradient.
    assert result["seconds_per_image"].keys() == {"read", "decode", "augment"}
    assert min(*result["seconds_per_step"].values(), result["utilisation"], result["peak_memory_bytes"]) > 0
    assert "stablehlo.convolution" in (tmp_path / "hlo" / "part.mlir").read_text()
    assert sorted(os.listdir(tmp_path)) == ["hlo", "photos"]

    examples = 24 - 2  # A tenth of each class is held out.
    assert result["epoch_seconds"] == pytest.approx(examples / rates["end_to_end"])
    assert result["run_seconds"] == pytest.approx(6 * 16 / rates["end_to_end"])
    assert result["cores_per_device"] == pytest.approx(result["host_seconds_per_image"] * rates["model"] / 2)
    assert min(result["host_seconds_per_image"], result["read_bytes_per_second"]) > 0
    assert result["overhead_seconds"]["evaluate"] > 0 and result["uncached_input"] is None


def test_cpu_time_leaves_out_waiting(monkeypatch):
    clocks = {"perf_counter": 0.0, "process_time": 0.0}
    monkeypatch.setattr(stopwatch, "time", SimpleNamespace(**{name: partial(clocks.get, name) for name in clocks}))

    def work(count):
        clocks.update(perf_counter=clocks["perf_counter"] + count, process_time=clocks["process_time"] + count / 4)

    assert stopwatch.laps_in_turn({"input": work}, 50, {"input": 3}) == {"input": [(1, 0.25)] * stopwatch.ROUNDS}


def test_a_round_is_no_shorter_than_what_is_prefetched():
    counts = []
    stopwatch.laps_in_turn({"input": counts.append}, 1e-12, {"input": 6})
    assert counts[-2 * stopwatch.ROUNDS :] == [6] * 2 * stopwatch.ROUNDS


def test_the_evaluations_of_a_run_are_counted():
    def count(**settings):
        return StepIntervals(Config(train_data="synthetic", batch_size=64, **settings), 2590).evaluations

    assert [count(train_for="4ep"), count(train_for=100, eval_every=30), count(eval_every=0)] == [4, 4, 1]


def test_flops_of_a_depthwise_convolution():
    layers = [keras.Input((8, 8, 3)), keras.layers.Conv2D(4, 1), keras.layers.DepthwiseConv2D(3, 2, "same")]
    assert training_flops(keras.Sequential(layers), (8, 8)) == 2 * (2 * 64 * 12 + 3 * 16 * 4 * 9)


def test_a_sweep_climbs_one_axis_at_a_time_and_survives_a_failure(monkeypatch):
    def pretend(settings):
        now = {"xla": "off", "batch_size": 64, "devices": "gpu:0,1,2,3"} | settings
        gpus, part = now["devices"].count(",") + 1, now.get("part_size", 16)
        if part > 32:
            return {"error": "out of memory"}
        facts = now | {"replicas": gpus, "idle_replicas": 0, "part_size": part, "on_gpu": True}
        return {"images_per_second": (1 + (now["xla"] == "on")) * part * gpus**0.5, "result": {"settings": facts}}

    monkeypatch.setattr(sweep, "run_trial", pretend)
    trials, best = sweep.sweep({}, ["xla", "batch_size", "devices"], {})
    assert best["flags"] == "--xla=on --batch_size=128 --part_size=32"
    assert sum("error" in trial for trial in trials) == 1
    assert [t["scaling_efficiency"] for t in trials if "scaling_efficiency" in t] == pytest.approx([0.5, 1, 0.5**0.5])


def test_a_trial_that_is_killed_is_a_result(monkeypatch):
    monkeypatch.setattr(sweep, "child_command", lambda *_: ["sh", "-c", "kill -9 $$"])
    assert "out of memory" in sweep.run_trial({})["error"]


@pytest.mark.slow
@pytest.mark.parametrize("axes", [(), pytest.param(("xla",), marks=pytest.mark.slow)])
def test_a_real_comparison_and_sweep(axes):
    result = tapewright.bench(**TINY, seconds=0.05, vary="cluster=slurm,none", sweep=axes)
    failed, *ran = result.sweep
    assert failed == {"flags": "--cluster=slurm", "error": failed["error"]}
    assert failed["error"].startswith("bench measures one machine.")
    assert [trial["flags"] for trial in ran] == ["--cluster=none", "--cluster=none --xla=on"][: 1 + len(axes)]
    assert result.end_to_end.images_per_second == max(trial["images_per_second"] for trial in ran)
    assert result.settings["cached"] and result.uncached_input.images_per_second > 0 and "uncached" in result.describe()
    assert result.uncached_cores_per_device > 0 and not [tip for tip in result.advice if "--xla" in tip]
    assert "Fastest: " in result.describe()


def test_the_advice_fits_the_limit():
    found = {
        "model": Rate(1000, 0),
        "input": Rate(250, 0),
        "end_to_end": Rate(240, 0),
        "idle_devices": None,
        "cores_per_device": 1,
        "utilisation": 0.5,
        "seconds_per_image": {"read": 1, "decode": 5, "augment": 1},
        "seconds_per_step": {"parts": 1, "all_reduce": 1, "update": 0.1},
        "settings": {"cached": False, "data_threads": 4, "cores": 8, "on_gpu": True, "replicas": 2, "epochs": 5}
        | {"precision": "float32", "xla": "on", "cache_features": "off", "augmented_on": "host"},
    }
    assert "4.0×" in verdict.verdict(found)
    assert [tip.split("=")[0].split()[0] for tip in verdict.advice(found)] == [
        "--cache",
        "--shrink_to",
        "--data_threads",
    ]
    tips = " ".join(verdict.advice(found | {"input": Rate(9000, 0)}))
    assert "mixed_bfloat16" in tips and "all-reduce" in tips and "--cache" not in tips and "--xla" not in tips


def test_find_lr_suggests_a_rate_that_trains_and_leaves_no_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = TINY | {"optimizer": "sgd", "batch_size": 128}
    result = tapewright.find_lr(**settings, max_lr=1000)
    assert sorted(os.listdir(tmp_path)) == [".find_lr.png.tapewright", "find_lr.png"]
    assert Image.open(result.plot).width > 500
    assert result.rates[0] == pytest.approx(1e-6) and result.rates[-1] < 1000
    losses = [
        tapewright.train(**settings | {"train_for": 150}, learning_rate=rate, eval_every=0, model_dir=str(rate)).val[
            "loss"
        ]
        for rate in (result.learning_rate, result.learning_rate / 100)
    ]
    assert losses[0] < 0.85 * losses[1]


def test_list_names_what_can_be_chosen():
    shown = tapewright.available().describe()
    assert all(name in shown for name in ("faceboxes", "resnet50", "orientation", "addons.LAMB", "tfrecord", "cpu"))


@pytest.mark.parametrize(("most", "examples"), [(80, 5000), (80, 80), (4, 4)])
def test_an_evaluations_start_is_not_scaled_up_with_its_examples(most, examples):
    compiling = iter([7.0])
    found = scaled_up(lambda count: next(compiling, 0) + 0.5 + 0.001 * count, 10, most, examples, 3)
    assert found == pytest.approx(7 + 3 * (0.5 + 0.001 * examples))
