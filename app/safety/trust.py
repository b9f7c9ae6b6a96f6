"""A config can come from anyone, so a command runs only the code that its user named or trusted.

`models.user_code` checks that as it imports. This file tells it who named what, and words its refusal.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..config import Config
from ..config.fields import Settings
from ..data.formats.plain import importer
from ..errors import UsageError
from ..models.user import importer as user_code
from ..run.folder import RunFolder

importer.run_script = user_code.run_script


@contextmanager
def trusting(options: Settings, also_named: Iterable[str] = ()) -> Iterator[None]:
    """Only `given` counts: it holds flags and keywords, and nothing from a config file or a stored run."""
    try:
        with user_code.allowing_only(_named(options.given, also_named)):
            yield
    except user_code.UntrustedCode as refusal:
        raise _refusal(refusal.reference, _files_of(options)) from None


def require_trust(settings: Mapping[str, Any], given: Mapping[str, Any], origin: object) -> None:
    """For scripts: raises the refusal that a command would meet on importing the code that these settings name."""
    from ..data.formats.plain.loader import is_loader
    from ..models.catalog import is_user_code

    tests: dict[str, Callable[[str], bool]] = dict.fromkeys(("model", "task", "augment"), is_user_code)
    tests |= dict.fromkeys(("train_data", "val_data"), is_loader)
    with user_code.allowing_only(_named(given)):
        for name, is_code in tests.items():
            if is_code(value := settings.get(name) or "") and not user_code.is_allowed(value):
                raise _refusal(value, {origin: settings})


def _named(given: Mapping[str, Any], others: Iterable[str] = ()) -> list[str] | None:
    return None if given.get("trust_code") else [text for text in (*given.values(), *others) if isinstance(text, str)]


def _files_of(options: Settings) -> dict[object, Mapping[str, Any]]:
    """The settings that the command took from files, by file."""
    values = options.values()
    files: dict[object, Mapping[str, Any]] = {values["config"]: values} if values.get("config") else {}
    folder = RunFolder(options.folder if isinstance(options, Config) else Path(values["model_dir"]))
    if stored := folder.stored():
        files[folder.config_file] = stored.resolved
    return files


def _refusal(reference: str, files: Mapping[object, Mapping[str, Any]]) -> UsageError:
    namers = ((file, f"{name}: ") for file, held in files.items() for name, value in held.items() if value == reference)
    origin, name = next(namers, (next(iter(files), "A file"), ""))
    return UsageError(f"{origin} names Python code to run ({name}{reference}). If you trust it, add --trust_code.")
