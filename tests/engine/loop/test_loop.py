"""`Loop`, `Plan` and `Keeper`, around a step and an evaluator that only count."""

import math
import signal
import sys
import time
from fractions import Fraction

import keras
import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st

from tapewright.engine import DivergedError, Goal, Interval, Keeper, Loop, Observer, Plan, SetupError, Split, UpdateRule
from tapewright.engine.loop.checkpoints import CheckpointFolder
from tapewright.engine.loop.evaluate import Evaluation
from tapewright.engine.objective import means_of

NEVER = Interval()


class CountingStep:
    """Step n has the loss n, and leaves n in the model's one weight. Steps in `bad` are skipped."""

    split, cut_short = Split(4), None

    def __init__(self, replicas, bad):
        self.replicas, self.bad, self.lengths = replicas, bad, []

    def schedule(self, step):
        return step / 100

    def means(self, totals):
        return means_of(totals, self.split.batch_size)

    def run(self, steps, totals):
        self.lengths.append(steps)
        first, totals = self.replicas.first, {"steps": 0, "loss": 0, "weight": 0} | totals
        for _ in range(steps):
            step = int(first.step.assign_add(1))
            first.stuck.assign(first.stuck + 1 if step in self.bad else 0)
            if step in self.bad:
                first.skipped.assign_add(1)
            else:
                first.model[0].assign([[step]])
                totals = {name: totals[name] + more for name, more in (("steps", 1), ("loss", 4 * step), ("weight", 4))}
        return totals, 0.0


class ScriptedEvaluator:
    def __init__(self, losses):
        self.losses = losses

    def run(self, variables, stop, *_):
        step = int(variables[0][0][0, 0])
        loss = self.losses(step)
        return None if stop() else Evaluation({"loss": loss, "score": step, "table": [[1]]}, {})


class Run(Observer):
    """One invocation. `at` has a function for each step after which something is to happen."""

    def __init__(self, folder, plan, *, losses=None, goal=None, bad=(), at=(), optimizer="sgd", started=None):
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False, name="only")])
        self.folder, self.at, self.rows, self.saves = folder, dict(at), [], []
        self.replicas = toy.make_replicas(model, rule=UpdateRule(optimizer))
        self.keeper = Keeper(folder, self.replicas, goal)
        self.note = self.keeper.resume()
        self.step = CountingStep(self.replicas, bad)
        given = {"evaluator": losses and ScriptedEvaluator(losses), "keeper": self.keeper, "note": self.note}
        self.run = Loop(self.step, plan, observer=self, started=started, **given).run

    def on_steps(self, step, *_):
        self.at.get(step, int)()

    def on_row(self, row):
        self.rows.append(row)

    def on_saved(self, step):
        self.saves.append(step)

    def mark(self):
        return len(self.rows)

    def logged(self, split="train"):
        return [(row["step"], row["loss"]) for row in self.rows if row["split"] == split]

    def kept(self, kind="latest"):
        return CheckpointFolder(self.folder / kind).steps()


def fail(*_):
    raise OSError("it broke")


@given(st.fractions(1, 20, max_denominator=9))
def test_an_interval_of_part_steps_comes_due_at_the_last_whole_step_and_never_drifts(length):
    due = [step for step in range(1, 101) if Interval(length).due(step)]
    assert due == [math.floor(length * count) for count in range(1, 102) if length * count < 101]


def test_an_interval_of_seconds_follows_the_clock_alone():
    assert [Interval(seconds=5).due(3, elapsed) for elapsed in (4.9, 5)] == [False, True]
    assert not NEVER.due(3, 1e9)


def test_a_plan_stops_at_every_event_and_nowhere_else():
    plan = Plan(20, Interval(6), Interval(seconds=1), Fraction(15, 2), stop_after=Interval(11), halts=(1, 4))
    stops = [2]
    while stops[-1] < 20:
        stops.append(stops[-1] + plan.steps_to_next_event(stops[-1], first_step=2))
    assert stops == [2, 4, 6, 7, 12, 13, 15, 18, 20]
    assert [step for step in range(1, 21) if plan.evaluates_at(step)] == [7, 15, 20]


