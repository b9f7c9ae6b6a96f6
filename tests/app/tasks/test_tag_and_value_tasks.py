import csv
import json
import re
from pathlib import Path

import keras
import numpy as np
import pytest
import runs
import tensorflow as tf
from PIL import Image

import tapewright
from tapewright import Config, UsageError
from tapewright.assembly.datasets.job_data import split_problems
from tapewright.assembly.inputs.streams import training_stream, validation_stream
from tapewright.assembly.job import prepare_job
from tapewright.commands.predict.gallery import overlaid
from tapewright.tasks import Multilabel, Regression
from tapewright.tasks.tag_scores import best_thresholds, tag_scores

metrics = pytest.importorskip("sklearn.metrics")

COLOURS, COLUMNS = ("<b>red", "blue", "green"), ("grams", "metres")
COUNT, SEED = 120, tf.constant([1, 2], tf.int64)
LEVELS = np.random.default_rng(0).integers(0, 200, (COUNT, 3))
TAGS = LEVELS[:, [0, 2, 1]] + np.random.default_rng(1).normal(0, 25, (COUNT, 3)) > [100, 160, 60]
VALUES = LEVELS[:, :2] * [50, 1e-5] + [20_000, 0]  # Neither could be learned as it is.
SETTINGS = {
    "multilabel": {"mixup": 0.2, "balance": "sample"},
    "regression": {"label_column": "grams,metres"},
}
BOTH = ["multilabel", "regression"]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("tinted"), ["file,tags,grams,metres,angle"]
    for index, (level, tags, values) in enumerate(zip(LEVELS, TAGS, VALUES, strict=True)):
        Image.new("RGB", (6, 6), tuple(level)).save(folder / f"{index:03}.png")
        rows.append(f"{index:03}.png,{'|'.join(np.compress(tags, COLOURS))},{values[0]},{values[1]:.5f},{index - 9.75}")
    (folder / "all.csv").write_text("\n".join(rows))
    return folder / "all.csv"


def settings_of(task, table, **more):
    shared = {"train_data": table, "val_data": table, "image_size": 6, "train_for": 60, "eval_every": 20}
    return runs.TINY | shared | {"task": task, "learning_rate": 0.03} | SETTINGS[task] | more


@pytest.fixture(scope="module")
def trained(table, tmp_path_factory):
    configs = {task: Config(model_dir=tmp_path_factory.mktemp(task), **settings_of(task, table)) for task in SETTINGS}
    return {task: (config, tapewright.train(config)) for task, config in configs.items()}


def job_of(task, table, **more):
    job = prepare_job(Config(**{"task": task, "train_data": table, "val_fraction": 0} | more))
    job.task.observe(job.data.train)
    return job


def test_a_runs_tags_score_as_in_scikit_learn_at_thresholds_that_the_other_folds_chose(trained, table):
    config, result = trained["multilabel"]
    scored, lines = tapewright.evaluate(config), list(tapewright.predict(config, input=table, scores="all").predictions)
    probabilities = np.array([[line["probabilities"][name] for name in COLOURS] for line in lines])
    found = np.array([[name in line["labels"] for name in COLOURS] for line in lines])
    assert 0.8 < scored.map == pytest.approx(metrics.average_precision_score(TAGS, probabilities))
    assert (result.best.metric, result.best.value) == ("map", pytest.approx(scored.map))
    fair, folds, flattered = np.zeros_like(found), np.arange(COUNT) % 5, tapewright.evaluate(config, fit_folds=1)
    for fold in range(5):
        own = folds == fold
        fair[own] = probabilities[own] >= best_thresholds(TAGS[~own], probabilities[~own].astype(np.float32))
    assert (fair != found).any()
    for average in ("micro", "macro"):
        assert getattr(scored, f"{average}_f1") == pytest.approx(metrics.f1_score(TAGS, fair, average=average))
        assert getattr(flattered, f"{average}_f1") == pytest.approx(metrics.f1_score(TAGS, found, average=average))
    shown = json.loads((Path(config.model_dir) / "findings.json").read_text())["charts"]["scores"]["rows"]
    assert [shown[name]["f1"] for name in COLOURS] == pytest.approx(metrics.f1_score(TAGS, fair, average=None))
    assert runs.saved(Path(config.model_dir), "best").note["progress"]["val"]["macro_f1"] == scored.macro_f1
    assert scored.loss == pytest.approx(sum(map(metrics.log_loss, TAGS.T, probabilities.T)), rel=1e-4)
    thresholds = [scored.per_class[name]["threshold"] for name in COLOURS]
    assert thresholds == runs.saved(Path(config.model_dir), "best").note["memory"]["thresholds"] != [0.5] * 3
    assert np.array_equal(found, probabilities >= thresholds)
    assert all(line["scores"] == [line["probabilities"][name] for name in line["labels"]] for line in lines)


