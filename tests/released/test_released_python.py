"""Programs that follow the manual of 0.1.0 keep working."""

import pkgutil
import re
import shutil
import threading
import time
from pathlib import Path

import pytest
from scipy.io import savemat

from edgeda.firmware_bridge.samples import Samples
from edgeda.runtime.gateway.server import Gateway
from edgeda.runtime.model import Model
from support.broker import until
from support.gateway import Sensor
from support.signals import SIGNAL, samples, write_recording

MANUAL = Path(__file__).with_name("python-0.1.0.md").read_text()
NAMES = """
    core.errors:EdgedaError runtime.windows:Windows runtime.windows:LabeledWindows
    runtime.windows:Signal runtime.scoring:macro_f1 toolkit.recipes:Recipe
    toolkit.datasets:rotated_moons toolkit.adaptation.models:adapt toolkit.tuning:train_best
    toolkit.tuning:reverse_validation toolkit.losses.contrastive toolkit.losses.alignment
    toolkit.worker.server:Worker toolkit.worker.pools:local_pool toolkit.worker.pools:cluster_pool
    runtime.gateway.control:Control core.outputs:staged
"""


def run_page(page, broker=None, **names):
    """Run a page's blocks in one namespace. Only addresses change, to the test's own."""
    text = MANUAL.partition(f"## {page}\n")[2].partition("\n## ")[0]
    code = "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
    if broker:
        code = re.sub(r'"mqtt://[^"]*"', repr(broker.url), code).replace('"8080"', '"0"')
        code = code.replace("Broker()", f"Broker.from_url({broker.url!r})")
    exec(code, names)
    return names


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_names_that_it_mentions_are_where_they_were():
    assert all(pkgutil.resolve_name(f"edgeda.{name}") for name in NAMES.split())


def test_training_exporting_and_scoring(capsys):
    for seed, name in enumerate(("lab.csv", "field.csv", "field_later.csv")):
        write_recording(Path(name), seed=seed)
    names = run_page("python")
    assert float(capsys.readouterr().out) > 0.8
    assert set(names["history"]) == {"task", "entropy"}
    assert Model.load("own-model").manifest.classes == names["source"].classes
    assert Model.load("estimator-model").manifest.classes == ("0", "1", "2")


def test_reading_files():
    Path("recordings").mkdir()
    write_recording(Path("recordings/lab.csv"))
    savemat("new.mat", {"acc": samples("normal", 8 * 12_000)})
    assert run_page("files")["target"].x.shape[1:] == (3, 128)
    assert Path("target.npz").is_file()


def test_predicting_and_cutting_windows(model_folder):
    shutil.copytree(model_folder, "models/lab")
    write_recording(Path("walk.csv"))
    names = run_page("models")
    assert names["labels"][0] == "normal"
    assert names["macro_f1"] > 0.9
    rows = Samples(samples("wobble", 256), 0.0, SIGNAL.rate)
    names = run_page("conditioning", model=names["model"], samples=rows, time=time)
    assert names["outputs"].probabilities.shape == (3, 3)


@pytest.mark.parametrize("page", ["gateway", "page", "fleet"])
def test_serving(page, model_folder, broker, cli, monkeypatch):
    shutil.copytree(model_folder, "model")
    for key in ("hall-a", "worker"):
        cli("keys", "new", key)
    listener, served, run = broker.listen("edgeda/pump/prediction"), threading.Event(), Gateway.run

    def send_then_stop(gateway):
        try:
            until(lambda: all(gateway.status().transports.values()))
            Sensor("pump").send(listener, "normal", 4)
            until(lambda: listener.payloads("edgeda/pump/prediction"))
        finally:
            gateway.stop()
            served.set()

    def run_briefly(gateway):
        threading.Thread(target=send_then_stop, args=[gateway], daemon=True).start()
        run(gateway)

    monkeypatch.setattr(Gateway, "run", run_briefly)
    run_page(page, broker, input=lambda _: served.wait())
    assert b'"normal"' in listener.payloads("edgeda/pump/prediction")[0]
