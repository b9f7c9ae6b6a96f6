"""--cache_features: a frozen backbone sees each image once, and the steps run only the head.

The engine gets the same variables under a model that starts at the cut, so checkpoints hold the whole model as ever.
"""

import copy
import functools
import logging
import math
from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from ...config import Config
from ...console import progress
from ...data.images.scan import available_cores
from ...data.pipeline.features import Features, compute_features, has_few_views
from ...data.source import Source
from ...data.transforms import Transform
from ...engine import Replicas
from ...engine.devices.buffers import read_all
from ...engine.devices.determinism import is_deterministic, parallel_input, set_determinism
from ...engine.devices.tracing import trace
from ...engine.network.network import Network
from ...models.surgery.frozen import Cut, cut_frozen
from ...tasks import Task
from ...tasks.base import overrides
from ..datasets.job_data import Datasets
from .intervals import StepIntervals
from .streams import FeaturesOf, transform_of

log = logging.getLogger(__name__)

MOST_BYTES = 2**30  # Not a share of the memory, so that every machine chooses alike.
PIXELS_A_CORE = 110_000  # A CPU is quickest on a part whose activations stay in its caches.


def cpu_part_size(size: tuple[int, int]) -> int:
    """Returns how many images of this size a CPU should put through a forward pass at once."""
    return max(2, PIXELS_A_CORE * available_cores() // math.prod(size))


def choose_caching(task: Task, data: Datasets, model: keras.Model, workers: int) -> str:
    """Returns `on` or `off` for --cache_features, once the model's layers are frozen."""
    config = task.config
    if config.cache_features == "off":
        return "off"
    reason = _obstacle(task, data, model)
    if not reason and config.cache_features == "auto" and not _saves_work(task, data, workers):
        reason = "so few steps would not gain from cached features"
    if reason and config.asked.get("cache_features") == "on":
        log.warning("--cache_features=on has no effect, because %s.", reason)
    elif reason and config.freeze:
        log.info("The backbone runs at every step, because %s.", reason)
    return "off" if reason else "on"


def _obstacle(task: Task, data: Datasets, model: keras.Model) -> str | None:
    config, cut = task.config, cut_frozen(model)
    if isinstance(cut, str):
        return cut
    if config.mixup or config.cutmix:
        return "--mixup and --cutmix make new images"
    if hooks := [hook for hook in ("prepare", "normalise") if overrides(task, hook)]:
        return f"the task has its own `{hooks[0]}`"
    if not all(has_few_views(transform_of(task, *side)) for side in _sides(data)):
        return "its images vary by more than --augment=none or flip"
    if (size := 4 * math.prod(cut.shape) * _views(task, data)) > MOST_BYTES:
        return f"its features would take {size / 2**30:.1f} GiB, and the limit is {MOST_BYTES // 2**30}"
    return None


def count_views(task: Task, source: Source, training: bool) -> int:
    """Returns how many images the backbone sees to compute this source's features."""
    transform = transform_of(task, source, training)
    assert has_few_views(transform)
    return len(np.unique(source.image_ids)) * (1 + transform.flip)


def _sides(data: Datasets) -> list[tuple[Source, bool]]:
    return [(source, training) for source, training in ((data.train, True), (data.val, False)) if source]


def _views(task: Task, data: Datasets) -> int:
    return sum(count_views(task, *side) for side in _sides(data))


def _saves_work(task: Task, data: Datasets, workers: int) -> bool:
    """Returns whether fewer images pass the backbone with a cache. Each worker computes all features for itself."""
    intervals = StepIntervals(task.config, len(data.train))
    in_steps = intervals.train_steps * task.config.batch_size + intervals.evaluations * len(data.val or ())
    return workers * _views(task, data) < in_steps


def backbone_features(task: Task, replicas: Replicas, *, evaluated: bool = False) -> FeaturesOf | None:
    """Returns what the run's streams take as `features`, or None unless it caches them.

    Validation needs the `evaluated` weights: the average of a layer that once learned differs from the layer.
    """
    if task.config.cache_features != "on":
        return None
    config, devices, cut = task.config, len(replicas.local), _cut_of(replicas.network)
    part_size, threads = config.part_size, config.data_threads or available_cores()
    if not replicas.hardware.on_gpu:
        part_size = min(part_size, cpu_part_size(config.size))
    program = functools.cache(lambda: _on_all_devices(task, replicas, Network(cut.backbone), part_size, evaluated))
    deterministic = is_deterministic()

    def extract(images: np.ndarray) -> np.ndarray:
        set_determinism(deterministic)  # It was off only while the reading was set up.
        with tf.device("CPU:0"):
            parts = [tf.constant(part) for part in np.split(images, devices)]
        return np.concatenate(program()(parts))

    def features(source: Source, transform: Transform) -> Features:
        assert has_few_views(transform)
        with progress("Computing features") as tick, parallel_input():
            return compute_features(source, transform, extract, part_size * devices, cut.shape, threads, tick)

    return features


def _on_all_devices(task: Task, replicas: Replicas, network: Network, part_size: int, evaluated: bool) -> Callable:
    """Returns a function that runs the backbone, `network`, on a part for each of this process's devices."""

    def backbone(values: list[tf.Tensor], images: tf.Tensor) -> tf.Tensor:
        return network(values, task.normalise(images)).outputs

    weights = [tf.TensorSpec(variable.shape, variable.dtype) for variable in network.model.weights]
    images = tf.TensorSpec([part_size, *task.config.size, 3], tf.uint8)
    _, program = trace(backbone, (weights, images), task.config.xla == "on")

    @tf.function(autograph=False)
    def on_all_devices(parts: list[tf.Tensor]) -> list[tf.Tensor]:
        features = []
        for replica, part in zip(replicas.local, parts, strict=True):
            with tf.device(replica.device):
                features.append(program(read_all((evaluated and replica.ema) or replica.model), part))
        return features

    return on_all_devices


def _cut_of(network: Network) -> Cut:
    cut = cut_frozen(network.model)
    assert isinstance(cut, Cut)  # `choose_caching` has seen to that.
    return cut


def from_features(task: Task, network: Network) -> tuple[Task, Network]:
    """Returns the task and the network for a stream whose images are features."""
    task = copy.copy(task)
    vars(task)["normalise"] = lambda features: features
    return task, Network(_cut_of(network).head)


def head_alone(task: Task, replicas: Replicas) -> tuple[Task, Replicas]:
    """Returns the task and the replicas for a step on features. They share the variables of those given."""
    replicas = copy.copy(replicas)
    task, replicas.network = from_features(task, replicas.network)
    return task, replicas


def suggest_probe(config: Config) -> None:
    """Suggests the probe to a user who gave photographs and no model, and so trains a small one at 32 px."""
    unchosen = not (config.recipe or config.init_from or config.ever_asked.keys() & {"model", "image_size"})
    if unchosen and config.train_data != "synthetic" and (config.model, config.size) == ("small_cnn", (32, 32)):
        log.info("For photographs, --recipe=probe is usually far more accurate than small_cnn at 32 px.")
