"""What Optuna decides: the next trial's settings, and whether a trial is worth finishing.

study.json is the only record. Each decision hands it to a new Optuna study in memory, so a kill leaves nothing to mend.
"""

import itertools
import math
import zlib
from collections.abc import Iterable
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from ...config.search import Axis
from ...run.study import Study, Trial

RANDOM_TRIALS = 8  # Before the scores guide the search.
GUIDED_DRAWS, MOST_DRAWS = 8, 200
EARLIEST_STOP, LATEST_STOP, FEWEST_RIVALS = 0.3, 0.85, 3


def next_points(study: Study) -> dict[str, float]:
    """Returns the points of a new trial. They follow from the seed and the trials so far, and repeat none of those."""
    space = {axis.name: _distribution(axis) for axis in study.axes}
    seed = zlib.crc32(f"{study.shared.get('seed', 0)} {len(study.trials)}".encode())
    sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed, constant_liar=True)
    search = _in_memory(study, (_as_optunas(trial, space) for trial in study.trials), sampler=sampler)
    taken = [trial.points for trial in study.trials]
    for draw in itertools.count():
        if draw == GUIDED_DRAWS:  # What looks best has been tried.
            search.sampler = optuna.samplers.RandomSampler(seed)
        drawn = search.ask(space)
        search.tell(drawn, state=TrialState.FAIL)  # The sampler then takes no notice of it.
        points = {
            a.name: a.range.rounded(drawn.params[a.name]) if a.range else drawn.params[a.name] for a in study.axes
        }
        if points not in taken or (draw > MOST_DRAWS and math.isinf(study.combinations)):
            break
    return points


def lags(study: Study, trial: Trial) -> bool:
    """Returns whether the trial's best score is worse than the median of the ended ones', at the same share of theirs.

    A share, and not a step: a longer trial, whose rate decays later, would otherwise look worse than it is.
    """
    share = trial.scores[-1][0]
    if not EARLIEST_STOP <= share <= LATEST_STOP:
        return False

    def until_then(other: Trial) -> FrozenTrial | None:
        best = study.best_of([score for at, score in other.scores if at <= share + 1e-9])
        return None if best is None else create_trial(value=best, intermediate_values={0: best})

    ended = [t for t in study.trials if t.status == "finished" or (t.status == "pruned" and t.scores[-1][0] >= share)]
    rivals, own = _in_memory(study, filter(None, map(until_then, ended))), until_then(trial)
    return bool(own and optuna.pruners.MedianPruner(n_startup_trials=FEWEST_RIVALS).prune(rivals, own))


def _in_memory(study: Study, trials: Iterable[FrozenTrial], **options: Any) -> optuna.Study:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)  # It announces each new study.
    made = optuna.create_study(direction="minimize" if study.direction == "min" else "maximize", **options)
    optuna.logging.set_verbosity(verbosity)
    made.add_trials(trials)
    return made


def _distribution(axis: Axis) -> BaseDistribution:
    if not (span := axis.range):
        return CategoricalDistribution(range(len(axis.choices)))
    if span.whole:
        return IntDistribution(int(span.low), int(span.high), log=span.log)
    return FloatDistribution(span.low, span.high, log=span.log)


def _as_optunas(trial: Trial, space: dict[str, BaseDistribution]) -> FrozenTrial:
    """A failed trial counts as pruned at its start, which ranks last. Optuna would ignore it, and try there again."""
    state = {"finished": TrialState.COMPLETE, "paused": TrialState.RUNNING}.get(trial.status, TrialState.PRUNED)
    reached = {round(100 * trial.scores[-1][0]): trial.value or 0.0} if trial.status == "pruned" else {}
    value = trial.value if trial.status == "finished" else None
    return create_trial(state=state, value=value, params=trial.points, distributions=space, intermediate_values=reached)
