"""The settings of a run, once `assembly.resolve` has worked out what the request left open."""

from typing import Any, Self

from .train import Config


class Resolved(Config):
    """A run's settings as its task, its model and its streams get them. They are as frozen as a `Config`.

    The settings below are no longer None or `auto`. Only the draft of a task, which helps to work them out, still
    sees those open whose turn has not come.
    """

    model: str
    image_size: tuple[int, int]
    augment: str
    eval_crop: float
    normalize: str
    interpolation: str
    best_metric: str
    norm_size: int
    part_size: int

    @classmethod
    def of(cls, config: Config, /, **values: Any) -> Self:
        """Returns `config` with these values, which are not parsed."""
        resolved = object.__new__(cls)
        vars(resolved).update(vars(config) | values)
        return resolved
