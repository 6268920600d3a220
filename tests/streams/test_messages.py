import json

import cbor2
import numpy as np
import pytest

from edgeda.core.errors import DecodeError, UsageError
from edgeda.firmware_bridge.decoders import StreamFormat, decode_message
from edgeda.firmware_bridge.decoders.limits import MAX_CHANNELS, MAX_MESSAGE, MAX_NESTING
from edgeda.firmware_bridge.encoders import encode_frame, encode_json
from edgeda.firmware_bridge.samples import Samples
from edgeda.runtime.conditioning.layout import find_layout
from support import forms
from support.signals import SIGNAL

ROWS = [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]


def decode(document, **stated):
    (samples,) = decode_message(json.dumps(document).encode(), StreamFormat(**stated))
    assert samples.values.dtype == np.float32
    return samples


def test_a_native_message_keeps_all_that_it_says():
    header = {"seq": 7, "t": 1767225600.5, "rate": 50, "burst": 2, "units": "g"}
    samples = decode({**header, "channels": ["z", "y", "x"], "values": ROWS, "battery": 3.7})
    assert samples.values.tolist() == ROWS
    assert (samples.seq, samples.t, samples.rate, samples.burst) == (7, 1767225600.5, 50, 2)
    assert (samples.channels, samples.units) == (("z", "y", "x"), ("g", "g", "g"))


@pytest.mark.parametrize("per_second", [1, 10**3, 10**6, 10**9])
def test_a_date_may_be_in_any_unit(per_second):
    assert decode({"t": forms.EPOCH * per_second, "values": ROWS}).t == pytest.approx(forms.EPOCH)


@pytest.mark.parametrize("rows", [{"values": ROWS}, {"x": [1, 4], "y": [2, 5], "z": [3, 6]}])
def test_the_speed_of_the_shaft_is_no_channel(rows):
    samples = decode({**rows, "rpm": 1480})
    assert (samples.rpm, samples.values.tolist()) == (1480, ROWS)
    assert decode_message(encode_json(samples))[0].rpm == 1480
    assert decode({**rows, "rpm": "n/a"}).rpm is None


def test_missing_and_quoted_values():
    values = decode({"values": [[None, "2.5", 1e300]]}).values
    np.testing.assert_array_equal(values, [[np.nan, 2.5, np.inf]])


def test_a_flat_list_is_one_channel_unless_the_channels_make_it_a_row():
    assert decode({"values": [1, 2, 3]}).values.shape == (3, 1)
    assert decode({"values": [1, 2, 3], "channels": list("xyz")}).values.shape == (1, 3)


def test_a_message_without_rows_gives_nothing():
    assert decode_message(b'{"values": []}') == []


def test_what_is_stated_fills_gaps_and_overrules_nothing():
    stated = {"rate": 100, "channels": ["az", "ay", "ax"], "units": ["g"]}
    filled = decode({"values": ROWS}, **stated)
    assert (filled.rate, filled.channels, filled.units) == (100, ("az", "ay", "ax"), ("g",) * 3)
    own = decode({"values": ROWS, "rate": 25, "channels": list("xyz"), "units": "mg"}, **stated)
    assert (own.rate, own.channels, own.units) == (25, tuple("xyz"), ("mg",) * 3)


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (b"", "empty"),
        (b"hello", "cannot be parsed"),
        (b'{"values": [[1, 2], [3', "cannot be parsed"),
        (b'{"values": [[1, 2, 3], [1, 2], [1, 2, 3, 4]]}', "one length"),
        (b'{"values": [[1, 2], "12"]}', "one length"),
        (b'{"values": [["a"]]}', "not a number"),
        (b'{"values": [[[1]]]}', "not a number"),
        (b'{"values": 3}', "not a list"),
        (b'{"values": [[1]], "rate": 0}', "rate"),
        (b'{"values": [[1]], "seq": "x"}', "seq"),
        (b'{"values": [[1, 2]], "channels": ["x"]}', "names 1 channels"),
        (b'{"values": [[1, 2]], "units": ["g", "g", "g"]}', "3 units"),
        (b'{"values": [[1]], "times": [1, 2]}', "each row"),
        (b'{"x": [1, 2], "y": [1]}', "one length"),
        (b'{"battery": 3.7}', "--field"),
        (b'[{"a": 1}]', "--field"),
        (b"1,2\n1,2,3", "not alike"),
        (b"\xed\x02" + bytes(30), "version 2"),
        (forms.frames_int16(np.ones((4, 3)), 50)[0][:-1], "promises"),
    ],
)
def test_a_bad_message_names_its_fault(payload, cause):
    with pytest.raises(DecodeError, match=cause):
        decode_message(payload)


