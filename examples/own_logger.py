"""Sends a run's numbers to a tracker. `Tracker` stands for `wandb.log(metrics, step=step)` or `mlflow.log_metrics`.

python examples/own_logger.py runs/logged
"""

import json
import sys
from typing import Any

import tapewright
from tapewright.engine import Observer


class Tracker(Observer):
    def on_row(self, row: dict[str, Any]) -> None:
        step, split = row.pop("step"), row.pop("split")
        print(json.dumps({"step": step, "metrics": {f"{split}/{name}": value for name, value in row.items()}}))


if __name__ == "__main__":
    tapewright.train(model_dir=sys.argv[1], image_size=16, train_for=20, log_every=10, observers=[Tracker()])
