"""The firmware, run on the host against a simulated sensor, and built for an Arduino Uno."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from paho.mqtt import publish

from edgeda.firmware_bridge.decoders import ByteStream
from support.broker import EXAMPLE, PASSWORD, example_broker, needs_mosquitto
from support.firmware import C99, HOST, STRICT, run, sketch, unwrapped
from support.streams import rows_of

AVR = Path("/usr/share/arduino/hardware/arduino/avr")


@pytest.fixture(scope="module", params=["serial_mpu6050", "esp32_mqtt_mpu6050"])
def board(request, tmp_path_factory):
    program = tmp_path_factory.mktemp("sketch") / request.param
    run("c++", "-std=c++11", *STRICT, f"-I{HOST}", *sketch(request.param), "-o", program)
    return program


def test_python_decodes_what_the_header_writes(tmp_path):
    program = tmp_path / "frames"
    run("cc", *C99, HOST / "frames.c", "-o", program)
    batch = ByteStream().push(run(program))
    assert (len(batch.samples), batch.rejected) == (300, [])
    whole = (np.arange(300) * 211 - 32768).reshape(-1, 2) * [0.5, 2]
    for index, samples in enumerate(batch.samples):
        rows, is_float = divmod(index + 2, 2)
        np.testing.assert_array_equal(samples.values, whole[:rows] / (8 if is_float else 1))
        assert (samples.t, samples.burst) == ((None, None) if is_float else (5000, 9))
        assert (samples.seq, samples.rate) == (70000 + index, 20000)
        assert (samples.channels, samples.units) == (("acc_z", "gyro_x"), ("m/s^2", "rad/s"))


@pytest.mark.parametrize(
    ("fifo_bytes", "stall_at_row"), [(1024, 0), (1024, 64), (512, 0), (512, 64), (1008, 0)]
)
def test_a_sketch_sends_a_simulated_sensor_and_marks_what_it_lost(board, fifo_bytes, stall_at_row):
    chip = {"FIFO_BYTES": str(fifo_bytes), "STALL_AT_ROW": str(stall_at_row)}
    output = run(board, env=os.environ | chip)
    assert b"does not answer" in output
    assert ("esp32" in board.name) == (b"edgeda/esp32-0a0b0c0d0e0f/samples" in output)
    frames = ByteStream().push(output).samples
    assert (frames[0].rate, frames[0].units) == (50, ("g",) * 3 + ("deg/s",) * 3)
    counts = rows_of(frames) * 32768 / np.repeat([8, 1000], 3)
    np.testing.assert_allclose(
        counts - counts[:, :1], [np.arange(6) * -1000] * len(counts), atol=0.1
    )
    first_rows = np.array([frame.values[0, 0] * 4096 / 10 for frame in frames])
    np.testing.assert_allclose(np.diff([f.t for f in frames]), np.diff(first_rows) / 50, atol=0.021)
    whole = np.diff(first_rows) == len(frames[0].values)
    assert whole.tolist() == (np.diff([frame.seq for frame in frames]) == 1).tolist()
    assert (~whole).sum() == 1 + bool(stall_at_row)


@needs_mosquitto
@pytest.mark.parametrize("board", ["esp32_mqtt_mpu6050"], indirect=True)
def test_the_example_broker_takes_the_esp32_as_it_logs_in(board, tmp_path):
    output = run(board)
    port, kind, user, password = re.search(rb"login\|(.*)\|\n", output)[1].decode().split("|")
    assert f"listener {port}\n" in (EXAMPLE / "edgeda.conf").read_text()
    assert kind == "tls" and password
    topic, frame = re.search(rb"edgeda/\S+/samples", output)[0].decode(), unwrapped(output)[0]
    with example_broker(tmp_path, ("gateway", user)) as broker:
        gateway = broker.listen("edgeda/+/samples", user="gateway")
        publish.single(
            topic,
            frame,
            qos=1,
            hostname="localhost",
            port=int(broker.tls_url.rpartition(":")[2]),
            auth={"username": user, "password": PASSWORD},
            tls={"ca_certs": str(broker.ca_file)},
        )
        assert gateway.wait_for() == [frame]


@pytest.mark.skipif(not AVR.is_dir(), reason="Debian's arduino-core-avr is not installed")
def test_the_serial_sketch_builds_for_an_uno_and_fits(tmp_path):
    core, wire = AVR / "cores" / "arduino", AVR / "libraries" / "Wire" / "src"
    board = ["-mmcu=atmega328p", "-DF_CPU=16000000L", "-DARDUINO=10819", "-Os", "-Wl,--gc-sections"]
    board += ["-ffunction-sections", "-fdata-sections", "-DDECIMAL_DIG=__DECIMAL_DIG__"]
    board += [f"-I{path}" for path in (core, wire, AVR / "variants" / "standard")]
    cpp = ["avr-g++", *board, "-std=gnu++11", "-fno-exceptions", "-fno-threadsafe-statics", "-c"]
    names = ["main", "abi", "Print", "HardwareSerial", "HardwareSerial0"]
    in_c = [core / "wiring.c", core / "wiring_digital.c", core / "hooks.c", wire / "utility/twi.c"]
    run(*cpp, *STRICT, *sketch("serial_mpu6050"), cwd=tmp_path)
    run(*cpp, wire / "Wire.cpp", *(core / f"{name}.cpp" for name in names), cwd=tmp_path)
    run("avr-gcc", *board, *in_c, *tmp_path.glob("*.o"), "-o", "sketch.elf", cwd=tmp_path)
    code, data, zeroed = map(int, run("avr-size", tmp_path / "sketch.elf").split()[6:9])
    print(f"{code + data} bytes of flash, {data + zeroed} of RAM")
    assert code + data < 32256 and data + zeroed < 1536