def test_logs_evaluations_and_saves_come_when_they_are_due(tmp_path):
    plan = Plan(11, Interval(4), Interval(3), eval_every=5, steps_per_loop=2)
    run = Run(tmp_path, plan, losses={5: 2.0, 10: 1.0, 11: 1.0}.get)
    outcome = run.run()
    assert (outcome.status, outcome.step, outcome.val) == ("finished", 11, {"loss": 1, "score": 11})
    assert run.logged() == [(4, 2.5), (8, 6.5), (11, 10)] and run.logged("val") == [(5, 2), (10, 1), (11, 1)]
    assert [row["learning_rate"] for row in run.rows if row["split"] == "train"] == [0.03, 0.07, 0.1]
    assert (run.saves, run.kept(), run.kept("best")) == ([3, 5, 6, 9, 10, 11], [6, 9, 11], [10])
    assert (outcome.best.step, max(run.step.lengths)) == (10, 2)

    again = Run(tmp_path, plan, losses=fail)
    assert (again.run().best, again.rows, again.saves, again.note["logs"]) == (outcome.best, [], [], 6)


@pytest.mark.parametrize("pause", [1, 4])
def test_pauses_change_no_row(pause, tmp_path):
    plan, rows, statuses = Plan(6, Interval(3), NEVER, eval_every=4, stop_after=Interval(pause)), [], []
    while "finished" not in statuses:
        run = Run(tmp_path, plan, losses=lambda step: 1 / step)
        statuses.append(run.run().status)
        rows += [(row["step"], row["loss"]) for row in run.rows]
    assert (rows, len(statuses)) == ([(3, 2), (4, 1 / 4), (6, 5), (6, 1 / 6)], math.ceil(6 / pause))


def test_a_run_that_is_out_of_time_still_takes_a_step(tmp_path):
    run = Run(tmp_path, Plan(9, stop_after=Interval(seconds=60)), started=time.monotonic() - 61)
    assert (run.run().status, run.kept()) == ("paused", [1])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_a_signal_saves_and_pauses(number, tmp_path):
    handler = signal.getsignal(number)
    run = Run(tmp_path, Plan(9, halts=(4,)), at={4: lambda: signal.raise_signal(number)})
    outcome = run.run()
    assert (outcome.status, outcome.signal, run.kept(), signal.getsignal(number)) == ("paused", number, [4], handler)


def test_an_evaluation_that_a_signal_cuts_short_is_done_on_resuming(tmp_path):
    cut = Run(tmp_path, Plan(3), losses=lambda _: signal.raise_signal(signal.SIGUSR1))
    assert (cut.run().status, cut.logged("val"), cut.kept()) == ("paused", [], [3])
    resumed = Run(tmp_path, Plan(3), losses=float)
    assert (resumed.run().status, resumed.logged(), resumed.logged("val")) == ("finished", [], [(3, 3)])


@pytest.mark.parametrize(("scope", "end", "best"), [("", 5, 2), ("other data", 7, 4)])
def test_patience_and_the_best_value_outlive_a_restart_on_the_same_data(scope, end, best, tmp_path):
    def losses(step):
        return {1: 3.0, 2: 1.0}.get(step, 2.0)

    assert Run(tmp_path, Plan(40, eval_every=1, patience=3, stop_after=Interval(4)), losses=losses).run().step == 4
    outcome = Run(tmp_path, Plan(40, eval_every=1, patience=3), losses=losses, goal=Goal(scope=scope)).run()
    assert (outcome.status, outcome.step, outcome.best.step) == ("stopped_early", end, best)


