"""`python -m edgeda.toolkit.worker.warm FD` runs command lines from FD, one after another.

Importing torch takes longer than a small round, so it is paid for once.
"""

import io
import sys
from contextlib import redirect_stdout
from multiprocessing.connection import Connection

import msgspec

from edgeda.core.errors import EdgedaError


class Reply(msgspec.Struct):
    """A command's standard output, or its error message."""

    succeeded: bool
    text: str


def _run(arguments: list[str]) -> Reply:
    from edgeda.cli.main import app

    try:
        with redirect_stdout(io.StringIO()) as output:
            app(arguments, prog_name="edgeda", standalone_mode=False)
    except (EdgedaError, OSError) as error:
        return Reply(False, str(error))
    return Reply(True, output.getvalue())


if __name__ == "__main__":
    pipe = Connection(int(sys.argv[1]))
    while True:
        pipe.send_bytes(msgspec.json.encode(_run(msgspec.json.decode(pipe.recv_bytes()))))
