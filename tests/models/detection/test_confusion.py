import numpy as np
import pytest

from tapewright.models.detection.average_precision import score_detections
from tapewright.models.detection.confusion import confusion_cells

CLASSES = 3


def scene(rng):
    corners = rng.random((rng.integers(0, 9), 2)) * 0.5
    true = np.hstack([corners, corners + rng.uniform(0.1, 0.4, corners.shape)])
    labels, picked = rng.integers(0, CLASSES, len(true)), rng.integers(0, len(true) or 1, rng.integers(0, 12))
    boxes = np.vstack([true, [[0, 0, 0.3, 0.3]]])[picked] + rng.normal(0, 0.02, (len(picked), 4))
    said = np.where(rng.random(len(picked)) < 0.7, np.append(labels, 0)[picked], rng.integers(0, CLASSES, len(picked)))
    return (boxes, rng.random(len(picked)), said), (true, labels, rng.random(len(true)) < 0.2)


def area(box):
    return max(0, box[2] - box[0]) * max(0, box[3] - box[1])


def shared(one, other):
    return area([*np.maximum(one, other)[:2], *np.minimum(one, other)[2:]])


def by_hand(scenes):
    matrix = np.zeros((CLASSES + 1, CLASSES + 1), int)
    for (boxes, scores, said), (true, labels, ignored) in scenes:
        free, waiting = set(np.flatnonzero(~ignored)), sorted(range(len(boxes)), key=lambda at: -scores[at])
        for own_class in (True, False):
            for at in list(waiting):
                box, own = boxes[at], said[at] == labels
                ious = [shared(box, other) / (area(box) + area(other) - shared(box, other)) for other in true]
                if fitting := [(ious[row], row) for row in free if own[row] == own_class and ious[row] >= 0.5]:
                    free.remove(row := max(fitting)[1])
                    matrix[labels[row], said[at]] += 1
                if fitting or any(shared(box, region) >= area(box) / 2 for region in true[ignored & own]):
                    waiting.remove(at)
        np.add.at(matrix[CLASSES], said[waiting], 1)
        np.add.at(matrix[:, CLASSES], labels[list(free)], 1)
    return matrix


def matrix_of(scenes, **options):
    matrix, cells = np.zeros((CLASSES + 1, CLASSES + 1), int), confusion_cells(scenes, CLASSES, **options)
    matrix[cells[:, 0], cells[:, 1]] = cells[:, 2]
    return matrix


@pytest.fixture
def scenes():
    return [scene(np.random.default_rng(seed)) for seed in range(120)]


def test_the_matrix_is_that_of_plain_loops(scenes):
    expected = by_hand(scenes)
    assert np.count_nonzero(expected) == expected.size - 1
    np.testing.assert_array_equal(matrix_of(scenes), expected)
    assert not matrix_of([]).any()


@pytest.mark.parametrize("regions", [True, False])
def test_the_matrix_gives_the_precision_and_recall_that_are_reported(scenes, regions):
    matrix, score = matrix_of(scenes, regions=regions), score_detections(*zip(*scenes, strict=True), regions=regions)
    hits = np.trace(matrix)
    assert (hits, matrix[:-1].sum() - hits, matrix[:, :-1].sum() - hits) == (
        score.hits,
        score.misses,
        score.false_positives,
    )