def test_other_data_does_not_move_the_thresholds_but_a_flag_does(trained, table, tmp_path):
    config, _ = trained["multilabel"]
    (few := table.with_name("few.csv")).write_text("\n".join(table.read_text().splitlines()[:40]))
    stored = runs.saved(Path(config.model_dir), "best").note["memory"]["thresholds"]
    scored = tapewright.evaluate(config, val_data=few, tta="flip")
    assert [row["threshold"] for row in scored.per_class.values()] == stored
    tapewright.predict(config, input=few, score_threshold=0, output=tmp_path / "tags.csv")
    with open(tmp_path / "tags.csv") as file:
        assert {frozenset(row["labels"].split("|")) for row in csv.DictReader(file)} == {frozenset(COLOURS)}


def test_tag_scores_match_scikit_learn_with_ties_and_thresholds_give_the_best_f1():
    rng = np.random.default_rng(0)
    tags = rng.random((300, 4)) < [0.5, 0.1, 0.9, 0.03]
    probabilities = (0.25 * tags + 0.7 * rng.random(tags.shape)).round(1).astype(np.float32)
    thresholds = best_thresholds(tags, probabilities)
    rows = tag_scores("abcd", tags, probabilities, thresholds, probabilities >= thresholds)["per_class"].values()
    wanted = metrics.precision_recall_fscore_support(tags, probabilities >= thresholds, zero_division=0)
    wanted += (metrics.average_precision_score(tags, probabilities, average=None),)
    for key, values in zip(("precision", "recall", "f1", "examples", "ap"), wanted, strict=True):
        np.testing.assert_allclose([row[key] for row in rows], values, err_msg=key)
    for row, true, scores in zip(rows, tags.T, probabilities.T, strict=True):
        assert row["f1"] == pytest.approx(max(metrics.f1_score(true, scores >= cut) for cut in np.unique(scores)))


def test_a_tag_without_examples_is_left_out_and_a_rare_one_keeps_the_usual_threshold():
    tags, probabilities = np.array([[1, 0], [0, 0]], bool), np.array([[0.3, 0.1], [0.2, 0.1]], np.float32)
    assert best_thresholds(tags, probabilities).tolist() == [0.5, 0.5]
    scores = tag_scores("ab", tags, probabilities, np.array([0.25, 0.5]), probabilities >= [0.25, 0.5])
    assert (scores["map"], scores["macro_f1"]) == (1, 1)
    fixed = Multilabel(Config(task_option={"threshold": 0.25}), ["a"])
    fixed.fit_to_validation({"tags": TAGS[:, :1], "probabilities": LEVELS[:, :1] / np.float32(200)})
    assert fixed.to_remember() == {"thresholds": [0.25]}


