"""`python -m edgeda.runtime.gateway.rounds.confined BYTES MODULE ARGUMENTS...` runs MODULE humbly.

It runs at low priority, is the first to go when memory is short, ends once it holds more than
BYTES, and ends with whoever holds the other end of its standard input.
"""

import os
import resource
import runpy
import select
import sys
import threading
from contextlib import suppress
from pathlib import Path


def _give_way() -> None:
    os.nice(10)
    if sys.platform == "linux":
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")


def _watch(limit: int) -> None:
    unit = 1 if sys.platform == "darwin" else 1024
    while not select.select([0], [], [], 0.2)[0]:
        if resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit > limit:
            os.write(2, f"\nIt needed over {limit / 1e6:.0f} MB (--round-memory).\n".encode())
            break
    os._exit(1)


if __name__ == "__main__":
    _give_way()
    threading.Thread(target=_watch, args=[int(sys.argv[1])], daemon=True).start()
    sys.argv = sys.argv[2:]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
