"""The engine's pieces, put together for any Keras model and a plain `tf.data.Dataset`."""

import functools
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import keras
import tensorflow as tf

from ..devices.hardware import Hardware
from ..errors import CollectiveTimeoutError, SetupError, explained_at_run_time
from ..loop.evaluate import Evaluator
from ..loop.keeper import Best, Goal, Keeper
from ..loop.loop import DIVERGED_AFTER, Loop, Outcome, divergence
from ..loop.observers import Observer, Observers, checked_observers
from ..loop.plan import Interval, Plan, Progress
from ..loop.profiler import Profiler, StepRange, halts_for
from ..loop.signals import one_run
from ..network.randomness import zero_seed
from ..objective import ADDED, Totals
from ..optimizers.optimizers import as_rule
from ..step.replicas import Replicas
from ..step.step import TrainStep
from . import arguments, logits
from .datasets import Batches, TrainingData, make_evaluator, make_step
from .validation import Validation

log = logging.getLogger(__name__)

Data: TypeAlias = tf.data.Dataset | Callable[[int], tf.data.Dataset]
KEPT_EVALUATORS = 4
TRACES = "tensorboard"


class StepMetrics(Mapping[str, float]):
    """Like a dict of `loss`, `penalty`, `learning_rate` and the metrics, as Python floats, for one step's batch.

    The first look at it waits for the device to finish that step. It can be kept, and read later. If the step was
    skipped, because its loss or gradient was not finite, the loss and the metrics are NaN.
    """

    def __init__(self, read: Callable[[], tuple[Totals, int]], train_step: TrainStep, step: int) -> None:
        self._read, self._train_step, self._step = read, train_step, step

    @functools.cached_property
    def _values(self) -> dict[str, float]:
        with explained_at_run_time("Training"):
            totals, stuck = self._read()
        if stuck >= DIVERGED_AFTER:
            raise divergence(self._step, stuck)
        return self._train_step.means(totals) | {"learning_rate": float(self._train_step.schedule(self._step - 1))}

    def __getitem__(self, name: str) -> float:
        if name not in self._values:
            raise KeyError(f"{name!r} is not one of a training step's metrics: {', '.join(self)}.")
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)


