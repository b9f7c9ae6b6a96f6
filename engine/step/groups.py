"""Cuts a batch into parts without splitting a *group*: consecutive examples that the model must see together."""

import math
from typing import Any, NamedTuple

from ..devices.hardware import Hardware
from ..errors import SetupError, described, either
from ..feed.feed import Split, nearest_multiples
from ..network.network import Network
from ..objective import Objective

USUAL_NORM_SIZE, NORM_SIZES = 32, range(24, 65)


def auto_norm_size(batch_size: int) -> int:
    """Returns the batch's divisor that is nearest to 32, from 24 to 64, or else the whole batch."""
    divisors = [size for size in NORM_SIZES if batch_size % size == 0]
    return min(divisors, key=lambda size: abs(size - USUAL_NORM_SIZE), default=batch_size)


def norm_size_of(norm_size: Any, batch_size: int) -> int:
    """Checks a number or "auto", and returns the examples that batch norm takes together."""
    if norm_size == "auto":
        return auto_norm_size(batch_size)
    if isinstance(norm_size, bool | str) or not hasattr(norm_size, "__index__") or norm_size < 1:
        raise SetupError(f"`norm_size` is {described(norm_size)}.", "Give a whole number of examples, or 'auto'.")
    if batch_size % norm_size:
        sizes = sorted(sorted(_divisors(batch_size), key=lambda size: abs(size - norm_size))[:2])
        cause = f"A batch of {batch_size} does not divide into groups of {norm_size}."
        raise SetupError(cause, f"Use a `norm_size` of {either(sizes)}.", topic="norm_size", choices=sizes)
    return int(norm_size)


def group_size(network: Network, objective: Objective, norm_size: int) -> int:
    """Returns the examples that no cut may separate, for the sake of batch norm and of the objective's `prepare`."""
    return math.lcm(norm_size if network.has_batch_norm else 1, objective.group_size)


def cut(batch_size: int, hardware: Hardware, largest_part: int, group: int) -> Split:
    """Returns the split into whole groups that has the most devices, and then the largest parts up to `largest_part`.

    A part is never less than one group. Devices that the groups do not share out to stay idle, except in a cluster.
    """
    if batch_size % group:
        raise SetupError(f"A batch of {batch_size} does not divide into the objective's groups of {group}.")
    groups = batch_size // group
    replicas = busy_replicas(groups, hardware)
    if replicas < hardware.replicas and hardware.workers > 1:
        sizes = either(_batch_sizes_for(batch_size, hardware.replicas, group))
        raise SetupError(
            f"A batch of {batch_size} is {groups} group(s) of {group}, which the cluster's {hardware.replicas} "
            f"replicas cannot share equally; a batch of {sizes} would do.",
            "Give that, a smaller `norm_size`, or frozen batch norm.",
            topic="groups",
        )
    in_a_part = max(count for count in _divisors(groups // replicas) if count == 1 or count * group <= largest_part)
    return Split(batch_size, replicas, groups // replicas // in_a_part)


def split_as_asked(batch_size: int, hardware: Hardware, accum_steps: int, group: int) -> Split:
    """Returns the split into `devices × accum_steps` parts, or one into whole groups, in parts no larger."""
    if group == 1:
        return Split(batch_size, hardware.replicas, accum_steps)
    return cut(batch_size, hardware, batch_size // hardware.replicas // accum_steps, group)


class Idle(NamedTuple):
    """Why a split leaves devices without work, and the batch `sizes` that would not."""

    cause: str
    sizes: list[int]


def idle_under(split: Split, hardware: Hardware, group: int) -> Idle | None:
    """Returns why the split leaves devices idle, or None if it uses them all."""
    size, replicas = split.batch_size, hardware.replicas
    if split.replicas == replicas:
        return None
    why = f"is {size // group} group(s) of {group}, and no cut splits a group" if group > 1 else "does not divide"
    cause = f"{replicas - split.replicas} of {replicas} devices are idle in training: a batch of {size} {why}."
    return Idle(cause, _batch_sizes_for(size, replicas, group))


def busy_replicas(groups: int, hardware: Hardware) -> int:
    """Returns the most replicas that can share so many groups equally."""
    return max(count for count in range(1, hardware.replicas + 1) if groups % count == 0)


def _batch_sizes_for(batch_size: int, replicas: int, group: int) -> list[int]:
    """Returns the nearest batch sizes that give every replica whole groups."""
    unit = replicas * (USUAL_NORM_SIZE if group == auto_norm_size(batch_size) else group)
    return [size for size in nearest_multiples(batch_size, unit) if size != batch_size]


def _divisors(number: int) -> list[int]:
    small = [divisor for divisor in range(1, math.isqrt(number) + 1) if number % divisor == 0]
    return sorted({*small, *(number // divisor for divisor in small)})
