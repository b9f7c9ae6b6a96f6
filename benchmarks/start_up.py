"""Times `train` from the command to its first step, against a process that only imports TensorFlow.

python benchmarks/start_up.py --recipe=finetune --train_data=flower_photos/train --val_data=flower_photos/val

All flags but --rounds go to `train`. A round that is not counted warms the caches. The step starts when the log names
the run, and ends when the log has its loss; between the two, TensorFlow optimises the step's graph and runs it once.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time

from turns import summary

IMPORT = [sys.executable, "-c", "import tensorflow; print('imported', flush=True)"]
FIRST_STEP = {"step_starts": r"^Run ", "step_ends": r"\bloss\b"}


def seconds_to(lines: dict[str, str], command: list[str]) -> dict[str, float]:
    """Returns when the command printed a line that matches each pattern, in order. It is ended after the last."""
    start, seconds, printed = time.perf_counter(), {}, []
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        assert process.stdout is not None
        for name, pattern in lines.items():
            for line in process.stdout:
                printed.append(line)
                if re.search(pattern, line):
                    seconds[name] = time.perf_counter() - start
                    break
        process.kill()
    if seconds.keys() != lines.keys():
        raise SystemExit("".join(printed))
    return seconds


def one_round(flags: list[str]) -> dict[str, float]:
    seconds = seconds_to({"import_tensorflow": "^imported"}, IMPORT)
    with tempfile.TemporaryDirectory() as folder:
        train = [sys.executable, "-m", "tapewright", "train", *flags, f"--model_dir={folder}"]
        ours = seconds_to(FIRST_STEP, [*train, "--log_every=1", "--stop_after=1"])
    return seconds | ours | {f"{name}_after_import": ours[name] - seconds["import_tensorflow"] for name in ours}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--rounds", type=int, default=5)
    own, flags = parser.parse_known_args()
    _, *rounds = (one_round(flags) for _ in range(1 + own.rounds))
    print(json.dumps({name: summary([each[name] for each in rounds]) for name in rounds[0]}, indent=2))


if __name__ == "__main__":
    main()
