"""Traces the programs that take a step from its batch to its summed gradient, for a cut that changes no result."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

from ..devices.hardware import Hardware
from ..errors import SetupError
from ..feed.feed import Split
from ..network.batch_norm import OneGroupAPart
from ..network.model_checks import mixing_in
from .comparing import NeedsOnePart, compares_examples
from .groups import cut, group_size, norm_size_of
from .part import Part
from .part_setup import PartSetup
from .whole_batch import WholeBatch


def trace_phases(
    setup_for: Callable[[Split, int], PartSetup], asked: Split, hardware: Hardware, norm_size: Any, flat: bool | None
) -> tuple[Part, int]:
    """Returns the traced `Part`, and the size of the groups that no cut separates.

    The batch is cut as `asked`, or less far if that would split a group. `norm_size` is a number or "auto", and
    `setup_for` gets a split and that size as a number.
    """
    batch_size, size = asked.batch_size, norm_size_of(norm_size, asked.batch_size)
    setup = setup_for(asked, size)
    group = group_size(setup.network, setup.objective, size)
    split = cut(batch_size, hardware, asked.part_size, group)

    is_chosen = norm_size != "auto"
    if split.parts > 1 or (is_chosen and size < batch_size):
        if (mixing := mixing_in(setup.network, setup.objective, setup.batch_spec)) and not is_chosen:
            raise SetupError(
                f"{mixing}, so cutting the batch into {split.parts} parts would change the result.",
                "Compare examples in an Objective's `score`, which sees the whole batch. Or give `norm_size`: the "
                "model then sees that many examples at a time, on any devices.",
                topic="mixing",
            )
        if mixing:
            group = math.lcm(group, size)
            split = cut(batch_size, hardware, group, group)
    with contextlib.suppress(OneGroupAPart):
        part = _traced_part(setup_for(split, size), hardware, flat)
        # Another model's batch norm is Keras's own, which takes all of a part together.
        if not setup.network.frozen.has_batch_norm or split.part_size == group == size:
            return part, group
    group = math.lcm(group, size)
    try:
        return _traced_part(setup_for(cut(batch_size, hardware, group, group), group), hardware, flat), group
    except NeedsOnePart:
        if asked.parts > 1:
            raise
        return _traced_part(setup_for(asked, batch_size), hardware, flat), batch_size


def _traced_part(setup: PartSetup, hardware: Hardware, flat: bool | None) -> Part:
    """Returns the part's program, with a `whole_batch` phase before it if the loss compares examples."""
    is_cut, whole_batch = setup.split.parts > 1, None
    if is_cut or setup.is_padded:
        layouts = compares_examples(setup.network, setup.objective, setup.batch_spec, True, is_cut)
        whole_batch = None if layouts is None else WholeBatch(setup, layouts)
    if whole_batch and not (is_cut or whole_batch.takes_short_batches):  # All that it could do here is to refuse one.
        whole_batch = None
    # Packing costs a copy, which pays only where there are kernels to launch or a collective to run.
    return Part(setup, (hardware.on_gpu or setup.split.replicas > 1) if flat is None else flat, whole_batch)
