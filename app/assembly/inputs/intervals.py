"""Turns a run's lengths and intervals into steps, once the size of an epoch is known."""

import math
from dataclasses import dataclass
from fractions import Fraction

from ...config import Config
from ...config.parsers import seconds_in, steps_in
from ...config.recipes import RECIPES
from ...engine import Interval, Plan, Schedule
from ...engine.loop.profiler import halts_for
from ...errors import UsageError
from ...run.stored import StoredRun

CURVE_POINTS = 20
LEAST_WITH_TEACHER = "6ep"
ROUND_INTERVALS = (1, 2, 5, 10, 20, 50)


@dataclass(frozen=True)
class StepIntervals:
    """Turns a config's lengths and intervals into steps, for an epoch of this many `examples`."""

    config: Config
    examples: int

    @property
    def train_steps(self) -> int:
        return self.steps(self.config.train_for)

    @property
    def evaluations(self) -> int:
        """The number of evaluations in a whole run that has validation data. One follows the last step."""
        every = self._exact(self.config.eval_every)
        return max(1, math.ceil(self.train_steps / every)) if every else 1

    def steps(self, length: str) -> int:
        return int(self._exact(length))

    def train_for(self) -> str:
        """Returns --train_for. With a teacher, a recipe's is lengthened to go through all the images several times."""
        config = self.config
        if not (config.teacher and config.recipe) or "train_for" in config.ever_asked:
            return config.train_for
        usual = str(RECIPES[config.recipe].settings.get("train_for"))  # A command may have put in its own.
        return max(usual, LEAST_WITH_TEACHER, key=self.steps) if config.train_for == usual else config.train_for

    def log_every(self, stored: StoredRun | None = None) -> str:
        """Returns the usual interval, or a shorter one if that would give too few points for a curve.

        What the user asked for stays, and so does the interval of a `stored` run that was not shortened.
        """
        usual = self.config.log_every
        kept = stored and stored.resolved["log_every"] == stored.settings["log_every"]
        if kept or "log_every" in self.config.ever_asked or self._exact(usual) * CURVE_POINTS <= self.train_steps:
            return usual
        return str(max((steps for steps in ROUND_INTERVALS if steps * CURVE_POINTS <= self.train_steps), default=1))

    def schedule(self) -> Schedule:
        config = self.config
        piecewise = config.lr_schedule == "piecewise"
        return Schedule(
            config.lr_schedule,
            config.learning_rate,
            warmup=self.steps(config.warmup),
            decay_for=self.steps(config.decay_for or config.train_for),
            end_learning_rate=config.end_learning_rate,
            power=config.lr_power,
            decay_every=float(self._exact(config.decay_every)),
            decay_rate=config.decay_rate,
            staircase=config.staircase,
            boundaries=tuple(map(self.steps, config.lr_boundaries)) if piecewise else (),
            values=config.lr_values,
        )

    def plan(self) -> Plan:
        config = self.config
        if config.profile and config.profile[0] > self.train_steps:
            raise UsageError(f"--profile begins after the run's last step, {self.train_steps}.")
        return Plan(
            self.train_steps,
            log_every=self._interval(config.log_every),
            save_every=self._interval(config.save_every),
            eval_every=self._exact(config.eval_every),
            stop_after=self._interval(config.stop_after) if config.stop_after else Interval(),
            patience=config.patience,
            steps_per_loop=config.steps_per_loop,
            halts=halts_for(config.profile),
        )

    def _exact(self, length: str) -> Fraction:
        return steps_in(length, Fraction(self.examples, self.config.batch_size))

    def _interval(self, interval: str) -> Interval:
        return Interval(self._exact(interval), seconds_in(interval))
