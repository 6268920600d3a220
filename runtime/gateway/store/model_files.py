"""Which files of a model folder a gateway keeps, and whether they are enough for a round."""

import filecmp
import os
import shutil
from contextlib import suppress
from pathlib import Path

import msgspec

from edgeda.core.errors import EdgedaError
from edgeda.runtime.gateway.store.folder import sync_to_disk
from edgeda.runtime.model_folder.manifest import MANIFEST, RUN_FOLDER, read_manifest
from edgeda.runtime.model_folder.sensor_weights import SENSOR_WEIGHTS


def model_files(folder: Path) -> list[str]:
    """What serving and the next round need, as paths within `folder`."""
    served = {MANIFEST, SENSOR_WEIGHTS, *read_manifest(folder).served_files}
    paths = [path for path in folder.iterdir() if path.name in served]
    paths += (path for path in (folder / RUN_FOLDER).glob("[!.]*") if path.is_file())
    return [path.relative_to(folder).as_posix() for path in paths]


def copy_model(source: Path, copy: Path, parent: Path | None) -> None:
    """Files that equal the parent's, such as the sample of the source, are stored once."""
    shutil.rmtree(copy, ignore_errors=True)
    for name in model_files(source):
        new = copy / name
        new.parent.mkdir(parents=True, exist_ok=True)
        with suppress(OSError):
            if parent and filecmp.cmp(source / name, parent / name, shallow=False):
                os.link(parent / name, new)
                continue
        shutil.copyfile(source / name, new)
    sync_to_disk(*copy.rglob("*"), copy)


def why_not_adaptable(folder: Path) -> str | None:
    """Why every round on this model would fail, if it would."""
    with suppress(EdgedaError):
        if read_manifest(folder).is_monitor:
            return "the model is a monitor, which learns from healthy labels and needs no rounds"
    if not (folder / RUN_FOLDER).is_dir():
        return "the model was exported without what re-adaptation needs"
    with suppress(OSError, ValueError, LookupError, TypeError):
        run = msgspec.json.decode((folder / RUN_FOLDER / "run.json").read_bytes())
        if run["spec"]["encoder"] == "custom":
            return "the model has your own encoder, whose code a round cannot load"
    return None
