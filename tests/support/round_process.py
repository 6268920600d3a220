"""A round's process that runs the Python statement given as its method."""

import os
import time

from edgeda.runtime.gateway.rounds.child import Decision, run_rounds


def run(arguments):
    exec(arguments.method, {"os": os, "time": time, "arguments": arguments})
    return Decision(False, "It ran.")


if __name__ == "__main__":
    run_rounds(run)
