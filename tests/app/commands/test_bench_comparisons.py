"""`--vary`, the verdict and the advice, on made-up measurements."""

import json
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tapewright
from tapewright import UsageError, cli
from tapewright.commands import bench
from tapewright.commands.bench import sweep
from tapewright.commands.bench.stopwatch import Rate
from tapewright.commands.bench.verdict import LAST_RESORT, LEAST_SPREAD, _for_model, advice, verdict
from tapewright.config import Config
from tapewright.config.commands import BenchOptions
from tapewright.config.fields import flag_words

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)
rates = st.builds(Rate, st.floats(100, 300), st.floats(0, 0.3))
cost = st.floats(1e-4, 1)
measurements = st.fixed_dictionaries(
    {
        **dict.fromkeys(("model", "input", "end_to_end"), rates),
        "idle_devices": st.none(),
        "utilisation": st.floats(0, 1),
        "cores_per_device": st.floats(0, 40),
        "bytes_per_image": st.just(1000),
        "read_bytes_per_second": st.floats(1e4, 1e6),
        "read_from": st.sampled_from(["disk", "page_cache"]),
        "seconds_per_image": st.fixed_dictionaries(dict.fromkeys(("read", "decode", "augment"), cost)),
        "seconds_per_step": st.fixed_dictionaries(dict.fromkeys(("parts", "all_reduce", "update"), cost)),
        "settings": st.fixed_dictionaries(
            {
                **dict.fromkeys(("cached", "on_gpu", "device_can_augment", "one_size"), st.booleans()),
                "cpu_has_bfloat16": st.booleans(),
                **dict.fromkeys(("data_threads", "cores", "replicas"), st.integers(1, 16)),
                "precision": st.sampled_from(["float32", "mixed_bfloat16"]),
                "xla": st.sampled_from(["on", "off"]),
                "augment": st.sampled_from(["none", "resized_crop"]),
                "augmented_on": st.sampled_from(["host", "device", "resident"]),
                "cache_features": st.just("off"),
                "epochs": st.sampled_from([0.5, 10]),
            }
        ),
    }
)


def overlap(one, other):
    """Whether either lies within the other's spread."""
    pairs = ((one, other), (other, one))
    return any(abs(b.images_per_second / a.images_per_second - 1) <= max(a.spread, LEAST_SPREAD) for a, b in pairs)


@quick
@given(measurements)
def test_the_advice_never_contradicts_the_verdict(found):
    said, given_tips, now = verdict(found), advice(found), found["settings"]
    tied, faster_model = overlap(found["model"], found["input"]), found["model"].images_per_second
    blamed = "" if tied else "input" if found["input"].images_per_second < faster_model else "model"
    assert ("too close to call" in said) == tied and "1.0×" not in said and "1.00×" not in said
    assert [side for side in ("model", "input") if f"The {side} limits" in said] == [blamed] * (not tied)

    for_model, text = [text for _, text in (*_for_model(found), LAST_RESORT)], " ".join(given_tips)
    helped = {"model" if tip in for_model else "disk" if "a faster disk" in tip else "input" for tip in given_tips}
    assert ("model" in helped) == (blamed != "input")
    assert "input" not in helped or blamed != "model" or "Together they reach only" in said
    assert ("disk" in helped) == ("limited by the disk" in said)
    assert "disk" not in helped or (found["read_from"] == "disk" and not now["cached"])
    in_force = [f"--xla={now['xla']}", f"--precision={now['precision']}"]
    in_force += ["--cache=memory"] * (now["cached"] or now["epochs"] < 1) + ["--augment "] * (now["augment"] == "none")
    can_move = now["on_gpu"] and now["device_can_augment"] and now["augmented_on"] == "host"
    in_force += ["--augment_on=device"] * (not can_move) + ["--canvas"] * now["one_size"]
    in_force += ["--cache=device"] * (now["augmented_on"] != "device")
    assert not [flag for flag in in_force if flag in text]
    if "a machine with" in text:
        assert blamed != "model" and found["cores_per_device"] * now["replicas"] > now["cores"]


@pytest.mark.parametrize(
    ("side", "one_size", "flag"),
    [("host", False, "--canvas=N"), ("host", True, "--augment_on=device"), ("device", True, "--cache=device")],
)
def test_a_starved_gpu_is_told_how_to_take_on_more(side, one_size, flag):
    now = {"cached": True, "on_gpu": True, "device_can_augment": True, "data_threads": 8, "replicas": 1}
    now |= {"cores": 8, "cache_features": "off", "augment": "flip"}
    found = {"model": Rate(900, 0), "input": Rate(100, 0), "end_to_end": Rate(100, 0), "cores_per_device": 1}
    found |= {"seconds_per_image": {"augment": 1}, "settings": now | {"augmented_on": side, "one_size": one_size}}
    assert advice(found)[0].startswith(flag)


@quick
@given(measurements, st.sampled_from(["xla", "precision", "devices", "batch_size", "cache", "data_threads", "augment"]))
def test_no_advice_is_given_about_a_flag_that_was_compared(found, name):
    assert not [tip for tip in advice(found, [name]) if f"--{name}=" in tip or f"--{name} " in tip]


