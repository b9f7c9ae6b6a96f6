"""Shortens the import of TensorFlow, a half of which goes on collecting garbage and on libraries that we never call."""

import gc
import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

# Keras imports these wherever they are installed: for its galleries, its audio files and its scikit-learn wrappers.
DEFERRED = ("matplotlib", "matplotlib.patches", "matplotlib.pyplot", "scipy.signal")
HIDDEN = ("sklearn",)  # Keras subclasses it at once, so it cannot wait. Users' code can still import it.

_is_ours = False


def claim_process() -> None:
    """Says that the process runs one command and ends, so that its start may be shortened in ways that last."""
    global _is_ours
    _is_ours = True


class _Deferred(ModuleType):
    """Stands in for a module, and imports it when it is first used."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # `inspect` asks every module for its file.
            raise AttributeError(name)
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), name)


@contextmanager
def quick_imports() -> Iterator[None]:
    """Speeds up a block that imports TensorFlow. Unless the process is ours, it leaves no trace."""
    names = [name for name in (*DEFERRED, *HIDDEN) if _is_ours and name not in sys.modules]
    stand_ins: dict[str, Any] = {name: _Deferred(name) if name in DEFERRED else None for name in names}
    sys.modules.update(stand_ins)
    for name, stand_in in stand_ins.items():
        package, _, inner = name.rpartition(".")
        if stand_ins.get(package):
            setattr(stand_ins[package], inner, stand_in)
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        for name, stand_in in stand_ins.items():
            if sys.modules.get(name) is stand_in:
                sys.modules.pop(name, None)
        if _is_ours:
            gc.freeze()  # Modules never become garbage, and each later collection would walk them all again.
        if was_collecting:
            gc.enable()
