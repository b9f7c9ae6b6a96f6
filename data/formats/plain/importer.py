"""Runs the file of a user's loader, once the command's check of trust has allowed it."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType

# Every command sets it. A script that calls `read_source` has named the loader itself, so it needs no check.
trust_check: ContextVar[Callable[[str], AbstractContextManager]] = ContextVar("trust_check", default=nullcontext)


@contextmanager
def run_script(reference: str) -> Iterator[ModuleType]:
    """Runs the file of `FILE.py:NAME` afresh, and yields it as a module. It can import the files beside it."""
    path = Path(reference.rpartition(":")[0])
    with trust_check.get()(reference):
        module = sys.modules["tapewright_user_loader"] = ModuleType("tapewright_user_loader")
        module.__file__ = str(path.absolute())
        sys.path.insert(0, str(path.parent))
        try:
            # From the source, which the user can read. Bytecode beside it is neither run nor written.
            exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
            yield module
        finally:
            sys.path.remove(str(path.parent))
