import json
import runpy
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import runs
import tensorflow as tf
from PIL import Image
from runs import class_folders, curves, saved, train

import tapewright
from tapewright import Config, UsageError
from tapewright.assembly.job import prepare_job
from tapewright.engine import TrainStep
from tapewright.engine.step import memory
from tapewright.tasks import Classification
from tapewright.training import observers

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return class_folders(tmp_path_factory.mktemp("photos"), (("blue", 20), ("red", 20), ("tan", 10)))


@pytest.fixture(scope="module")
def run(photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "a[1]"
    settings = {"train_data": photos, "val_fraction": 0.2, "l2": 0.01, "ema_decay": 0.5, "learning_rate": 0.01}
    return folder, train(folder, **settings, train_for=12, log_every=4, eval_every=6, profile="3,4")


def test_the_logs_follow_the_interface(run):
    folder, result = run
    rows = curves(folder)
    assert [(r["step"], r["split"]) for r in rows] == [
        (4, "train"),
        (6, "val"),
        (8, "train"),
        (12, "train"),
        (12, "val"),
    ]
    assert [r["learning_rate"] for r in rows if "penalty" in r] == pytest.approx(
        [0.01 * (1 - n / 12) for n in (3, 7, 11)]
    )
    kernels = sum((weight**2).sum() for weight in saved(folder).groups["model"] if weight.ndim > 1)
    assert rows[-2]["penalty"] == pytest.approx(0.01 * kernels, rel=0.05)
    assert result.val == {name: value for name, value in rows[-1].items() if name not in ("step", "split")}
    assert json.loads((folder / "config.json").read_text())["classes"] == ["blue", "red", "tan"]
    assert next((folder / "tensorboard").rglob("*.xplane.pb")).stat().st_size > 1000


def test_evaluate_repeats_the_best_evaluation_with_the_averaged_weights(run):
    folder, result = run
    scored = tapewright.evaluate(model_dir=folder, trust_code=True, batch_size=3)
    row = next(row for row in curves(folder) if (row["step"], row["split"]) == (result.best.step, "val"))
    assert (scored.step, scored.examples, scored.accuracy) == (result.best.step, 10, result.best.value)
    assert scored.loss == pytest.approx(row["loss"], rel=1e-5)
    assert np.sum(scored.confusion, 1).tolist() == [4, 4, 2]
    assert scored.mean_class_accuracy == pytest.approx(np.mean(np.diag(scored.confusion) / [4, 4, 2]))
    with pytest.raises(UsageError, match=r"no checkpoint of step 7\. It has: .*12"):
        tapewright.evaluate(model_dir=folder, trust_code=True, checkpoint=7)


def test_validation_keeps_the_stored_classes(run, photos, tmp_path):
    (tmp_path / "only.txt").write_text("".join(f"{file} red\n" for file in photos.glob("red/*")))
    scored = tapewright.evaluate(model_dir=run[0], trust_code=True, val_data=tmp_path / "only.txt", accept="overlap")
    assert np.sum(scored.confusion, 1).tolist() == [0, 20, 0]
    (tmp_path / "new.txt").write_text(f"{photos}/red/00.jpg green\n")
    with pytest.raises(UsageError, match="'green', which is not among the classes"):
        tapewright.evaluate(model_dir=run[0], trust_code=True, val_data=tmp_path / "new.txt")


def test_code_named_only_in_a_stored_config_needs_trust(run, tmp_path):
    for command, settings in (
        (tapewright.train, {"model_dir": run[0]}),
        (tapewright.evaluate, {"model_dir": run[0]}),
        (tapewright.bench, {"config": run[0] / "config.json"}),
    ):
        with pytest.raises(UsageError, match="--trust_code"):
            command(**settings)
    (tmp_path / "c.json").write_text('{"train_data": "loader.py:load"}')
    with pytest.raises(UsageError, match="--trust_code"):
        tapewright.check(config=tmp_path / "c.json")


def test_a_runs_config_repeats_it(run, tmp_path):
    tapewright.train(model_dir=tmp_path, config=run[0] / "config.json", trust_code=True, cache="none")
    assert runs.difference(run[0], tmp_path) == 0


def test_fine_tuning_another_run_trains_only_a_new_head(run, tmp_path, capsys):
    train(tmp_path, init_from=run[0], freeze="backbone")
    before, after = saved(run[0], "best").evaluated_weights, saved(tmp_path).groups["model"]
    assert all(np.array_equal(a, b) for a, b in zip(before[:-2], after[:-2], strict=True))
    assert after[-1].shape == (5,) and "was reset" in capsys.readouterr().err


def test_the_mixed_smoothed_and_weighted_loss_matches_numpy(photos):
    config = Config(train_data=photos, val_fraction=0, mixup=1, label_smoothing=0.2, balance="loss", normalize="none")
    job = prepare_job(config)
    task, labels = Classification(job.config, job.task.classes), np.array([0, 1, 2, 1])
    task.observe(job.data.train)
    batch = {"image": tf.constant(np.eye(3, dtype=np.uint8)[labels][:, None, None]), "label": labels}
    images, targets = task.prepare(batch, tf.constant([0, 1], tf.int64), True)
    shares, logits = images.numpy()[:, 0, 0], np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)
    surprise = np.log(np.exp(logits).sum(1, keepdims=True)) - logits
    expected = (0.8 * (shares * surprise).sum(1) + 0.2 * surprise.mean(1)) * (
        shares @ (50 / 3 / np.array([20, 20, 10]))
    )
    assert ((shares > 0).sum(1) == 2).all()
    np.testing.assert_allclose(task.score(logits, targets).loss, expected, rtol=1e-5)


