"""Runs a command on pretend GPUs: python -m tests.pretend_gpu --gpus=4 -- tapewright train --train_for=3"""

import argparse
import os

from . import environment, what_is_missing

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--gpus", type=int, default=1)
parser.add_argument("--capability", default="80", help="80 is compute capability 8.0; 80,90 gives each card its own")
parser.add_argument("--mib", type=int, default=4096, help="the memory of each GPU")
parser.add_argument("command", nargs="+")
flags = vars(parser.parse_args())
if reason := what_is_missing():
    parser.error(reason)
command = flags.pop("command")
os.execvpe(command[0], command, environment(**flags))
