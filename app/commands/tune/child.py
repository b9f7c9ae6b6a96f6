"""A study's child process. It reads one request from standard input, and writes events to standard output.

A request has a `job`, the `shared` settings, a trial's `own`, and what the user has `given` in this invocation.
"""

import json
import logging
import os
import signal
import sys
from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import cached_property, partial
from typing import Any

from ...config import Config
from ...config.commands import EvaluateOptions
from ...config.layering import overlay
from ...config.parsers import steps_in
from ...config.search import axes_of
from ...console import log
from ...errors import TapewrightError
from ...run.folder import RunFolder
from ...run.stored import StoredRun
from ...runtime import start_tensorflow
from .. import run_command

Request = Mapping[str, Any]
Send = Callable[..., None]
OF_THE_TABLE = ("image_column", "label_column", "box_format")
PREVIEWS = (1 / 3, 2 / 3)


def config_of(request: Request, own: Mapping[str, Any]) -> Config:
    """Returns a trial's settings. Only those that the user gave count as given, so no file can name code to run."""
    own = Config.parse(own)
    config = Config(**overlay(Config.parse(request["shared"]), own))
    given = Config.parse(request["given"]) | (own if request["search_is_given"] else {})
    return config.on_behalf_of(given, request["origin"])


def _survey(request: Request, _: Send) -> dict[str, Any]:
    axes, config = axes_of(request["search"]), config_of(request, request["own"])
    optimizers = [config.optimizer, *request["search"].get("optimizer", ())]
    start_tensorflow(max(optimizers, key=lambda name: name.startswith("addons.")))

    from .survey import survey

    return survey(lambda own: config_of(request, request["own"] | own), axes, request["test_data"], request["named"])


def _train(request: Request, send: Send) -> dict[str, Any]:
    config = config_of(request, request["own"])
    start_tensorflow(config.optimizer)

    from ...engine import Observer

    class Messenger(Observer):
        """Tells the study of the steps and the scores. It waits to hear whether to go on, so no timing decides."""

        previews = PREVIEWS if request["prune"] else ()

        @cached_property
        def run(self) -> StoredRun:
            return RunFolder(config.folder).require()

        def on_steps(self, step: int, loss: float, images_per_second: float) -> None:
            send(step=step, steps=self.run.train_steps)

        def on_row(self, row: dict[str, Any]) -> None:
            if row["split"] == "val":
                settings, step = self.run.resolved, row["step"]
                epoch = Fraction(self.run.data["train"]["examples"], settings["batch_size"])
                share = step / self.run.train_steps if step else 1.0
                send(share=share, score=row[settings["best_metric"]], warm=step > steps_in(settings["warmup"], epoch))
                if json.loads(sys.stdin.readline() or "null") == "stop":
                    signal.raise_signal(signal.SIGUSR1)  # The run saves and pauses, so `train` can finish it.

    return run_command("train", config, observers=[Messenger()]).as_json()


def _test(request: Request, _: Send) -> dict[str, Any]:
    config = config_of(request, request["own"])
    resolved = RunFolder(config.folder).require().resolved
    data = {"val_data": request["test_data"], **{name: resolved[name] for name in OF_THE_TABLE}}
    which = data if request["test_data"] else {"split": "test"}
    options = EvaluateOptions(model_dir=config.folder, devices=config.devices, **which)
    return run_command("evaluate", options.on_behalf_of(config.given, None), request["named"]).as_json()


class _Warnings(logging.Handler):
    def __init__(self, send: Send) -> None:
        super().__init__(logging.WARNING)
        self._send = send

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == logging.WARNING:
            self._send(warning=record.getMessage())


def _main() -> None:
    channel = os.dup(1)
    os.dup2(2, 1)  # The user's own code may print.
    with open(channel, "w") as events:
        write = partial(print, file=events, end="", flush=True)

        def send(**event: Any) -> None:
            write(json.dumps(event) + "\n")

        request = json.loads(sys.stdin.readline())
        sys.path += [folder for folder in request["path"] if folder not in sys.path]
        log.addHandler(_Warnings(send))
        try:
            send(
                result={"survey": _survey, "train": _train, "test": _test}[request["job"]](request, send), exit_status=0
            )
        except TapewrightError as error:
            send(error=str(error), exit_status=error.exit_status)


if __name__ == "__main__":
    _main()
