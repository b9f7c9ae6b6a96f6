"""The command line. Flags are read here, once, and nothing heavy is imported until they have been."""

import contextlib
import json
import os
import re
import shutil
import sys
import textwrap
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

from absl import app, flags, logging

from .commands import COMMANDS, run_command
from .config import parsers
from .config.fields import Settings, as_text, did_you_mean
from .console import printable
from .errors import PeerLostError, TapewrightError, UsageError

HELP_FLAGS = {"-h", "--help", "-help", "--helpfull", "--helpshort"}
ARGUMENTS = "Arguments"  # The group of a setting that is given without a flag.


def main() -> NoReturn:
    app.run(_main, flags_parser=_leave_to_the_command)
    raise AssertionError("absl exits")


def _leave_to_the_command(argv: list[str]) -> list[str]:
    flags.FLAGS.mark_as_parsed()
    logging.set_verbosity(logging.ERROR)  # TensorFlow's Python side logs through absl.
    return argv[1:]


def _main(arguments: list[str]) -> int:
    try:
        return _dispatch(arguments)
    except TapewrightError as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr, flush=True)
        if isinstance(error, PeerLostError):
            os._exit(error.exit_status)  # An orderly exit would wait for the worker that is gone.
        return error.exit_status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # As in `tapewright list | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def _dispatch(arguments: list[str]) -> int:
    name, *rest = arguments or ["--help"]
    if name in HELP_FLAGS or name in ("help", "--version"):
        known = rest and rest[0] in COMMANDS
        print(version("tapewright") if name == "--version" else _command_help(rest[0]) if known else _overview())
        return 0
    if name not in COMMANDS:
        raise UsageError(f"{name} is not a command.{did_you_mean(name, list(COMMANDS))} See `tapewright --help`.")
    if HELP_FLAGS & set(rest):
        print(_command_help(name))
        return 0
    given, as_json = parse_flags(name, rest)
    options = COMMANDS[name].options(**given)
    # The user's own code may print.
    with contextlib.redirect_stdout(sys.stderr) if as_json else contextlib.nullcontext():
        result = run_command(name, options, flag_files(rest))
    if output := json.dumps(result.as_json()) if as_json else printable(result.describe()):
        print(output)
    return result.exit_status


def parse_flags(command: str, arguments: list[str]) -> tuple[dict[str, Any], bool]:
    """The settings that the flags give, as text, and whether `--json` is among them."""
    declared, parser = COMMANDS[command].options.declared(), flags.FlagValues()
    flags.DEFINE_bool("json", False, "", flag_values=parser)
    positional = next((name for name, entry in declared.items() if entry.metadata["group"] == ARGUMENTS), None)
    definers: dict[Any, Any] = {parsers.boolean: flags.DEFINE_bool, parsers.options: flags.DEFINE_multi_string}
    names = [name for name in declared if name != positional]
    for name in names:
        definers.get(declared[name].metadata["parse"], flags.DEFINE_string)(name, None, "", flag_values=parser)
    try:
        _, *words = parser([command, *arguments])
    except flags.UnrecognizedFlagError as error:
        hint = did_you_mean(error.flagname, names, "--")
        raise UsageError(
            f"{command} has no flag --{error.flagname}.{hint} See `tapewright {command} --help`."
        ) from None
    except (flags.Error, UnicodeError) as error:
        raise UsageError(f"{error}. See `tapewright {command} --help`.") from None
    if words and not positional:
        raise UsageError(f"{command} takes only flags, as --name=value, and was given {words[0]!r}. Quote a glob.")
    given = {name: parser[name].value for name in names if parser[name].present}
    return given | ({positional: words} if positional else {}), bool(parser["json"].value)


def flag_files(arguments: list[str]) -> list[str]:
    """Those that absl has read, which may name more. It keeps no list of them."""
    files: list[str] = []
    unread = ["\n".join(arguments)]
    while unread:
        for name in re.findall(r"(?m)^--?flagfile[=\n](.+)", unread.pop()):
            file = os.path.abspath(os.path.expanduser(name.strip()))
            if file not in files and os.path.isfile(file):
                files.append(file)
                unread.append(Path(file).read_text(errors="surrogateescape"))
    return files


def _overview() -> str:
    commands = "\n".join(f"  {name:<10}{command.summary}" for name, command in COMMANDS.items())
    return (
        f"Usage: tapewright COMMAND [flags]\n\n{commands}\n\n"
        "`tapewright COMMAND --help` lists a command's flags. `tapewright train` alone trains on generated data."
    )


def _command_help(name: str) -> str:
    options: type[Settings] = COMMANDS[name].options
    groups: dict[str, list[str]] = {group: [] for group in options.GROUPS}
    for flag, entry in options.declared().items():
        group, default = entry.metadata["group"], entry.metadata["default"]
        if group in options.GROUPS or not options.GROUPS:
            text = entry.metadata["help"] + (f". Default: {as_text(default)}" if default else "")
            groups.setdefault(group, []).append(_entry(flag.upper() if group == ARGUMENTS else f"--{flag}", text))
    groups["General"] = [
        _entry("--json", "Print the result as one JSON object"),
        _entry("--flagfile", "A file of more flags, one a line"),
    ]
    usage = f"Usage: tapewright {name} {'RUN... ' * (ARGUMENTS in groups)}[flags]\n\n{COMMANDS[name].summary}."
    return "\n\n".join([usage, *("\n".join([f"{group}:", *entries]) for group, entries in groups.items())])


def _entry(flag: str, text: str) -> str:
    width = max(60, min(120, shutil.get_terminal_size().columns))
    return textwrap.fill(
        text, width, initial_indent=f"  {flag:<21}", subsequent_indent=" " * 23, break_on_hyphens=False
    )
