"""The losses under a teacher, against NumPy."""

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit, log_softmax, rel_entr, softmax

from tapewright import Config
from tapewright.config import Resolved
from tapewright.data.source import Source
from tapewright.tasks import Calibration, Classification, Detection, Multilabel, Regression
from tapewright.tasks.teaching import ANSWERS, SHARE, SOFT, is_teachable

RNG = np.random.default_rng(0)
OUTPUTS, TEACHER = RNG.normal(0, 3, (2, 4, 3)).astype(np.float32)
SHARES = np.float32([0.25, 0.25, 1, 1])
LABELS, SEED = np.int32([0, 2, 1, 1]), tf.constant([1, 2], tf.int64)


def task_of(kind, **settings):
    return kind(Resolved.of(Config(batch_size=4, **settings), normalize="unit"), "abc")


def prepared(task, answers, images=None, **targets):
    images = np.zeros((4, 2, 2, 3), np.uint8) if images is None else images
    batch = {"image": images, ANSWERS: np.float32(answers), SHARE: SHARES, **targets}
    return task.prepare({name: tf.constant(rows) for name, rows in batch.items()}, SEED, True)


def loss_of(task, answers, **targets):
    return task.score(tf.constant(OUTPUTS), prepared(task, answers, **targets)[1]).loss.numpy()


@pytest.mark.parametrize("temperature", [1, 4])
def test_classes_blend_the_cross_entropy_with_the_softened_divergence(temperature):
    own = -log_softmax(OUTPUTS, 1)[range(4), LABELS]
    taught = temperature**2 * rel_entr(softmax(TEACHER / temperature, 1), softmax(OUTPUTS / temperature, 1)).sum(1)
    found = loss_of(task_of(Classification, temperature=temperature), log_softmax(TEACHER, 1), label=LABELS)
    np.testing.assert_allclose(found, (1 - SHARES) * own + SHARES * taught, rtol=1e-4)


def test_an_image_counts_by_the_probability_that_it_is_of_the_students_classes():
    task, answers = task_of(Classification), log_softmax(TEACHER, 1)
    whole, tenth = (loss_of(task, answers + np.log(share), label=LABELS) for share in (1, 0.1))
    np.testing.assert_allclose(tenth[2:], whole[2:] / 10, rtol=1e-4)


def test_class_weights_scale_both_parts():
    plain, weighted = task_of(Classification), task_of(Classification, balance="loss")
    weighted.observe(Source("test", None, np.arange(4), tuple("abc"), LABELS))
    one, other = (loss_of(task, log_softmax(TEACHER, 1), label=LABELS) for task in (plain, weighted))
    np.testing.assert_allclose(other / one, [4 / 3, 4 / 3, 2 / 3, 2 / 3], rtol=1e-4)


def test_mixup_mixes_the_teachers_answers_as_it_mixes_the_images():
    images = np.uint8([255, 0, 255, 0])[:, None, None, None] * np.ones((2, 2, 3), np.uint8)
    answers = log_softmax(TEACHER, 1)
    mixed, targets = prepared(task_of(Classification, mixup=1, temperature=1), answers, images, label=LABELS)
    first = mixed.numpy()[:, :1, 0, 0]  # The share of each pair's first image.
    assert 0.01 < first.min() < first.max() < 0.99
    expected = first * np.exp(answers[[0, 0, 2, 2]]) + (1 - first) * np.exp(answers[[1, 1, 3, 3]])
    np.testing.assert_allclose(targets[SOFT], expected, atol=1e-5)


def test_each_tag_has_its_own_divergence():
    tags, wanted, found = TEACHER[::-1] > 0, expit(TEACHER / 2), expit(OUTPUTS / 2)
    own = -np.log(expit(np.where(tags, OUTPUTS, -OUTPUTS))).sum(1)
    taught = 4 * (rel_entr(wanted, found) + rel_entr(1 - wanted, 1 - found)).sum(1)
    loss = loss_of(task_of(Multilabel, temperature=2), TEACHER, tags=tags)
    np.testing.assert_allclose(loss, (1 - SHARES) * own + SHARES * taught, rtol=1e-4)


def test_numbers_are_taught_in_their_own_units():
    task, values = task_of(Regression), 100 + 10 * TEACHER[::-1]
    task.restore_memory({"mean": [100] * 3, "deviation": [10] * 3})
    own, taught = (np.square(OUTPUTS - wanted).sum(1) for wanted in (TEACHER[::-1], TEACHER))
    loss = loss_of(task, task.answers_as_teacher(tf.constant(TEACHER)), values=values)
    np.testing.assert_allclose(loss, (1 - SHARES) * own + SHARES * taught, rtol=1e-4)


def test_only_tasks_of_whole_images_are_teachable():
    kinds = (Classification, Multilabel, Regression, Calibration, Detection)
    assert list(map(is_teachable, kinds)) == [True, True, True, False, False]
