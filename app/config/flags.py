"""Settings as absl flags: for our command line, and for an absl app of the user's own."""

import sys
from collections.abc import Collection, Iterable
from typing import Any

from absl import flags

from ..errors import UsageError
from . import parsers
from .commands import variations
from .data_parts import data_sets, folders
from .fields import Settings, flag_words
from .layering import overlay
from .search import searches
from .train import Config

REPEATABLE = (parsers.options, searches, variations)
MODULE = "tapewright"  # Where absl's help and messages say that the flags were defined.


def define_flags(flag_values: flags.FlagValues = flags.FLAGS, *, skip: Collection[str] = ()) -> None:
    """Declares `train`'s flags in the caller's absl app. Call it before `app.run`; a second call does nothing.

    `skip` names the flags to leave out, such as those that the app defines itself.
    Raises `UsageError`, and declares nothing, if the app already has a flag of one of the names.
    """
    skip = [skip] if isinstance(skip, str) else skip
    Config.parse(dict.fromkeys(skip))  # Refuses a misspelt name.
    defined = _ours(flag_values)
    names = [name for name in Config.declared() if name not in skip and name not in defined]
    if taken := [name for name in names if name in flag_values]:
        places = ", ".join(f"--{name} (in {flag_values.find_module_defining_flag(name)})" for name in taken)
        raise UsageError(
            f"Both Tapewright and your program define {places}. Delete or rename yours, or keep it with "
            f"define_flags(skip={[*skip, *taken]}) and pass its value to config_from_flags() as a keyword."
        )
    define_settings(Config, names, flag_values)
    for name in names:  # `--help` lists only the key flags of the main module.
        flag_values.register_key_flag_for_module(sys.argv[0], flag_values[name])


def config_from_flags(flag_values: flags.FlagValues = flags.FLAGS, /, **settings: Any) -> Config:
    """Returns the `Config` of the flags that `define_flags` declared. Call it after absl has parsed them.

    A flag counts only if it was given, or if the app assigned it or changed its default. The others are left to the
    recipe, the config file or the run that is resumed. `settings` are the app's own, and a flag wins over them.
    """
    ours = _ours(flag_values)
    if not ours:
        raise UsageError("No flags of Tapewright are defined. Call tapewright.define_flags() before app.run().")
    if not flag_values.is_parsed():
        raise UsageError("The flags are not parsed yet. Call config_from_flags() in the main() that app.run() calls.")
    given = {
        name: flag.value
        for name, flag in ours.items()
        if flag.present or not flag.using_default_value or flag.value != _default(Config, name)
    }
    return Config(**overlay(Config.parse(settings), Config.parse(given)))


def define_settings(
    options: type[Settings], names: Iterable[str], flag_values: flags.FlagValues, *, as_typed: bool = False
) -> None:
    """Declares a flag for each of these settings, with its help text and default.

    A flag's value is checked and has the setting's type. With `as_typed` it stays text, for `options` to check.
    """
    for name in names:
        parse, default, text = options.declared()[name].metadata["parse"], _default(options, name), options.help(name)
        if parse is parsers.boolean:
            flags.DEFINE_bool(name, default, text, flag_values, MODULE)
        elif parse in REPEATABLE:
            flags.DEFINE_multi_string(name, default, text, flag_values, module_name=MODULE)
        else:
            kind = _Repeated if parse in (data_sets, folders) else flags.Flag
            flag = kind(_Parser(options, name, as_typed), _Serializer(name), name, default, text)
            flags.DEFINE_flag(flag, flag_values, MODULE)


def _ours(flag_values: flags.FlagValues) -> dict[str, flags.Flag]:
    return {flag.name: flag for flag in flag_values.get_flags_for_module(MODULE)}


def _default(options: type[Settings], name: str) -> Any:
    metadata = options.declared()[name].metadata
    return [] if metadata["parse"] in REPEATABLE else metadata["default"]


class _Repeated(flags.Flag):
    """A flag that has one value if it is given once, and else all of them."""

    def parse(self, argument: Any) -> None:
        self._arguments: list[Any] = [*self._arguments, argument] if self.present else [argument]
        super().parse(self._arguments if self.present else argument)


class _Parser(flags.ArgumentParser):
    def __init__(self, options: type[Settings], name: str, as_typed: bool) -> None:
        self._options, self._name, self._as_typed = options, name, as_typed

    def parse(self, argument: Any) -> Any:
        return argument if self._as_typed else self._options.parse_value(self._name, argument)

    def flag_type(self) -> str:
        kinds: dict[Any, str] = {int: "int", int | None: "int", float: "float", float | None: "float"}
        return kinds.get(self._options.declared()[self._name].type, "string")


class _Serializer(flags.ArgumentSerializer):
    def __init__(self, name: str) -> None:
        self._name = name

    def serialize(self, value: Any) -> str:
        return "\n".join(flag_words({self._name: value})).partition("=")[2]