@quick
@given(st.lists(rates, min_size=2, max_size=5))
def test_a_winner_is_named_only_if_it_is_clear_of_every_other(measured):
    with mock.patch.object(sweep, "run_trial", lambda now: vars(measured[now["seed"]])):
        trials, best = sweep.sweep({}, [], {"seed": range(len(measured))})
    said, top = sweep.compare(trials, best), measured[best["changes"]["seed"]]
    assert top.images_per_second == max(rate.images_per_second for rate in measured)
    close = [overlap(top, rate) for rate in measured]
    assert ("too close to call" in said) == (sum(close) > 1)
    assert [trial["flags"] in said for trial in trials] == close
    assert [trial["too_close_to_call"] for trial in trials] == [is_close and sum(close) > 1 for is_close in close]


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("batch_size=8,16,8", ["--batch_size=8", "--batch_size=16"]),
        ("devices=cpu,gpu:0,1,gpu:2", ["--devices=cpu", "--devices=gpu:0,1", "--devices=gpu:2"]),
        ("classes=a,b;a,b,c", ["--classes=a,b", "--classes=a,b,c"]),
        ("pixel_range=0,9;", ["--pixel_range=0.0,9.0"]),
        ("image_size=32,24x48", ["--image_size=32", "--image_size=24x48"]),
        ("freeze_bn=true,false", ["--freeze_bn", "--nofreeze_bn"]),
        ("init_from=,imagenet", ["--init_from=", "--init_from=imagenet"]),
        ("optimizer_option=beta_2=0.9,beta_2=0.5", ["--optimizer_option=beta_2=0.9", "--optimizer_option=beta_2=0.5"]),
    ],
)
def test_each_value_becomes_a_flag(text, flags):
    varied = BenchOptions(vary=text).vary
    assert [word for name in varied for value in varied[name] for word in flag_words({name: value})] == flags
    assert BenchOptions(vary=varied).vary == varied


def test_every_flag_of_train_can_be_varied():
    defaults = Config.defaults()
    assert BenchOptions(vary={name: [value] for name, value in defaults.items()}).vary.keys() == defaults.keys()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"vary": "batch_sise=1,2"}, "Did you mean batch_size"),
        ({"vary": "seconds=1,2"}, "train has no flag --seconds"),
        ({"vary": "xla"}, "write NAME=A,B,C"),
        ({"vary": "xla=on,maybe"}, "--xla=maybe: choose from"),
        ({"vary": "pixel_range=0,255,0,4095"}, "'NAME=A;B;C' if the values hold commas"),
        ({"vary": ["accum_steps=1,2", "part_size=4,8"]}, "not both"),
        ({"vary": "xla=on,off", "dump_hlo": "hlo"}, "Leave out --sweep and --vary"),
        ({"config": "theirs.json"}, "cannot come from a config file"),
    ],
)
def test_a_wrong_comparison_is_refused_before_any_process_starts(flags, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(sweep.subprocess, "run")
    (tmp_path / "theirs.json").write_text('{"vary": "model=theirs.py:build"}')
    with pytest.raises(UsageError, match=message):
        tapewright.bench(**flags)


def pretend(settings):
    """XLA doubles the rate on this CPU, against the rule of thumb, and the threads make no difference."""
    if settings.get("cache") == "memory":
        return {"error": "too much for this machine", "exit_status": 2}
    rate = {"images_per_second": 100 * (1 + (settings["xla"] == "on")) + settings["data_threads"], "spread": 0.05}
    facts = {
        "on_gpu": False,
        "cpu_has_bfloat16": False,
        "precision": "float32",
        "replicas": 1,
        "cached": False,
        "cache_features": "off",
    } | settings
    steps = {"parts": 1, "all_reduce": 0, "update": 0}
    fed = Rate(9000, 0)
    result = bench.BenchResult(rate, fed, rate, "model", 1, 1, 1, 1, {"read": 1}, steps, facts, "", ["--xla=off"])
    return {**rate, "run_seconds": 60, "result": result.as_json()}


def test_vary_compares_every_combination_and_outlives_a_failure(monkeypatch, capsys):
    monkeypatch.setattr(sweep, "run_trial", pretend)
    flags = ["bench", "--vary=xla=off,on", "--vary=data_threads=1", "--vary=data_threads=2", "--vary=cache=memory,none"]
    assert cli._main([*flags, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert [trial.get("images_per_second") for trial in result["sweep"]] == [None, 101, None, 102, None, 201, None, 202]
    assert result["fastest_flags"] == "--xla=on --data_threads=2 --cache=none"
    assert cli._main(flags) == 0
    shown = capsys.readouterr().out
    assert "too close to call between --xla=on --data_threads=2 --cache=none and --xla=on --data_threads=1" in shown
    assert "too much for this machine" in shown and "Try --xla=off" not in shown
    with pytest.raises(UsageError, match=r"None of the settings .* too much for this machine"):
        tapewright.bench(cache="memory", vary="xla=on,off")
    assert tapewright.bench(vary="data_threads=1", xla="off", sweep="xla").fastest_flags == "--data_threads=1 --xla=on"