def test_balance_smoothing_and_mixing_shape_the_training_loss_only(table):
    batch = {"image": tf.cast(LEVELS[:, None, None], tf.uint8), "tags": tf.constant(TAGS)}
    logits = np.random.default_rng(0).normal(size=TAGS.shape).astype(np.float32)

    def loss(training, **aids):
        task = job_of("multilabel", table, **aids).task
        return task.score(logits, task.prepare(batch, SEED, training)[1]).loss.numpy()

    def entropy(wanted):
        return np.logaddexp(0, logits) - wanted * logits

    weights = 0.5 / np.where(TAGS, TAGS.mean(0), 1 - TAGS.mean(0))
    np.testing.assert_allclose(loss(True, balance="loss"), (weights * entropy(TAGS)).sum(1), 1e-5)
    np.testing.assert_allclose(loss(True, label_smoothing=0.2), entropy(0.1 + 0.8 * TAGS).sum(1), 1e-5)
    np.testing.assert_allclose(loss(False, balance="loss", label_smoothing=0.2, mixup=1), entropy(TAGS).sum(1), 1e-5)

    # Images that show their own tags still do after mixing.
    shown = {"image": tf.tile(tf.cast(255 * TAGS[:, None, None], tf.uint8), [1, 6, 6, 1]), "tags": tf.constant(TAGS)}
    for aid in ("mixup", "cutmix"):
        images, targets = job_of("multilabel", table, normalize="none", **{aid: 4}).task.prepare(shown, SEED, True)
        np.testing.assert_allclose(np.mean(images, (1, 2)) / 255, targets["yes"], atol=1e-5)
        assert np.any(targets["yes"].numpy() % 1)


def test_balanced_sampling_draws_for_each_tag_in_turn(table):
    rows = (f"{index:03}.png,{tag}\n" for index, tag in enumerate(["common"] * 20 + ["rare"] + [""] * 3))
    (skewed := table.with_name("skewed.csv")).write_text("file,tags\n" + "".join(rows))
    job = job_of("multilabel", skewed, balance="sample", cache="none")
    stream = training_stream(job.task, job.data.train, 30)
    assert sum(stream.example(place)["tags"].astype(int) for place in range(30)).tolist() == [10, 10]


def test_a_runs_numbers_score_as_in_scikit_learn_in_their_own_units(trained, table, tmp_path):
    config, result = trained["regression"]
    tapewright.predict(config, input=table, output=tmp_path / "values.csv")
    with open(tmp_path / "values.csv") as file:
        found = np.array([[float(row[name]) for name in COLUMNS] for row in csv.DictReader(file)])
    scored = tapewright.evaluate(config)
    peers = {"mae": metrics.mean_absolute_error, "rmse": metrics.root_mean_squared_error, "r2": metrics.r2_score}
    for key, peer in peers.items():
        assert getattr(scored, key) == pytest.approx(peer(VALUES, found), rel=1e-4)
        by_column = [scored.per_column[name][key] for name in COLUMNS]
        np.testing.assert_allclose(by_column, peer(VALUES, found, multioutput="raw_values"), 1e-4)
    assert min(row["r2"] for row in scored.per_column.values()) > 0.9
    assert result.best.value == pytest.approx(getattr(scored, result.best.metric), rel=1e-4)


@pytest.mark.parametrize(("loss", "wanted"), [("mse", 0.25 + 9), ("huber", 0.125 + 2.5), ("mae", 0.5 + 3)])
def test_the_loss_is_in_standard_deviations(table, loss, wanted):
    task = job_of("regression", table, label_column="grams,metres", task_option={"loss": loss}).task
    values = VALUES.mean(0) + VALUES.std(0) * [0.5, -3]
    terms = task.score(tf.zeros([1, 2]), {"values": tf.constant([values], tf.float32)})
    assert float(terms.loss[0]) == pytest.approx(wanted, rel=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task_option": "loss=l2"}, "loss=l2: choose from mse, huber, mae"),
        ({"label_smoothing": 0.1}, "Pass --label_smoothing=0"),
    ],
)
def test_what_does_not_suit_numbers_is_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        Regression(Config(**settings))


