"""--recipe=detect, and what every detector has of COCO's."""

import io
import json
import re
from dataclasses import replace

import numpy as np
import pytest
from coco_scenes import write_scenes
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from runs import TINY_MODEL, difference, saved
from trained_runs import DETECT, predict, trained_run
from whole_batch import gradients_both_ways

import tapewright
from tapewright import Config, UsageError
from tapewright.assembly.job import open_job, prepare_job
from tapewright.commands.predict.coco_results import coco_results
from tapewright.commands.predict.inputs import read_input
from tapewright.config.commands import PredictOptions
from tapewright.models.errors import ModelError
from tapewright.tasks import DenseDetection, Detection

pytestmark = pytest.mark.xdist_group("trained_runs")

COCO_KEYS = ("map", "map50", "map75", "map_small", "map_medium", "map_large")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return lambda name="dense_detection": trained_run(name, tmp_path_factory.getbasetemp())


@pytest.fixture(scope="module")
def annotations(run):
    return run().parent / "data" / "val.json"


def scored(annotations, results):
    truth = COCO(annotations)
    scorer = COCOeval(truth, truth.loadRes(results), "bbox")
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    return scorer


def results_of(run, pictures, folder):
    predict(run, pictures, output=folder / "found.json")
    return json.loads((folder / "found.json").read_text())


def replicas_of(**settings):
    return open_job(Config(**DETECT | settings))


def test_pycocotools_on_our_results_gives_evaluates_numbers(run, annotations, tmp_path):
    scorer = scored(annotations, results_of(run(), annotations, tmp_path))
    ours = tapewright.evaluate(model_dir=run(), trust_code=True).as_json()
    assert [ours[key] for key in COCO_KEYS] == pytest.approx(scorer.stats[:6], abs=1e-6)
    assert len(set(scorer.stats[:6])) == 6 and ours["map50"] > 0.5
    by_class = scorer.eval["precision"][..., 0, -1].mean((0, 1))  # In the order of the ids.
    assert [ours["per_class"][name]["map"] for name in ("red", "blue")] == pytest.approx(by_class[[0, 2]], abs=1e-6)
    table = re.search("scores by class.*?</table>", (run() / "report.html").read_text(), re.DOTALL)[0]
    assert re.findall(r">(\d\.\d+)<", table)[::3] == [f"{value:#.4g}" for value in sorted(by_class[[0, 2]])]


def test_predict_cuts_boxes_at_the_threshold_that_the_run_found_best(run, annotations, monkeypatch):
    def scores(**options):
        return [score for line in predict(run(), annotations, **options).predictions for score in line["scores"]]

    threshold, every = saved(run(), "best").note["progress"]["val"]["threshold"], scores(score_threshold=0)
    monkeypatch.setattr("tapewright.tasks.boxes.base.USUAL_THRESHOLD", 2.0)  # Which would leave no box.
    assert every != scores() == [score for score in every if score >= threshold] != []
    other = tapewright.evaluate(model_dir=run(), trust_code=True, val_data=annotations.with_name("train.json"))
    assert other.threshold == threshold


def test_a_detector_at_native_size_is_scored_in_the_pixels_of_the_annotations(annotations):
    """The records are those of images that were shrunk and padded."""
    job = prepare_job(Config(task="detection", train_data=annotations, val_data=annotations, image_size=128))
    val, rng, images = job.data.val, np.random.default_rng(0), COCO(annotations).imgs
    ids, sizes = list(images), [(image["height"], image["width"]) for image in images.values()]
    valid, extent = np.arange(2) < np.diff(val.boxes.offsets)[:, None], rng.uniform(0.5, 1, (len(val), 2))
    boxes, labels, ignored = np.zeros((*valid.shape, 4)), np.zeros(valid.shape, int), np.zeros_like(valid)
    boxes[valid], labels[valid], ignored[valid] = val.boxes.corners, val.boxes.labels, val.boxes.ignored
    found, scores = boxes + rng.normal(0, 0.03, boxes.shape), -np.sort(-rng.random(valid.shape))
    scores = scores.round(1)  # So that many tie.
    shrink, pixels = np.tile(extent, 2)[:, None], (found * np.tile(sizes, 2)[:, None])[..., [1, 0, 3, 2]]
    records = {"boxes": found * shrink, "scores": scores, "labels": labels, "num_boxes": valid.sum(1), "extent": extent}
    records |= {"true_boxes": boxes * shrink, "true_box_labels": labels, "true_ignored": ignored, "true_valid": valid}
    pixels[..., 2:] -= pixels[..., :2]
    results = [
        {"image_id": ids[at[0]], "category_id": (7, 40)[labels[at]], "bbox": list(pixels[at]), "score": scores[at]}
        for at in zip(*np.nonzero(valid), strict=True)
    ]
    job.task.observe_validation(val)
    ours = job.task.summarise(records)
    assert type(job.task) is Detection
    assert [ours[key] for key in COCO_KEYS] == pytest.approx(scored(annotations, results).stats[:6], abs=1e-6)

    job.task.observe_validation(replace(val, sizes=None))  # As a subclass's own examples may be.
    unsized = job.task.summarise(records)
    assert (unsized["map"], unsized["map_small"]) == (pytest.approx(ours["map"]), None)


