"""What boards and gateways really send: nested JSON, stated rates, counts, and samples in parts."""

import json
from contextlib import closing

import numpy as np
import pytest

from edgeda.core.channels import parse_channel
from edgeda.core.errors import DecodeError, UsageError
from edgeda.firmware_bridge.decoders import ByteStream, StreamFormat, decode_message
from edgeda.firmware_bridge.decoders.parts import Parts
from edgeda.firmware_bridge.samples import Samples
from edgeda.firmware_bridge.transports.broker import Broker
from edgeda.firmware_bridge.transports.mqtt import MqttTransport
from support.forms import EPOCH
from support.streams import Reader, rows_of

ACC, GYRO = ("acc_x", "acc_y", "acc_z"), ("gyro_x", "gyro_y", "gyro_z")
XYZ = {"x": 1, "y": 2, "z": 3}
COLUMNS = {"x": [1, 4], "y": [2, 5], "z": [3, 6]}
ROWS = np.arange(60, dtype=np.float32).reshape(10, 6)


def decode(document, **stated):
    payload = document if isinstance(document, bytes) else json.dumps(document).encode()
    (samples,) = decode_message(payload, StreamFormat(**stated))
    return samples


def described(samples):
    """The canonical names and units."""
    units = samples.units or [None] * len(samples.channels)
    return tuple(zip(*map(parse_channel, samples.channels, units), strict=True))


@pytest.mark.parametrize("rows", [COLUMNS, {"values": [[1, 2, 3]]}, {"a": {"data": COLUMNS}}])
@pytest.mark.parametrize(
    "stated",
    [
        *({key: 800} for key in ("fs", "odr", "sample_rate", "sampleRate", "sampling_rate", "hz")),
        {"frequency": 800},
        {"odr": "800Hz"},
        {"rate_khz": 0.8},
        {"interval_ms": 1.25},
        {"dt_us": 1250},
        {"meta": {"fs": 800}},
    ],
    ids=str,
)
def test_a_rate_is_found_under_its_usual_names(rows, stated):
    assert decode(rows | stated).rate == 800


@pytest.mark.parametrize(
    "other", [{"heart": {"rate": 72}}, {"frequency": 868_100_000}, {"odr": "high"}, {"fs": True}]
)
def test_what_only_looks_like_a_rate_is_none(other):
    assert decode(COLUMNS | other).rate is None


@pytest.mark.parametrize(
    ("document", "t"),
    [
        (
            {
                "Time": "2026-01-01T00:00:00",
                "LIS3DH": {f"Accel{k.upper()}Axis": v for k, v in XYZ.items()},
            },
            EPOCH,
        ),
        (
            {
                "received_at": "2026-01-01T00:00:00.250000001Z",
                "uplink_message": {
                    "decoded_payload": {"accelerometer_1": XYZ, "gps_2": {"latitude": 1}},
                    "rx_metadata": [{"timestamp": 5, "location": {"x": 7, "y": 8}}],
                    "settings": {"frequency": "868100000", "timestamp": 5},
                },
            },
            EPOCH + 0.25,
        ),
        ({"Body": {"Timestamp": 9000, "ArrayAcc": [XYZ]}}, 9.0),
        ({"accel": [1, 2, 3], "ts": EPOCH * 1000}, EPOCH),
        ({"acc": [[1, 2, 3]], "t_ms": 500}, 0.5),
        ({"imu": {"ax": 1, "ay": 2, "az": 3}}, None),
        ({"sensor": "accelerometer", **XYZ}, None),
        ({"values": [{"ax": 1, "ay": 2, "az": 3, "n": 7}]}, None),
        ({"values": [[1, 2, 3]], "channels": ACC, "t_ms": 500}, 0.5),
        (b"ax:1,ay:2,az:3", None),
        (b"\xef\xbb\xbft_ms,ax,ay,az\r\n500,1,2,3\r\n", 0.5),
    ],
)
def test_axes_and_clock_are_found_wherever_they_are(document, t):
    samples = decode(document)
    assert (described(samples)[0], samples.values.tolist()) == (ACC, [[1, 2, 3]])
    assert (samples.t, samples.rate) == (t, None)


@pytest.mark.parametrize("payload", [b"1,2,3", b"1 2 3\n", b"[1, 2, 3]", b'{"samples": [[1,2,3]]}'])
def test_a_bare_row(payload):
    assert decode(payload).values.tolist() == [[1, 2, 3]]


def test_two_sensors_of_one_kind_keep_their_names():
    assert len(set(decode({"left": {"acc": XYZ}, "right": {"acc": XYZ}}).channels)) == 6


