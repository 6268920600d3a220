import json
import math
from datetime import UTC, datetime, timedelta

import msgspec
import numpy as np
import pytest

from edgeda.core.errors import DataError, UsageError
from edgeda.firmware_bridge.encoders import encode_json
from edgeda.firmware_bridge.samples import Samples
from edgeda.firmware_bridge.transports.broker import Broker
from edgeda.runtime.data import ReadOptions, load_windows
from edgeda.runtime.gateway.server import Gateway
from edgeda.runtime.gateway.settings import Settings
from edgeda.runtime.windows import Windows
from edgeda.toolkit.backtest.history import backtest
from edgeda.toolkit.monitor import export_monitor, train_monitor
from support.broker import until
from support.pumps import FAN, FAST, HOUR, PUMP, bursts, fan, life, save_bursts

START = datetime(2024, 3, 1, tzinfo=UTC)


def rises(found):
    return [(round((it.t - found.start) / HOUR), it.level) for it in found.alarms]


@pytest.fixture
def failing(tmp_path):
    return save_bursts(tmp_path / "<b>pump.npz", life(), START.timestamp(), units=["g"])


def test_the_command_lists_alarms_and_writes_the_trend(cli, failing, tmp_path):
    flags = "--healthy-until", "30%", "--rpm", FAST, "--orders", "bpfo=3.58"
    found = json.loads(cli("backtest", failing, *flags, "--json").out)
    warning, danger = found["alarms"]
    assert (warning["level"], danger["level"]) == ("warning", "danger")
    assert "outer race" in warning["cause"]
    assert START.timestamp() + 60 * HOUR < warning["t"] < danger["t"]
    assert found["lead_time"] == pytest.approx(START.timestamp() + 99 * HOUR - warning["t"])

    assert "hours before the end" in cli("backtest", failing, *flags).out
    page = (tmp_path / "backtest.html").read_text()
    assert page.count("<polyline") == 7
    assert "<b>" not in page


def test_a_file_that_is_no_backtest_is_not_replaced(failing, tmp_path):
    (tmp_path / "mine.html").write_text("mine")
    with pytest.raises(UsageError, match="no backtest"):
        backtest(failing, "30%", out=tmp_path / "mine.html")
    assert (tmp_path / "mine.html").read_text() == "mine"


def test_snapshots_an_npz_and_any_spelling_of_the_period_agree(failing, tmp_path):
    (folder := tmp_path / "snapshots").mkdir()
    for hour, burst in enumerate(life()):
        np.savetxt(folder / f"{START + timedelta(hours=hour):%Y.%m.%d.%H.%M.%S}", burst.T, "%.5f")
    wanted = rises(backtest(failing, "30%"))
    assert rises(backtest(failing, START.timestamp() + 29.5 * HOUR)) == wanted
    assert (
        rises(backtest(folder, "2024-03-02 05:30", options=ReadOptions(rate=PUMP.rate))) == wanted
    )
    assert rises(backtest(load_windows(failing, PUMP), "30%")) == wanted


def test_each_return_of_a_fault_is_listed(tmp_path):
    path = save_bursts(tmp_path / "pump.npz", bursts([0] * 40 + ([0.3] * 5 + [0] * 15) * 2))
    assert rises(backtest(path, "30h")) == [(42, "warning"), (62, "warning")]


def test_a_stream_of_a_slow_fan():
    x = np.concatenate([fan(500), fan(40, imbalanced=True)])
    (alarm,) = backtest(Windows(x, FAN), 300).alarms
    assert 500 <= alarm.t < 508


@pytest.mark.parametrize(
    ("until", "error", "message"),
    [
        ("soon", UsageError, "cannot be read"),
        ("120%", UsageError, "cannot be read"),
        (math.nan, UsageError, "cannot be read"),
        (0.2, DataError, "runs from 2024-03-01"),
        ("2030-01-01", DataError, "Nothing follows"),
    ],
)
def test_a_healthy_period_that_cannot_be_used(failing, until, error, message):
    with pytest.raises(error, match=message):
        backtest(failing, until)


def test_a_wearers_model_has_no_backtest(failing, model_folder):
    with pytest.raises(UsageError, match="only machines"):
        backtest(failing, "30%", model_folder)


def test_a_gateway_raises_what_the_backtest_lists(failing, broker, tmp_path):
    healthy = load_windows(save_bursts(tmp_path / "healthy.npz", bursts([0] * 40, seed=1)))
    export_monitor(train_monitor(healthy), monitor := tmp_path / "monitor")
    listed = backtest(failing, model=monitor).alarms
    listener = broker.listen("edgeda/pump/#")
    gateway = Gateway(monitor, Settings(state=tmp_path / "s"), broker=Broker.from_url(broker.url))
    with gateway.in_background():
        until(lambda: all(gateway.status().transports.values()))
        for hour, burst in enumerate(life()):
            samples = Samples(
                burst.T.copy(), START.timestamp() + hour * HOUR, PUMP.rate, burst=hour
            )
            listener.client.publish("edgeda/pump/samples", encode_json(samples), qos=1)
        until(lambda: b'"danger"' in b"".join(listener.payloads("edgeda/pump/event")))
    events = map(msgspec.json.decode, listener.payloads("edgeda/pump/event"))
    raised = [(it["t"], it["level"], it["cause"]) for it in events if it["kind"] == "alarm"]
    assert raised == [(it.t, it.level, it.cause) for it in listed]
    assert len(raised) == 2


def test_the_demo_says_that_its_pump_is_simulated(cli, tmp_path):
    said = cli("demo", "--only", "machine", "--out", "pump").out
    assert all(word in said for word in ("simulated", "warning", "danger", "outer race"))
    found = json.loads(cli("demo", "--only", "machine", "--json").out)["machine"]
    assert found["backtest"]["alarms"][0]["t"] > found["onset"]
    assert (tmp_path / "pump" / "trend.html").exists()
    listed = cli("demo", "--only", "machine", "--data-only", "--out", "data").out.split()
    assert listed == sorted(f"data/{it.name}" for it in (tmp_path / "data").iterdir())
