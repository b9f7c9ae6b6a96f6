"""A detector's limits follow the data, and one crowded image does not set the cost of the others."""

import numpy as np
import pytest
import runs
import tensorflow as tf
from PIL import Image
from trained_runs import DETECT, predict

import tapewright
from tapewright import Config
from tapewright.assembly.inputs.streams import validation_stream
from tapewright.assembly.job import prepare_job
from tapewright.data.targets.boxes import padded_boxes
from tapewright.run.folder import RunFolder
from tapewright.tasks.boxes.limits import max_boxes_for, padded_length
from tapewright.tasks.cross_fitting import cross_fitted_scores

SIDE, CROWD = 160, 400


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """The first image is full of boxes, and nineteen have one."""
    folder, rows = tmp_path_factory.mktemp("crowd"), ["file,xmin,ymin,xmax,ymax,label"]
    for number in range(20):
        Image.fromarray(np.random.default_rng(number).integers(0, 256, (SIDE, SIDE, 3), np.uint8)).save(
            folder / f"{number:02}.png"
        )
        corners = (divmod(box, 20) for box in range(1 if number else CROWD))
        rows += [f"{number:02}.png,{8 * x},{8 * y},{8 * x + 7},{8 * y + 7},moth" for x, y in corners]
    (folder / "boxes.csv").write_text("\n".join(rows))
    return folder / "boxes.csv"


def perfect(table, **settings):
    """A task, its examples, and the records of a detector that finds every box."""
    job = prepare_job(Config(task="dense_detection", train_data=table, val_fraction=0, image_size=32, **settings))
    task, val = job.task, job.data.train
    stream = validation_stream(task, val, 0)
    examples = [stream.example(number) for number in range(len(val))]
    records = {
        f"true_{name}": np.stack([example[name] for example in examples])
        for name in ("boxes", "box_labels", "ignored", "valid")
    }
    counts = np.diff(val.boxes.offsets)
    real, boxes = np.arange(CROWD) < counts[:, None], np.zeros((len(val), CROWD, 4), np.float32)
    boxes[real] = val.boxes.corners
    records |= {"boxes": boxes, "scores": 0.9 * real, "labels": 0 * real, "num_boxes": counts}
    task.observe_validation(val)
    return task, val, records | {"extent": np.ones((len(val), 2))}


@pytest.mark.parametrize(
    ("counts", "length", "max_boxes"),
    [([0, 0], 1, 0), ([3] * 99 + [250], 250, 400), ([3000] * 9, 3000, 4500), ([1] * 999 + [20_000], 256, 1500)],
)
def test_the_limits_cover_all_but_a_lone_crowd(counts, length, max_boxes):
    assert (padded_length(np.array(counts)), max_boxes_for(np.array(counts))) == (length, max_boxes)


def test_a_sample_of_a_crowd_is_learned_and_the_rest_is_not_background():
    boxes = np.float32([[n / 10, 0.2, n / 10 + 0.1, 0.3] for n in range(9)])
    notes = {"boxes": tf.constant(boxes), "box_labels": tf.range(9), "ignored": tf.zeros(9, bool)}
    padded = {name: value.numpy() for name, value in padded_boxes(notes, np.arange(9) < 8, 4).items()}
    np.testing.assert_allclose(padded["boxes"], [*boxes[[0, 2, 4]], [0, 0.2, 0.8, 0.3]], 1e-6)
    assert padded["ignored"].tolist() == [False] * 3 + [True] and padded["valid"].all()


@pytest.mark.parametrize(("coco_limit", "map50"), [(False, 1), (True, 29 / 101)])  # It leaves a recall of 119 / 419.
def test_every_box_of_a_crowd_is_scored(table, coco_limit, map50):
    task, val, records = perfect(table, coco_limit=coco_limit)
    assert records["true_valid"].shape[1] == 256
    scores = cross_fitted_scores(task, records, val, keeps_fit=True)
    assert [scores[key] for key in ("ap50", "precision", "recall", "map50")] == pytest.approx([1, 1, 1, map50])


def test_no_image_chooses_the_threshold_that_scores_it(table):
    task, val, records = perfect(table)
    records["scores"][0] /= 3  # Only this image shows that so low a score may be right.
    scores = cross_fitted_scores(task, records, val, keeps_fit=True)
    assert [scores[key] for key in ("threshold", "precision", "recall")] == pytest.approx([0.3, 1, 19 / 419])
    assert task.badness(records).tolist() == [CROWD] + [0] * 19


@pytest.fixture(scope="module")
def untrained(table, tmp_path_factory):
    """The settings of a run that suppresses none of its 1,024 points' boxes."""
    settings = DETECT | {"train_data": table, "val_fraction": 0, "train_for": 0, "image_size": 128}
    settings["task_option"] = {"width": 4, "iou_threshold": 1, "score_threshold": 0, "min_stride": 4, "max_stride": 4}
    settings["model_dir"] = tmp_path_factory.mktemp("untrained")
    tapewright.train(**settings)
    return settings


def test_max_boxes_follows_the_data_and_is_kept_on_a_resume(untrained):
    assert tapewright.train(**untrained).resumed_from == 0
    stored = RunFolder(untrained["model_dir"]).require()
    assert stored.resolved["task_option"] == untrained["task_option"] | {"max_boxes": 600}
    assert "memory" not in runs.saved(untrained["model_dir"]).note
    asked = prepare_job(Config(**untrained | {"task_option": {"max_boxes": 5}}))
    assert asked.config.task_option == {"max_boxes": 5}


def test_predict_gives_all_confident_boxes_of_an_image_fuller_than_the_runs(table, untrained):
    def found(threshold):
        result = predict(untrained["model_dir"], table.with_name("01.png"), score_threshold=threshold)
        return len(result.predictions[0]["boxes"])

    assert found(1e-9) > found(0) == 600