def test_charts_show_what_summarise_computed():
    task = Detection(Config(), ["a"])
    box, yes = np.float32([[[0, 0, 1, 1]]]), np.ones((1, 1), bool)
    records = {"boxes": box, "scores": 0.9 * yes, "labels": 0 * yes, "num_boxes": np.ones(1, int)}
    records |= {"true_boxes": box, "true_box_labels": 0 * yes, "true_ignored": ~yes, "true_valid": yes}
    row = task.summarise(records)["per_class"]["a"]
    assert task.charts(records)["scores"]["rows"]["a"] is row and row["map"] == pytest.approx(1)
    assert task.charts(records | {"boxes": box / 4})["scores"]["rows"]["a"]["map"] == 0


@pytest.mark.slow
def test_plain_images_get_the_ids_of_the_runs_file_or_else_their_names(run, annotations, tmp_path):
    listed = annotations.parent / "val" / "1.jpg"
    known = results_of(run(), listed, tmp_path)
    assert {result["image_id"] for result in known} == {897}
    (tmp_path / "new").mkdir()
    (tmp_path / "new" / "000042.jpg").write_bytes(listed.read_bytes())
    assert results_of(run(), tmp_path / "new", tmp_path) == [result | {"image_id": 42} for result in known]


def written(file, classes, labels, **settings):
    """The results for one box of each label on the first image of an annotation file."""
    options, text = PredictOptions(input=file, **settings), io.StringIO()
    task = Detection(Config(train_data="synthetic"), classes)
    source = read_input(options, task)
    line = {"boxes": [[10.0, 20, 40, 30]] * len(labels), "scores": [0.5] * len(labels), "labels": labels}
    with coco_results(text, options, task, source) as write:
        write(source.where(0), line)
    return json.loads(text.getvalue())


@pytest.mark.parametrize(("classes", "ids"), [(["7", "40"], [7, 40]), (["cat", "dog"], [1, 2])])
def test_without_categories_numbers_stay_and_names_are_counted(tmp_path, classes, ids):
    file = write_scenes(tmp_path, "val", 1)
    file.write_text(json.dumps(json.loads(file.read_text()) | {"categories": []}))
    assert [result["category_id"] for result in written(file, classes, classes)] == ids


def test_boxes_are_not_stretched_to_an_annotation_that_ignores_the_exif_turn(tmp_path):
    file = write_scenes(tmp_path, "val", 3)
    document = json.loads(file.read_text())
    turned = document["images"][2]
    document["images"] = [turned | {"height": turned["width"], "width": turned["height"]}]
    file.write_text(json.dumps(document))
    with pytest.raises(UsageError, match="ignoring its EXIF orientation"):
        written(file, ["red"], ["red"])
    assert written(file, ["red"], ["red"], accept="coco_results") == [
        {"image_id": 894, "category_id": 7, "bbox": [10, 20, 30, 10], "score": 0.5}
    ]


def test_results_need_boxes_and_never_replace_the_annotations(run, annotations, tmp_path):
    with pytest.raises(UsageError, match="overwrite"):
        predict(run(), annotations.parent / "val", output=annotations)
    (tmp_path / "test.json").write_bytes(annotations.read_bytes())
    with pytest.raises(UsageError, match="not known as an earlier prediction"):
        predict(run(), annotations.parent / "val", output=tmp_path / "test.json")
    with pytest.raises(UsageError, match="COCO's format for boxes"):
        results_of(run("classification"), annotations, tmp_path)
    assert not (tmp_path / "found.json").exists()


@pytest.mark.slow
def test_the_gradient_on_unequal_parts_is_the_whole_batchs(run, annotations):
    boxes = np.tile(np.float32([[0.1, 0.1, 0.4, 0.4], [0.3, 0.3, 0.9, 0.9], [0.1, 0.6, 0.35, 0.85]]), (4, 1, 1))
    batch = {
        "image": np.random.default_rng(0).integers(0, 256, (4, 32, 32, 3), np.uint8),
        "boxes": boxes,
        "box_labels": np.tile(np.int32([0, 1, 0]), (4, 1)),
        "ignored": np.zeros((4, 3), bool),
        "valid": np.arange(3) < np.array([[3], [0], [1], [2]]),
    }
    plain = {"optimizer": "sgd", "weight_decay": 0, "freeze_bn": True, "init_from": run(), "train_data": annotations}
    job, replicas = replicas_of(devices="cpu:2", accum_steps=2, batch_size=4, **plain)
    # At a high rate, a weight's own rounding does not hide a small gradient.
    for found, expected in gradients_both_ways(job.task, replicas, batch, rate=1e4):
        largest = np.abs(expected).max()
        assert largest > 0
        np.testing.assert_allclose(found, expected, atol=1e-4 * largest)


