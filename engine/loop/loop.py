"""The outer loop: plain Python that decides when to log, evaluate, save and stop."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from ..errors import CollectiveTimeoutError, DivergedError, SetupError
from ..step.step import TrainStep
from ..step.timing import Clock
from .evaluate import Evaluation, Evaluator
from .keeper import Best, Keeper
from .plan import Plan, Progress
from .signals import StopRequest, stop_on_signals
from .validation import fault_of_data, numbers_of

DIVERGED_AFTER = 20  # Steps skipped in a row at the lowest loss scale; half of a run that is shorter than twice this.


class Observer:
    """Is told of a run's progress, for logging or the like. Subclass it and override the hooks that you need.

    Hooks are ordinary Python, called between steps, and training waits for them. An exception in one ends the run.
    """

    def on_activity(self, activity: str, done: int = 0, total: int = 0) -> None:
        """As the loop turns to `compile`, `train`, `evaluate` or `save`. It must not raise.

        During an evaluation it is called for each batch, with the examples `done` so far and their `total`.
        """

    def on_means(self, means: dict[str, float]) -> None:
        """Just before `on_steps`: `loss`, `penalty` and the training metrics, averaged since the last row."""

    def on_steps(self, step: int, loss: float, images_per_second: float) -> None:
        """Called after each stretch of steps, about twice a second. If it raises, the run is saved first.

        `step` is the number of steps done. `loss` is the mean since the last training row, and `images_per_second` the
        examples, of whatever kind, trained on in a second.
        """

    def on_row(self, row: dict[str, Any]) -> None:
        """Called with each line of the logs: every `log_every` steps, and after each evaluation.

        `row` has `step`, `split` ("train" or "val"), `loss` and the metrics, as Python numbers. A training row holds
        means since the one before, and also `penalty`, `learning_rate`, `images_per_second`, `input_wait` and
        `skipped_steps`.
        """

    def on_evaluation(self, step: int, evaluation: Evaluation, is_best: bool) -> None:
        """Called after an evaluation's row, with its whole result, and before anything is saved.

        `is_best` says whether these weights are about to become the best checkpoint.
        """

    def mark(self) -> Any:
        """Called just before each checkpoint is written. Flush your logs here.

        What it returns must suit JSON, and is stored as `logs` in the note that `Keeper.resume` gives back. With the
        length of a log file, say, a resumed run can drop the lines that came after its checkpoint.
        """

    def on_saved(self, step: int) -> None:
        """Called once a checkpoint of `step`, the latest or the best, is safely on the disk."""


@dataclass(frozen=True)
class Outcome:
    """How a run ended: at which `step`, with which last validation metrics (`val`) and `best` checkpoint, if any.

    `skipped_steps` changed no weight, because their loss or gradient was not finite. `seconds` is the time spent, by
    activity.
    """

    status: str  # finished, paused or stopped_early.
    step: int
    val: dict[str, Any] | None
    best: Best | None
    skipped_steps: int
    signal: int  # What paused it, or 0.
    seconds: dict[str, float]


class _Decision(NamedTuple):
    """What depends on a clock or a signal, and so has to be agreed between the workers."""

    failed: bool
    signal: int
    pause: bool
    log: bool
    save: bool
    loop_length: int


class Loop:
    """Runs a `TrainStep` to the end of a `Plan`, and stops on the way to log, evaluate and save.

    Without an `evaluator` nothing is evaluated, and without a `keeper` nothing is saved. To resume, call
    `keeper.resume()` before making the `TrainStep`, and pass what it returns as `note`. `started` is the
    `time.monotonic()` from which the plan's `stop_after` counts; the default is now. `name_of` names a
    validation example by its place, for messages.
    """

    def __init__(
        self,
        step: TrainStep,
        plan: Plan,
        *,
        evaluator: Evaluator | None = None,
        keeper: Keeper | None = None,
        note: dict[str, Any] | None = None,
        observer: Observer | None = None,
        started: float | None = None,
        name_of: Callable[[int], str] = "index {}".format,
    ) -> None:
        self._train_step, self._replicas, self._plan = step, step.replicas, plan
        self._evaluator, self._keeper, self._observer = evaluator, keeper, observer or Observer()
        self._progress = Progress(**note["progress"]) if note else Progress()
        if note and keeper and keeper.metric_changed:
            self._progress.leader, self._progress.stale_evaluations = None, 0
        self._clock = Clock(self._progress.seconds)
        self._step = self._first_step = self._replicas.step
        self._proven_step = self._step  # The last from whose weights a step is known to have succeeded.
        self._skipped, self._stuck = self._replicas.skips()
        self._unsaved = self._skipping = False
        self._logged_at = self._saved_at = time.monotonic()
        self._started = started or self._logged_at
        self._request, self._name_of = StopRequest(), name_of
        self._failure: Exception | None = None

    @property
    def seconds(self) -> dict[str, float]:
        """By activity, over all invocations."""
        return self._progress.seconds

    @property
    def step(self) -> int:
        """The steps done, as of the last inner loop that ended."""
        return self._step

    @property
    def progress(self) -> Progress:
        """What its next checkpoint would remember."""
        return self._progress

    def run(self, request: StopRequest | None = None) -> Outcome:
        """Trains until the plan ends or SIGTERM, SIGINT or SIGUSR1 arrives, then saves and says how it ended.

        `request` is told of the signal, even of one that came too late to pause the run.
        """
        self._request = request or StopRequest()
        with self._keeper.writing() if self._keeper else nullcontext(), stop_on_signals(self._request):
            self._reconsider_best()
            status, signal = self._run_until_stop()
            self._request.note(signal)  # It may have reached another worker.
            self._save()
        best = self._keeper.best if self._keeper else None
        return Outcome(status, self._step, self._progress.val, best, self._skipped, signal, self.seconds)

    def _reconsider_best(self) -> None:
        """Under a new metric, the weights that were resumed may be better than the best checkpoint."""
        keeper, progress = self._keeper, self._progress
        current = progress.val if progress.evaluated_step == self._step else None
        if keeper and keeper.metric_changed and current and keeper.improves_best(current):
            keeper.save_best(self._note())

    def _run_until_stop(self) -> tuple[str, int]:
        plan, progress = self._plan, self._progress
        while True:
            decision = self._decide()
            if decision.failed:
                self._save()
                raise self._failure or SetupError("Another worker met an error, which its log gives. The run is saved.")
            finished = self._step >= plan.train_steps
            if decision.log or finished:
                self._log()
            evaluate = self._evaluator and plan.evaluates_at(self._step) and progress.evaluated_step < self._step
            if (decision.signal or (decision.pause and not finished)) and (evaluate or not finished):
                return "paused", decision.signal
            if evaluate and not self._evaluate():
                return "paused", self._decide().signal
            if finished:
                return "finished", 0
            if 0 < plan.patience <= progress.stale_evaluations:
                self._log()
                return "stopped_early", 0
            # While steps are being skipped, a save would push out the checkpoints from before the trouble.
            if decision.save and not (self._skipping or self._stuck):
                self._save()
            self._train(min(decision.loop_length, plan.steps_to_next_event(self._step, self._first_step)))

    def _decide(self) -> _Decision:
        plan, now, done = self._plan, time.monotonic(), self._step - self._first_step
        failed, signal, pause, log_now, save, negated_length = self._replicas.hardware.agree([
            self._failure is not None,
            self._request.signal,
            done > 0 and plan.stop_after.due(done, now - self._started),
            plan.log_every.due(self._step, now - self._logged_at),
            plan.save_every.due(self._step, now - self._saved_at),
            -self._clock.loop_length(plan.steps_per_loop),
        ])  # fmt: skip
        return _Decision(bool(failed), int(signal), bool(pause), bool(log_now), bool(save), -int(negated_length))

    def _train(self, steps: int) -> None:
        self._observer.on_activity("compile" if self._step == self._first_step else "train")
        progress, skipped_before, start = self._progress, self._skipped, time.perf_counter()
        try:
            progress.totals, waited = self._train_step.run(steps, progress.totals)
        except Exception:
            self._keep_steps_before_failure()
            raise
        self._clock.count_loop(steps, time.perf_counter() - start, waited)
        self._step, self._unsaved = self._step + steps, True
        self._skipped, self._stuck = self._replicas.skips()
        self._skipping = self._skipped - skipped_before == steps
        if not self._skipping:
            self._proven_step = self._step - steps
        if self._stuck >= min(DIVERGED_AFTER, max(2, self._plan.train_steps // 2)):
            if self._keeper:
                self._keeper.disown_after(self._proven_step)
            raise DivergedError(
                f"steps {self._step - self._stuck + 1} to {self._step} all gave a non-finite loss or gradient"
            )
        rate = self._clock.steps_per_second * self._train_step.split.batch_size
        try:
            self._observer.on_means(self._means())
            self._observer.on_steps(self._step, self._means()["loss"], rate)
        except Exception as error:  # Only the chief can save, so it has to hear of this first.
            self._failure = error

    def _keep_steps_before_failure(self) -> None:
        """If it was the stream that failed. The observer may know why, and raise a better error."""
        if self._train_step.cut_short:
            steps, self._progress.totals = self._train_step.cut_short
            self._step, self._unsaved = self._step + steps, self._unsaved or steps > 0
            self._save()
            self._observer.on_steps(self._step, self._means()["loss"], 0.0)

    @contextmanager
    def _saving_on_error(self) -> Iterator[None]:
        """Between steps the state is whole, so a bad file need not cost the training before it."""
        try:
            yield
        except CollectiveTimeoutError:
            raise  # A device that hangs cannot be read.
        except Exception:
            self._save()
            raise

    def _means(self) -> dict[str, float]:
        return self._train_step.means(self._progress.totals)

    def _log(self) -> None:
        progress, first = self._progress, self._replicas.first
        if progress.logged_step == self._step:
            return
        steps_per_second, input_wait = self._clock.close_window()
        row = {"step": self._step, "split": "train", **self._means()}
        row["learning_rate"] = float(self._train_step.schedule(self._step - 1))
        row["images_per_second"] = steps_per_second * self._train_step.split.batch_size
        row["input_wait"] = input_wait
        row["skipped_steps"] = self._skipped
        if first.loss_scale.dynamic:
            row["loss_scale"] = float(first.loss_scale.scale)
        with self._saving_on_error():
            self._observer.on_row(row)
        progress.totals, progress.logged_step, self._logged_at, self._unsaved = {}, self._step, time.monotonic(), True

    def _evaluate(self) -> bool:
        """False if a signal cut it short; it is then done on resuming."""
        assert self._evaluator is not None
        hardware, progress, keeper = self._replicas.hardware, self._progress, self._keeper
        self._observer.on_activity("evaluate")
        with self._saving_on_error(), self._clock.timing("evaluate"):
            evaluation = self._evaluator.run(
                self._replicas.evaluated_variables(),
                lambda: bool(hardware.agree([self._request.signal])[0]),
                lambda done, total: self._observer.on_activity("evaluate", done, total),
            )
        if evaluation is None:
            return False
        numbers = numbers_of(evaluation)
        if not math.isfinite(numbers["loss"]):
            self._explain_failure(self._evaluator, evaluation)
        with self._saving_on_error():  # The goal's metric may be missing.
            leads = bool(keeper and keeper.goal.improves(numbers, progress.leader))
        progress.val, progress.evaluated_step, self._unsaved = numbers, self._step, True
        self._observer.on_row({"step": self._step, "split": "val", **numbers})
        if leads:
            progress.leader, progress.stale_evaluations = numbers, 0
        elif keeper:
            progress.stale_evaluations += 1
        is_best = bool(keeper and keeper.improves_best(numbers))
        self._observer.on_evaluation(self._step, evaluation, is_best)
        if keeper and is_best:
            self._observer.on_activity("save")
            with self._clock.timing("save"):
                keeper.save_best(self._note())
            self._observer.on_saved(self._step)
        return True

    def _explain_failure(self, evaluator: Evaluator, evaluation: Evaluation) -> None:
        """For a loss that is not finite. It saves and raises if the data is to blame. Weights may yet recover."""
        is_finished = self._step >= self._plan.train_steps
        is_last = is_finished or 0 < self._plan.patience <= self._progress.stale_evaluations + 1
        with self._saving_on_error():
            if fault := fault_of_data(evaluator, self._replicas, evaluation, is_last, self._name_of):
                raise fault
        if is_finished:
            raise DivergedError(f"the validation loss at step {self._step} is not finite")

    def _save(self) -> None:
        if self._keeper and self._unsaved:
            self._observer.on_activity("save")
            with self._clock.timing("save"):
                self._keeper.save_latest(self._note())
            self._observer.on_saved(self._step)
        self._unsaved, self._saved_at = False, time.monotonic()

    def _note(self) -> dict[str, Any]:
        return {"progress": asdict(self._progress), "logs": self._observer.mark()}
