"""`tapewright doctor`."""

import logging
from dataclasses import dataclass

from ...config.commands import DoctorOptions
from ...config.parsers import seconds_in
from ...results import Result
from .checks import all_checks
from .paths import Check

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DoctorResult(Result):
    """What `doctor` found: each check's name, status (ok, warning, failed or skipped) and detail."""

    checks: list[Check]

    @property
    def exit_status(self) -> int:
        return int(any(check.status == "failed" for check in self.checks))

    def describe(self) -> str:
        statuses = [check.status for check in self.checks]
        counts = ", ".join(f"{statuses.count(status)} {status}" for status in dict.fromkeys(statuses))
        lines = [f"{check.status:<9}{check.name:<34}{check.detail}" for check in self.checks]
        return "\n".join([*lines, "", f"{len(statuses)} checks: {counts}."])


def run(options: DoctorOptions) -> DoctorResult:
    checks = []
    for check in all_checks(options.devices, seconds_in(options.check_timeout)):
        log.info("Checked %s: %s", check.name, check.status)
        checks.append(check)
    return DoctorResult(checks)
