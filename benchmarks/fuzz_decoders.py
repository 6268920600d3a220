"""Coverage-guided fuzzing of the decoders. It needs `pip install atheris`.

python benchmarks/fuzz_decoders.py -max_total_time=60 -artifact_prefix=/tmp/
"""

import contextlib
import sys
import tempfile
import warnings
from pathlib import Path

import atheris
import numpy as np

with atheris.instrument_imports(include=["edgeda"]):
    from edgeda.core.errors import DecodeError
    from edgeda.firmware_bridge.decoders import ByteStream, StreamFormat, decode_message
    from edgeda.firmware_bridge.decoders.frame import wrap

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import forms

MAPPED = StreamFormat(fields={"x": "payload.*.values.x", "t": "payload.*.time"}, units=["g"])
SEEDS = (
    b">ax:10:1|np\n>ay:10:2\n" * 5,
    b"Acceleration X: 1, Y: 2, Z: 3 m/s^2\ngyro: 1 2 3\n" * 5,
    b"date,time,ax,ay,hz\n" + b"2026-01-01T00:00:00.02Z,1,2,50\n" * 3,
    b'{"fs":"5Hz","scale":64,"a":{"Acc":[{"ts":1,"ArrayAcc":[{"x":1,"y":2}]}]}}',
    b'{"t":1,"rate":5,"acc":[[1,2,3],[1,2,3]]}\n{"t":1,"rate":5,"type":"gyro","x":[1],"y":[2]}\n'
    * 5,
)


def values(*pieces):
    stream = ByteStream()
    return b"".join(part.values.tobytes() for p in pieces for part in stream.push(p).samples)


def check(data):
    """Only DecodeError is raised, and where a stream is cut makes no difference."""
    with contextlib.suppress(DecodeError):
        decode_message(data)
        decode_message(data, MAPPED)
    values(wrap(data))
    cut = data[-1] % len(data) if data else 0
    assert values(data) == values(data[:cut], data[cut:])


def main():
    warnings.simplefilter("error")
    rows = np.random.default_rng(0).normal(size=(4, 3)).round(1)
    with tempfile.TemporaryDirectory() as corpus:
        for name, form in (forms.MESSAGES | forms.SERIAL).items():
            sent = form(rows, 50)
            Path(corpus, name).write_bytes(sent if isinstance(sent, bytes) else sent[0])
        for number, seed in enumerate(SEEDS):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup([*sys.argv, "-max_len=1024", corpus], check)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
