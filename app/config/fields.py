"""Frozen, typed settings that declare their own flags."""

import copy
import difflib
import json
import shlex
from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields
from typing import Any, ClassVar, Self

from ..errors import UsageError
from . import parsers

_UNCHANGED: Any = object()


def setting(
    default: Any, parse: parsers.Parser, group: str, help: str, *, role: str = "fixed", first_release: Any = _UNCHANGED
) -> Any:
    """`role` says what a setting is to a run that continues.

    It is `fixed` if it shapes the result, `free` if it may change, and `once` if it is not even remembered.
    `first_release` is its value in a run that was stored before the setting existed, if that is not the default.
    """
    metadata = {"parse": parse, "group": group, "help": help, "role": role, "default": default}
    metadata |= {} if first_release is _UNCHANGED else {"first_release": first_release}
    return field(default_factory=lambda: copy.copy(default), metadata=metadata)


@dataclass(frozen=True, init=False)
class Settings:
    """Made from keywords, each as a flag's text or as a Python value. `given` holds those that were passed."""

    GROUPS: ClassVar[tuple[str, ...]] = ()  # Those that `--help` shows, if not all.
    given: ClassVar[dict[str, Any]]
    changed: ClassVar[frozenset[str]] = frozenset()  # The names that `with_values` has set since.

    def __init__(self, **given: Any) -> None:
        parsed = self.parse(given)
        self._assign(self.defaults() | parsed | {"given": parsed})

    @classmethod
    def declared(cls) -> dict[str, Field]:
        return {entry.name: entry for entry in fields(cls)}

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        return {name: copy.copy(entry.metadata["default"]) for name, entry in cls.declared().items()}

    @classmethod
    def first_release(cls) -> dict[str, Any]:
        """What a stored run means by a setting that it lacks, where today's default would change its results."""
        declared = {name: entry.metadata for name, entry in cls.declared().items()}
        return {name: facts["first_release"] for name, facts in declared.items() if "first_release" in facts}

    @classmethod
    def names(cls, *roles: str) -> list[str]:
        return [name for name, entry in cls.declared().items() if entry.metadata["role"] in roles]

    @classmethod
    def parse(cls, raw: Mapping[str, Any], origin: str = "") -> dict[str, Any]:
        """`origin` is the file that the values come from, for messages."""
        declared, parsed, place = cls.declared(), {}, f"{origin}: " if origin else "--"
        for name, value in raw.items():
            if name not in declared:
                raise UsageError(f"{place}{name} is not a setting.{did_you_mean(name, list(declared))}")
            metadata = declared[name].metadata
            try:
                unset = value is None or (value == "" and metadata["default"] is None)
                parsed[name] = None if unset else metadata["parse"](value)
            except ValueError as error:
                raise UsageError(f"{place}{name}={as_text(value)[:200]}: {error}.") from None
            if parsed[name] is None:
                parsed[name] = copy.copy(metadata["default"])
        return parsed

    def values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.declared()}

    def with_values(self, **changes: Any) -> Self:
        """A copy, with these values taken as they are."""
        changed = copy.copy(self)
        changed._assign(changes | {"changed": self.changed.union(changes)})
        return changed

    def _assign(self, attributes: Mapping[str, Any]) -> None:
        vars(self).update(attributes)


def did_you_mean(word: str, known: list[str], prefix: str = "") -> str:
    near = difflib.get_close_matches(word, known, 2)
    return f" Did you mean {' or '.join(prefix + match for match in near)}?" if near else ""


def as_text(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def as_flags(settings: Mapping[str, Any]) -> list[str]:
    """The flags that give these values, quoted for a shell."""
    return [shlex.quote(flag) for flag in flag_words(settings)]


def flag_words(settings: Mapping[str, Any]) -> list[str]:
    flags = []
    for name, value in settings.items():
        if isinstance(value, bool):
            flags.append(f"--{name}" if value else f"--no{name}")
        elif isinstance(value, Mapping):
            flags += [f"--{name}={_option(key, item)}" for key, item in value.items()]
        elif name == "image_size" and isinstance(value, list | tuple):
            flags.append(f"--{name}=" + "x".join(map(str, dict.fromkeys(value))))
        else:
            flags.append(f"--{name}={'' if value is None else as_text(value)}")
    return flags


def _option(key: str, value: Any) -> str:
    bare = f"{key}={value}"
    return bare if parsers.options(bare) == {key: value} else f"{key}={json.dumps(value)}"
