"""The process that a round runs in, for a gateway and a worker alike. Both of its sides are here.

It runs at low priority and without the broker's password, is the first to go when memory is short,
and ends with its parent, however that ends. Importing torch takes longer than a small round, so
one process can run many.
"""

import os
import resource
import select
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

import msgspec

from edgeda.core.errors import EdgedaError
from edgeda.firmware_bridge.transports.broker import PASSWORD_VARIABLE

# The one name by which the runtime reaches up into the toolkit.
ENTRY = "edgeda.toolkit.adaptation.process"


class RoundError(EdgedaError):
    """A round ended without a verdict."""


class KilledError(RoundError):
    """The process was ended from outside, which says nothing about the round."""


class Arguments(msgspec.Struct):
    """Those of `adapt`. `data` has the paths of `target`, `labels`, `protect` and `via`."""

    model: str
    out: str
    data: dict[str, str]
    method: str
    device: str


class Decision(msgspec.Struct):
    """The part of a round's verdict that a gateway acts on."""

    promoted: bool
    reason: str


class Child:
    """The parent's side. `memory` is in bytes."""

    def __init__(self, memory: int, threads: int) -> None:
        counts = {f"{name}_NUM_THREADS": str(threads) for name in ("OMP", "OPENBLAS", "MKL")}
        environment = {key: text for key, text in os.environ.items() if key != PASSWORD_VARIABLE}
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._pipe, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", ENTRY, str(theirs.fileno()), str(memory)],
                stdin=subprocess.PIPE,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[theirs.fileno()],
                env=environment | counts,
                process_group=0,
            )

    def run(
        self, arguments: Arguments, timeout: float, cancelled: threading.Event
    ) -> Decision | str:
        """The decision, or the message of the error that `adapt` raised. Raises RoundError if the
        process can run no more rounds."""
        deadline = time.monotonic() + timeout
        with suppress(EOFError, OSError):
            self._pipe.send_bytes(msgspec.json.encode(arguments))
            while not self._pipe.poll(0.1):
                if cancelled.is_set():
                    raise RoundError("The round was cancelled.")
                if time.monotonic() > deadline:
                    raise RoundError(f"It took over {timeout:g} s (--round-timeout).")
            return _decode_reply(self._pipe.recv_bytes())
        if (status := self._process.wait()) < 0:
            raise KilledError(f"Its process was killed by signal {-status}.")
        self._output.seek(0)
        lines = self._output.read().decode(errors="replace").strip().splitlines()
        raise RoundError(lines[-1] if lines else f"Its process ended with {status}.")

    def close(self) -> None:
        with self._process, self._pipe, self._output:
            self._process.kill()


_decode_reply: Callable[[bytes], Decision | str] = msgspec.json.Decoder(Decision | str).decode


def run_rounds(adapt: Callable[[Arguments], Decision]) -> None:
    """The child's side: answer the parent until it goes."""
    pipe, memory = Connection(int(sys.argv[1])), int(sys.argv[2])
    os.nice(10)
    if sys.platform == "linux":
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")
    threading.Thread(target=_watch, args=[memory], daemon=True).start()
    while True:
        reply: Decision | str
        arguments = msgspec.json.decode(pipe.recv_bytes(), type=Arguments)
        try:
            reply = adapt(arguments)
        except (EdgedaError, OSError) as error:
            reply = str(error)
        pipe.send_bytes(msgspec.json.encode(reply))


def _watch(limit: int) -> None:
    while not select.select([0], [], [], 0.2)[0]:
        if _peak_memory() > limit:
            os.write(2, f"\nIt needed over {limit / 1e6:.0f} MB (--round-memory).\n".encode())
            break
    os._exit(1)


def _peak_memory() -> int:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux getrusage starts from the parent's peak.
    return 1024 * int(Path("/proc/self/status").read_bytes().split(b"VmHWM:")[1].split()[0])
