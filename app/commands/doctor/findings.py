"""What one of `doctor`'s checks found."""

from collections.abc import Callable
from dataclasses import dataclass

from .process import ProbeFailed

Verdict = tuple[str, str]  # A status and its detail.

CHECK_THE_DRIVER = "See that `nvidia-smi` works and update the driver, or leave a bad card out with --devices"


@dataclass(frozen=True)
class Check:
    """The outcome of one of `doctor`'s checks."""

    name: str
    status: str  # ok, warning, failed or skipped.
    detail: str

    @classmethod
    def of(cls, name: str, verdict: Verdict, remedy: Callable[[], str]) -> "Check":
        """`remedy` is only called after a failure, because finding one may take more probes."""
        status, detail = verdict
        return cls(name, status, f"{detail}. {remedy()}." if status == "failed" else detail)


def judged(judge: Callable[[], Verdict]) -> Verdict:
    """What `judge` returns, or a failure if a probe that it runs raises, hangs or crashes."""
    try:
        return judge()
    except ProbeFailed as failure:
        return "failed", str(failure)
