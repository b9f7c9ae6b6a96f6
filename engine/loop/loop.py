"""The outer loop: plain Python that decides when to log, evaluate, save and stop."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..errors import CollectiveTimeoutError, DivergedError, SetupError
from ..step.step import TrainStep
from ..step.timing import Clock
from .evaluate import Evaluation, Evaluator
from .keeper import Best, Keeper
from .observers import Observer
from .plan import Plan, Progress
from .signals import StopRequest, stop_on_signals

DIVERGED_AFTER = 20  # Steps skipped in a row at the lowest loss scale; half of a run that is shorter than twice this.
EXAMPLES_NAMED = 3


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

    Attributes:
        step: The steps done, as of the last inner loop that ended.
        progress: What the next checkpoint would remember.
        seconds: The time spent by activity, over all invocations.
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
        self.progress = Progress(**note["progress"]) if note else Progress()
        if note and keeper and keeper.metric_changed:
            self.progress.leader, self.progress.stale_evaluations = None, 0
        self.seconds = self.progress.seconds
        self._clock = Clock(self.seconds)
        self.step = self._first_step = self._replicas.step
        self._proven_step = self.step  # The last from whose weights a step is known to have succeeded.
        self._skipped, self._stuck = self._replicas.skips()
        self._unsaved = self._skipping = False
        self._logged_at = self._saved_at = time.monotonic()
        self._started = started or self._logged_at
        self._request, self._name_of = StopRequest(), name_of
        self._failure: Exception | None = None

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
        return Outcome(status, self.step, self.progress.val, best, self._skipped, signal, self.seconds)

    def _reconsider_best(self) -> None:
        """Saves the resumed weights as the best, if they beat it under a new metric."""
        keeper, progress = self._keeper, self.progress
        current = progress.val if progress.evaluated_step == self.step else None
        if keeper and keeper.metric_changed and current and keeper.improves_best(current):
            keeper.save_best(progress.note(self._observer.mark()))

    def _run_until_stop(self) -> tuple[str, int]:
        plan, progress = self._plan, self.progress
        while True:
            decision = self._decide()
            if decision.failed:
                self._save()
                raise self._failure or SetupError("Another worker met an error, which its log gives. The run is saved.")
            finished = self.step >= plan.train_steps
            if decision.log or finished:
                self._log()
            evaluate = self._evaluator and plan.evaluates_at(self.step) and progress.evaluated_step < self.step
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
            self._train(min(decision.loop_length, plan.steps_to_next_event(self.step, self._first_step)))

    def _decide(self) -> _Decision:
        plan, now, done = self._plan, time.monotonic(), self.step - self._first_step
        failed, signal, pause, log_now, save, negated_length = self._replicas.hardware.agree([
            self._failure is not None,
            self._request.signal,
            done > 0 and plan.stop_after.due(done, now - self._started),
            plan.log_every.due(self.step, now - self._logged_at),
            plan.save_every.due(self.step, now - self._saved_at),
            -self._clock.loop_length(plan.steps_per_loop),
        ])  # fmt: skip
        return _Decision(bool(failed), int(signal), bool(pause), bool(log_now), bool(save), -int(negated_length))

    def _train(self, steps: int) -> None:
        self._observer.on_activity("compile" if self.step == self._first_step else "train")
        progress, skipped_before, start = self.progress, self._skipped, time.perf_counter()
        try:
            progress.totals, waited = self._train_step.run(steps, progress.totals)
        except Exception:
            self._keep_steps_before_failure()
            raise
        self._clock.count_loop(steps, time.perf_counter() - start, waited)
        self.step, self._unsaved = self.step + steps, True
        self._skipped, self._stuck = self._replicas.skips()
        self._skipping = self._skipped - skipped_before == steps
        if not self._skipping:
            self._proven_step = self.step - steps
        if self._stuck >= min(DIVERGED_AFTER, max(2, self._plan.train_steps // 2)):
            if self._keeper:
                self._keeper.set_aside_after(self._proven_step)
            raise divergence(self.step, self._stuck)
        rate = self._clock.steps_per_second * self._train_step.split.batch_size
        try:
            self._observer.on_means(self._means())
            self._observer.on_steps(self.step, self._means()["loss"], rate)
        except Exception as error:  # Only the chief can save, so it has to hear of this first.
            self._failure = error

    def _keep_steps_before_failure(self) -> None:
        """Saves the steps done before the stream failed. The observer may know why, and raise a better error."""
        if self._train_step.cut_short:
            steps, self.progress.totals = self._train_step.cut_short
            self.step, self._unsaved = self.step + steps, self._unsaved or steps > 0
            self._save()
            self._observer.on_steps(self.step, self._means()["loss"], 0.0)

    @contextmanager
    def _saving_on_error(self) -> Iterator[None]:
        """Saves before an error leaves the block. Between steps the state is whole, so no training is lost."""
        try:
            yield
        except CollectiveTimeoutError:
            raise  # A device that hangs cannot be read.
        except Exception:
            self._save()
            raise

    def _means(self) -> dict[str, float]:
        return self._train_step.means(self.progress.totals)

    def _log(self) -> None:
        progress, first = self.progress, self._replicas.first
        if progress.logged_step == self.step:
            return
        steps_per_second, input_wait = self._clock.close_window()
        row = {"step": self.step, "split": "train", **self._means()}
        row["learning_rate"] = float(self._train_step.schedule(self.step - 1))
        row["images_per_second"] = steps_per_second * self._train_step.split.batch_size
        row["input_wait"] = input_wait
        row["skipped_steps"] = self._skipped
        if first.loss_scale.dynamic:
            row["loss_scale"] = float(first.loss_scale.scale)
        with self._saving_on_error():
            self._observer.on_row(row)
        progress.totals, progress.logged_step, self._logged_at, self._unsaved = {}, self.step, time.monotonic(), True

    def _evaluate(self) -> bool:
        """Evaluates, and saves a new best. Returns False if a signal interrupted it; a resume then repeats it."""
        assert self._evaluator is not None
        hardware, progress = self._replicas.hardware, self.progress
        keeper = None if self.step in self._plan.previews else self._keeper
        self._observer.on_activity("evaluate")
        with self._saving_on_error(), self._clock.timing("evaluate"):
            evaluation = self._evaluator.run(
                self._replicas.evaluated_variables(),
                lambda: bool(hardware.agree([self._request.signal])[0]),
                lambda done, total: self._observer.on_activity("evaluate", done, total),
            )
        if evaluation is None:
            return False
        numbers = evaluation.numbers
        if not math.isfinite(numbers["loss"]):
            self._explain_failure(self._evaluator, evaluation)
        with self._saving_on_error():  # The goal's metric may be missing.
            leads = bool(keeper and keeper.goal.improves(numbers, progress.leader))
        progress.val, progress.evaluated_step, self._unsaved = numbers, self.step, True
        self._observer.on_row({"step": self.step, "split": "val", **numbers})
        if leads:
            progress.leader, progress.stale_evaluations = numbers, 0
        elif keeper:
            progress.stale_evaluations += 1
        is_best = bool(keeper and keeper.improves_best(numbers))
        self._observer.on_evaluation(self.step, evaluation, is_best)
        if keeper and is_best:
            self._write(keeper.save_best)
        return True

    def _explain_failure(self, evaluator: Evaluator, failed: Evaluation) -> None:
        """Raises for a validation loss that is not finite, unless the weights may yet recover.

        Before the last evaluation only a few bad examples count against the data, since young batch-norm statistics can
        overflow for all of them.
        """
        is_finished = self.step >= self._plan.train_steps
        is_last = is_finished or 0 < self._plan.patience <= self.progress.stale_evaluations + 1
        losses = failed.records.get("loss", np.zeros(0))
        bad = np.flatnonzero(~np.isfinite(losses)).tolist()
        are_few = 0 < len(bad) <= len(losses) / 2
        if len(losses) and (are_few or is_last):
            with self._saving_on_error():
                at_first = evaluator.run(self._replicas.copies_of(self._replicas.network.model.get_weights()))
                assert at_first is not None
                if not math.isfinite(at_first.metrics["loss"]):
                    cause = "It is not with the weights from before these steps either, so the cause is in the"
                    raise self._bad_data(bad, len(losses), f"{cause} validation data.")
                if are_few and is_last:
                    raise self._bad_data(bad, len(losses), "For the others it is, so training did not diverge.")
        if is_finished:
            raise DivergedError(f"the validation loss at step {self.step} is not finite")

    def _bad_data(self, bad: list[int], examples: int, cause: str) -> SetupError:
        named = ", ".join(map(self._name_of, bad[:EXAMPLES_NAMED])) + (", …" if bad[EXAMPLES_NAMED:] else "")
        which = f" for {len(bad):,} of {examples:,} examples ({named})" if bad else ""
        return SetupError(
            f"The validation loss at step {self.step} is not finite{which}. {cause}",
            "Look for NaN, infinity or extreme values in the inputs and targets, or a label out of range. "
            "No step is lost.",
        )

    def _save(self) -> None:
        if self._keeper and self._unsaved:
            self._write(self._keeper.save_latest)
        self._unsaved, self._saved_at = False, time.monotonic()

    def _write(self, save: Callable[[dict[str, Any]], None]) -> None:
        self._observer.on_activity("save")
        with self._clock.timing("save"):
            save(self.progress.note(self._observer.mark()))
        self._observer.on_saved(self.step)


def divergence(step: int, stuck: int) -> DivergedError:
    return DivergedError(f"steps {step - stuck + 1} to {step} all gave a non-finite loss or gradient")
