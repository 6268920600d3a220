import errno
import re
import threading
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import serial

from edgeda.core.errors import TransportError
from edgeda.firmware_bridge.decoders import StreamFormat
from edgeda.firmware_bridge.samples import Samples
from edgeda.firmware_bridge.transports import serial as serial_transport
from edgeda.firmware_bridge.transports.serial import SerialTransport, open_port
from edgeda.firmware_bridge.transports.unclocked import Unclocked
from support.streams import Reader

LINES = b"1,2,3\n" * 5
STATED = StreamFormat(rate=50)


def test_a_board_is_awaited_and_survives_being_replugged(pty, caplog):
    pty.unplug()
    with closing(SerialTransport(pty.port, STATED)) as transport:
        reader = Reader(transport)
        assert "`edgeda ports`" in transport.problem
        for count in (1, 2):
            pty.plug()
            reader.until_connected()
            pty.write(LINES + b"9,9,")
            assert reader.until_rows(5 * count).tolist() == [[1, 2, 3]] * 5 * count
            pty.unplug()
            reader.until(lambda: not transport.connected)
    assert [samples.restart for samples in reader.got.samples][-1]
    assert {samples.device for samples in reader.got.samples} == {"board"}
    assert sum("Lost" in record.message for record in caplog.records) == 2


def test_a_line_that_was_under_way_when_the_port_opened_is_dropped(pty, monkeypatch):
    def open_in_mid_line(*settings):
        port = open_port(*settings)
        pty.write(b"75,2,3\n" + LINES)
        while not port.in_waiting:
            time.sleep(0.01)
        return port

    monkeypatch.setattr(serial_transport, "open_port", open_in_mid_line)
    with closing(SerialTransport(pty.port, STATED)) as transport:
        assert Reader(transport).until_rows(5).tolist() == [[1, 2, 3]] * 5


def test_lines_without_a_rate_are_not_held_for_ever(pty):
    with closing(SerialTransport(pty.port, expected_rate=50)) as transport:
        reader = Reader(transport)
        pty.write(LINES)
        assert len(reader.until_rows(5)) == 5
        assert reader.got.samples[0].rate is None


def test_noise_suggests_the_baud_rate(pty, caplog):
    with closing(SerialTransport(pty.port)) as transport:
        noise = np.random.default_rng(0).bytes(6000)
        threading.Thread(target=pty.write, args=[noise], daemon=True).start()
        Reader(transport).until(lambda: "--baud" in caplog.text)


def test_a_port_in_use(pty):
    with open_port(pty.port, 115200), pytest.raises(TransportError, match="in use"):
        open_port(pty.port, 115200)


def test_a_file_that_is_no_port(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(TransportError, match="not a serial port"):
        open_port(str(tmp_path / "file"), 115200)


def test_a_hint_on_permission(pty, monkeypatch):
    def refuse(*_, **__):
        raise serial.SerialException(errno.EACCES, "could not open port")

    # The superuser, who often runs tests, is refused nothing.
    monkeypatch.setattr(serial, "Serial", refuse)
    with pytest.raises(TransportError, match="dialout"):
        open_port(pty.port, 115200)


def measured(arrivals, expected=50, fastest=225):
    """The rates given to samples that arrive as (time, rows), all of which must come out."""
    meter, out = Unclocked("board", expected, fastest), []
    for now, rows in arrivals:
        out += meter.push([], now) + meter.push([Samples(np.zeros((rows, 3), np.float32))], now)
    out += meter.push([], now + 2)
    assert len(out) == len(arrivals)
    return [samples.rate for samples in out]


def paced(rate, rows=1, start=0.0, seconds=5):
    times = start + np.arange(0, seconds, rows / rate)
    late = np.random.default_rng(0).uniform(0, 0.016, len(times))
    return [(time, rows) for time in np.maximum.accumulate(times + late)]


@pytest.mark.parametrize("rows", [1, 8])
@pytest.mark.parametrize("rate", [40.5, 53.5, 100, 198.6])
def test_the_rate_is_measured_before_any_sample_goes_on(rate, rows):
    (found,) = set(measured(paced(rate, rows)))
    assert found == pytest.approx(rate, rel=0.005)


def test_a_rate_close_to_the_models_is_the_models():
    assert set(measured(paced(49.6))) == {50}


@pytest.mark.parametrize("stall", [0.9, 2.0])
def test_a_stall_after_reset_does_not_lower_the_rate(stall):
    rates = measured([*paced(100, seconds=0.05), *paced(100, start=stall)])
    assert rates[-1] == pytest.approx(100, rel=0.005)


def test_a_backlog_has_no_rate(caplog):
    assert set(measured(paced(5000, rows=100))) == {None}
    assert "--rate" in caplog.text


def test_the_example_service_shuts_out_no_port():
    unit = (Path(__file__).parents[2] / "examples/systemd/edgeda.service").read_text()
    settings = dict(re.findall(r"(?m)^(\w+)=(.*)", unit))
    assert settings["SupplementaryGroups"] == "dialout"
    # Each of these makes systemd allow only the devices on a list.
    assert not settings.keys() & {"DeviceAllow", "DevicePolicy", "PrivateDevices", "ProtectClock"}
