"""Builds a run's model: its precision, its first weights, and what of it learns."""

import logging
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import keras
import numpy as np
import tensorflow as tf

from ...config import Config, Resolved
from ...config.files import read_json_object
from ...engine import UpdateRule
from ...engine.trainer.logits import gives_probabilities
from ...errors import UsageError
from ...models import pretrained
from ...models.catalog import describe, is_user_code, tuned
from ...models.errors import ModelError
from ...models.spec import InputShape, ModelSpec
from ...models.surgery import ends, tuning
from ...models.surgery.graph import all_layers, is_kernel, made_up_inputs, tensors_of
from ...models.weights.loading import HeadMismatch, Mismatch
from ...models.weights.tf1_names import FAMILIES
from ...run.stored import StoredRun
from ...tasks import Task, find_task
from ...tasks.base import overrides
from ...tasks.run_setup import adopt_model
from .parent import run_at
from .parent_weights import weights_of_run

log = logging.getLogger(__name__)

BUILDING = threading.RLock()  # A build seeds the process's generators and draws from them, so one runs at a time.


def choose_model(config: Config, default: str, stored: StoredRun | None = None) -> str:
    """Returns --model, else the model of a known TensorFlow 1 checkpoint, else the task's. A run keeps its own.

    Slim's weights need slim's form of a network, so that takes the place of ours.
    """
    if not config.init_from or (stored and config.model):
        return config.model or default
    run = run_at(config.init_from)
    suited = run.require().resolved["model"] if run else pretrained.model_for(config.init_from)
    asked = config.model or (suited if suited and not run else default)
    if any((family.model, family.stands_in_for) == (suited, asked) for family in FAMILIES):
        log.info(
            "--model=%s stands in for %s, because it computes what the first weights were made for.", suited, asked
        )
        return str(suited)
    return asked


def spec_of(config: Resolved) -> ModelSpec:
    """Returns what --model names, as the run's other settings shape it."""
    return describe(config.model, config.model_option, config.stochastic_depth)


def first_weights(config: Resolved, class_names: Sequence[str] = ()) -> pretrained.Pretrained | None:
    """Returns the weights of --init_from. Their head serves those of the `class_names` that it knows."""
    if not config.init_from:
        return None
    if folder := run_at(config.init_from):
        return weights_of_run(folder, config, class_names, partial(_network_for, config))
    init_map = read_json_object(config.init_map) if config.init_map else None
    return pretrained.resolve(config.init_from, config.model, init_map, config.model_option, class_names)


def _network_for(config: Resolved, classes: Sequence[str]) -> keras.Model:
    return build_network(find_task(config.task)(config, classes))


def load_first_weights(weights: pretrained.Pretrained | None, model: keras.Model, task: Task) -> None:
    """Fills the model with any first weights as the task says, and refuses those that may not suit it."""
    if not weights:
        return
    config = task.config
    refused = (Mismatch, HeadMismatch) if config.train_for == "0" else Mismatch

    def load(target: keras.Model) -> list[str]:
        before = [tf.convert_to_tensor(weight) for weight in target.weights]  # Unlike `get_weights`, it copies none.
        notes = weights.load_into(target)
        if (found := [note for note in notes if isinstance(note, refused)]) and "weights" not in config.accept:
            target.set_weights(before)  # The task may try another way.
            raise ModelError(_overrulable(" ".join(found), "weights", config))
        return notes

    head = [weight for layer in tuning.head_layers(model) for weight in layer.weights if is_kernel(weight)]
    before = [weight.numpy() for weight in head]
    for note in task.load_first_weights(load, model):
        log.info("%s", note)
    if config.train_for == "0" and any(map(np.array_equal, before, (weight.numpy() for weight in head))):
        log.warning(
            "The head is random and --train_for=0 does not train it, so it will score as chance does, and only "
            "`predict --embeddings` is of use. Give data with the classes that the weights were trained on."
        )


def _overrulable(refusal: str, check: str, config: Config) -> str:
    return f"{refusal} If that is what you want, pass --accept={','.join([*config.accept, check])}."


def build_network(task: Task, *, for_gpu: bool = False, portable: bool = False) -> keras.Model:
    """Returns the task's model, with the weights that the seed gives."""
    config = task.config
    spec, built = spec_of(config), []

    def build(input_shape: InputShape, num_outputs: int) -> keras.Model:
        built.append(spec.build(input_shape, num_outputs))
        return built[-1]

    with BUILDING, tf.device("CPU:0"):  # The engine makes its own copies on the devices.
        keras.utils.set_random_seed(config.seed)
        previous = keras.config.dtype_policy()
        keras.config.set_dtype_policy(config.precision)
        try:
            model = tuned(lambda: task.build_model(replace(spec, build=build)), portable=portable, for_gpu=for_gpu)
        finally:
            keras.config.set_dtype_policy(previous)
    adopt_model(task, model, built)
    return model


