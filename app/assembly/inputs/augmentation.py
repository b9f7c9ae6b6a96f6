"""`--augment=FILE.py:FUNCTION`."""

from ...config import Config
from ...data.errors import DataError
from ...data.transforms import Transform
from ...data.transforms.custom import Augmentation, Augmented, try_augmentation
from ...errors import UsageError
from ...models.user.importer import explain_failure, load_symbol


def with_own_augmentation(transform: Transform, config: Config) -> Transform:
    """A task's training transform, followed by the user's function if there is one."""
    return Augmented.after(transform, _function(config)) if config.has_own_augmentation else transform


def try_own_augmentation(config: Config) -> None:
    if not config.has_own_augmentation:
        return
    function, name = _function(config), f"--augment={config.augment}"
    try:
        try_augmentation(function, name, config.size)
    except DataError:
        raise
    except Exception as error:
        raise UsageError(
            f"{name} failed. It is traced, and gets tensors: a uint8 image of shape {(*config.size, 3)}, and an int32 "
            f"seed of shape (2,). Mend this error: {explain_failure(error)}"
        ) from error


def _function(config: Config) -> Augmentation:
    function = load_symbol(config.augment or "")
    if not callable(function):
        raise UsageError(f"--augment={config.augment} is not a function. Name one that takes (image, seed).")
    return function
