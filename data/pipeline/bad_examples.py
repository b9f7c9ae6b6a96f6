"""Examples whose image or target cannot be read: naming them, counting them, and choosing what takes their place."""

import hashlib
import logging
import threading

import numpy as np

from ..errors import DataError, Problem
from ..images.pillow import decode_pixels
from ..source import Source
from ..store import Images

log = logging.getLogger(__name__)

ATTEMPTS = 64
LOGGED = 20
SHOWN = 10


def diagnose(images: Images, image_id: int) -> Problem:
    """Returns why an image failed in the graph, where errors carry no file name."""
    try:
        decode_pixels(images.read(image_id))
    except DataError as error:
        return Problem(images.where(image_id), str(error))
    return Problem(images.where(image_id), "the image's compressed data is damaged")


def list_problems(problems: list[Problem]) -> str:
    lines = [f"  {problem.where}: {problem.what}" for problem in problems[:SHOWN]]
    if len(problems) > SHOWN:
        lines.append(f"  … and {len(problems) - SHOWN:,} more; `tapewright check` lists them all")
    return "\n".join(lines)


class BadExamples:
    """The bad examples that a stream has met, which may be ahead of training. Call `check` between steps."""

    def __init__(self, source: Source, tolerated_share: float = 0.0) -> None:
        self._source, self._tolerated_share = source, tolerated_share
        self._found: dict[int, Problem] = {}
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._found)

    def image_ids(self) -> list[int]:
        with self._lock:
            return sorted({int(self._source.image_ids[example]) for example in self._found})

    def stand_in(self, example: int, attempt: int) -> int:
        """Returns the example to try: at attempt 0, itself. A later attempt reports the one before it as bad."""
        if attempt:
            self.report(self._candidate(example, attempt - 1))
        return self._candidate(example, attempt)

    def report(self, example: int) -> None:
        with self._lock:
            if example in self._found:
                return
            source = self._source
            fault = source.target.take(np.array([example])).faults().get(0)
            problem = self._found[example] = fault or diagnose(source.images, int(source.image_ids[example]))
            if self._tolerated_share and len(self) <= LOGGED:
                more = " Further ones are only counted." if len(self) == LOGGED else ""
                log.warning("Skipping bad example %d, %s: %s.%s", len(self), problem.where, problem.what, more)

    def check(self) -> None:
        """Raises if more examples are bad than may be."""
        with self._lock:
            count, problems = len(self), list(dict.fromkeys(self._found.values()))
        if count <= self._tolerated_share * len(self._source):
            return
        if not self._tolerated_share:
            remedy = "Repair them, or pass --on_bad_example=skip."
            raise DataError(f"{len(problems):,} image(s) cannot be read:\n{list_problems(problems)}\n{remedy}")
        raise DataError(
            f"{count:,} of {len(self._source):,} examples cannot be read, which is more than "
            f"--max_bad_fraction={self._tolerated_share} allows:\n{list_problems(problems)}"
        )

    def _candidate(self, example: int, attempt: int) -> int:
        digest = hashlib.sha256(f"{example} {attempt}".encode()).digest()
        return int.from_bytes(digest[:8]) % len(self._source) if attempt else example
