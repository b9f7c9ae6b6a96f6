"""What the tests do inside a process that has pretend GPUs. Each function returns what its test then judges."""

import collections
import contextlib
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import pretend_gpu
import pytest

import tapewright
from tapewright.runtime import start_tensorflow

STEPS = 5


def environment(gpus, **settings):
    if reason := pretend_gpu.what_is_missing():
        pytest.skip(reason)
    return pretend_gpu.environment(gpus, **settings)


@contextlib.contextmanager
def machine(gpus, **settings):
    """Gives `call(function, ...)`, which runs a function of this file in one lasting process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with mock.patch.dict(os.environ, environment(gpus, **settings), clear=True):
            pool.submit(int).result()
        yield lambda function, *arguments, **keywords: pool.submit(function, *arguments, **keywords).result(600)


def calls_in_more_steps(step):
    """What STEPS more steps in an inner loop ask of the driver: a count for each function."""

    def calls_in(steps):
        with pretend_gpu.journal() as calls:
            step.run(steps)
        return collections.Counter(call.function for call in calls)

    return calls_in(1 + STEPS) - calls_in(1)


def bytes_copied_a_step(step):
    """By the kind of copy. The prefetchers run ahead, so it is a mean over many steps."""
    copied = collections.Counter()
    with pretend_gpu.journal() as calls:
        step.run(10 * STEPS)
    for call in calls:
        copied[call.function] += call.amount / (10 * STEPS)
    return copied


def open_all():
    """Or a first run on one GPU would hide the others from the later runs."""
    start_tensorflow()
    from tapewright.engine import open_hardware

    open_hardware("gpu")


def train(weigh=False, may_idle=False, **settings):
    start_tensorflow()
    from tapewright.engine import Evaluator, TrainStep

    with (
        mock.patch.object(TrainStep, "run", autospec=True, side_effect=TrainStep.run) as steps,
        mock.patch.object(Evaluator, "run", autospec=True, side_effect=Evaluator.run) as evaluations,
    ):
        result = tapewright.train(**settings)
    step = steps.call_args.args[0]
    assert may_idle or not step.idle, step.idle
    return {
        "result": (result.status, result.step),
        "calls": calls_in_more_steps(step),
        "buffers": len(step.part.buffers.members),
        "copied": bytes_copied_a_step(step) if weigh else None,
        "staged": step.stage.spec(None) is not None,
        "split": step.split,
        "idle": step.idle,
        "evaluation_traces": [call.args[0].step.experimental_get_tracing_count() for call in evaluations.mock_calls],
    }


def predict_in_memory(images, run, **settings):
    return tapewright.load(run, **settings).predict(images)


def engine_alone():
    import toy

    from tapewright.engine import Replicas, UpdateRule, open_hardware

    replicas = Replicas(toy.network(noisy=True), hardware := open_hardware("gpu"), UpdateRule("adam", ema_decay=0.9))
    step = toy.make_step(replicas, toy.batches(2), accum=2, xla=True)
    step.run(1)
    return calls_in_more_steps(step), [pretend_gpu.bytes_taken(gpu) for gpu in range(hardware.replicas)]


def own_loop():
    """What `Trainer.steps` asks of the driver while no metric is read, and when one is."""
    import keras
    import tensorflow as tf
    import toy

    from tapewright.engine import Trainer

    model = keras.Sequential([keras.Input([toy.FEATURES]), keras.layers.Dense(toy.FEATURES)])
    model.add(toy.network_with_added_losses())
    schedule = keras.optimizers.schedules.CosineDecay(0.0, 9, warmup_target=0.1, warmup_steps=3)
    optimizers = {"head": keras.optimizers.AdamW(schedule, global_clipnorm=1.0), ".*": "muon"}
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    trainer = Trainer(model, loss, optimizers, accum_steps=2, metrics=["accuracy"])
    x, y = (array[0] for array in toy.batches(1))
    dataset = tf.data.Dataset.from_tensor_slices((x, y)).batch(12)
    steps = trainer.steps(dataset, steps=1 + STEPS)
    next(steps)
    with pretend_gpu.journal() as unread:
        metrics = [metrics for _, metrics in steps]
    with pretend_gpu.journal() as read:
        names = set(metrics[0])
    names &= set(trainer.evaluate(dataset))
    groups = [group.rule.name for group in trainer.replicas.layout.groups]
    return *(collections.Counter(call.function for call in calls) for calls in (unread, read)), names, groups


def with_teacher_and_contrast():
    """What steps ask of the driver under a loss that compares examples, has a teacher, and is one of two."""
    import keras
    import tensorflow as tf
    import toy

    from tapewright.engine import Objective, Replicas, Terms, UpdateRule, normal_by_example, open_hardware

    teacher = toy.network(noisy=True)

    class Compared(Objective):
        def prepare(self, batch, seed, training):
            x, labels = batch
            return x + normal_by_example(seed, x.shape), (teacher(x), labels)

        def score(self, outputs, targets):
            logits, labels = outputs @ tf.transpose(targets[0]), targets[1]
            alike = tf.cast(labels[:, None] == labels, tf.float32)
            own = tf.reduce_sum((teacher(outputs[:, :1] * tf.ones(toy.FEATURES)) - outputs) ** 2, 1)
            return Terms({"body": -tf.reduce_sum(alike * tf.nn.log_softmax(logits), 1), "head": own})

    body = [keras.layers.Dense(8), keras.layers.BatchNormalization(), keras.layers.Dropout(0.1)]
    model = keras.Sequential([keras.Input([toy.FEATURES]), keras.Sequential(body, name="body")])
    model.add(keras.layers.Dense(toy.CLASSES, name="head"))
    rule = {"body": UpdateRule("adam", every=2), "head": "sgd"}
    step = toy.make_step(Replicas(model, open_hardware("gpu"), rule), toy.batches(2), 2, True, objective=Compared())
    step.run(1)
    return calls_in_more_steps(step)


def launches_in_export(**settings):
    with pretend_gpu.journal() as calls:
        tapewright.export(**settings)
    return [call.function for call in calls if "Launch" in call.function or "Execute" in call.function]


def with_busy_gpus(command, **settings):
    """The command's result, and the GPUs that it launched kernels on."""
    with pretend_gpu.journal() as calls:
        result = getattr(tapewright, command)(**settings)
    return result.as_json(), {call.device for call in calls if "Launch" in call.function}