def test_a_list_of_packets_gives_each_its_time():
    log = {"fs": 52, "Acc": [{"Timestamp": t, "ArrayAcc": [XYZ] * 4} for t in (9000, 9077)]}
    found = decode_message(json.dumps(log).encode())
    assert [(s.t, s.rate, len(s.values)) for s in found] == [(9.0, 52, 4), (9.077, 52, 4)]


COUNTS = {"ax": 16384, "ay": 0, "az": -8192, "gx": 131, "gy": 0, "gz": 0}


@pytest.mark.parametrize(
    ("more", "scale", "row"),
    [
        ({}, ["1/16384"], [1, 0, -0.5, 131, 0, 0]),
        ({"units": "raw"}, ["acc=1/16384", "gyro=1/131"], [1, 0, -0.5, 1, 0, 0]),
        ({"units": "g", "ax": 1}, ["1/16384"], [1, 0, -8192, 131, 0, 0]),
        ({"scale": 2**-14, "gx": 0}, [], [1, 0, -0.5, 0, 0, 0]),
        ({"scale": 16384, "gx": 0}, [], [1, 0, -0.5, 0, 0, 0]),
        ({"scale": 16}, [], list(COUNTS.values())),
        ({"scale": 0.5, "ay": 0.25}, [], [16384, 0.25, -8192, 131, 0, 0]),
    ],
)
def test_raw_counts_are_scaled(more, scale, row):
    np.testing.assert_allclose(decode(COUNTS | more, scale=scale).values, [row], rtol=1e-6)


def test_a_bad_scale_is_named():
    with pytest.raises(UsageError, match="not a scale"):
        StreamFormat(scale=["1/0"])
    with pytest.raises(DecodeError, match="--scale"):
        decode(COUNTS, scale=["mag=2"])


@pytest.mark.parametrize(
    "names",
    [
        ("pump/accel/", "pump/gyro/", "xyz"),
        ("pump:acc_", "pump:gyro_", "xyz"),
        ("pump/3313/0/", "pump/3334/0/", ["5702", "5703", "5704"]),
    ],
)
def test_senml_whose_base_names_differ_by_sensor(names):
    *bases, axes = names
    pack = [{"bver": 10, "bt": EPOCH}]
    for base, times in zip(bases, ([0.25, 0.5, 0.75], [0, 1]), strict=True):
        pack += [{"bn": base}, *({"n": axis, "t": t, "v": t} for t in times for axis in axes)]
    samples = decode(pack)
    assert (samples.device, samples.channels) == ("pump", ACC + GYRO)
    assert samples.values.tolist() == [[t] * 6 for t in (0.25, 0.5, 0.75)]


def printed(form, rows=ROWS):
    return "".join(form.format(*row, t=20 * i) for i, row in enumerate(rows.tolist())).encode()


TELEPLOT = "".join(f">{name}:{{{i}}}\n" for i, name in enumerate(ACC + GYRO))
TWO_LINES = (
    "Acceleration X: {0}, Y: {1}, Z: {2} m/s^2\nRotation X: {3}, Y: {4}, Z: {5} rad/s\n"
    "Temperature: 24.1 degC\n\n"
)
SI = ("m/s^2",) * 3 + ("rad/s",) * 3


@pytest.mark.parametrize(
    ("form", "units", "timed"),
    [
        (TELEPLOT + ">temp:20\n", (None,) * 6, False),
        (TELEPLOT.replace(":", ":{t}:").replace("\n", "|np\n"), (None,) * 6, True),
        (TWO_LINES, SI, False),
        ("ACC,{0},{1},{2}\nGYR,{3},{4},{5}\n", (None,) * 6, False),
        ("a/g:\t{0}\t{1}\t{2}\t{3}\t{4}\t{5}\n", (None,) * 6, False),
        ("Accel: {0}, {1}, {2} m/s^2 | Gyro (rad/s): {3} {4} {5}\n", SI, False),
        (
            "X={0}g Y={1}g Z={2}g gx={3}dps gy={4}dps gz={5}dps\n",
            ("g",) * 3 + ("deg/s",) * 3,
            False,
        ),
        ("12:00:00.{t:03} -> ax:{0} ay:{1} az:{2} gx:{3} gy:{4} gz:{5}\n", (None,) * 6, True),
    ],
)
def test_what_sketches_print(form, units, timed):
    found = ByteStream().push(b"Offset X: 1 Y: 2 Z: 3\n" + printed(form)).samples
    assert {described(samples) for samples in found} == {(ACC + GYRO, units)}
    np.testing.assert_array_equal(rows_of(found), ROWS)
    if timed:
        np.testing.assert_allclose(np.diff(np.concatenate([s.times for s in found])), 0.02)


