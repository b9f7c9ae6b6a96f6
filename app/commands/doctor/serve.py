"""The main program of a `Prober`'s process: a request a line comes in, and a reply a line goes out."""

import json
import os
import sys

from ...errors import UsageError, explained, root_cause
from ...runtime import start_tensorflow


def main() -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # NCCL prints to standard output.
    programs = start_tensorflow()

    from . import engine_probes, kernel_probes, machine_probes

    probes = vars(engine_probes) | vars(kernel_probes) | vars(machine_probes)
    for line in sys.stdin:
        name, arguments = json.loads(line)
        try:
            with explained():
                reply: dict[str, object] = {"result": probes[name](**arguments)}
        except Exception as error:
            refused = name == "inventory" and isinstance(error, UsageError)
            reply = {"refused": str(error)} if refused else {"error": root_cause(error) or repr(error)}
        if programs:
            programs.save()  # This process is ended by a kill.
        print(json.dumps(reply, default=lambda array: array.ravel().tolist()), file=replies)


if __name__ == "__main__":
    main()
