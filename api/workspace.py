"""Where commands put their outputs, and find the previous command's, when no path is given."""

import itertools
import time
from pathlib import Path

from edgeda.core.errors import UsageError

RUNS = Path("runs")
MODELS = Path("models")


def new_output(folder: Path) -> Path:
    """An unused path in `folder`, named for the present moment."""
    stamp = time.strftime("%Y%m%d-%H%M%S")
    names = itertools.chain([stamp], (f"{stamp}-{count}" for count in itertools.count(2)))
    return next(folder / name for name in names if not (folder / name).exists())


def newest_run() -> Path:
    return _newest(RUNS, "run", "edgeda train")


def newest_model() -> Path:
    return _newest(MODELS, "model", "edgeda export")


def _newest(folder: Path, kind: str, command: str) -> Path:
    # An output in progress is a hidden folder, and every finished one has a JSON description.
    found = [path for path in folder.glob("*/*.json") if not path.parent.name.startswith(".")]
    if not found:
        raise UsageError(
            f"No {kind} was named, and there is none in ./{folder}.",
            f"Run `{command}` first, or give the {kind}'s folder.",
        )
    return max(found, key=lambda path: (path.stat().st_mtime_ns, path)).parent
