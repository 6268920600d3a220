"""A round's process that runs the Python statement given as its method."""

import os
import time

from edgeda.runtime.gateway.rounds.child import Decision, run_rounds

if __name__ == "__main__":
    names = {"os": os, "time": time}
    run_rounds(lambda arguments: exec(arguments.method, names) or Decision(False, "It ran."))