def test_under_a_new_metric_the_resumed_weights_may_be_the_best(tmp_path, caplog):
    plan = Plan(4, eval_every=2)
    assert Run(tmp_path, plan, losses=float).run().best.step == 2
    best = Run(tmp_path, plan, losses=float, goal=Goal("score", maximise=True)).run().best
    assert (best.step, best.metric, best.value) == (4, "score", 4) and "was chosen by loss" in caplog.text


def test_nothing_that_is_not_finite_is_best():
    goal = Goal("accuracy", maximise=True)
    assert goal.improves({"accuracy": 0.1, "loss": 1.0}, None)
    assert not goal.improves({"accuracy": math.nan, "loss": 1.0}, None)
    assert not goal.improves({"accuracy": 0.9, "loss": math.inf}, {"accuracy": 0.5})


@pytest.mark.parametrize("trouble", [{"at": {4: fail}}, {"losses": fail}], ids=["observer", "evaluator"])
def test_an_error_between_steps_costs_no_training(trouble, tmp_path):
    run = Run(tmp_path, Plan(9, eval_every=4), **trouble)
    with pytest.raises(OSError, match="it broke"):
        run.run()
    assert run.kept() == [4]


def test_skipped_steps_are_counted_and_push_out_no_checkpoint(tmp_path):
    run = Run(tmp_path, Plan(8, save_every=Interval(1)), bad=(3, 4, 5))
    assert (run.run().skipped_steps, run.saves, run.logged()) == (3, [1, 2, 6, 7, 8], [(8, 4.8)])


def test_a_divergence_disowns_the_weights_from_which_no_step_succeeded(tmp_path):
    run = Run(tmp_path, Plan(100, save_every=Interval(1)), bad=range(5, 101))
    with pytest.raises(DivergedError, match="steps 5 to 24"):
        run.run()
    assert (run.saves, run.kept()) == ([1, 2, 3, 4], [2, 3])


def test_weights_or_a_last_loss_that_are_not_finite_are_never_saved(tmp_path):
    run = Run(tmp_path, Plan(2), at={2: lambda: run.replicas.first.model[0].assign([[math.inf]])})
    with pytest.raises(DivergedError, match="no longer finite at step 2"):
        run.run()
    with pytest.raises(DivergedError, match="validation loss at step 2"):
        Run(tmp_path, Plan(2), losses=lambda _: math.nan).run()
    assert run.kept() == run.kept("best") == []


def test_a_resume_falls_back_on_the_best_checkpoint_and_never_starts_again(tmp_path, caplog):
    def lose(kind):
        for file in (tmp_path / kind).glob("*.data*"):
            file.unlink()

    Run(tmp_path, Plan(4, eval_every=2), losses=float).run()
    lose("latest")
    resumed = Run(tmp_path, Plan(4))
    assert (resumed.replicas.step, float(resumed.replicas.first.model[0][0, 0])) == (2, 2)
    assert "ckpt-4 is damaged" in caplog.text
    lose("best")
    with pytest.raises(SetupError, match="nothing was deleted"):
        Run(tmp_path, Plan(4))
    with pytest.raises(SetupError, match="nothing was deleted"):
        Keeper(tmp_path / "vanished", resumed.replicas).resume(expected=True)


def test_a_best_checkpoint_that_is_ahead_of_the_resumed_step_is_kept(tmp_path):
    killed = Run(tmp_path, Plan(9, save_every=Interval(3), eval_every=4, halts=(5,)), losses=float, at={5: sys.exit})
    with pytest.raises(SystemExit):
        killed.run()
    resumed = Run(tmp_path, Plan(4, eval_every=1), losses=lambda _: 5.0)
    assert (resumed.replicas.step, resumed.run().best.value) == (3, 4)


def test_another_optimizer_starts_afresh_and_another_model_is_refused(tmp_path, caplog):
    Run(tmp_path, Plan(2)).run()
    assert Run(tmp_path, Plan(4), optimizer="adam").replicas.step == 2 and "starts afresh" in caplog.text
    with pytest.raises(SetupError, match="other weights"):
        Keeper(tmp_path, toy.make_replicas()).resume()
