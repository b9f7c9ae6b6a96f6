"""Refuses a user's model whose Keras hooks a run would pass over, in the terms of the command line."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import keras

from ..engine.trainer.keras_hooks import AN_OBJECTIVE, HOOKS, refuse_hooks
from ..models.user.model import inspecting

A_TASK = f"{AN_OBJECTIVE} A tapewright.tasks.Task is one: give it as --task=FILE.py:NAME."
REMEDIES = {name: A_TASK if remedy == AN_OBJECTIVE else remedy for name, remedy in HOOKS.items()}
REMEDIES["predict_step"] = "Move that code to `call`, or to the methods of a --task that predict."


@contextmanager
def refusing_hooks(is_new: bool) -> Iterator[Callable[[keras.Model], None]]:
    """Checks what a user's function returns in the block, before it is wrapped, and gives the check for other models.

    A run that has begun without the hooks goes on as it was.
    """

    def refuse(model: keras.Model) -> None:
        if is_new:
            refuse_hooks(model, REMEDIES)

    with inspecting(refuse):
        yield refuse
