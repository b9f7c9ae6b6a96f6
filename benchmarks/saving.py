"""How long a checkpoint of ResNet-50 with Adam's slots holds up training, beside a plain write of as many bytes."""

import argparse
import json
import os
import tempfile
from pathlib import Path

from turns import ratio, summary, take_turns

from tapewright import engine
from tapewright.models.catalog import build_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, help="a folder on the disk that runs are kept on")
    hardware = engine.open_hardware()
    replicas = engine.Replicas(build_model("resnet50", (224, 224, 3), 1000), hardware, engine.UpdateRule("adam"))
    size = sum(v.numpy().nbytes for group in replicas.first.groups().values() for v in group)
    payload = os.urandom(size)
    with tempfile.TemporaryDirectory(dir=parser.parse_args().work) as folder:
        keeper = engine.Keeper(folder, replicas)

        def save(count: int) -> None:
            for _ in range(count):
                replicas.first.step.assign_add(1)
                keeper.save_latest({})

        def write(count: int) -> None:
            for _ in range(count):
                with open(Path(folder) / "plain", "wb") as file:
                    file.write(payload)
                    os.fsync(file.fileno())

        rates = take_turns({"save": save, "write": write}, steps=1, rounds=5)
    seconds = summary([1 / rate for rate in rates["save"]])
    print(json.dumps({"bytes": size, "seconds": seconds, "over_plain_write": ratio(rates["write"], rates["save"])}))


if __name__ == "__main__":
    main()