def test_auto_accumulation_is_stored_and_small_parts_are_pointed_out(tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(memory, "host_memory", lambda: 140_000)
        train(tmp_path, accum_steps="auto", norm_size=2, stop_after=2)
    part_size = json.loads((tmp_path / "config.json").read_text())["resolved"]["part_size"]
    assert part_size in (2, 4) and "takes 2 example(s) together" in capsys.readouterr().err
    train(tmp_path, accum_steps="auto")
    assert f"parts of {part_size}; " in capsys.readouterr().err


def test_running_out_of_memory_names_the_flag(tmp_path, monkeypatch):
    def run_out(*_):  # A real allocation would be retried for ten seconds.
        raise tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor with shape[70368744177664]")

    monkeypatch.setattr(TrainStep, "run", run_out)
    with pytest.raises(tapewright.TapewrightError, match="--accum_steps"):
        train(tmp_path)


def test_a_bad_image_is_named_and_costs_no_training(tmp_path):
    photos = class_folders(tmp_path / "photos")
    (photos / "red" / "05.jpg").write_bytes(b"")
    settings = {"train_data": photos, "val_data": photos, "cache": "none", "train_for": 20, "eval_every": 0}
    settings["batch_size"] = 2
    with pytest.raises(UsageError, match=r"red/05\.jpg: the file is empty"):
        train(tmp_path / "run", **settings)
    result = train(tmp_path / "run", **settings, on_bad_example="skip")
    assert (result.resumed_from > 0, result.bad_examples) == (True, 1)
    train(tmp_path / "skipping", **settings | {"cache": "memory"}, on_bad_example="skip")
    assert runs.difference(tmp_path / "run", tmp_path / "skipping") == 0
    assert tapewright.evaluate(model_dir=tmp_path / "run", trust_code=True).examples == 23


def test_missing_files_are_reported_together_before_the_first_step(photos, tmp_path):
    names = [f"red/{index:02}.jpg 1" for index in range(22)] + ["blue/00.jpg 2"]
    (tmp_path / "list.txt").write_text("\n".join(names))
    with pytest.raises(UsageError, match=r"(?s)2 of 23 entries.*20\.jpg.*21\.jpg"):
        train(tmp_path / "run", train_data=tmp_path / "list.txt", data_root=photos)
    assert not (tmp_path / "run").exists()


def test_a_starved_device_is_pointed_out_once(tmp_path, monkeypatch, capsys):
    def slow_feed(stream):
        pause = lambda part: (tf.numpy_function(lambda: time.sleep(0.2) or 0, [], tf.int64), part)[1]  # noqa: E731
        return lambda share: stream.parts(share.example_numbers()).map(pause)

    monkeypatch.setattr("tapewright.assembly.job.feed_of", slow_feed)
    train(tmp_path, train_for=16, log_every=2, val_fraction=0)
    assert capsys.readouterr().err.count("waits for input") == 1
    assert json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])["input_wait"] > observers.STARVED_SHARE


@pytest.mark.slow
def test_the_example_of_a_users_task(tmp_path):
    for index in range(48):
        Image.new("RGB", (8, 8), (60 * (index % 4) + index // 4,) * 3).save(tmp_path / f"{index}.png")
    (tmp_path / "ages.csv").write_text("file,label\n" + "".join(f"{i}.png,{i % 4 + 0.5}\n" for i in range(48)))
    settings = {"task": f"{EXAMPLES}/own_task.py:Grading", "train_data": tmp_path / "ages.csv", "eval_every": 0}
    config = Config(**runs.TINY | settings | {"train_for": 300, "learning_rate": 0.02}, model_dir=tmp_path / "run")
    best = tapewright.train(config).best
    assert best.metric == "grades_off" and best.value < 0.3
    assert tapewright.predict(config, input=tmp_path / "3.png").predictions[0]["grade"] == "3.5"
    assert tapewright.evaluate(config).grades_off == pytest.approx(best.value)


def test_the_example_without_images(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["not_images.py", str(tmp_path)])
    runpy.run_path(str(EXAMPLES / "not_images.py"))
    status, product = capsys.readouterr().out.split()
    assert (status, float(product)) == ("finished", pytest.approx(1.5 * -1.0, abs=0.15))


@pytest.mark.slow
def test_the_flowers_are_learned_with_replicas_accumulation_mixed_precision_and_xla(shared_data, tmp_path):
    """What tests/gpu runs on four pretend GPUs, on kernels that compute. The commonest class is a quarter."""
    flowers = shared_data / "flower_photos"
    settings = {"train_data": flowers / "train", "val_data": flowers / "val", "augment": "resized_crop"}
    tuned = {"devices": "cpu:2", "batch_size": 64, "accum_steps": 2, "precision": "mixed_bfloat16", "xla": "on"}
    tuned["norm_size"] = 16
    result = tapewright.train(model_dir=tmp_path, train_for=100, eval_every=0, **settings, **tuned)
    assert result.val["accuracy"] > 0.45