def _shared_rows():
    row = [0.5] * 64
    return cbor2.dumps({"values": [row] * 1000}, value_sharing=True)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: b" " * (MAX_MESSAGE + 1), "larger than 4 MiB"),
        (lambda: b"[" * 1_000_000, "nested"),
        (lambda: b'{"a":' * (MAX_NESTING + 1) + b"1" + b"}" * (MAX_NESTING + 1), "nested"),
        (lambda: b'{"values":[[1]],"a":' + b"[" * 40 + b"]" * 40 + b"}", "nested"),
        (lambda: b"\x81" * 1_000_000, "depth"),
        (lambda: json.dumps({"values": [[0] * (MAX_CHANNELS + 1)]}).encode(), "65 channels"),
        (lambda: json.dumps([{"n": f"c{n}", "v": 1} for n in range(999)]).encode(), "65 channels"),
        (lambda: json.dumps({f"c{n}": [1] for n in range(999)}).encode(), "fields"),
        (lambda: b"\xa1\x66values\x9b" + b"\x7f" * 8, "cannot be parsed"),
        (
            lambda: json.dumps(
                [{"x": 1, "y": 1}, *({"a": [{f"k{n}": 1}]} for n in range(999))]
            ).encode(),
            "kinds",
        ),
        (_shared_rows, "tag"),
    ],
)
def test_limits(make, cause):
    with pytest.raises(DecodeError, match=cause):
        decode_message(make())


@pytest.mark.parametrize("dumps", [cbor2.dumps, lambda document: json.dumps(document).encode()])
def test_edge_impulse_with_one_axis_and_no_units(dumps):
    sensors = [{"name": "vib", "units": "N/A"}]
    payload = {"device_name": "pump", "interval_ms": 0.0625, "sensors": sensors, "values": [1, 2]}
    (samples,) = decode_message(dumps({"payload": payload}))
    assert samples.values.tolist() == [[1], [2]]
    assert (samples.rate, samples.units, samples.device) == (16000, (None,), "pump")


def _reading(name, milliseconds, x):
    time = forms.EPOCH * 10**9 + milliseconds * 10**6
    return {"name": name, "time": time, "values": {"z": 0, "y": 0, "x": x}}


def test_sensor_logger_puts_sensors_on_one_clock_and_ignores_the_location():
    place = {"name": "location", "time": 1, "values": {"latitude": 48.1, "longitude": 11.5}}
    payload = [_reading("gyroscope", t, t) for t in (-5, 5, 15)]
    payload += [place, *(_reading("accelerometer", t, t + 1) for t in (10, 0))]
    samples = decode({"messageId": 3, "deviceId": "phone", "payload": payload})
    assert samples.channels[::3] == ("linear_acc_x", "gyro_x")
    np.testing.assert_allclose(samples.values[:, ::3], [[1, 0], [11, 10]], atol=1e-3)
    assert (samples.seq, samples.device) == (3, "phone")
    with pytest.raises(DecodeError, match="motion sensors"):
        decode({"messageId": 4, "payload": [place]})


@pytest.mark.parametrize(
    "document",
    [
        {"x": [1, 4], "y": [2, 5], "z": [3, 6], "battery": 3.7, "lat": [48.1, 48.1]},
        {"acc": {"x": [1, 4], "y": [2, 5], "z": [3, 6]}},
        [{"ax": 1, "ay": 2, "az": 3}, {"az": 6, "ay": 5, "ax": 4}],
        ROWS,
    ],
)
def test_home_made_forms(document):
    assert decode(document).values.tolist() == ROWS


@pytest.mark.parametrize(
    ("clock", "t"),
    [
        ({"t": 12.5}, 12.5),
        ({"t": 12}, 12),
        ({"timestamp": 12500}, 12.5),
        ({"millis": 12500}, 12.5),
        ({"t_us": 12_500_000}, 12.5),
        ({"time": "2026-01-01T00:00:00.5Z"}, forms.EPOCH + 0.5),
        ({"time": forms.EPOCH}, forms.EPOCH),
        ({"ts": forms.EPOCH * 1000 + 500}, forms.EPOCH + 0.5),
        ({"timeMs": 12500}, 12.5),
        ({"time": "12:30:01"}, None),
        ({"T": 24.5}, None),
    ],
)
def test_the_clock_of_a_single_sample(clock, t):
    assert decode({"x": 1, "y": 2, "z": 3, **clock}).t == t


