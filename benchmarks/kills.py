"""Kills a run again and again with SIGKILL, many times inside a save, and compares its end with an unbroken run's."""

import argparse
import json
import random
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from harness import command_line, tapewright

from tapewright.engine.loop.checkpoints import CheckpointFolder
from tapewright.run.folder import read_lines

STEPS_PER_KILL = 8
FLAGS = "--train_data=synthetic --image_size=12 --batch_size=16 --devices=cpu:2 --augment=crop --mixup=0.2"
FLAGS += " --ema_decay=0.9 --save_every=2 --eval_every=10 --log_every=3 --best_metric=loss"


def saving(run: Path) -> bool:
    return any(run.glob("checkpoints/*/*_temp*"))


def kill_once(run: Path, flags: list[str], rng: random.Random) -> bool | None:
    """Whether the kill fell inside a save; None if the run ended first."""
    history = run / "history.jsonl"
    before = history.stat().st_size if history.exists() else 0
    process = subprocess.Popen(command_line("train", *flags), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)

    def wait_until(condition: Callable[[], bool]) -> None:
        while process.poll() is None and not condition():
            time.sleep(0.002)

    def newest() -> list[int]:
        return CheckpointFolder(run / "checkpoints" / "latest").steps()[-1:]

    wait_until(lambda: history.exists() and history.stat().st_size > before)  # It has taken over the folder.
    if rng.random() > 0.1:  # The rest are killed while they rewind the logs and trace the step.
        first = newest()
        wait_until(lambda: newest() != first and not saving(run))
    time.sleep(rng.uniform(0, 0.25))
    if rng.random() < 0.6:
        wait_until(lambda: saving(run))
        time.sleep(rng.uniform(0, 0.004))
    process.kill()
    errors = process.communicate()[1]
    if process.returncode > 0:
        raise SystemExit(f"A resume failed:\n{errors.decode()}")
    return saving(run) if process.returncode else None


def ending(run: Path) -> dict[str, object]:
    timings = ("images_per_second", "input_wait")
    rows = [{k: v for k, v in row.items() if k not in timings} for row in read_lines(run / "metrics.jsonl")]
    facts: dict[str, object] = {"curves": rows}
    for kind in ("latest", "best"):
        saved = CheckpointFolder(run / "checkpoints" / kind).newest_good(print)
        assert saved is not None
        facts[kind] = {name: [np.asarray(v).tobytes() for v in group] for name, group in saved.groups.items()}
    return facts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, required=True, help="a new folder")
    parser.add_argument("--kills", type=int, default=100)
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True)
    killed, unbroken = arguments.work / "killed", arguments.work / "unbroken"
    flags = [*FLAGS.split(), f"--train_for={STEPS_PER_KILL * arguments.kills}"]
    rng = random.Random(0)
    kills = [kill_once(killed, [*flags, f"--model_dir={killed}"], rng) for _ in range(arguments.kills)]
    last = tapewright("train", *flags, f"--model_dir={killed}")
    tapewright("train", *flags, f"--model_dir={unbroken}", "--save_every=1h")
    ours, theirs = ending(killed), ending(unbroken)
    same = {f"same_{name}": ours[name] == theirs[name] for name in ours}
    counts = {"kills": len(kills) - kills.count(None), "inside_saves": kills.count(True)}
    print(json.dumps({**counts, "last_resumed_from": last["resumed_from"], "steps": last["step"], **same}))
    raise SystemExit(not all(same.values()))


if __name__ == "__main__":
    main()
