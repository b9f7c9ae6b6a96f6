"""Finds what `FILE.py:NAME` or `module:NAME` refers to."""

import hashlib
import importlib
import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType

from .errors import ModelError


def split_reference(reference: str) -> tuple[str, str]:
    """Returns the file or module, and the name in it. Runs nothing."""
    location, _, name = reference.rpartition(":")
    if not location or not name.isidentifier():
        raise ModelError(f"'{reference}' does not name any code. Write FILE.py:NAME or module:NAME.")
    return location, name


def load_symbol(reference: str) -> object:
    """Imports the file or module, which runs it, and returns the named object."""
    location, name = split_reference(reference)
    module = _import_file(location) if location.endswith(".py") else _import_module(location)
    if not hasattr(module, name):
        defined = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        raise ModelError(f"{location} has nothing named '{name}'. It defines: {', '.join(defined) or 'nothing'}.")
    return getattr(module, name)


def explain_failure(error: BaseException) -> str:
    """The error, and the last line outside installed packages that it passed through."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if "site-packages" not in frame.filename
        and not frame.filename.startswith(("<", str(Path(__file__).parent / "user_")))
    ]
    where = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{where}"


def _import_file(location: str) -> ModuleType:
    path = Path(location).expanduser().resolve()
    if not path.is_file():
        raise ModelError(f"There is no file {path}. Check the path before the colon.")
    # A model and a task from one file share one import of it, under a name that hides no other module.
    name = f"tapewright_user_{hashlib.sha256(bytes(path) + path.read_bytes()).hexdigest()[:12]}"
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None  # True of every path that ends in .py.
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    _allow_imports_from(path.parent)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        del sys.modules[name]
        raise ModelError(f"Importing {location} failed. Mend this error: {explain_failure(error)}") from error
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
        raise ModelError(f"Importing {location} failed. Mend this error: {explain_failure(error)}") from error


def _allow_imports_from(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    importlib.invalidate_caches()