@pytest.mark.slow
def test_a_resumed_run_ends_with_the_same_bits(tmp_path):
    settings = DETECT | {
        "train_for": 4,
        "val_fraction": 0,
        "warmup": 1,
        "task_option": {"min_stride": 4, "max_stride": 4},
    }
    tapewright.train(model_dir=tmp_path / "whole", **settings)
    assert tapewright.train(model_dir=tmp_path / "cut", stop_after=2, **settings).status == "paused"
    assert tapewright.train(model_dir=tmp_path / "cut", **settings).resumed_from == 2
    assert difference(tmp_path / "whole", tmp_path / "cut") == 0


def test_a_classifiers_run_gives_the_backbone_which_alone_is_frozen(run):
    """That run has another size and other classes."""
    model = replicas_of(init_from=run("classification"), freeze="backbone")[1].network.model
    frozen = [weight for layer in model.layers if not layer.trainable for weight in layer.weights]
    assert len(frozen) == 5
    for ours, theirs in zip(frozen, saved(run("classification"), "best").evaluated_weights, strict=False):
        np.testing.assert_array_equal(ours, theirs)


def test_a_detectors_run_gives_all_but_the_scores_of_other_classes(run):
    model = replicas_of(init_from=run())[1].network.model
    pairs = zip(model.weights, saved(run(), "best").evaluated_weights, strict=True)
    new = {ours.path for ours, theirs in pairs if not np.array_equal(ours, theirs)}
    assert new == {f"head_{name}/{part}" for name in ("boxes", "classes") for part in ("kernel", "bias")}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "vit_tiny"}, "Choose a convolutional --model"),
        ({"task_option": "min_stride=12"}, "among 4, 8, 16"),
        ({"task_option": "zoom=0.5"}, "zoom must be from 1"),
    ],
)
def test_what_cannot_work_is_refused(settings, message):
    with pytest.raises((UsageError, ModelError), match=message):
        replicas_of(**settings)


def test_the_options_reach_the_transform(annotations):
    job = prepare_job(Config(task="dense_detection", model=TINY_MODEL, train_data=annotations, task_option="zoom=2"))
    assert type(job.task) is DenseDetection
    assert job.task.transform(job.data.train, True).zoom == 2


@pytest.mark.parametrize("kind", [Detection, DenseDetection])
def test_the_confusion_matrix_has_misses_and_false_alarms(kind):
    boxes = np.float32([[[0, 0, 0.2, 0.2], [0.3, 0.3, 0.5, 0.5], [0.6, 0.6, 0.8, 0.8], [0.8, 0, 1, 0.2]]])
    records = {"boxes": boxes[:, [0, 1, 3, 0, 2]], "labels": np.array([[0, 0, 1, 0, 1]]), "num_boxes": np.array([5])}
    records |= {"scores": np.array([[0.9, 0.8, 0.7, 0.6, 0.2]]), "true_box_labels": np.array([[0, 1, 1, 1]])}
    records |= {"true_boxes": boxes, "true_ignored": np.arange(4)[None] == 3, "true_valid": np.ones((1, 4), bool)}
    task = kind(Config(), ["a", "b"])
    assert task.summarise(records)["confusion"] == [[1, 0, 0], [1, 0, 1], [1, 0, 0]]
    task.restore_memory({"threshold": 0.1})
    assert task.charts(records)["box_confusion"]["cells"] == [[0, 0, 1], [1, 0, 1], [1, 1, 1], [2, 0, 1]]


@pytest.mark.slow
def test_the_report_draws_the_matrix_that_evaluate_gives(run, tmp_path):
    matrix = np.array(tapewright.evaluate(model_dir=run(), trust_code=True).confusion)
    tapewright.report(model_dir=run(), output=tmp_path / "report.html")
    hints = re.findall(r"<title>([^<]*) taken for ([^<]*): ([\d,]+) ", (tmp_path / "report.html").read_text())
    assert [int(count.replace(",", "")) for *_, count in hints] == matrix[matrix > 0].tolist()
    assert any(true == "(false alarm)" or found == "(missed)" for true, found, _ in hints)