def test_a_constant_column_scores_as_in_scikit_learn():
    true, predicted = np.ones((4, 2), np.float32), np.array([[1, 2]] * 4, np.float32)
    scores = Regression(Config(), COLUMNS).summarise({"true": true, "predicted": predicted})
    assert scores["r2"] == metrics.r2_score(true, predicted)


def test_the_hold_out_spans_the_values_and_has_its_share_of_a_rare_tag(table):
    for seed in range(3):
        split = {"val_fraction": 0.2, "split_seed": seed}
        held = job_of("regression", table, label_column="grams", **split).data.val.targets["values"]
        assert np.histogram(held, np.quantile(VALUES[:, 0], np.linspace(0, 1, 5)))[0].tolist() == [6] * 4
        held = job_of("multilabel", table, **split).data.val.targets["tags"]
        assert abs(held[:, 1].sum() - 0.2 * TAGS[:, 1].sum()) < 1


@pytest.mark.slow
@pytest.mark.parametrize("task", BOTH)
def test_a_resume_is_exact(task, trained, table, tmp_path):
    whole = Path(trained[task][0].model_dir)
    assert tapewright.train(model_dir=tmp_path, stop_after=30, **settings_of(task, table)).status == "paused"
    tapewright.train(model_dir=tmp_path, **settings_of(task, table))
    assert runs.curves(tmp_path)[-1] == runs.curves(whole)[-1]
    for kind in ("latest", "best"):
        assert runs.difference(tmp_path, whole, kind) == 0
        assert runs.saved(tmp_path, kind).note["memory"] == runs.saved(whole, kind).note["memory"]


@pytest.mark.slow
@pytest.mark.parametrize("task", BOTH)
def test_replicas_accumulation_and_xla_give_the_whole_batchs_steps(task, table, tmp_path):
    (code := tmp_path / "linear.py").write_text(
        "from keras import Input, Sequential, layers\ndef build(input_shape, num_outputs):\n"
        "    return Sequential([Input(input_shape), layers.Flatten(), layers.Dense(num_outputs)])"
    )
    settings = settings_of(task, table, model=f"{code}:build", train_for=3, optimizer="sgd", learning_rate=0.002)
    settings |= {"val_data": None, "val_fraction": 0, "mixup": 0} | (
        {"balance": "loss"} if task == "multilabel" else {}
    )
    tapewright.train(model_dir=tmp_path / "whole", **settings)
    tapewright.train(model_dir=tmp_path / "parts", devices="cpu:2", accum_steps=2, xla="on", **settings)
    assert runs.difference(tmp_path / "whole", tmp_path / "parts") < 1e-6


def test_a_head_that_is_taken_over_keeps_its_scale(trained, table, tmp_path):
    first = Path(trained["regression"][0].model_dir)
    half = {"val_data": None, "val_fraction": 0.5, "accept": "overlap"}
    tapewright.train(model_dir=tmp_path, **settings_of("regression", table, train_for=0, init_from=first, **half))
    kept, learned = (runs.saved(run).note["memory"] for run in (tmp_path, first))
    assert (kept["mean"], kept["deviation"]) == (learned["mean"], learned["deviation"])


def test_a_run_does_not_go_on_with_another_column_under_the_old_name(trained, table):
    config = trained["regression"][0]
    settings = settings_of("regression", table, label_column="grams,angle", train_for=70, decay_for=70)
    with pytest.raises(UsageError, match=r"estimates 'grams', 'metres', but .* has 'grams', 'angle'"):
        tapewright.train(model_dir=config.model_dir, allow_change=True, **settings)


def test_a_scale_that_is_far_from_the_new_datas_is_not_kept(table):
    task = job_of("regression", table, label_column="grams,metres").task
    task.restore_memory({"mean": [25, 0.002], "deviation": [3, 0.001]})  # Kilograms, and metres as here.
    np.testing.assert_allclose(
        [task.mean, task.deviation], [[VALUES[:, 0].mean(), 2e-3], [VALUES[:, 0].std(), 1e-3]], 1e-6
    )


