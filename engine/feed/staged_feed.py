"""A training feed whose last stage runs on the devices, inside the compiled part."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import tensorflow as tf

from ..devices.buffers import copy_variables
from ..devices.hardware import Hardware
from ..devices.tracing import program_of
from ..errors import SetupError
from ..objective import Objective
from .feed import Feed, Share


@dataclass(frozen=True)
class StagedFeed:
    """A `Feed` for `TrainStep` that leaves work to the devices.

    Attributes:
        parts: What the host sends.
        finish: Gets one such part and the `resident` tensors, and returns the part for the objective. It is traced,
            and XLA must know all of its ops.
        resident: Tensors that are copied to each device once, such as a whole data set.
    """

    parts: Feed
    finish: Callable[..., Any]
    resident: tuple[tf.Tensor, ...] = ()
    _copies: dict[str, list[tf.Variable]] = field(default_factory=dict, repr=False, compare=False)

    def __call__(self, share: Share) -> tf.data.Dataset:
        return self.parts(share)

    def resident_on(self, device: str) -> list[tf.Variable]:
        """Returns the resident tensors on a device, as variables: only those are sure to stay there in a loop."""
        if device not in self._copies:
            try:
                with tf.device(device):
                    self._copies[device] = copy_variables(self.resident)
            except (tf.errors.ResourceExhaustedError, tf.errors.InternalError) as error:  # A copy fails as internal.
                size = sum(value.shape.num_elements() * value.dtype.size for value in self.resident) / 2**30
                raise SetupError(f"The data, {size:.1f} GiB, does not fit on a device.", topic="resident") from error
        return self._copies[device]


def repeating(feed: Feed, part: Any) -> Feed:
    """Returns a feed for timing, which repeats one `part` of `feed` and so costs the host nothing."""

    def parts(_: Share) -> tf.data.Dataset:
        return tf.data.Dataset.from_tensors(part).repeat()

    return replace(feed, parts=parts) if isinstance(feed, StagedFeed) else parts


class DeviceStage:
    """Fits a `StagedFeed` to the compiled part. With any other feed, all passes through unchanged."""

    def __init__(self, feed: Feed, hardware: Hardware) -> None:
        self._feed, self._on_gpu = feed if isinstance(feed, StagedFeed) else None, hardware.on_gpu
        self._resident = [self._feed.resident_on(device) for device in hardware.devices] if self._feed else []

    def spec(self, part_spec: Any) -> Any:
        """Describes what `batch` returns."""
        if not self._feed:
            return part_spec
        return part_spec, tuple(tf.TensorSpec(value.shape, value.dtype) for value in self._feed.resident)

    def batch(self, part: Any, local_index: int) -> Any:
        """Returns what the compiled part takes as its batch. Call it under that device; it copies nothing."""
        return (part, tuple(map(tf.identity, self._resident[local_index]))) if self._feed else part

    def objective(self, objective: Objective, xla: bool) -> Any:
        """Returns an objective whose `prepare` takes such a batch."""
        if not self._feed:
            return objective
        # Without XLA a GPU lacks most kernels for bytes, and TensorFlow would run them on the host.
        finish = program_of(self._feed.finish, True) if self._on_gpu and not xla else self._feed.finish
        return _Finishing(objective, finish)


class _Finishing:
    def __init__(self, objective: Objective, finish: Callable[..., Any]) -> None:
        self._objective, self._finish = objective, finish

    def prepare(self, batch: Any, seed: tf.Tensor, training: bool) -> tuple[Any, Any]:
        part, resident = batch
        return self._objective.prepare(self._finish(part, *resident), seed, training)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._objective, name)
