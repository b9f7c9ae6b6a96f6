import contextlib
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tapewright.models.detection.average_precision import score_detections


def pixels(box):
    return {(y, x) for y in range(box[0], box[2]) for x in range(box[1], box[3])}


def counts_at(threshold, label, detections, truths):
    """Scores one threshold from scratch, with boxes as sets of pixels: (boxes found, detections that count)."""
    found, counted = set(), 0
    for image, (detected, truth) in enumerate(zip(detections, truths, strict=True)):
        candidates = [(pixels(b), skip, i) for i, (b, c, skip) in enumerate(zip(*truth, strict=True)) if c == label]
        for box, score, predicted in zip(*detected, strict=True):
            if score < threshold or predicted != label:
                continue
            ours = pixels(box)
            overlaps = [(len(ours & theirs) / len(ours | theirs), skip, i) for theirs, skip, i in candidates]
            overlap, skip, index = max(overlaps, key=lambda item: item[0], default=(0, False, None))
            counted += not (overlap >= 0.5 and skip)
            if overlap >= 0.5 and not skip:
                found.add((image, index))
    return len(found), counted


def random_scene(rng):
    corners = rng.integers(0, 10, (rng.integers(0, 5), 2))
    boxes = np.hstack([corners, corners + rng.integers(4, 8, corners.shape)])
    labels = rng.integers(0, 2, len(boxes))
    copies = rng.integers(0, len(boxes), 6) if len(boxes) else np.zeros(0, int)
    found = np.vstack([boxes[copies] + rng.integers(-1, 2, (len(copies), 4)), [[0, 0, 5, 5]]])
    detected = found, rng.random(len(found)), np.append(labels[copies], rng.integers(0, 3))
    return detected, (boxes, labels, rng.random(len(boxes)) < 0.2)


@given(st.integers(0, 10**6))
def test_figures_equal_those_of_scoring_each_threshold_apart(seed):
    rng = np.random.default_rng(seed)
    detections, truths = zip(*(random_scene(rng) for _ in range(3)), strict=True)
    wanted = [label for _, labels, ignored in truths for label in labels[~ignored]]
    thresholds = sorted(np.concatenate([scores for _, scores, _ in detections]), reverse=True)
    counts = np.array([[counts_at(t, label, detections, truths) for t in thresholds] for label in range(3)])
    expected = {}
    for label in set(wanted):
        hits, counted = counts[label].T
        expected[label] = np.sum(hits / np.maximum(counted, 1) * np.diff(hits, prepend=0)) / wanted.count(label)
    hits, counted = counts.sum(axis=0).T
    precision, recall = hits / np.maximum(counted, 1), hits / max(1, len(wanted))
    best = np.argmax(precision * recall * (1 - abs(precision - recall)))

    score = score_detections(detections, truths, regions=False)
    assert score.class_ap50 == pytest.approx(expected)
    assert score.ap50 == pytest.approx(np.mean(list(expected.values()) or [0]))
    if hits.any():
        assert (score.precision, score.recall, score.threshold) == (precision[best], recall[best], thresholds[best])


def test_worked_example_with_a_duplicate_an_ignored_box_and_a_miss():
    a, b, ignored, missed = ([0, 2 * i, 1, 2 * i + 1] for i in range(4))
    score = score_detections(
        [([a, ignored, a, b], [0.9, 0.8, 0.7, 0.6], [0, 0, 0, 0])], [([a, b, ignored, missed], [0] * 4, [0, 0, 1, 0])]
    )
    assert score.ap50 == pytest.approx((1 + 2 / 3) / 3)
    np.testing.assert_allclose(score.curve, [[1, 1 / 2, 2 / 3], [1 / 3, 1 / 3, 2 / 3], [0.9, 0.7, 0.6]])
    assert score.threshold == 0.6


@pytest.mark.parametrize(
    ("detections", "truths"),
    [([], []), ([([], [], [])], [([[0, 0, 1, 1]], [0], [False])]), ([([[0, 0, 1, 1]], [0.9], [0])], [([], [], [])])],
)
def test_nothing_found_or_nothing_to_find_scores_zero(detections, truths):
    score = score_detections(detections, truths)
    assert (score.ap50, score.precision, score.recall) == (0, 0, 0)


def matched_by_pycocotools(detections, truths):
    """Each detection that counts, as (score, whether it is true), best first."""
    coco, cocoeval = (pytest.importorskip(f"pycocotools.{name}") for name in ("coco", "cocoeval"))

    def entry(image, box, label, **more):
        y, x, bottom, right = map(float, box)
        return {"image_id": image, "category_id": int(label), "bbox": [x, y, right - x, bottom - y], **more}

    boxes = [entry(i, b, c, iscrowd=int(s), area=9) for i, t in enumerate(truths) for b, c, s in zip(*t, strict=True)]
    found = [entry(i, b, c, score=s) for i, d in enumerate(detections) for b, s, c in zip(*d, strict=True)]
    with contextlib.redirect_stdout(io.StringIO()):
        wanted = coco.COCO()
        wanted.dataset = {
            "images": [{"id": image} for image in range(len(truths))],
            "categories": [{"id": label} for label in range(3)],
            "annotations": [{"id": 1 + number, **box} for number, box in enumerate(boxes)],
        }
        wanted.createIndex()
        scorer = cocoeval.COCOeval(wanted, wanted.loadRes(found), "bbox")
        scorer.params.areaRng, scorer.params.iouThrs = [[0, 1e9]], [0.5]
        scorer.evaluate()
    rows = [zip(e["dtScores"], e["dtMatches"][0], e["dtIgnore"][0], strict=True) for e in scorer.evalImgs if e]
    return sorted(((score, match > 0) for row in rows for score, match, ignored in row if not ignored), reverse=True)


@given(st.integers(0, 10**6))
def test_matching_with_crowds_is_that_of_pycocotools(seed):
    rng = np.random.default_rng(seed)
    detections, truths = zip(*(random_scene(rng) for _ in range(4)), strict=True)
    for boxes, _, crowds in truths:
        boxes[crowds, 2:] += 6
    scores, correct = np.reshape(matched_by_pycocotools(detections, truths), (-1, 2)).T
    curve = score_detections(detections, truths).curve
    np.testing.assert_array_equal(curve.threshold, scores)
    np.testing.assert_allclose(curve.precision, np.cumsum(correct) / np.arange(1, len(scores) + 1))


def test_strong_detections_inside_a_crowd_cost_nothing():
    face, crowd = [0, 0, 1, 1], [2, 2, 9, 9]
    scene = [([[3, 3, 4, 4], [5, 5, 6, 6], face], [0.9, 0.8, 0.7], [0, 0, 0])], [([face, crowd], [0, 0], [False, True])]
    assert (score_detections(*scene).ap50, score_detections(*scene, regions=False).ap50) == (1, pytest.approx(1 / 3))
