"""kill -9 at 60 random moments, with lives long enough to show how much buffering is lost.

python benchmarks/gateway/kills.py
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from rig import ROOT, LocalBroker, prepared

KILLS, LONGEST_LIFE = 60, 7

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, LocalBroker(Path(name), embedded=False) as broker:
        arguments = [prepared("motion") / "model", broker.url, Path(name) / "state"]
        command = [sys.executable, "-m", "support.kills", *arguments, KILLS, LONGEST_LIFE]
        subprocess.run(list(map(str, command)), cwd=ROOT / "tests", check=True)
