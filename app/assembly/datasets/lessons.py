"""What a run with a teacher trains on: its labelled and its unlabelled images, and the teacher's answer for each."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ...data.fingerprint import Fingerprint
from ...data.formats.joining.sources import joined
from ...data.look.related import Traits
from ...data.source import Source
from ...run.examples import Examples, Side
from ...run.folder import RunFolder
from ...tasks import Task
from ...tasks.teaching import ANSWERS, SHARE, Teachable
from .earlier import Earlier, fingerprint_of
from .identity import identity, side_of
from .reading import Validate
from .sides import Sides
from .teacher import Teacher
from .unlabelled import read_unlabelled

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Lessons:
    """The examples of a student. Those of `images` are the labelled ones, and then the unlabelled ones."""

    teacher: Teacher | None  # None if a continued run's has gone. The run has its answers.
    digest: str  # The teacher's.
    labelled: Source
    unlabelled: Source | None
    traits: Traits | None  # Of the unlabelled images.
    images: Source  # Until the teacher has answered, the unlabelled ones have a stand-in for a target.

    def answered(self, task: Teachable, answers: np.ndarray) -> "Lessons":
        """Returns these with the answers as columns, and as the ordinary target of each unlabelled image."""
        count = len(self.labelled)
        share = np.where(np.arange(len(answers)) < count, task.config.teacher_weight, 1.0)
        images = _joined(task, self.labelled, self.unlabelled, answers[count:])
        return replace(self, images=replace(images, targets={**images.targets, ANSWERS: answers, SHARE: share}))

    def identities(self, earlier: Earlier | None) -> dict[str, dict]:
        """Returns what says on a resume whether the teacher and the unlabelled images are the same."""
        found = {"taught": {"examples": len(self.images), "digest": self.digest}}
        if self.unlabelled:
            found["unlabelled"] = identity(self.unlabelled, fingerprint_of(self.unlabelled, earlier))
        return found

    def examples(self, earlier: Earlier | None) -> Examples:
        """Returns what the run's folder keeps. The answers go by the teacher's digest, so no other's pass for them."""
        found = {}
        if self.unlabelled:
            found["unlabelled"] = side_of(self.unlabelled, fingerprint_of(self.unlabelled, earlier), self.traits)
        if ANSWERS in self.images.targets:
            answers = {self.digest: self.images.targets[ANSWERS]}
            found["taught"] = Side(fingerprint_of(self.images, None), np.zeros(0, np.uint8), answers, {})
        return found

    def kept_answers(self, earlier: Earlier | None) -> tuple[Fingerprint, np.ndarray] | None:
        """Returns the images for which a continued run has this teacher's answers, and those answers."""
        side = (earlier.examples or {}).get("taught") if earlier else None
        return (side.images, side.targets[self.digest]) if side and self.digest in side.targets else None


def open_teacher(task: Task, earlier: Earlier | None) -> tuple[Teacher | None, str]:
    """Returns the teacher and its digest. A continued run goes on without a teacher that has been deleted."""
    path = str(task.config.teacher)
    if earlier and earlier.stored.resolved["teacher"] == path and not RunFolder(Path(path)).stored():
        log.info("The teacher is no longer in %s, so the run goes on with the answers that it has kept.", path)
        return None, earlier.teacher_digest
    teacher = Teacher.open(task)
    return teacher, teacher.digest()


def load_lessons(
    task: Task, teacher: Teacher | None, digest: str, labelled: Source, sides: Sides, validate: Validate
) -> Lessons:
    """Returns a student's examples, for which the teacher has yet to answer."""
    assert isinstance(task, Teachable)  # `Teacher.open` has seen to that.
    unlabelled = traits = None
    if task.config.unlabelled:
        read, traits = read_unlabelled(task, sides, validate)
        unlabelled = Source(read.format, read.images, read.image_ids) if len(read) else None
    stand_ins = np.zeros((len(unlabelled or ()), len(task.classes)), np.float32)
    return Lessons(teacher, digest, labelled, unlabelled, traits, _joined(task, labelled, unlabelled, stand_ins))


def _joined(task: Teachable, labelled: Source, unlabelled: Source | None, answers: np.ndarray) -> Source:
    if unlabelled is None:
        return labelled
    return joined([labelled, unlabelled.with_target(task.likeliest_target(answers), ordered=True)])