class Trainer:
    """Trains a Keras model on a `tf.data.Dataset` of batches. Call `train`, or write the loop around `steps`.

    It works on its own copies of the weights; `write_to_model` brings them back. A wrong argument raises `SetupError`.

    Args:
        model: Any Keras model. Mixed precision follows its dtype policy.
        loss: A Keras loss or its name, a function (targets, outputs) with a value for each example, a list or dict of
            those by output, an `Objective`, or None if `add_loss` gives all of it.
        optimizer: A name, a Keras optimizer, an `UpdateRule`, or {regular expression: any of those} on weight paths.
        learning_rate: For optimizers without their own: a number, a schedule, or a function of the steps done.
        metrics: A list, or a dict by name, of Keras metrics, their names, or functions like a loss.
        accum_steps: How many parts each device cuts its share of a batch into, to save memory.
        xla: True, False, or "auto" for on with GPUs.
        devices: "auto", "gpu", "gpu:0,1", "cpu", "cpu:2", or what `open_hardware` returned.
        model_dir: The folder for the best and latest checkpoints. If it has any, training resumes from them.
        goal: Which checkpoint is the best. Default: that with the lowest validation loss.
        batch_size: The size of the largest training batch, if that is not the first.
        seed: Decides dropout, and the randomness of an `Objective`.
        norm_size: The examples that batch norm takes together, on any devices, or "auto" for about 32.
    """

    def __init__(
        self,
        model: keras.Model,
        loss: Any,
        optimizer: Any = "adam",
        accum_steps: int = 1,
        xla: bool | str = "auto",
        devices: str | Hardware = "auto",
        model_dir: str | os.PathLike | None = None,
        *,
        learning_rate: Any = None,
        metrics: Any = (),
        goal: Goal | None = None,
        batch_size: int | None = None,
        seed: int = 0,
        norm_size: int | str = "auto",
    ) -> None:
        arguments.check_model(model)
        self.hardware = arguments.hardware_of(devices)
        self._model, self._rule, self._needs_added_loss = model, as_rule(optimizer), loss is None
        self._objective = arguments.objective_of(model, loss, metrics)
        self._unmatched = (loss, metrics) if logits.depends_on_outputs(loss) else None
        self._options = arguments.Options(self.hardware, learning_rate, accum_steps, batch_size, seed, xla, norm_size)
        self._goal = arguments.goal_of(goal, self._objective)
        self._folder = arguments.folder_of(model_dir)

        self._replicas: Replicas | None = None
        self._keeper: Keeper | None = None
        self._step, self._progress = 0, Progress()
        self._wrote_model = False
        self._training: tuple[Data, TrainStep] | None = None
        self._evaluators: dict[int, tuple[tf.data.Dataset, Evaluator]] = {}
        if _has_weights(model):
            self._open()

    @property
    def step(self) -> int:
        """The steps done, with those before a resume. Reading it does not wait for a device."""
        return self._step

    @property
    def best(self) -> Best | None:
        """The best checkpoint so far, if there is one."""
        return self._keeper.best if self._keeper else None

    @property
    def replicas(self) -> Replicas:
        """The variables on the devices."""
        if self._replicas is None:
            raise SetupError("The model has no weights yet.", "Train or evaluate first, or give it a keras.Input.")
        return self._replicas

    def train(
        self,
        dataset: Data,
        steps: int,
        val: tf.data.Dataset | None = None,
        eval_every: int | Interval = 0,
        observers: Sequence[Observer] = (),
        *,
        log_every: int | Interval = Plan.log_every,
        save_every: int | Interval = Plan.save_every,
        stop_after: int | Interval = 0,
        patience: int = 0,
        profile: StepRange | None = None,
    ) -> Outcome:
        """Trains until `steps` are done in all, saves, and says how it ended. Ctrl-C or SIGTERM saves and pauses it.

        `dataset` gives whole batches, and is repeated if it ends. It may be a function from the step to start at to
        such a data set. `val` is evaluated every `eval_every` steps and at the end, and `patience` evaluations in a
        row that are not the best stop the run. `observers` get a row every `log_every` steps. `stop_after` pauses this
        call. Each interval is a number of steps or an `Interval`. `profile` is the first and last step to trace.
        """
        steps, patience = arguments.whole_number("steps", steps), arguments.whole_number("patience", patience, 0)
        profiler, halts = self._profiler(profile, steps)
        plan = Plan(steps, log_every, save_every, eval_every, stop_after, patience, halts=halts)  # type: ignore[arg-type]
        observer = Observers([profiler], checked_observers(observers))
        if val is None and (plan.eval_every or patience):
            raise SetupError("`eval_every` and `patience` need validation data.", "Give `val`.")
        if patience and not self._folder:
            raise SetupError("`patience` counts from the best checkpoint.", "Give the Trainer a `model_dir`.")
        with one_run() as request:
            train_step, evaluator = self._begin(dataset, steps), None if val is None else self._evaluator(val)
            if evaluator:
                with explained_at_run_time("Evaluation"):
                    self._validation.use(val, self._progress)
            keeper, note = self._keeper, self._progress.note()
            loop = Loop(train_step, plan, evaluator=evaluator, keeper=keeper, note=note, observer=observer)
            with self._stepping(), profiler.watching(self._step):
                try:
                    outcome = loop.run(request)
                finally:
                    self._step, self._progress = loop.step, loop.progress
                    if keeper:
                        keeper.metric_changed = False  # The loop has allowed for it.
        if evaluator and outcome.val and self._progress.evaluated_step == self._step:
            self._validation.record(self._step, val, outcome.val)
        observer.raise_failure()
        return outcome if evaluator else replace(outcome, val=None)

    def steps(
        self, dataset: Data, steps: int, *, profile: StepRange | None = None
    ) -> Iterator[tuple[int, StepMetrics]]:
        """Trains until `steps` are done in all, and after each yields the steps done and that step's metrics.

        A GPU is only waited for when a metric is read. Between steps the state is whole: evaluate, save, `break` or
        raise as you like, and call this or `train` again to go on. With a `model_dir`, the last step is saved.
        `profile` is the first and last step to trace.
        """
        steps = arguments.whole_number("steps", steps)
        profiler, halts = self._profiler(profile, steps)
        with one_run():
            self._begin(dataset, steps)  # Not left to the generator, so that a mistake is answered here.
        return self._each_step(dataset, steps, profiler, halts)

    def evaluate(self, dataset: tf.data.Dataset) -> dict[str, Any]:
        """Returns the mean `loss` and metrics over a finite data set of batches, with every example counted once."""
        evaluator = self._evaluator(dataset)
        self.replicas.network.frozen.refresh()
        with explained_at_run_time("Evaluation"):
            evaluation = evaluator.run(self.replicas.evaluated_variables())
        assert evaluation is not None
        self._validation.record(self._step, dataset, evaluation.numbers)
        return evaluation.metrics

    def save(self) -> None:
        """Writes the latest checkpoint. It becomes the best too, if this step's `evaluate` says so."""
        if not self._folder:
            raise SetupError("There is nowhere to save.", "Give the Trainer a `model_dir`.")
        if (stuck := self.replicas.skips()[1]) >= DIVERGED_AFTER:  # A save would push out the good checkpoints.
            raise divergence(self._step, stuck)
        assert self._keeper is not None
        keeper, progress = self._keeper, self._progress
        with keeper.writing(), explained_at_run_time("Evaluation"):
            if scores := self._validation.choose(self._step, progress):
                progress.val, progress.evaluated_step = scores, self._step
            if scores and keeper.improves_best(scores):
                progress.leader, progress.stale_evaluations = scores, 0
                keeper.save_best(progress.note())
            keeper.save_latest(progress.note())

    def write_to_model(self, best: bool = False) -> keras.Model:
        """Copies the current weights into the Keras model, or those of the `best` checkpoint, and returns it.

        Under an `ema_decay` they are the averaged ones. Training can go on afterwards, from the current weights.
        """
        replicas = self.replicas  # Without weights it has not resumed yet, and knows of no best.
        self._wrote_model = True
        if best:
            if not (self._keeper and self._keeper.best):
                raise SetupError("There is no best checkpoint.", "It needs a `model_dir`, and an evaluation.")
            self._model.set_weights(self._keeper.best_weights())
            return self._model
        if stuck := replicas.skips()[1]:
            log.warning("The last %d step(s) changed nothing, because their loss or gradient was not finite.", stuck)
        return replicas.write_to_model()

    def _begin(self, dataset: Data, steps: int) -> TrainStep:
        """Returns the step for a data set. A folder that cannot be saved in is refused before any step is spent."""
        train_step = self._train_step(dataset)
        self.replicas.network.check_unchanged()
        self.replicas.network.frozen.refresh()
        with self._keeper.writing() if self._keeper else nullcontext():
            self._validation.may_change = True
        if self._step >= steps:
            log.warning("Nothing to train: %d steps are done, and steps=%d counts from the start.", self._step, steps)
        return train_step

    def _profiler(self, profile: Any, steps: int) -> tuple[Profiler, tuple[int, ...]]:
        """Returns the profiler, and the steps at which it must be told."""
        traced = arguments.profile_of(profile, steps, self._folder)
        return Profiler(traced if self.hardware.is_chief else None, Path(self._folder or "", TRACES)), halts_for(traced)

    def _each_step(
        self, dataset: Data, steps: int, profiler: Profiler, halts: tuple[int, ...]
    ) -> Iterator[tuple[int, StepMetrics]]:
        first = self._step
        with self._keeper.reserving() if self._keeper else nullcontext(), profiler.watching(first):
            while self._step < steps:
                train_step = self._train_step(dataset)  # The caller may have trained on other data in between.
                if self._wrote_model:  # As for a teacher that is the mean of the student's past weights.
                    self.replicas.network.frozen.refresh()
                    self._wrote_model = False
                profiler.turn_to(self._step)
                with self._stepping():
                    read = train_step.launch()
                    self._step += 1
                    self._progress.totals, self._progress.logged_step = {}, self._step
                    if self._step in halts:
                        read()  # The device is behind the host.
                yield self._step, StepMetrics(read, train_step, self._step)
            if self._folder and self._step > first:
                self.save()

    @contextmanager
    def _stepping(self) -> Iterator[None]:
        """Wraps steps. After a failure it asks the devices how far they got, and drops the stream."""
        try:
            with explained_at_run_time("Training"):
                yield
        except CollectiveTimeoutError:
            raise  # A device that hangs cannot be read.
        except BaseException:
            self._training, self._step = None, self.replicas.step
            raise

    def _open(self, batches: Batches | None = None) -> None:
        """Copies the model to the devices, and resumes. A model without weights is first called on a batch."""
        if batches and not _has_weights(self._model):
            with batches.tracing():
                self._model(self._objective.prepare(batches.first, zero_seed(), False)[0])
            arguments.check_model(self._model)  # Now with its weights.
        replicas = Replicas(self._model, self.hardware, self._rule)
        if self._folder:
            self._keeper = Keeper(self._folder, replicas, self._goal)
            if note := self._keeper.resume():
                self._step, self._progress = replicas.step, Progress(**note.get("progress", {}))
                log.info("Resumed from step %d in %s.", self._step, self._folder)
        self._replicas, self._validation = replicas, Validation(replicas, self._keeper, self._evaluator)

    def _prepare_for(self, batches: Batches) -> None:
        """Does what had to wait for the first data: building the model, and trying what its outputs are."""
        if self._replicas is None:
            self._open(batches)
        if self._unmatched:
            loss, metrics = self._unmatched
            with batches.tracing():
                loss = logits.matched_loss(self._model, self._objective, loss, batches.sample())
            self._objective, self._unmatched = arguments.objective_of(self._model, loss, metrics), None

    def _train_step(self, dataset: Data) -> TrainStep:
        """Returns the step, which is kept while the data set is the same, so that its stream goes on."""
        if not (self._training and self._training[0] is dataset):
            data = TrainingData(dataset, self._options.batch_size)
            self._prepare_for(data.batches)
            step = make_step(self.replicas, self._objective, data, self._options)
            if self._needs_added_loss and ADDED not in step.part.buffers.structure.terms:
                raise SetupError("The loss is None, and no layer calls `add_loss`.", "Give a loss, such as 'mse'.")
            self._training = dataset, step
        return self._training[1]

    def _evaluator(self, dataset: tf.data.Dataset) -> Evaluator:
        if id(dataset) not in self._evaluators:
            batches = Batches(dataset, "The validation data")
            self._prepare_for(batches)
            made = make_evaluator(self.replicas, self._objective, batches, self._options)
            self._evaluators = dict([*self._evaluators.items(), (id(dataset), (dataset, made))][-KEPT_EVALUATORS:])
        return self._evaluators[id(dataset)][1]


def _has_weights(model: keras.Model) -> bool:
    """Returns whether the model has been built. `build` on a subclass without its own says so, and makes no weights."""
    return bool(model.built and model.weights)
