"""One invocation of training: from settings to a loop that is ready to run, and from its outcome to a result."""

import logging
import platform
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from importlib.metadata import version
from typing import Any

import keras
import tensorflow as tf

from ..assembly.datasets.earlier import Earlier, bad_files
from ..assembly.datasets.teacher import following_teacher
from ..assembly.inputs.features import backbone_features, suggest_probe
from ..assembly.inputs.streams import training_stream, validation_stream
from ..assembly.job import Job, describe_job, make_evaluator, make_step, open_job
from ..assembly.network.devices import environment, open_devices
from ..assembly.network.model import count_parameters
from ..assembly.network_check import NetworkCheck
from ..config import Config
from ..console import RESULT, Transcript, doing, shown
from ..engine import Goal, Keeper, Loop, Observer
from ..engine.devices.hardware import Hardware
from ..engine.loop.loop import Outcome
from ..engine.loop.observers import Observers, checked_observers
from ..engine.loop.plan import Progress
from ..engine.loop.profiler import Profiler
from ..engine.loop.signals import StopRequest, one_run
from ..engine.trainer.keras_hooks import AN_OBJECTIVE, HOOKS, refuse_hooks
from ..errors import FROM_OBSERVER, PeerLostError, TapewrightError, UsageError, explained
from ..models.user.model import inspecting
from ..results import Best, TrainResult
from ..run.examples import write_examples
from ..run.folder import RunFolder
from ..run.metrics_writer import MetricsWriter
from ..run.stored import StoredRun
from ..runtime import hushed
from ..tasks.run_setup import direction_of
from . import resume
from .observers import Chief, Worker

log = logging.getLogger(__name__)

CUT_OFF = (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError)
A_TASK = f"{AN_OBJECTIVE} A tapewright.tasks.Task is one: give it as --task=FILE.py:NAME."
HOOK_REMEDIES = {name: A_TASK if remedy == AN_OBJECTIVE else remedy for name, remedy in HOOKS.items()}
HOOK_REMEDIES["predict_step"] = "Move that code to `call`, or to the methods of a --task that predict."


def train(
    settings: Config, folder: RunFolder, stored: StoredRun | None, lines: Transcript, started: float, observers: Any
) -> TrainResult:
    """Trains or resumes the run. Nothing is written until the settings, the data and the model are accepted."""
    users = checked_observers(observers)
    if not (stored and folder.has_saved()):
        settings = following_teacher(settings)
    only_val_data = settings.val_data and "train_data" not in settings.ever_asked
    if only_val_data and settings.train_for == "0":
        settings = settings.scoring_only()
    elif only_val_data and stored and not stored.train_steps and settings.train_data == settings.val_data:
        raise UsageError(
            f"The run in {folder.path} has only validation data, which it must not learn from. To train on from its "
            f"weights, give --init_from={folder.path} with --train_data and another --model_dir."
        )
    with doing("Opening the devices"):
        hardware = open_devices(settings)
    try:
        with one_run() as request, ExitStack() as stack:
            return Session(settings, hardware, folder, stored, stack).run(lines, started, users, request)
    except tf.errors.OpError as error:
        if hardware.workers > 1 and (isinstance(error, CUT_OFF) or "ollective" in error.message):
            raise PeerLostError("Another worker has stopped. Start them all again to resume the run.") from error
        raise


