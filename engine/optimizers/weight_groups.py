"""Which optimizer updates which of a model's weights."""

import functools
import logging
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import keras
import tensorflow as tf

from ..errors import SetupError
from ..keras_private import all_layers, is_excluded_from_decay
from .keras_optimizers import Lamb, Optimizer, built, construct
from .muon import ADAM_OPTIONS, MUON, Muon, hidden_kernels
from .optimizers import LAMB, UpdateRule, as_rule, compiled
from .schedules import Rate, Schedule, as_rate

log = logging.getLogger(__name__)

INHERITED = ("weight_decay", "decayed", "rate_scales", "learning_rate")


@dataclass(frozen=True)
class Group:
    """One optimizer, and the weights that it updates."""

    rule: UpdateRule  # Its `clip_norm` is for the groups of one `entry`, after any clipping of the whole gradient.
    weights: Mapping[int, keras.Variable]  # By their place among the trainable variables.
    entry: int = 0  # Which of the user's optimizers it came from. Muon makes two groups.
    rows: Mapping[int, int] = field(default_factory=dict)  # For Muon.

    def decays(self, place: int) -> bool:
        return self.rule.decayed[place] if self.rule.decayed else len(self.weights[place].shape) > 1

    def rate_scale(self, place: int) -> float:
        return self.rule.rate_scales[place] if self.rule.rate_scales else 1.0

    def treatment(self, place: int) -> Hashable:
        """Returns a key that is equal for weights that can be updated as one, or None if it must be seen whole."""
        rule = self.rule
        if not rule.is_elementwise:
            return None
        exempt = rule.is_template and is_excluded_from_decay(rule.optimizer, self.weights[place])
        return self.decays(place) and bool(rule.decay), self.rate_scale(place), exempt

    def build(self, buffers: list[tf.Variable], places: Sequence[int], rate: tf.Variable) -> Optimizer:
        """Builds the optimizer on one device's `buffers`. `places` are those of the first weight in each."""
        rule = self.rule
        if self.rows:
            make = functools.partial(Muon, buffers, rate, [self.rows[place] for place in places])
            muon = construct(MUON, make, rule.options, momentum=rule.momentum)
            return Optimizer(muon, muon.variables)
        if rule.name == LAMB:
            lamb = construct(LAMB, Lamb, rule.options, learning_rate=rate.read_value)
            lamb.decays = {id(w): rule.decay for w, place in zip(buffers, places, strict=True) if self.decays(place)}
            return built(lamb, buffers)
        return rule.build(buffers, rate, [self.weights[place] for place in places])


def groups_of(rule: UpdateRule, model: keras.Model) -> list[Group]:
    """Divides the trainable variables into groups, so that each is in exactly one."""
    weights = dict(enumerate(model.trainable_variables))
    if isinstance(rule.optimizer, Mapping):
        entries = [(_inheriting(as_rule(own), rule), chosen) for own, chosen in _matched(rule.optimizer, model)]
    else:
        entries = [(replace(rule, clip_norm=0.0), weights)]
    groups = []
    for entry, (own, chosen) in enumerate(entries):
        for name in ("decayed", "rate_scales"):
            if (values := getattr(own, name)) and len(values) != len(weights):
                raise SetupError(f"`{name}` has {len(values)} values, for {len(weights)} trainable variables.")
        if own.is_template and (steps := int(own.optimizer.iterations)):
            kind = type(own.optimizer).__name__
            log.warning("This %s has taken %d steps, but its state is not carried over.", kind, steps)
        groups += _muon_groups(own, chosen, entry, model) if own.name == MUON else [Group(own, chosen, entry)]
    return groups


def rates_of(groups: Sequence[Group], default: Callable[..., Any] | float | None) -> list[Rate]:
    """Returns for each group its own rate, or else the `default`, which is 0.001 if None."""
    own = [group.rule.own_rate for group in groups]
    if default is not None and all(rate is not None for rate in own):
        raise SetupError(
            "The optimizer has a learning rate of its own, so the one given beside it would have no effect.",
            "Give only one of them.",
        )
    shared = Schedule() if default is None else as_rate(default)
    return [shared if rate is None else as_rate(rate) for rate in own]


def found_by(pattern: str, model: keras.Model) -> list[int]:
    """Returns the places of the trainable variables in whose path a regular expression is found.

    Keras leaves the names of some inner models out of a path. So if no path has it, it is looked for in those names.
    """
    expression, weights = compiled(pattern), model.trainable_variables
    if places := [place for place, weight in enumerate(weights) if expression.search(weight.path)]:
        return places
    named = [layer for layer in all_layers(model)[1:] if expression.search(f"{layer.name}/")]
    held = {id(weight) for layer in named for weight in layer.trainable_variables}
    return [place for place, weight in enumerate(weights) if id(weight) in held]


def _matched(optimizers: Mapping[str, Any], model: keras.Model) -> list[tuple[Any, dict]]:
    """Returns each optimizer with the weights that its pattern finds first. Patterns with the same object share it."""
    weights = dict(enumerate(model.trainable_variables))
    left, entries = dict(weights), dict[int, tuple[Any, dict]]()
    for pattern, optimizer in optimizers.items():
        found = found_by(pattern, model)
        places = [place for place in found if place in left]
        if found and not places:
            raise SetupError(
                f"Every weight that matches {pattern!r} has gone to an earlier pattern.",
                "The first match wins, so put the narrower pattern first.",
            )
        if not places:
            paths = f"Their paths are {some_paths(weights)}."
            raise SetupError(f"The pattern {pattern!r} matches no trainable weight.", paths)
        entries.setdefault(id(optimizer), (optimizer, {}))[1].update({place: left.pop(place) for place in places})
    if left:
        raise SetupError(
            f"No optimizer's pattern matches {some_paths(left)}.",
            "End with the pattern '.*' for all other weights, or freeze their layers with `trainable = False`.",
        )
    return list(entries.values())


def some_paths(weights: Mapping[int, keras.Variable]) -> str:
    """Lists the weights' paths for a message, without the middle of a long list."""
    paths = [weight.path for weight in weights.values()]
    return ", ".join(paths if len(paths) <= 8 else [*paths[:4], f"… {len(paths) - 8} more …", *paths[-4:]])


def _inheriting(own: UpdateRule, outer: UpdateRule) -> UpdateRule:
    """Fills in what an entry leaves open from the rule around the dict. A Keras optimizer keeps its rate and decay."""
    keeps = {"learning_rate": own.is_template, "weight_decay": own.decays_itself}
    unset = [name for name in INHERITED if getattr(own, name) is None and not keeps.get(name)]
    own = replace(own, every=own.every * outer.every, rate_factor=own.rate_factor * outer.rate_factor)
    return replace(own, **{name: getattr(outer, name) for name in unset})


def _muon_groups(rule: UpdateRule, weights: dict[int, keras.Variable], entry: int, model: keras.Model) -> list[Group]:
    hidden = hidden_kernels(model)
    rows = {place: hidden[id(weight)] for place, weight in weights.items() if id(weight) in hidden}
    if not rows:
        log.warning("Muon has no hidden kernel to train, so AdamW trains all its weights.")
    of_adam = {key: value for key, value in rule.options.items() if key in ADAM_OPTIONS}
    of_muon = {key: value for key, value in rule.options.items() if key not in ADAM_OPTIONS}
    rest = {place: weight for place, weight in weights.items() if place not in rows}
    groups = [
        Group(replace(rule, options=of_muon), {place: weights[place] for place in rows}, entry, rows),
        Group(replace(rule, optimizer="adamw", options=of_adam), rest, entry),
    ]
    return [group for group in groups if group.weights]
