"""Follows the resident memory of a long run, and compares a resume near its start with one at its end."""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
from harness import command_line, tapewright

TINY_MODEL = Path(__file__).parents[1] / "tests" / "tiny_model.py"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=50_000)
    parser.add_argument("--evaluations", type=int, default=100)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        period = arguments.steps // arguments.evaluations
        flags = f"--train_data=synthetic --image_size=12 --batch_size=8 --train_for={arguments.steps + 100}".split()
        flags += [f"--model={TINY_MODEL}:build", f"--model_dir={folder}", "--best_metric=loss"]
        flags += [f"--eval_every={period}", f"--save_every={period}"]

        def resume_seconds() -> float:
            return tapewright("train", *flags, "--stop_after=1")["process_seconds"]

        tapewright("train", *flags, "--stop_after=10")
        early = resume_seconds()
        command = command_line("train", *flags, f"--stop_after={arguments.steps}")
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        assert process.stderr is not None
        watched, start = psutil.Process(process.pid), time.perf_counter()
        resident = [watched.memory_info().rss for line in process.stderr if line.split()[2:3] == ["val"]]
        if process.wait():
            raise SystemExit("The run failed.")
        seconds, tenth = time.perf_counter() - start, len(resident) // 10
        first, last = statistics.median(resident[1 : 1 + tenth]), statistics.median(resident[-tenth:])
        result = {"evaluations": len(resident), "seconds": seconds, "first_bytes": first, "last_bytes": last}
        print(json.dumps(result | {"growth": last / first - 1, "late_over_early_resume": resume_seconds() / early}))


if __name__ == "__main__":
    main()