def choose_normalization(
    model: keras.Model, config: Resolved, weights: pretrained.Pretrained | None, stored: StoredRun | None = None
) -> str:
    """Returns what was asked for, else what the first weights were trained with, else what the model needs."""
    if stored and config.normalize:  # A run that has begun is not checked again.
        return config.normalize
    of_weights = weights.normalize if weights else None
    chosen, usual = config.normalize or of_weights, spec_of(config).normalize
    worth_trying = chosen != "none" and (is_user_code(config.model) or (chosen and usual == "none"))
    with tf.device("CPU:0"):
        scaling = ends.own_scaling(model, config.size) if worth_trying else None
    if not scaling or (chosen and "model" in config.accept):
        return chosen or usual
    if of_weights or config.ever_asked.get("normalize"):  # A recipe's gives way.
        refusal = (
            f"The model scales its pixels itself ({scaling}), so after --normalize={chosen} too little of an image is "
            "left to learn from. Pass --normalize=none."
        )
        raise UsageError(_overrulable(refusal, "model", config))
    log.info("The model scales its pixels itself (%s), so --normalize=none.", scaling)
    return "none"


def refuse_last_activation(model: keras.Model, task: Task, stored: StoredRun | None = None) -> None:
    """Refuses a model that ends in an activation, if the task's loss takes logits."""
    if stored and not task.config.allow_change:  # The run's model has passed already.
        return
    scored, find = {"--model": model}, ends.final_activation
    if len(getattr(model, "outputs", ())) > 1:
        if overrides(task, "score"):
            return
        first, *others = tensors_of(model.output)
        heads = [other for other in others if other.shape == first.shape]
        log.info("Of %d outputs the first is scored; auxiliary heads of its shape: %d.", 1 + len(others), len(heads))
        scored = {"--model": keras.Model(model.input, first)}
        for number, head in enumerate(heads if getattr(task.options, "aux_weight", True) else (), 1):
            title = f"Auxiliary head {number}, which --task_option=aux_weight=0 leaves out,"
            scored[title] = keras.Model(model.input, head)
        if any(isinstance(layer, keras.Model) and len(tensors_of(layer.output)) > 1 for layer in model.layers):
            find = _squashed  # Which of an inner model's layers gives which output is not known.
    if not task.takes_logits or "model" in task.config.accept:
        return
    for title, part in scored.items():
        with tf.device("CPU:0"):
            activation = find(part)
        if activation:
            refusal = (
                f"{title} ends in {activation}, but the loss takes logits: the outputs before any activation. Remove "
                "that activation."
            )
            raise UsageError(_overrulable(refusal, "model", task.config))


def _squashed(model: keras.Model) -> str | None:
    return "a sigmoid or a softmax" if gives_probabilities(model, made_up_inputs(model)) else None


def choose_what_learns(model: keras.Model, config: Config) -> None:
    """Applies --freeze, --freeze_bn and --l2 to the model."""
    if config.freeze:
        log.info("Froze %d layers.", tuning.freeze(model, config.freeze))
    if config.freeze_bn:
        tuning.freeze_batch_norm(model)
    if config.l2:
        for variable in model.trainable_variables:
            if is_kernel(variable):
                penalty = keras.regularizers.L2(config.l2)  # Bare if it can be: the engine knows that it is a sum.
                variable.regularizer = _Sum([variable.regularizer, penalty]) if variable.regularizer else penalty


def set_statistics_momentum(model: keras.Model, config: Resolved) -> None:
    if config.bn_momentum is not None:
        tuning.set_batch_norm_momentum(model, config.bn_momentum)
    if config.bn_momentum_per == "part":
        for layer in all_layers(model):
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.momentum **= config.batch_size // config.norm_size


def has_batch_norm(model: keras.Model) -> bool:
    return any(isinstance(layer, keras.layers.BatchNormalization) for layer in all_layers(model))


def count_parameters(model: keras.Model) -> int:
    return sum(variable.shape.num_elements() for variable in model.trainable_variables)


def update_rule(model: keras.Model, config: Config) -> UpdateRule:
    return UpdateRule(
        config.optimizer,
        config.momentum,
        config.optimizer_option,
        config.weight_decay,
        tuning.kernels(model),
        config.clip_norm,
        config.ema_decay,
        tuning.layer_rate_scales(model, config.layer_decay) if config.layer_decay < 1 else None,
    )


class _Sum(keras.regularizers.Regularizer):
    def __init__(self, terms: Sequence[keras.regularizers.Regularizer]) -> None:
        self._terms = terms

    def __call__(self, weight: tf.Tensor) -> tf.Tensor:
        return tf.add_n([term(weight) for term in self._terms])
