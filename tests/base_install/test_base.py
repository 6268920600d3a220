"""What must work with no extra. CI also runs these in a bare install on the newest Python."""

import json
import subprocess
import sys
from pathlib import Path

import edgeda
from edgeda.firmware_bridge.transports.broker import Broker
from edgeda.runtime.gateway.settings import Settings
from support.broker import until
from support.gateway import Sensor
from support.signals import write_recording

MODEL = Path(__file__).parents[1] / "released" / "format-1" / "model"
BASE_NAMES = sorted(set(edgeda.__all__) - {"train", "export_run", "export_c", "adapt", "validate"})


def loaded_by(code):
    program = f"import sys, edgeda\n{code}\nprint(*sys.modules)"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return set(result.stdout.split())


def test_the_import_is_lazy_and_the_gateway_s_names_need_no_training_library():
    assert not {"numpy", "msgspec"} & loaded_by("")
    loaded = loaded_by(f"[getattr(edgeda, name) for name in {BASE_NAMES}]")
    assert not {"torch", "onnx", "sklearn", "scipy"} & loaded


def test_a_recording_is_scored(tmp_path, cli):
    write_recording(tmp_path / "walk.csv")
    assert json.loads(cli("evaluate", MODEL, "walk.csv", "--json").out)["macro_f1"] > 0.9


def test_a_fault_is_served_and_raises_an_alarm(tmp_path, broker):
    listener = broker.listen("edgeda/#")
    settings = Settings(state=tmp_path / "state")
    gateway = edgeda.Gateway(MODEL, settings, broker=Broker.from_url(broker.url))
    with gateway.in_background():
        until(lambda: all(gateway.status().transports.values()))
        Sensor("pump").send(listener, "rattle", 12)
        until(lambda: b'"alarm"' in b"".join(listener.payloads("edgeda/pump/event")))
        assert gateway.status().devices[0].health == "alarm"
