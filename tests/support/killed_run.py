"""This script runs seqfeat, and kills it at a chosen step: `python -P killed_run.py STEP ARGUMENTS...`.

A step is any change to a file in `out`. If the run outlives all its steps, it prints how many there were.
"""

import itertools
import os
import signal
import sys

from seqfeat import cli

_CHANGES = {"os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.utime"}


def main(fatal_step, arguments):
    steps, writev = itertools.count(), os.writev

    def die():
        os.kill(os.getpid(), signal.SIGKILL)

    def watch(event, details):
        is_change = event in _CHANGES or (event == "open" and details[2] & os.O_CREAT)
        if is_change and is_output(details[0]) and next(steps) == fatal_step:
            die()

    def is_output(path):
        return os.path.relpath(str(path)).startswith(("out", ".seqfeat-"))

    def torn_writev(descriptor, buffers):
        if next(steps) == fatal_step:
            writev(descriptor, buffers[: (len(buffers) + 1) // 2])
            die()
        return writev(descriptor, buffers)

    sys.addaudithook(watch)
    os.writev = torn_writev
    status = cli.run(arguments)
    print(next(steps), flush=True)
    os._exit(status)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
