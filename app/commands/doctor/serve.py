"""The main program of a `Prober`'s process: a request a line comes in, and a reply a line goes out."""

import json
import os
import sys

from ...errors import UsageError, explained, root_cause
from ...runtime import start_tensorflow


def main() -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # NCCL prints to standard output.
    start_tensorflow()

    from . import probes

    for line in sys.stdin:
        name, arguments = json.loads(line)
        try:
            with explained():
                reply = {"result": getattr(probes, name)(**arguments)}
        except Exception as error:
            refused = name == "inventory" and isinstance(error, UsageError)
            reply = {"refused": str(error)} if refused else {"error": root_cause(error)}
        print(json.dumps(reply), file=replies)


if __name__ == "__main__":
    main()
