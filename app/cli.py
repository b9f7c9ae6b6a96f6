"""The command line. Flags are read here, once, and nothing heavy is imported until they have been."""

import contextlib
import functools
import itertools
import json
import logging
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

from absl import app, flags
from absl import logging as absl_logging
from absl.logging import converter

from . import help
from .commands import COMMANDS, run_command
from .config import parsers
from .config.fields import ARGUMENTS, Settings, as_flags
from .config.flags import MODULE, define_settings
from .config.hints import did_you_mean, setting_hint
from .config.repeats import overrides, refuse_repeats
from .console import DETAIL, RESULT, log, showing, transcript
from .display import printable
from .errors import PeerLostError, TapewrightError, UsageError
from .runtime.imports import claim_process

HELP_FLAGS = {
    dashes + name for name in ("h", "?", "help", "helpshort", "helpfull", "helpxml") for dashes in ("-", "--")
}
# absl's help flags know only the global flags. Its --log_dir would be taken for the run's folder, and do nothing.
NOT_FROM_ABSL = ("help", "helpshort", "helpfull", "helpxml", "log_dir")

Action = Callable[[], int]
"""What a command line asks for. It returns the exit status."""


def main() -> NoReturn:
    """Runs the `tapewright` program. absl starts it, and so applies its debugger and profiler flags."""
    claim_process()
    app.run(_perform, flags_parser=_read_for_absl)
    raise AssertionError("absl exits")


def _read_for_absl(argv: list[str]) -> Action:
    try:
        action = _read(argv[1:])
    except TapewrightError as error:
        sys.exit(_report(error))
    flags.FLAGS.mark_as_parsed()
    if not flags.FLAGS["verbosity"].present:
        absl_logging.set_verbosity(absl_logging.ERROR)  # TensorFlow's Python side logs through absl.
    return action


def _main(arguments: list[str]) -> int:
    """Runs a command line, without the program's name, in this process. Returns the exit status."""
    return _perform(lambda: _read(arguments)())


def _perform(action: Action) -> int:
    try:
        return action()
    except TapewrightError as error:
        status = _report(error)
        if isinstance(error, PeerLostError):
            os._exit(status)  # An orderly exit would wait for the worker that is gone.
        if flags.FLAGS["pdb_post_mortem"].value and sys.stdout.isatty():
            raise error.__cause__ or error from None  # The debugger opens where the trouble began.
        return status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # As in `tapewright list | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def _report(error: TapewrightError) -> int:
    print(f"Error: {printable(str(error))}", file=sys.stderr, flush=True)
    return error.exit_status


def _read(arguments: list[str]) -> Action:
    with _refusing_bad_flags("tapewright"):
        words = flags.FlagValues().read_flags_from_files(arguments)
    name, rest = _split_off_command(words)
    if name == "help":
        name, rest = _split_off_command([*rest, "--help"])
    if "--version" in rest:
        return functools.partial(_print, version("tapewright"))
    if not words or HELP_FLAGS & set(rest):
        if name and name not in COMMANDS and words[0] == name:
            _refuse_command(name)
        return functools.partial(_print_help, name if name in COMMANDS else None, rest)
    if name not in COMMANDS:
        _refuse_command(name)
    given, parser = parse_flags(name, rest)
    files = _flag_files(arguments)
    for source in (arguments, *(Path(file).read_text(errors="surrogateescape").splitlines() for file in files)):
        refuse_repeats(source)
    return functools.partial(_run, name, COMMANDS[name].options(**given), parser, files, overrides(rest))


def _split_off_command(words: list[str]) -> tuple[str, list[str]]:
    """Returns the first word that is neither a flag nor a flag's value, if there is one, and all the others."""
    general = _parser(None)
    is_switch = {"undefok": False} | {name: general[name].boolean for name in general}
    for command in COMMANDS.values():
        declared = command.options.declared().items()
        is_switch |= {name: entry.metadata["parse"] is parsers.boolean for name, entry in declared}
    unread = enumerate(words)
    for place, word in unread:
        if not word.startswith("-"):
            return word, words[:place] + words[place + 1 :]
        name, later = word.lstrip("-"), words[place + 1 :]
        # An unknown flag has a value if the command comes right after that, as in `--lr 0.1 train`.
        before_its_value = "=" not in name and len(later) > 1 and later[0] not in COMMANDS and later[1] in COMMANDS
        if not is_switch.get(name, not before_its_value):
            next(unread, None)
    return "", words