def test_another_table_is_scored_with_its_own_decimal_mark_and_order(trained, table):
    config, _ = trained["regression"]
    (other := table.with_name("german.csv")).write_text("metres;file;grams\n0;000.png;21.000\n0;001.png;22.000\n")
    with pytest.raises(UsageError, match="--task_option=decimal=comma"):
        tapewright.evaluate(config, val_data=other)
    scored = tapewright.evaluate(config, val_data=other, task_option="decimal=comma")
    assert scored.per_column["grams"]["mae"] < 10_000
    source = job_of("regression", table, label_column="metres,angle").data.train
    with pytest.raises(UsageError, match="in the run's order"):
        Regression(Config(label_column="metres,angle"), COLUMNS).select(source)


def test_a_fold_with_all_of_a_tag_draws_a_warning(table):
    (rare := table.with_name("rare.csv")).write_text("file,tags\n000.png,a|b\n001.png,a\n002.png,a\n003.png,a\n")
    jobs = [job_of("multilabel", rare, val_fraction=None, folds=2, fold=fold) for fold in (0, 1)]
    [problem] = [problem for job in jobs for problem in split_problems(job.task, job.data)]
    assert "every example of 'b'" in problem.what


def test_float16_rounds_the_weights_but_not_the_scale(tmp_path):
    pytest.importorskip("ai_edge_litert")
    from tapewright.commands.export import tflite_file
    from tapewright.commands.export.serving import Servable

    task = Regression(Config(image_size=1, normalize="none"), ("price", "year"))
    task.restore_memory({"mean": [300_000, 2004.3], "deviation": [70_000, 0.1]})
    model = keras.Sequential([keras.Input((1, 1, 3)), keras.layers.Flatten(), keras.layers.Dense(2)])
    model.set_weights([np.eye(3, 2), np.zeros(2)])
    tflite_file.write(Servable(task, model, "float16"), tmp_path / "model.tflite")
    found = tflite_file.load(tmp_path / "model.tflite")(np.full((2, 1, 1, 3), 2, np.uint8))
    np.testing.assert_allclose(found["values"], [[440_000, 2004.5]] * 2, 1e-6)


def test_the_reports_have_a_table_of_tags_and_a_plot_of_each_column(trained):
    tags, values = ((Path(trained[task][0].model_dir) / "report.html").read_text() for task in SETTINGS)
    assert "&lt;b&gt;red" in tags and "<b>red" not in tags and "flatters them" not in tags
    assert [cloud.count("<circle") for cloud in re.findall('<g class="cloud.*?</g>', values, re.DOTALL)] == [COUNT] * 2
    [grams, _] = json.loads((Path(trained["regression"][0].model_dir) / "findings.json").read_text())["charts"][
        "scatter"
    ]
    assert grams["true"] == VALUES[:, 0].tolist()


def test_many_tags_are_drawn_on_several_lines():
    def height(count, name="sandal"):
        overlay = Multilabel(Config()).overlay({"labels": [name] * count, "scores": [0.9] * count})
        return np.count_nonzero(np.asarray(overlaid(np.full((160, 160, 3), 255, np.uint8), overlay))[:, 0, 0] == 0)

    assert height(6) > 2 * height(1) > 0
    assert height(1, "青い空と海") > height(1)  # It is drawn as escapes, which are longer.


