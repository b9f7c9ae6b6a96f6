"""Frozen, typed settings that declare their own flags."""

import copy
import json
import shlex
from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields
from typing import Any, ClassVar, Self

from ..errors import UsageError
from . import parsers
from .data_parts import PER_PART, Several, each_of
from .hints import setting_hint

ARGUMENTS = "Arguments"  # The group of a setting that is given without a flag.


def setting(default: Any, parse: parsers.Parser, group: str, help: str, *, role: str = "fixed") -> Any:
    """Declares a field of a `Settings` class, and with it a flag of the same name.

    `parse` checks a flag's text or a Python value, and `group` is the heading that `--help` lists it under.
    `role` matters when a run is resumed: it is `fixed` if it shapes the result and may not change, `free` if it
    may change, and `once` if it holds for one invocation and is not stored.
    """
    metadata = {"parse": parse, "group": group, "help": help, "role": role, "default": default}
    return field(default_factory=lambda: copy.copy(default), metadata=metadata)


@dataclass(frozen=True, init=False)
class Settings:
    """The base of every command's settings. Each field is declared with `setting`, and is also a flag.

    The constructor takes keywords, each as a flag's text or as a Python value, and raises `UsageError` for an unknown
    name or a bad value. The object cannot be changed; `with_values` makes a copy that differs.
    """

    # For a command that inherits train's flags. All are still accepted.
    GROUPS: ClassVar[tuple[str, ...]] = ()  # The groups that `--help` lists, if not all.
    UNLISTED: ClassVar[tuple[str, ...]] = ()  # Settings in those groups that do not matter to this command.
    HELP: ClassVar[Mapping[str, str]] = {}  # Help texts of its own. These settings are listed in any case.

    given: ClassVar[dict[str, Any]]  # The keywords that were passed, parsed.
    changed: ClassVar[frozenset[str]] = frozenset()  # The names that `with_values` has set since.

    def __init__(self, **given: Any) -> None:
        parsed = self.parse(given)
        vars(self).update(self.defaults() | parsed, given=parsed)

    @classmethod
    def declared(cls) -> dict[str, Field]:
        """Returns the fields by name. A field's `metadata` holds the arguments of its `setting`."""
        return {entry.name: entry for entry in fields(cls)}

    @classmethod
    def is_listed(cls, name: str) -> bool:
        """Returns whether this command's `--help` shows the setting."""
        in_a_group = not cls.GROUPS or cls.declared()[name].metadata["group"] in cls.GROUPS
        return name in cls.HELP or (in_a_group and name not in cls.UNLISTED)

    @classmethod
    def help(cls, name: str) -> str:
        """Returns what the setting means to this command."""
        text = cls.HELP.get(name, cls.declared()[name].metadata["help"])
        return text if cls.is_listed(name) else f"Accepted so that train's flags can be passed. There: {text}"

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        """Returns every setting's default, before any recipe."""
        return {name: copy.copy(entry.metadata["default"]) for name, entry in cls.declared().items()}

    @classmethod
    def names(cls, *roles: str) -> list[str]:
        """Returns the settings that have one of these roles: fixed, free or once."""
        return [name for name, entry in cls.declared().items() if entry.metadata["role"] in roles]

    @classmethod
    def parse(cls, raw: Mapping[str, Any], origin: str = "") -> dict[str, Any]:
        """Checks and converts values by name, or raises `UsageError`. `origin` is their file, for that message."""
        declared, parsed, place = cls.declared(), {}, f"{origin}: " if origin else "--"
        for name, value in raw.items():
            if name not in declared:
                raise UsageError(f"{place}{name} is not a setting.{setting_hint(name, value, declared)}")
            try:
                parsed[name] = cls.parse_value(name, value)
            except ValueError as error:
                raise UsageError(f"{place}{name}={as_text(value)[:200]}: {error}.") from None
        return parsed

    @classmethod
    def parse_value(cls, name: str, value: Any) -> Any:
        """Converts one value; None gives the default. Raises `ValueError` with a remedy."""
        metadata = cls.__dataclass_fields__[name].metadata
        unset = value is None or (value == "" and metadata["default"] is None)
        parsed = None if unset else metadata["parse"](value)
        return copy.copy(metadata["default"]) if parsed is None else parsed

    def values(self) -> dict[str, Any]:
        """Returns every setting's value, by name."""
        return {name: getattr(self, name) for name in self.declared()}

    def with_values(self, **changes: Any) -> Self:
        """Returns a copy with these values changed. They are not parsed, and no recipe is applied again."""
        changed = copy.copy(self)
        vars(changed).update(changes, changed=self.changed.union(changes))
        return changed

    def on_behalf_of(self, given: Mapping[str, Any], config: str | None) -> Self:
        """Returns a copy that counts only `given`, and the file `config`, as the user's. Only those may name code."""
        return self.with_values(given=given, config=config)


def as_text(value: Any) -> str:
    is_listed = isinstance(value, list | tuple) and not isinstance(value, Several)
    return ",".join(map(str, value)) if is_listed else str(value)


def as_flags(settings: Mapping[str, Any]) -> list[str]:
    """Returns the flags that give these values, quoted for a shell."""
    return [shlex.quote(flag) for flag in flag_words(settings)]


def flag_words(settings: Mapping[str, Any]) -> list[str]:
    """Returns the flags that give these values, as the arguments of a process."""
    flags = []
    for name, value in settings.items():
        if isinstance(value, bool):
            flags.append(f"--{name}" if value else f"--no{name}")
        elif isinstance(value, Mapping):
            flags += [f"--{name}={_option(key, item)}" for key, item in value.items()]
        elif name in PER_PART and value:
            flags += [f"--{name}={each}" for each in each_of(value)]
        elif name == "image_size" and isinstance(value, list | tuple):
            flags.append(f"--{name}=" + "x".join(map(str, dict.fromkeys(value))))
        else:
            flags.append(f"--{name}={'' if value is None else as_text(value)}")
    return flags


def _option(key: str, value: Any) -> str:
    bare = f"{key}={value}"
    return bare if parsers.options(bare) == {key: value} else f"{key}={json.dumps(value)}"
