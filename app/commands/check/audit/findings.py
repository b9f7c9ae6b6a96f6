"""What the audit finds in a run's data: labels that are likely wrong, and groups of near copies."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ....console import doing, progress
from ....data.fingerprint import digest
from ....data.images.pillow import Conversion
from ....data.io.memo import remembered
from ....data.labels import some
from . import copies, labels
from .features import Extractor, Part
from .neighbours import centred

LEAST_AGREEMENT = 0.3
STILL_SCORED = "`train` still scores the copies in validation, which flatters the model: keep one image of each group."
JUDGES = {"labels": labels.judge_classes, "tags": labels.judge_tags, "values": labels.judge_numbers}


class Suspect(NamedTuple):
    """An example whose label is likely wrong."""

    example: int
    suggested: Any
    score: float
    neighbours: list[int]  # The nearest first, without its own copies.


@dataclass
class Audit:
    """The findings. Examples are numbered through all the `parts`."""

    model: str
    parts: Sequence[Part]
    names: Sequence[str]  # Of the classes, tags or columns.
    conversion: Conversion
    suspects: list[Suspect] = field(default_factory=list)  # The likeliest first.
    groups: list[list[int]] = field(default_factory=list)  # Of near copies, those with a flaw first.
    notes: list[str] = field(default_factory=list)  # What could not be judged.

    def __post_init__(self) -> None:
        self._starts = np.cumsum([0, *(len(part.source) for part in self.parts)])
        self.kind = self.parts[0].source.target.kind
        own = (part.source.labels if self.kind == "labels" else part.source.targets[self.kind] for part in self.parts)
        self.targets = np.concatenate(list(own)) if self.kind in JUDGES and self.names else None

    def __len__(self) -> int:
        return int(self._starts[-1])

    def place(self, example: int) -> tuple[Part, int]:
        """Returns the example's part, and its row there."""
        at = int(np.searchsorted(self._starts, example, "right")) - 1
        return self.parts[at], example - int(self._starts[at])

    def file(self, example: int) -> str:
        """Returns the example's path, or its shard and record."""
        part, row = self.place(example)
        return part.source.where(row)

    def split(self, example: int) -> str:
        return self.place(example)[0].split

    def label(self, example: int) -> Any:
        return None if self.targets is None else self.spelled(self.targets[example])

    def spelled(self, target: np.ndarray) -> Any:
        """Returns a class's name, a list of tags, or numbers by their columns."""
        if not target.ndim:
            return self.names[int(target)]
        if target.dtype == bool:
            return [self.names[tag] for tag in np.flatnonzero(target).tolist()]
        return {name: float(f"{value:.7g}") for name, value in zip(self.names, target, strict=True)}

    def crosses(self, group: list[int]) -> bool:
        """Returns whether training has one of these images and validation scores another."""
        return {"train", "val"} <= set(map(self.split, group))

    def disagrees(self, group: list[int]) -> bool:
        return self.targets is not None and bool((self.targets[group] != self.targets[group[0]]).any())

    def listed_suspects(self) -> list[dict[str, Any]]:
        return [
            {"file": self.file(example), "label": self.label(example), "suggested": suggested, "score": score}
            for example, suggested, score, _ in self.suspects
        ]

    def summary(self) -> list[str]:
        """Returns a sentence on the labels and one on the copies, and the notes."""
        crossing, disagreeing = (sum(map(has, self.groups)) for has in (self.crosses, self.disagrees))
        said = f"{len(self.groups):,} group(s) of near copies"
        said += f"; {crossing:,} in both training and validation" if crossing else ""
        said += f"; {disagreeing:,} with differing labels" if disagreeing else ""
        likely = sum(suspect.score >= 0.5 for suspect in self.suspects)
        doubts = f"{len(self.suspects):,} suspect label(s), of which {likely:,} score 0.5 or more."
        judged = [] if self.targets is None else [doubts if self.suspects else "No suspect label."]
        advice = [STILL_SCORED] if crossing else []
        return [f"{len(self):,} images, seen by {self.model}.", *judged, f"{said}.", *advice, *self.notes]


def audit(
    extractor: Extractor, parts: Sequence[Part], names: Sequence[str], conversion: Conversion, threads: int
) -> Audit:
    """Looks for near copies and wrong labels in all the parts together."""
    found = Audit(extractor.name, parts, names, conversion)
    features = extractor.features(parts, conversion, threads)
    # Equal images count once, and in an order that renaming or moving files does not change.
    prints, firsts, image_of = np.unique(np.concatenate([part.prints for part in parts]), True, True)

    def group_images() -> np.ndarray:
        with progress("Comparing pixels") as tick:
            thumbnails = np.concatenate([copies.thumbnails_of(part.source, conversion, threads) for part in parts])
            return copies.near_copies(features[firsts], thumbnails[firsts], threads, tick)

    groups = remembered(digest("near copies", prints, features[firsts]), group_images)[image_of]
    _, leaders, group_of, sizes = np.unique(groups, True, True, True)
    members = np.split(np.argsort(group_of, kind="stable"), np.cumsum(sizes)[:-1])
    listed = (group.tolist() for group in members if len(group) > 1)
    found.groups = sorted(listed, key=lambda group: (not found.crosses(group), not found.disagrees(group), group))
    if found.targets is not None:
        with doing("Judging the labels"):
            _judge(found, found.targets, labels.Jury(centred(features), leaders[group_of]))
    elif not (target := parts[0].source.target).is_empty:
        found.notes.append(f"The {target.noun} are not audited: only the classes, tags or numbers of whole images are.")
    return found


def _judge(found: Audit, targets: np.ndarray, jury: labels.Jury) -> None:
    scores, suggested, unjudged, agreement = JUDGES[found.kind](jury, targets, len(found.names))
    likeliest = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores >= labels.LEAST_SCORE)]
    for example in likeliest.tolist():
        neighbours = [other for other in jury.neighbours[example].tolist() if other >= 0]
        found.suspects.append(
            Suspect(example, found.spelled(suggested[example]), round(scores[example].item(), 4), neighbours)
        )
    if len(unjudged):
        found.notes.append(f"Not judged, for lack of distinct images: {some([found.names[at] for at in unjudged])}.")
    if agreement < LEAST_AGREEMENT and len(unjudged) < len(found.names):
        found.notes.append(
            "These features hardly tell the labels apart, so wrong ones will be missed. Try a larger --model, or "
            "--init_from with a run on such images."
        )
