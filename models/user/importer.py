"""Imports users' code, named as `FILE.py:NAME` or `module:NAME`, and checks that it is trusted."""

import hashlib
import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType

from ..errors import ModelError
from .functions import FunctionName, setting_without_file

# None allows everything: outside a command, the caller is a script that named the code itself.
_allowed: ContextVar[set[str] | None] = ContextVar("allowed", default=None)
_passed: ContextVar[tuple[FunctionName, ...]] = ContextVar("passed", default=())
_OUR_FOLDERS = tuple(f"{Path(__file__).parents[2] / name}{os.sep}" for name in ("app", "data", "models"))


class UntrustedCode(BaseException):
    """Raised for code that is not allowed. It is no `Exception`, so that no fallback hides it."""

    def __init__(self, reference: str) -> None:
        self.reference = reference


@contextmanager
def allowing_only(references: Iterable[str] | None) -> Iterator[None]:
    """Within the block, only this code may run. None allows all."""
    token = _allowed.set(None if references is None else set(map(_spelled_out, references)))
    try:
        yield
    finally:
        _allowed.reset(token)


@contextmanager
def using(functions: Iterable[FunctionName]) -> Iterator[None]:
    """Within the block, these names stand for the functions that they carry, and need neither an import nor trust."""
    token = _passed.set(tuple(functions))
    try:
        yield
    finally:
        _passed.reset(token)


def allow(reference: str) -> None:
    """Allows one more reference, which trusted code has named."""
    if (allowed := _allowed.get()) is not None:
        allowed.add(_spelled_out(reference))


@contextmanager
def running(reference: str) -> Iterator[None]:
    """Raises unless this code is allowed. Within the block, it may itself import whatever it names."""
    if (setting := setting_without_file(reference)) and reference not in _passed.get():
        raise ModelError(
            f"This run's {setting} was given as the Python function `{reference.partition(':')[2]}`, which cannot be "
            f"imported. From Python, pass it again as {setting}=FUNCTION. On the command line, put it in a file and "
            f"pass --{setting}=FILE.py:FUNCTION."
        )
    allowed = _allowed.get()
    if not (allowed is None or reference in _passed.get() or _spelled_out(reference) in allowed):
        raise UntrustedCode(reference)
    with allowing_only(None):
        yield


def split_reference(reference: str) -> tuple[str, str]:
    """Returns the file or module, and the name in it. Runs nothing."""
    location, _, name = reference.rpartition(":")
    if not location or not name.isidentifier():
        raise ModelError(f"'{reference}' does not name any code. Write FILE.py:NAME or module:NAME.")
    return location, name


def load_symbol(reference: str) -> object:
    """Imports the file or module, which runs it, and returns the named object."""
    if passed := [name.function for name in _passed.get() if name == reference]:
        return passed[0]
    location, name = split_reference(reference)
    with running(reference):
        module = _import_file(location) if location.endswith(".py") else _import_module(location)
    if not hasattr(module, name):
        defined = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        raise ModelError(f"{location} has nothing named '{name}'. It defines: {', '.join(defined) or 'nothing'}.")
    return getattr(module, name)


def explain_failure(error: BaseException) -> str:
    """Describes the error, with the last line of the user's own that it passed through."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if "site-packages" not in frame.filename
        and not frame.filename.startswith(("<", *_OUR_FOLDERS))
        and "__autograph_generated" not in frame.filename
    ]
    where = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{where}"


def _spelled_out(reference: str) -> str:
    """Returns the reference with an absolute path. Links stay: one to a trusted file would bring its own neighbours."""
    location, _, name = reference.rpartition(":")
    return f"{os.path.abspath(os.path.expanduser(location))}:{name}" if location.endswith(".py") else reference


def _import_file(location: str) -> ModuleType:
    path = Path(location).expanduser().resolve()
    if not path.is_file():
        raise ModelError(f"There is no file {path}. Check the path before the colon.")
    # A model and a task from one file share one import of it, under a name that hides no other module.
    name = f"tapewright_user_{hashlib.sha256(bytes(path) + path.read_bytes()).hexdigest()[:12]}"
    if name in sys.modules:
        return sys.modules[name]
    _allow_imports_from(path.parent)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None, f"{path} does not end in .py"
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        # From the source, which the user can read. Bytecode beside it is neither run nor written.
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    except Exception as error:
        sys.modules.pop(name, None)
        raise ModelError(f"Importing {location} failed. Fix this error: {explain_failure(error)}") from error
    return module


def _import_module(location: str) -> ModuleType:
    _allow_imports_from(Path.cwd())  # As `python -m` does; a console script does not.
    try:
        return importlib.import_module(location)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{location}.".startswith(f"{error.name}."):
            raise ModelError(
                f"There is no module named '{location}'. Install it, add it to PYTHONPATH, or write FILE.py:NAME."
            ) from error
        raise ModelError(f"Importing {location} failed. Fix this error: {explain_failure(error)}") from error


def _allow_imports_from(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    importlib.invalidate_caches()
