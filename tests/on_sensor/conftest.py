"""A tiny model as C, and a second one of the same layout that stands for an adapted one."""

from dataclasses import replace

import pytest

from support.firmware import build_sensor
from support.signals import labeled_windows


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A folder with the models `first` and `second`, and the C code of the first."""
    import edgeda
    from edgeda.export.c import export_c

    folder, data = tmp_path_factory.mktemp("on_sensor"), labeled_windows()
    # The second has its labels moved on by one, so that each answer shows which weights gave it.
    for name, source in (("first", data), ("second", replace(data, y=(data.y + 1) % 3))):
        run = edgeda.train(source, method="auto:encoder=tiny,steps=80")
        edgeda.export_run(run, folder / name)
    export_c(folder / "first", folder)
    return folder


@pytest.fixture(scope="session")
def sensor(tiny):
    return build_sensor(tiny, "-fsanitize=address,undefined", "-fno-sanitize-recover")
