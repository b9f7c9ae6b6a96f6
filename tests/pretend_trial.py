"""Stands in for a study's child, without TensorFlow. The best learning rate is 0.001, and --mixup picks a failure.

The folder that PRETEND_STUDY names holds `facts.json` and `run.json`, and gets a line in `journal` for each job.
"""

import json
import math
import os
import signal
import sys
import time
from pathlib import Path

HOME = Path(os.environ["PRETEND_STUDY"])
FAILURES = {3: ("Training diverged.", 3), 4: ("The device ran out of memory.", 1), 5: ("<b>Mistaken</b>.", 2)}
KILLED_ONCE, KILLED = 6, 7


def send(**event):
    print(json.dumps(event), flush=True)


def end(**event):
    send(**{"exit_status": 0} | event)
    sys.exit()


def train(settings, folder, sign):
    is_resumed, mixup = folder.exists(), settings.get("mixup")
    if (HOME / "broken").exists() or mixup in FAILURES:
        error, status = FAILURES.get(mixup, ("A bad image.", 2))
        end(error=error, exit_status=status)
    run = json.loads((HOME / "run.json").read_text())
    (folder / "checkpoints/latest").mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(
        json.dumps(run | {k: run[k] | settings for k in ("asked", "settings", "resolved")})
    )
    (folder / "checkpoints/latest/ckpt-1.index").touch()
    if mixup == KILLED or (mixup == KILLED_ONCE and not is_resumed):
        os.kill(os.getpid(), signal.SIGKILL)
    if settings["stop_after"]:
        end(result={"status": "paused", "signal": 0})
    miss = abs(math.log10(settings.get("learning_rate", 1e-3)) + 3) / 10
    for quarter in (1, 2, 3, 4):
        send(step=quarter, steps=4)
        send(share=quarter / 4, score=(score := sign * (quarter / 4 - miss)), warm=settings.get("warmup", "0") == "0")
        if sys.stdin.readline() == '"stop"\n':
            end(result={"status": "paused", "signal": signal.SIGUSR1})
        if (HOME / "slow").exists():
            (folder / "waiting").touch()
            time.sleep(60)
    end(result={"status": "finished", "signal": 0, "best": {"value": score}, "val": {"loss": settings.get("l2", 0)}})


def main():
    signal.signal(signal.SIGTERM, lambda number, _: end(result={"status": "paused", "signal": number}))
    request, facts = json.loads(sys.stdin.readline()), json.loads((HOME / "facts.json").read_text())
    with (HOME / "journal").open("a") as journal:
        journal.write(json.dumps(request | {"pid": os.getpid(), "environ": dict(os.environ)}) + "\n")
    send(warning="Said by all.")
    if request["job"] != "train":
        end(result=facts if request["job"] == "survey" else {"accuracy": 0.625, "examples": 8})
    settings = request["shared"] | request["own"]
    train(settings, Path(settings["model_dir"]), 1 if facts["direction"] == "max" else -1)


main()