class Session:
    """One call of `train`: it opens the job, resumes if there is a checkpoint, and runs the loop."""

    def __init__(
        self, settings: Config, hardware: Hardware, folder: RunFolder, stored: StoredRun | None, stack: ExitStack
    ) -> None:
        self._settings, self._hardware, self._stack = settings, hardware, stack
        self._folder, self._stored = folder, stored
        if stored and hardware.is_chief:
            stack.enter_context(folder.locked())
        # A run that never reached a checkpoint has nothing that a change could spoil.
        earlier = self._earlier = Earlier(folder, stored) if stored and folder.has_saved() else None
        if earlier:
            earlier.stored.require_worked_out(folder.config_file)
        with inspecting(self._refuse_hooks):  # What a user's function returns, before it is wrapped.
            self.job, self.replicas = open_job(settings, hardware, earlier, check=self._check)
            self._refuse_hooks(self.replicas.network.model)
        config = self.job.config
        if earlier:
            resume.note_environment(earlier.stored.environment, environment(config, hardware))
        maximise = direction_of(config.best_metric, self.job.task.directions) != "min"
        goal = Goal(config.best_metric, maximise, resume.scope_of(self.job, earlier))
        self.keeper = Keeper(folder.checkpoints, self.replicas, goal, config.keep_checkpoints)
        self.keeper.memory = self.job.task.to_remember
        network = NetworkCheck(self.job.task, self.replicas.network.model)
        self.keeper.facts = network.record
        if not config.allow_change:
            self.keeper.check = partial(network.verify, remedy="pass --allow_change to go on with the new network")
        self.note = self.keeper.resume(bool(earlier), stored.resolved["best_metric"] if stored else None)
        if self._changed and self.replicas.step >= self._plan.train_steps:
            raise UsageError(
                f"This run is at step {self.replicas.step:,}, so no step is left to train with other settings. Raise "
                "--train_for, or use `evaluate --val_data` to score it on other data."
            )
        if self.note:
            self.replicas.write_to_model()
            self.job.task.restore_memory(self.note.get("memory", {}))

    def _refuse_hooks(self, model: keras.Model) -> None:
        """Refuses a model whose Keras hooks a run would pass over. A run that has begun without them goes on."""
        if not self._earlier:
            refuse_hooks(model, HOOK_REMEDIES)

    def _check(self, job: Job) -> None:
        """Refuses what the data and the stored run rule out, before the slow work on the model."""
        config, earlier = job.config, self._earlier
        self._plan, self._schedule = job.intervals.plan(), job.intervals.schedule()
        self._changed = False
        if earlier:
            self._changed = resume.refuse_changes(job, earlier, self._settings)
            resume.refuse_idle_extension(job, earlier.stored, self._schedule)
        if config.patience and job.data.val is None:
            raise UsageError("--patience needs validation data. Give --val_data or --val_fraction.")

    def run(self, lines: Transcript, started: float, users: Sequence[Observer], request: StopRequest) -> TrainResult:
        """Opens the streams, compiles the step, writes the run's folder, and runs the loop."""
        job, replicas, plan, first_step = self.job, self.replicas, self._plan, self.replicas.step
        steps_left = max(0, plan.train_steps - first_step)
        if not plan.eval_every:  # A study must see scores on the way to stop a poor trial.
            steps = (int(share * plan.train_steps) for user in users for share in user.previews)
            plan = replace(plan, previews=tuple(filter(None, steps)))
        # A run that has nothing left to do should not wait for its features.
        features = backbone_features(job.task, replicas)
        evaluated = not steps_left and self.note and self.note["progress"]["evaluated_step"] == first_step
        uses = steps_left * job.config.batch_size
        self._train = training_stream(job.task, job.data.train, uses, features=features if steps_left else None)
        self._val = evaluator = None
        if job.data.val is not None:
            on_the_way = steps_left / plan.eval_every if plan.eval_every else len(plan.previews)
            passes = float(on_the_way + 1) if steps_left else 0
            if features and job.config.ema_decay:
                features = backbone_features(job.task, replicas, evaluated=True)
            self._val = validation_stream(job.task, job.data.val, passes, None if evaluated else features)
            evaluator = make_evaluator(
                job.task, replicas.network, self._hardware, self._val, job.config.part_size, tunes=True
            )
        with doing("Compiling"):
            step = make_step(job, replicas, self._train, self._schedule)
        describe_job(job, step, self._train)
        if not self._stored:
            suggest_probe(job.config)
        resuming = f"resuming at step {first_step:,} of " if self.note else ""
        log.info("Run      %s, %s%s steps", self._folder.path, resuming, f"{plan.train_steps:,}")

        is_chief = self._hardware.is_chief
        own = self._open_folder(lines) if is_chief else [Worker(self._train)]
        observer = Observers(own, users if is_chief else (), FROM_OBSERVER)
        note = self.note or (None if plan.train_steps else self._save_first_weights(observer))
        options: dict[str, Any] = {"evaluator": evaluator, "name_of": self._val.source.where} if self._val else {}
        loop = Loop(step, plan, keeper=self.keeper, note=note, observer=observer, started=started, **options)
        try:
            with explained():
                outcome = loop.run(request)
        except TapewrightError as error:
            log.error("%s", error)
            bad = bad_files(self._train, self._val)
            self._record_end(status="failed", step=loop.step, message=str(error), seconds=loop.seconds, bad_files=bad)
            if step.cut_short and self._hardware.workers > 1:  # The others are waiting in the next all-reduce.
                raise PeerLostError(str(error), error.exit_status) from error
            raise
        self._record_end(**asdict(outcome))
        observer.raise_failure()
        return self._result(outcome, first_step)

    def _save_first_weights(self, observer: Observer) -> dict[str, Any]:
        """Saves a run of no steps. Returns the note of its checkpoint, which has yet to be evaluated."""
        if not self.job.config.init_from:
            log.warning("With --train_for=0 and no --init_from, this run holds random weights.")
        note = {"progress": asdict(Progress(evaluated_step=-1)), "logs": observer.mark()}
        self.keeper.save_latest(note)
        observer.on_saved(0)
        return note

    def _open_folder(self, lines: Transcript) -> list[Observer]:
        """Locks and stores the run, and returns the chief's observers."""
        folder, stack, job, first_step = self._folder, self._stack, self.job, self.replicas.step
        if not self._stored:
            stack.enter_context(folder.locked())
            folder.refuse_other_content(job.config.cache)  # Another process may have begun a run here in the meantime.
        self._store()
        lines.copy_to(folder.log_file)
        parameters = count_parameters(self.replicas.network.model)
        folder.record("start", step=first_step, resumed=bool(self.note), parameters=parameters)
        metrics = MetricsWriter(folder, self.note["logs"] if self.note else {}, first_step)
        stack.callback(metrics.close)
        chief = Chief(job.task, self._train, self._val, folder, metrics, first_step)
        if best := self.keeper.best:
            chief.status.best = (best.metric, best.value)
        stack.enter_context(shown(chief.status))
        profiler = Profiler(job.config.profile, folder.tensorboard, hushed)
        stack.enter_context(profiler.watching(first_step))
        return [chief, profiler]

    def _store(self) -> None:
        """Writes the examples and the config, in the order that leaves a run whole if it is killed between them."""
        folder, job, earlier = self._folder, self.job, self._earlier
        if self._stored and not (earlier and earlier.examples and earlier.stored.data == job.data.identities):
            write_examples(folder.examples_file, job.data.examples())
        asked = {name: value for name, value in self._settings.ever_asked.items() if name in job.config.remembered()}
        folder.store(
            StoredRun(
                asked,
                self._settings.remembered(),
                job.config.remembered() | {"accept": self._settings.accept},
                job.task.classes,
                job.task.class_names,
                job.data.identities,
                environment(job.config, self._hardware),
                {"python": platform.python_version()} | {p: version(p) for p in ("tapewright", "keras", "numpy")},
                self._plan.train_steps,
                self.keeper.goal.scope,
                direction="max" if self.keeper.goal.maximise else "min",
            )
        )
        if not self._stored:
            write_examples(folder.examples_file, job.data.examples())

    def _record_end(self, **facts: object) -> None:
        if self._hardware.is_chief:
            try:
                self._folder.record("end", **facts)
            except OSError as error:
                log.warning("Could not write %s: %s.", self._folder.history_file, error.strerror)

    def _result(self, outcome: Outcome, first_step: int) -> TrainResult:
        """Logs how the run ended, and returns its result."""
        best = Best(**asdict(outcome.best)) if outcome.best else None
        endings = {
            "finished": "Finished" if outcome.step > first_step or not self.note else "Already finished",
            "stopped_early": "Stopped early, out of --patience,",
            "paused": "Saved and paused",
        }
        best_text = ""
        if best:
            best_text = f" Best {best.metric}: {best.value:.5g}, at step {best.step:,}, chosen on the validation data"
            last = (outcome.val or {}).get(best.metric)
            best_text += "." if last is None else f"; last evaluation: {last:.5g}."
        hint = " Run the same command to continue." if outcome.status == "paused" else ""
        log.log(RESULT, "%s at step %s.%s%s", endings[outcome.status], f"{outcome.step:,}", best_text, hint)
        if bad := len(self._train.bad):
            log.warning("%d bad example(s) were replaced. `tapewright check` lists them.", bad)
        resumed_from = first_step if self.note else None
        return TrainResult(
            outcome.status,
            outcome.step,
            resumed_from,
            outcome.val,
            best,
            outcome.skipped_steps,
            bad,
            str(self._folder.path),
            outcome.signal,
        )
