"""A config can come from anyone, so a command runs only the code that its user named or trusted.

`models/user/importer.py` has the check. This file tells it what the user named, and words its refusal.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..config import Config
from ..config.data_parts import each_of
from ..config.fields import Settings
from ..data.formats.plain.importer import trust_check
from ..errors import UsageError
from ..models.user import importer
from ..run.folder import RunFolder


@contextmanager
def trusting(options: Settings, also_named: Iterable[str] = ()) -> Iterator[None]:
    """Within the block, only the code that the user named may run, or any under --trust_code."""
    given = options.given  # Flags and keywords, and nothing from a config file or a stored run.
    named = [text for value in (*given.values(), *also_named) for text in each_of(value) if isinstance(text, str)]
    token = trust_check.set(importer.running)
    try:
        with importer.allowing_only(None if given.get("trust_code") else named):
            yield
    except importer.UntrustedCode as refusal:
        raise _refusal(refusal.reference, options) from None
    finally:
        trust_check.reset(token)


def _refusal(reference: str, options: Settings) -> UsageError:
    """Returns the error that says which file names the code, and under which setting."""
    values = options.values()
    files = {values["config"]: values} if values.get("config") else {}
    folder = RunFolder(options.folder if isinstance(options, Config) else Path(values["model_dir"]))
    if stored := folder.stored():
        files[folder.config_file] = stored.resolved
    for run in filter(
        None, [held.get(name) for held in (values, *files.values()) for name in ("teacher", "init_from")]
    ):
        if other := RunFolder(Path(run)).stored():
            files[RunFolder(Path(run)).config_file] = other.resolved
    namers = ((file, f"{name}: ") for file, held in files.items() for name in held if reference in each_of(held[name]))
    origin, name = next(namers, (next(iter(files), "A file"), ""))
    return UsageError(f"{origin} names Python code to run ({name}{reference}). If you trust it, add --trust_code.")