def _refuse_command(name: str) -> NoReturn:
    cause = f"{name} is not a command.{did_you_mean(name, list(COMMANDS))}" if name else "Give a command."
    raise UsageError(f"{cause} See `tapewright --help`.")


def _print(text: str) -> int:
    print(text)
    return 0


def _print_help(name: str | None, words: list[str]) -> int:
    if {"--helpxml", "-helpxml"} & set(words):
        _parser(name).write_help_in_xml_format(sys.stdout)
        return 0
    if {"--helpfull", "-helpfull"} & set(words):
        return _print(help.full_help(name, _parser(name)))
    return _print(help.command_help(name) if name else help.overview())


def _run(name: str, options: Settings, parser: flags.FlagValues, files: list[str], replaced: list[str]) -> int:
    printed_to = sys.stderr if parser.json else sys.stdout  # The user's own code may print.
    with showing(_least_level(parser)), transcript(), contextlib.redirect_stdout(printed_to):
        log.debug("Given: %s", " ".join(as_flags(options.given)))
        for sentence in replaced:
            log.warning("%s", sentence)
        try:
            result = run_command(name, options, files)
        except TapewrightError:
            log.debug("%s", traceback.format_exc())
            raise
    if output := json.dumps(result.as_json()) if parser.json else printable(result.describe()):
        print(output)
    return result.exit_status


def _least_level(parser: flags.FlagValues) -> int:
    """Returns the lowest logging level that standard error gets."""
    verbosity = parser.verbosity if parser["verbosity"].present else 0
    level = converter.absl_to_standard(verbosity) if verbosity else DETAIL
    return max(level, logging.WARNING if parser.json else RESULT) if parser.quiet else level


def parse_flags(command: str, arguments: list[str]) -> tuple[dict[str, Any], flags.FlagValues]:
    """Returns the settings that the flags give, as text, and the parser, which holds the general flags."""
    parser, options = _parser(command), COMMANDS[command].options
    declared = options.declared()
    positional = next((name for name in declared if name not in parser), None)
    with _refusing_bad_flags(f"tapewright {command}"):
        try:
            _, *words = parser([command, *arguments])
        except flags.UnrecognizedFlagError as error:
            known = [name for name in (*filter(options.is_listed, declared), *help.GENERAL) if name != positional]
            value = error.flagvalue.partition("=")[2] or dict(itertools.pairwise(arguments)).get(error.flagvalue)
            hint = setting_hint(error.flagname, value, known, "--")
            raise flags.Error(f"{command} has no flag --{error.flagname}.{hint}") from None
    if words and not positional:
        raise UsageError(f"{command} takes only flags, as --name=value, and was given {words[0]!r}. Quote a glob.")
    given = {name: parser[name].value for name in declared if name != positional and parser[name].present}
    return given | ({positional: words} if positional else {}), parser


def _parser(command: str | None) -> flags.FlagValues:
    """Returns a parser of the general flags, absl's own, and the command's.

    They are kept off absl's global FLAGS, because a user's model file may define flags of the same names there.
    """
    parser = flags.FlagValues()
    for name in ("json", "quiet"):
        flags.DEFINE_bool(name, False, help.GENERAL[name], parser, MODULE)
    for module in (app.__name__, absl_logging.__name__):
        for flag in flags.FLAGS.get_flags_for_module(module):
            if flag.name not in NOT_FROM_ABSL:
                flags.DEFINE_flag(flag, parser, module)  # The same object, so absl sees its value.
    if command:
        options = COMMANDS[command].options
        names = [name for name, entry in options.declared().items() if entry.metadata["group"] != ARGUMENTS]
        define_settings(options, names, parser, as_typed=True)
    return parser


@contextlib.contextmanager
def _refusing_bad_flags(program: str) -> Iterator[None]:
    try:
        yield
    except (flags.Error, ValueError) as error:
        cause = str(error).removeprefix("ERROR:: ")
        raise UsageError(f"{cause}{'' if cause.endswith(('.', '?')) else '.'} See `{program} --help`.") from None


def _flag_files(arguments: list[str]) -> list[str]:
    """Returns the flag files that these arguments name, and those that the files name. absl keeps no list."""
    files: list[str] = []
    unread = ["\n".join(arguments)]
    while unread:
        for name in re.findall(r"(?m)^--?flagfile[=\n](.+)", unread.pop()):
            file = os.path.abspath(os.path.expanduser(name.strip()))
            if file not in files and os.path.isfile(file):
                files.append(file)
                unread.append(Path(file).read_text(errors="surrogateescape"))
    return files