@pytest.mark.slow
def test_check_counts_tags_and_gives_ranges_and_a_pack_needs_no_task(table, tmp_path):
    for task, columns in (("multilabel", None), ("regression", "grams,metres")):
        tapewright.pack(task=task, train_data=table, label_column=columns, output=tmp_path / task)
    checked = tapewright.check(train_data=tmp_path / "multilabel", val_fraction=0, output=tmp_path / "sheet")
    assert checked.train["classes"] == dict(zip(COLOURS, TAGS.sum(0).tolist(), strict=True))
    assert list((tmp_path / "sheet").iterdir())
    grams = tapewright.check(train_data=tmp_path / "regression", val_fraction=0).train["values"]["grams"]
    assert list(grams.values()) == np.quantile(VALUES[:, 0], [0, 0.5, 1]).tolist()
    with pytest.raises(UsageError, match="try --task=regression"):
        prepare_job(Config(train_data=tmp_path / "regression"))


def test_the_options_of_reading_reach_the_reader(table):
    (other := table.with_name("other.csv")).write_text("file;tags;grams\n000.png;a+b;1,234\n001.png;a;2,000\n")
    assert job_of("multilabel", other, task_option={"separator": "+"}).task.classes == ("a", "b")
    values = job_of("regression", other, task_option={"decimal": "point"}).data.train.targets["values"]
    assert values.tolist() == [[1234], [2000]]


def test_angles_may_have_a_degree_sign_and_a_label_that_is_none_is_named(table):
    text = "file,angle\n000.png,12.5°\n001.png,\u22123°\n002.png,7\n003.png,{}\n"
    (angles := table.with_name("angles.csv")).write_text(text.format(9))
    assert job_of("orientation", angles).data.train.targets["angle"].tolist() == [12.5, 357, 7, 9]
    angles.write_text(text.format("blurred"))
    for how in ("auto", "labels"):
        with pytest.raises(UsageError, match=r"003\.png: its label 'blurred' is no angle"):
            job_of("orientation", angles, task_option={"angles": how})
    assert job_of("orientation", angles, task_option="angles=generated").data.train.labels is None


def test_fractional_angles_reach_the_loss(table):
    job = job_of("orientation", table, label_column="angle", image_size=6)
    stream = validation_stream(job.task, job.data.train, 0)
    batch = {name: tf.constant(value[None]) for name, value in stream.example(1).items()}
    terms = job.task.score(tf.constant([[0.0, 1.0]]), job.task.prepare(batch, SEED, False)[1])
    assert float(terms.metrics["angle_error"][0]) == pytest.approx(8.75)


def test_a_plain_task_gets_the_rows_that_it_wants(table, tmp_path):
    (tmp_path / "own.py").write_text(
        "from tapewright.tasks import Task\nclass Rows(Task):\n    def wanted(self): return 'values'\n"
    )
    settings = {"train_data": table, "label_column": "grams,metres", "val_fraction": 0, "augment": "none"}
    job = prepare_job(Config(task=f"{tmp_path}/own.py:Rows", **settings))
    assert job.task.classes == COLUMNS
    assert job.data.train.targets["values"] == pytest.approx(VALUES, rel=1e-5)


@pytest.mark.parametrize("augment", ["none", "resized_crop"])
def test_a_plain_task_gets_the_boxes_that_it_wants_padded(augment, table, tmp_path):
    (tmp_path / "own.py").write_text(
        "from tapewright.tasks import Task\nclass Boxed(Task):\n    def wanted(self): return 'boxes'\n"
    )
    rows = [f"{table.parent}/{image:03}.png,0,0,6,{6 - box},a" for image in range(4) for box in range(1 + image % 2)]
    (tmp_path / "boxes.csv").write_text("\n".join(["file,xmin,ymin,xmax,ymax,label", *rows]))
    job = job_of(f"{tmp_path}/own.py:Boxed", tmp_path / "boxes.csv", augment=augment, min_crop_area=0.9)
    (part,) = training_stream(job.task, job.data.train, 0).parts(tf.data.Dataset.range(4).batch(4, drop_remainder=True))
    assert part["boxes"].shape == (4, 2, 4)
    assert sorted(np.sum(part["valid"], 1)) == [1, 1, 2, 2]
