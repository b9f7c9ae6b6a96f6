"""The text of `--help` and `--helpfull`."""

import shutil
import textwrap
from collections.abc import Iterable

from absl import flags

from .commands import COMMANDS
from .config.fields import ARGUMENTS, as_text

GENERAL = {
    "json": "Print the result as one JSON object",
    "quiet": "Show only warnings, errors and the result; train.log stays complete",
    "verbosity": "Or -v. 1 adds debug lines, 0 is as usual, -1 shows only warnings and errors, -2 only errors",
    "flagfile": "A file of more flags, one a line",
    "helpfull": "List every flag that is accepted, absl's own too; --helpxml does so as XML",
}


def overview() -> str:
    """Returns the help without a command."""
    commands = "\n".join(f"  {name:<10}{command.summary}" for name, command in COMMANDS.items())
    return (
        f"Usage: tapewright COMMAND [flags]\n\n{commands}\n\n"
        "`tapewright COMMAND --help` lists a command's flags. `tapewright train` alone trains on generated data."
    )


def command_help(name: str) -> str:
    """Returns a command's usage, and the flags that matter to it, by group."""
    options = COMMANDS[name].options
    groups: dict[str, list[str]] = {group: [] for group in options.GROUPS}
    for flag, entry in options.declared().items():
        if options.is_listed(flag):
            group, default = entry.metadata["group"], entry.metadata["default"]
            text = options.help(flag) + (f". Default: {as_text(default)}" if default else "")
            groups.setdefault(group, []).append(_entry(flag.upper() if group == ARGUMENTS else f"--{flag}", text))
    groups["General"] = [_entry(f"--{flag}", text) for flag, text in GENERAL.items()]
    usage = f"Usage: tapewright {name} {'RUN... ' if ARGUMENTS in groups else ''}[flags]\n\n{COMMANDS[name].summary}."
    return "\n\n".join([usage, *(_group(title, entries) for title, entries in groups.items())])


def full_help(name: str | None, parser: flags.FlagValues) -> str:
    """Returns the short help, then the flags of `parser` that it leaves out."""
    sections = [command_help(name) if name else overview()]
    options = COMMANDS[name].options if name else None
    if options and (unlisted := [f"--{flag}" for flag in options.declared() if not options.is_listed(flag)]):
        title = "Also accepted, so that train's flags can be passed as they are"
        sections.append(_group(title, [_wrapped(" ".join(unlisted), "  ", "  ")]))
    if not name:
        sections.append(_group("General", [_entry(f"--{flag}", text) for flag, text in GENERAL.items()]))
    sections += [parser.module_help(module).strip() for module in ("absl.app", "absl.logging")]
    return "\n\n".join(sections)


def _group(title: str, entries: Iterable[str]) -> str:
    return "\n".join([f"{title}:", *entries])


def _entry(flag: str, text: str) -> str:
    return _wrapped(text, f"  {flag:<20} ", " " * 23)


def _wrapped(text: str, first: str, later: str) -> str:
    width = max(60, min(120, shutil.get_terminal_size().columns))
    return textwrap.fill(text, width, initial_indent=first, subsequent_indent=later, break_on_hyphens=False)