def test_a_date_before_the_values_is_the_clock():
    lines = printed("01/02/2000,00:00:01.{t:03},{0},{1},{2},50.0,\n")
    (samples,) = ByteStream().push(b"rtcDate,rtcTime,aX,aY,aZ,output_Hz,\n" + lines).samples
    assert (described(samples)[0], samples.values.tolist()) == (ACC, ROWS[:, :3].tolist())
    np.testing.assert_allclose(samples.times, 1 + np.arange(10) / 50)


@pytest.mark.parametrize(
    "text", ["Retry 1", "3 sensors found", "load:0x3fff0030,len:1184", "v1.2.3"]
)
def test_prose_with_numbers_is_no_sample(text):
    assert not ByteStream().push(f"{text}\n".encode() * 5).samples


@pytest.mark.parametrize("lost", [0, 1, 24, 25, 29])
def test_a_lost_line_does_not_shift_the_axes_against_each_other(lost):
    lines = printed(TELEPLOT).splitlines(keepends=True)
    rows = rows_of(ByteStream().push(b"".join(lines[:lost] + lines[lost + 1 :])).samples)
    np.testing.assert_array_equal(rows[-4:], ROWS[-4:])
    assert len(rows) >= 9


def test_json_lines_for_each_sensor():
    form = '{{"type":"accel","x":{0},"y":{1},"z":{2}}}\n{{"type":"gyro","x":{3},"y":{4},"z":{5}}}\n'
    found = [s for s in ByteStream().push(printed(form)).samples if len(s.channels) == 6]
    np.testing.assert_array_equal(rows_of(found), ROWS[1:])


def test_blocks_of_sensors_on_different_beats_are_joined_by_time():
    def block(channels, t, rate, rows):
        values = np.repeat(t + np.arange(rows) / rate, 3).reshape(-1, 3).astype(np.float32)
        return t + rows / rate, Samples(values, t, rate, channels=channels)

    sent = [block(ACC, t / 2, 50.0, 25) for t in range(20)]
    sent += [block(GYRO, 0.8 * t, 100.0, 80) for t in range(13)]
    parts = Parts()
    parts.push(sent.pop(0)[1]), parts.push(sent.pop(19)[1])
    found = parts.begin()
    found += [whole for _, s in sorted(sent, key=lambda pair: pair[0]) for whole in parts.push(s)]
    np.testing.assert_allclose(rows_of(found), np.outer(np.arange(500) / 50, np.ones(6)), atol=1e-4)


def test_a_sensor_that_stops_is_not_stood_in_for_without_end():
    parts, row = Parts(), np.ones((1, 3), np.float32)
    for channels in [ACC, GYRO] * 3 + [ACC] * 600:
        found = parts.push(Samples(row, channels=channels))
    assert [samples.channels for samples in found] == [ACC]


@pytest.mark.parametrize(
    ("pattern", "device", "publish"),
    [
        ("plant/{device}/#", "pump", lambda r: {"accel": r[:3], "gyro": r[3:], "battery": 3.7}),
        ("plant/{device}/+", "pump", lambda r: dict(zip(ACC + GYRO, r, strict=True))),
        (
            "plant/#",
            "plant.pump",
            lambda r: {n.replace("_", "/"): v for n, v in zip(ACC + GYRO, r, strict=True)},
        ),
        (
            "plant/{device}/+",
            "pump",
            lambda r: {
                s: dict(zip("xyz", r[i:], strict=False)) for s, i in (("acc", 0), ("gyro", 3))
            },
        ),
    ],
)
def test_a_topic_for_each_sensor_or_axis(broker, pattern, device, publish):
    stream = StreamFormat(units=["acc=g", "gyro=deg/s"])
    with closing(MqttTransport(Broker.from_url(broker.url), stream, [pattern])) as transport:
        reader, sender = Reader(transport).until_connected(), broker.listen()
        for row in ROWS.tolist():
            for topic, payload in publish(row).items():
                sender.publish(f"plant/pump/{topic}", json.dumps(payload))
        np.testing.assert_array_equal(reader.until_rows(10), ROWS)
    units = ("g",) * 3 + ("deg/s",) * 3
    assert {(s.device, *described(s)) for s in reader.got.samples} == {(device, ACC + GYRO, units)}
    assert not reader.got.rejected


def test_a_phone_whose_messages_hold_no_motion_is_named(broker):
    with closing(MqttTransport(Broker.from_url(broker.url))) as transport:
        reader = Reader(transport).until_connected()
        message = {"messageId": 0, "deviceId": "phone-7", "payload": []}
        broker.listen().publish("sensor-logger", json.dumps(message))
        assert reader.until(lambda: reader.got.rejected).rejected[0].device == "phone-7"
