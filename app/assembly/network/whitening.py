"""Fits a model's whitening stem to the training images."""

import math

import keras
import numpy as np
import tensorflow as tf

from ...data.images.scan import available_cores, scan
from ...data.source import Source
from ...data.transforms.crops import Fitted
from ...models.networks.airbench import fit_whitening, whitening_stem
from ...tasks import Task
from ...tasks.serving.hooks import resampling_of, resize_mode
from ..datasets.reading import conversion_of

SAMPLED_PIXELS, FEWEST_IMAGES = 2_000_000, 100


def fit_stem(model: keras.Model, task: Task, train: Source) -> None:
    """Fits any such stem to images from all over `train`, unless the model has it from --init_from."""
    config, stem = task.config, whitening_stem(model)
    if stem is None or config.init_from:
        return
    count = max(FEWEST_IMAGES, SAMPLED_PIXELS // math.prod(config.size))
    ids = np.unique(train.image_ids[np.linspace(0, len(train) - 1, count).astype(int)])
    fitted = Fitted(config.size, mode=resize_mode(task), shrink_to=config.shrink_to)
    fitted = fitted.following(conversion_of(config), resampling_of(config), mirror=False)
    with tf.device("CPU:0"):
        batches = scan(train.images, ids, fitted.fix, config.data_threads or available_cores())
        fit_whitening(stem, (task.normalise(tf.constant(images)).numpy() for _, images in batches))
