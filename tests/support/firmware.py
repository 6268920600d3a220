"""Builds C for this machine and for an emulated Cortex-M4."""

import shutil
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from edgeda import firmware_bridge
from edgeda.firmware_bridge.decoders.frame import unwrap, wrap
from edgeda.firmware_bridge.encoders import encode_frame
from edgeda.firmware_bridge.samples import Samples

FIRMWARE = Path(firmware_bridge.__file__).parent / "firmware"
HOST = Path(__file__).parents[1] / "streams" / "firmware_host"
STRICT = ["-Wall", "-Wextra", "-Werror", f"-I{FIRMWARE / 'src'}"]
C99 = ["-std=c99", "-pedantic", "-Wconversion", *STRICT]


def run(*command, **options):
    if shutil.which(command[0]) is None:
        pytest.skip(f"{command[0]} is not installed")
    result = subprocess.run(command, capture_output=True, **options)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout


def sketch(name):
    return ["-x", "c++", FIRMWARE / "examples" / name / f"{name}.ino"]


def on_cortex_m4(folder, x):
    """The class, instructions and bytes of stack for each window, from the C code in `folder`."""
    from edgeda.export.c.compiling import ARM_GCC, CORTEX_M4

    link = ["--specs=rdimon.specs", "-Wl,--section-start=.vectors=0", "-lm", "-o", "m4.elf"]
    sources = [HOST / "cortex_m4.c", "edgeda_model.c"]
    run(ARM_GCC, *CORTEX_M4, "-std=c99", *STRICT, "-I.", *sources, *link, cwd=folder)
    x.astype("<f4").tofile(folder / "windows")
    board = ["-M", "mps2-an386", "-display", "none", "-semihosting", "-icount", "shift=0"]
    run("qemu-system-arm", *board, "-kernel", "m4.elf", cwd=folder, timeout=240)
    return np.fromfile(folder / "results", "<i4").reshape(len(x), 3).T


def build_sensor(folder, *flags):
    """The on-sensor library with the model whose C code is in `folder`, as `sensor.c` runs it."""
    if not Path("/usr/include/mbedtls").is_dir():
        pytest.skip("libmbedtls-dev is not installed")
    sources = [HOST / "sensor.c", "edgeda_model.c", "-lm", "-lmbedcrypto"]
    run("cc", *C99, "-O1", *flags, "-I.", *sources, "-o", "sensor", cwd=folder)
    return folder / "sensor"


def frames_of(rows, signal, t=10.0, seq=0, size=32):
    """Rows as a sensor's own frames."""
    for number, at in enumerate(range(0, len(rows), size), seq):
        values = np.asarray(rows[at : at + size], np.float32)
        made = Samples(values, t + at / signal.rate, signal.rate, seq=number)
        yield encode_frame(made)


def unwrapped(output):
    """The frames among what a program wrote."""
    return [unwrap(piece) for piece in output.split(b"\0") if piece[1:2] == b"\xed"]


def play(program, frames, device="collar", budget=0, key_file=None):
    """The frames that the sensor sends for these, and the outcomes of its updates."""
    command = [program, device, str(budget), *filter(None, [key_file])]
    result = subprocess.run(command, input=b"".join(map(wrap, frames)), capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    return unwrapped(result.stdout), result.stderr.decode().split()


class Board:
    """The program of `build_sensor` on a link: `send` takes each frame that it sends.

    `sent` and `outcomes` gather its frames, and the outcomes of its updates.
    """

    def __init__(self, program, send, device="collar", key_file=None):
        command = [program, device, "0", *filter(None, [key_file])]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self._process, self._lock = subprocess.Popen(command, **pipes), threading.Lock()
        self.sent, self.outcomes = [], []
        self._threads = [
            threading.Thread(target=self._forward, args=(send,)),
            threading.Thread(target=lambda: self.outcomes.extend(map(int, self._process.stderr))),
        ]
        for thread in self._threads:
            thread.start()

    def give(self, frames):
        """Samples, or pieces of an update."""
        for frame in frames:
            self.write(wrap(frame))

    def write(self, data):
        with self._lock:
            self._process.stdin.write(data)
            self._process.stdin.flush()

    def _forward(self, send):
        held = b""
        while data := self._process.stdout.read1():
            whole, _, held = (held + data).rpartition(b"\0")
            for frame in unwrapped(whole):
                self.sent.append(frame)
                send(frame)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.stdin.close()
        for thread in self._threads:
            thread.join()
        assert self._process.wait() == 0


@contextmanager
def mqtt_board(program, listener, device="collar", key_file=None):
    """A `Board` that uses a listener's connection, which must hear the device's `weights`."""

    def publish(frame):
        listener.client.publish(f"edgeda/{device}/samples", frame, qos=1)

    with Board(program, publish, device, key_file) as board:
        listener.client.on_message = lambda _client, _data, it: board.give([it.payload])
        yield board
        listener.client.on_message = None