@pytest.mark.parametrize(
    "document",
    [{"data": {"z": 3, "y": 2, "x": 1}}, {"z_accel": 3, "y_accel": 2, "x_accel": 1, "battery": 9}],
)
def test_axes_are_found_under_other_names(document):
    samples = decode(document)
    assert find_layout(SIGNAL, 3, samples.channels, None).apply(samples.values).tolist() == [
        [1, 2, 3]
    ]


def test_stamps_that_rows_share_time_only_the_message():
    samples = decode({"x": [1] * 6, "y": [2] * 6, "t": [forms.EPOCH] * 3 + [forms.EPOCH + 1] * 3})
    assert (samples.t, samples.times) == (forms.EPOCH, None)


@pytest.mark.parametrize(
    ("units", "expected"), [(["g"], ("g", None, "mg")), (["gyro=dps"], (None, "deg/s", "mg"))]
)
def test_stated_units_mean_what_they_do_for_files(units, expected):
    samples = decode({"values": [1, 2, 3]}, channels=["ax", "gx", "ay (mg)"], units=units)
    assert (samples.units, samples.values.tolist()) == (expected, [[1, 2, 3]])


def test_senml_carries_base_fields_over_and_parts_devices():
    pack = [
        {"bn": "urn:dev:a:", "bt": forms.EPOCH, "bu": "m/s2", "bv": 10, "n": "x", "v": 1},
        {"n": "y", "v": 2},
        {"n": "x", "t": 0.5, "v": 3},
        {"n": "y", "t": 0.5, "v": 4},
        {"n": "battery", "u": "%EL", "v": 80},
        {"n": "note", "vs": "fine"},
        {"n": "where", "u": "lat", "v": 48.1},
        {"bn": "urn:dev:b:", "bv": 0, "n": "x", "v": 5},
    ]
    first, second = decode_message(json.dumps(pack).encode())
    assert (first.device, first.channels, first.units) == ("urn:dev:a", ("x", "y"), ("m/s2",) * 2)
    assert first.values.tolist() == [[11, 12], [13, 14]]
    assert first.times.tolist() == [forms.EPOCH, forms.EPOCH + 0.5]
    assert (second.device, second.values.tolist()) == ("urn:dev:b", [[5]])


def test_senml_in_cbor_with_relative_times_and_whole_names():
    pack = [{0: f"pump/acc/{axis}", 6: t, 2: 1.0} for t in (-0.04, -0.02, 0) for axis in "xyz"]
    (samples,) = decode_message(cbor2.dumps(pack))
    assert (samples.device, samples.channels) == ("pump", ("acc_x", "acc_y", "acc_z"))
    assert (samples.t, samples.times, samples.rate) == (None, None, 50)


def test_a_field_mapping_reads_other_json_and_leaves_known_forms_alone():
    fields = {
        "acc_x": "data.*.a.0",
        "acc_y": "data.*.a.1",
        "t_ms": "data.*.at",
        "device": "meta.id",
    }
    data = [{"a": [1, 2], "at": 20}, {"a": [4, 5], "at": 40}]
    samples = decode({"meta": {"id": 17}, "data": data}, fields=fields)
    assert (samples.values.tolist(), samples.device) == ([[1, 2], [4, 5]], "17")
    assert (samples.channels, samples.times.tolist()) == (("acc_x", "acc_y"), [0.02, 0.04])
    assert decode({"values": ROWS}, fields=fields).values.tolist() == ROWS
    with pytest.raises(DecodeError, match=r"nothing at data\.\*\.a\.1"):
        decode({"data": [{"a": [1]}]}, fields=fields)


def test_a_field_mapping_of_whole_rows():
    samples = decode({"d": {"imu": ROWS}, "hz": "52"}, fields={"values": "d.imu", "rate": "hz"})
    assert (samples.values.tolist(), samples.rate) == (ROWS, 52)
    with pytest.raises(UsageError, match="either"):
        StreamFormat(fields={"rate": "hz"})


@pytest.mark.parametrize(
    ("encode", "error"),
    [(encode_json, 0), (encode_frame, 0), (lambda samples: encode_frame(samples, True), 1e-4)],
)
def test_what_is_encoded_decodes(encode, error):
    values = np.random.default_rng(0).normal(size=(50, 2)).astype(np.float32)
    header = {"t": 3.5, "rate": 20000.0, "seq": 9, "burst": 4}
    sent = Samples(values, channels=("acc_z", "gyro_x"), units=("g", "deg/s"), **header)
    (got,) = decode_message(encode(sent))
    np.testing.assert_allclose(got.values, values, rtol=0, atol=error)
    sent.values = got.values = None
    assert got == sent
