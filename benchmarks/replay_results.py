"""The results of `replay.py`: one JSON file that is whole at every moment, and a summary of it."""

import json
import re
from pathlib import Path
from typing import Any

LONGEST_ERROR = 200_000  # Characters. A compiler may print its whole program; the two ends are then kept.
HINTS = {
    "Unable to initialize backend|No module named 'jax": "JAX cannot start: see `packages`, or give --device=cpu.",
    "failed to legalize|Failed to serialize|Unable to parse|MLIRError": (
        "This JAX does not take the program's text. absent_h100.py shows the same without a GPU."
    ),
    "RESOURCE_EXHAUSTED|[Oo]ut of memory": "See `gpus` for memory in use, or write the kit with a smaller --part_size.",
    "Unknown flags? in XLA_FLAGS": "This JAX does not know one of the XLA_FLAGS.",
}


class Results:
    """Holds the facts of each of the `calls`, the latest attempt at each of the `stages`, and those `superseded`."""

    def __init__(self, path: Path, kit: dict[str, Any], device: str, earlier: Path | None) -> None:
        self._path, about = path, {name: value for name, value in kit.items() if name != "checks"}
        self._all = {"kit": about, "device": device, "calls": [], "stages": {}, "superseded": []}
        if earlier:
            try:
                self._all = {name: json.loads(earlier.read_bytes())[name] for name in self._all}
            except (OSError, ValueError, KeyError, TypeError) as error:
                raise SystemExit(f"{earlier} is not the results.json of an earlier call: {error!r}") from error
            if (self._all["kit"], self._all["device"]) != (about, device):
                raise SystemExit(f"{earlier} is from another kit or --device. Give a new --out, and no --resume.")
        self.calls, self.stages = self._all["calls"], self._all["stages"]

    def begin(self, stage: str) -> dict[str, Any]:
        """Returns the record of a new attempt, for the caller to fill and `save`."""
        if stage in self.stages:
            self._all["superseded"].append({"stage": stage, **self.stages[stage]})
        self.stages[stage] = {"status": "unfinished", "call": len(self.calls), "results": {}, "errors": {}}
        self.save()
        return self.stages[stage]

    def status_of(self, stage: str) -> str:
        return self.stages.get(stage, {}).get("status", "not_run")

    def save(self) -> None:
        partial = self._path.with_suffix(".partial")
        partial.write_text(json.dumps(self._all | {"against_torch": self._against_torch()}, indent=1), "utf-8")
        partial.replace(self._path)

    def summary(self, stages: list[str]) -> str:
        lines = []
        for name in stages:
            stage = self.stages.get(name, {})
            seconds = f"{stage['seconds']:.0f} s" if "seconds" in stage else None
            facts = [self.status_of(name), seconds, stage.get("device"), stage.get("skipped")]
            lines.append(f"{name}: {', '.join(filter(None, facts))}")
            lines += [f"  {label}: {_brief(value)}" for label, value in stage.get("results", {}).items()]
            errors = stage.get("errors", {})
            lines += [f"  ERROR in {label}: {_headline(error)}" for label, error in errors.items()]
            lines += [f"  Hint: {hint}" for sign, hint in HINTS.items() if re.search(sign, "".join(errors.values()))]
        return "\n".join(lines + [f"{label}: {ratio:.3f}" for label, ratio in self._against_torch().items()])

    def _against_torch(self) -> dict[str, float]:
        """Ratios of medians, for the stages that ran on the same kind of device."""

        def rates(**keys: tuple[str, str]) -> list[tuple[str, str, float]]:
            return [
                (label, self.stages[stage]["device"], self.stages[stage]["results"][key]["median"])
                for label, (stage, key) in keys.items()
                if key in self.stages.get(stage, {}).get("results", {})
            ]

        ours = rates(groups=("rate", "images_per_second"), one_group=("groups", "one_group_images_per_second"))
        theirs = rates(**{stage: (stage, "images_per_second") for stage in ("torch_eager", "torch_compile")})
        return {f"{a}_against_{b}": x / y for a, card, x in ours for b, other, y in theirs if card == other}


def shortened(text: str) -> str:
    half, extra = LONGEST_ERROR // 2, len(text) - LONGEST_ERROR
    return f"{text[:half]}\n[{extra} characters are left out]\n{text[-half:]}" if extra > 0 else text


def _brief(result: dict[str, Any]) -> str:
    if "agrees" in result:
        return f"{'agrees' if result['agrees'] else 'DIFFERS'}; the worst of {result['compared']} is {result['worst']}"
    return f"{result['median']:.5g} ({result['low']:.5g} to {result['high']:.5g})"


def _headline(error: str) -> str:
    """The message of a traceback, or else the first line."""
    return next((line for line in error.splitlines() if re.match(r"(?!Traceback)\S", line)), "")[:300]
