"""The firmware library on this machine: its reports, its budget, and its checks of an update."""

import contextlib
import struct

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeda.core.errors import DecodeError, ModelError, UsageError
from edgeda.firmware_bridge.decoders.frame import wrap
from edgeda.firmware_bridge.decoders.reports import (
    REPORT,
    STARTS,
    decode_report,
    pack_window,
    unpack_window,
)
from edgeda.firmware_bridge.encoders import encode_frame
from edgeda.firmware_bridge.samples import Samples
from edgeda.firmware_bridge.updates import UpdateKey, piece
from edgeda.runtime.gateway.serving.weight_updates import UpdateError, answer, build_update, refusal
from edgeda.runtime.model import Model
from edgeda.runtime.model_folder.sensor_weights import model_id, read_sensor_weights, signature
from support.firmware import HOST, STRICT, build_sensor, frames_of, play, run, sketch, unwrapped
from support.signals import CLASSES, SIGNAL, samples

KEY = UpdateKey(bytes(range(32)))
INSTALLED, WRONG_SIZE, NOT_AUTHENTIC, NOT_NEWER, WRONG_LAYOUT, FAILED_VECTORS = "123456"
ROWS = np.concatenate([samples(label, 1280) for label in CLASSES])


def reports(frames):
    return [decode_report(frame) for frame in frames if frame.startswith(REPORT)]


def joined(found, field):
    return [value for report in found for value in getattr(report, field)]


def times(found):
    return [it.t + n * it.hop / SIGNAL.rate for it in found for n in range(len(it.guesses))]


def windows_of(rows):
    return np.stack([rows[at : at + 128].T for at in range(0, len(rows) - 127, 64)])


@pytest.fixture(scope="module")
def models(tiny):
    return [Model.load(tiny / name, "int8") for name in ("first", "second")]


@pytest.fixture(scope="module")
def update(models):
    layout = read_sensor_weights(models[0].folder, models[0].manifest).layout
    return lambda version=1, model=1, device="collar", key=KEY: build_update(
        key, device, models[model], version, layout
    )


@pytest.fixture
def key_file(tmp_path):
    (tmp_path / "key").write_bytes(KEY.for_device("collar"))
    return tmp_path / "key"


def pieces(update):
    return [piece(update, at, 160) for at in range(0, len(update), 160)]


def test_every_window_is_reported_as_a_gateway_would_classify_it(sensor, models):
    found = reports(play(sensor, frames_of(ROWS, SIGNAL), budget=10**6)[0])
    x = windows_of(ROWS)
    expected = models[0].run(x).probabilities
    assert joined(found, "guesses") == expected.argmax(axis=1).tolist()
    np.testing.assert_allclose(joined(found, "confidences"), expected.max(axis=1), atol=0.03)
    np.testing.assert_allclose(times(found), 10 + 1.28 * np.arange(len(x)), atol=1e-3)
    manifest = models[0].manifest
    assert {(it.signature, it.model) for it in found} == {(signature(manifest), model_id(manifest))}
    rows = np.cumsum([len(it.guesses) for it in found]) - 1
    sent = [(it.window, x[row]) for it, row in zip(found, rows, strict=True) if it.window]
    assert len(sent) > 3
    for packed, window in sent:
        assert np.abs(unpack_window(packed, 3, 128) - window).max() <= np.ptp(window) / 500


def test_an_alarm_is_reported_at_once_and_other_labels_in_batches(sensor):
    found = reports(play(sensor, frames_of(ROWS[:2560], SIGNAL))[0])
    assert 10 < max(len(it.guesses) for it in found) * 1.28 < found[0].pause < 20
    first = next(at for at, it in enumerate(found) if any(it.guesses))
    assert not any(found[first].guesses[:-1])
    sizes = [len(it.guesses) for it in found[first + 1 : first + 4]]
    assert sizes[:2] == [1, 1] and sizes[2] > 5


def test_no_window_spans_lost_rows_and_a_dead_sensor_is_flagged(sensor):
    rows, still = samples("normal", 320), samples("normal", 128) * [0.01, 0.01, 0.01]
    parts = [rows, rows, np.repeat(rows[:1], 128, axis=0), still, np.full((128, 3), np.nan)]
    frames = [f for n, part in enumerate(parts) for f in frames_of(part, SIGNAL, 100 * n, 50 * n)]
    found = reports(play(sensor, frames)[0])
    assert [(it.starts, len(it.guesses)) for it in found] == [(True, n) for n in (4, 4, 1, 1)]
    assert joined(found, "faults")[-3:] == [None, "frozen", "stopped"]


def test_channels_are_found_by_name_and_converted(sensor):
    def frame(values, rate=50, **described):
        return encode_frame(Samples(values.astype(np.float32), 0.0, rate, **described), int16=True)

    rows, names = ROWS[:128], ("gyro_x", "acc_z", "acc_y", "acc_x")
    turned = np.column_stack([rows[:, 0], rows[:, ::-1] * 9.80665])
    plain = reports(play(sensor, [frame(rows)])[0])
    named = frame(turned, channels=names, units=("deg/s", *["m/s^2"] * 3))
    assert reports(play(sensor, [named])[0]) == plain != []
    unusable = [frame(rows, 60), frame(turned[:, :3], channels=names[:3]), frame(rows[:, :2])]
    assert play(sensor, [*unusable, frame(rows, units=("deg/s",) * 3)]) == ([], ["unusable"] * 4)


def test_no_hour_overruns_the_budget_and_the_unusual_is_favoured(tiny, tmp_path):
    for name in ("edgeda_model.c", "edgeda_model.h"):
        (tmp_path / name).write_bytes((tiny / name).read_bytes())
    rng = np.random.default_rng(0)
    usual, odd = samples("normal", 1280), rng.normal(0, 2, (128, 3))
    rows = np.tile(np.concatenate([usual, odd]), (270, 1))
    frames, _ = play(build_sensor(tmp_path, "-O2"), frames_of(rows, SIGNAL, size=1408))
    found, budget = reports(frames), 50 * 3600 * 6 / 11
    t, spent = np.array([it.t for it in found]), np.cumsum([len(frame) + 40 for frame in frames])
    hourly = spent[np.searchsorted(t, t + 3600) - 1] - spent
    assert 0.8 * budget < hourly.max() <= budget
    sent = [it for it in found if it.window]
    unknown = np.mean([it.novelties[-1] > 1 for it in sent])
    assert 1.5 * np.mean(np.array(joined(found, "novelties")) > 1) < unknown < 0.7
    assert {it.novelties[-1] > 1 for it in sent if it.favoured} == {True}


def test_an_update_in_pieces_replaces_the_weights(sensor, models, update, key_file):
    parts = pieces(update())
    # Pieces that come twice, or out of turn, are ignored.
    frames = [*parts[:5], parts[2], parts[9], *parts[5:], *frames_of(ROWS, SIGNAL)]
    sent, outcomes = play(sensor, frames, key_file=key_file)
    expected = models[1].run(windows_of(ROWS)).probabilities.argmax(axis=1)
    assert outcomes == [INSTALLED] and joined(reports(sent), "guesses") == expected.tolist()
    assert {it.model for it in reports(sent)} == {model_id(models[1].manifest)}


def resigned(update, at, value):
    """An update that the gateway itself got wrong."""
    content = update[:at] + value + update[at + len(value) : -32]
    return content + KEY.sign("collar", content)


def flipped(update, at):
    return update[:at] + bytes([update[at] ^ 1]) + update[at + 1 :]


BAD_UPDATES = {
    "cut short": (lambda make: make(3, 0)[:-1], WRONG_SIZE),
    "torn": (lambda make: make(3, 0)[:8000] + make(3, 1)[8000:], NOT_AUTHENTIC),
    "one bit of a weight": (lambda make: flipped(make(3, 0), 5000), NOT_AUTHENTIC),
    "version raised": (lambda make: flipped(make(1, 0), 9), NOT_AUTHENTIC),
    "another secret": (lambda make: make(3, 0, key=UpdateKey(bytes(32))), NOT_AUTHENTIC),
    "another device": (lambda make: make(3, 0, device="collar2"), NOT_AUTHENTIC),
    "replayed": (lambda make: make(1, 0), NOT_NEWER),
    "same version": (lambda make: make(2, 0), NOT_NEWER),
    "other code": (lambda make: resigned(make(3, 0), 12, bytes(8)), WRONG_LAYOUT),
    "wrong weights": (lambda make: resigned(make(3, 0), 20, make()[20:9000]), FAILED_VECTORS),
    "NaN weights": (lambda make: resigned(make(3, 0), 20, b"\xff" * 14000), FAILED_VECTORS),
}


@pytest.mark.parametrize("name", BAD_UPDATES)
def test_a_bad_update_changes_nothing(name, sensor, update, key_file):
    make, outcome = BAD_UPDATES[name]
    stream = list(frames_of(ROWS[1000:1600], SIGNAL))
    before, _ = play(sensor, [update(2), *stream], key_file=key_file)
    after, outcomes = play(sensor, [update(2), make(update), *stream], key_file=key_file)
    assert outcomes == [INSTALLED, outcome]
    assert reports(after) == reports(before)


def test_a_refusal_is_told_to_the_gateway_and_a_good_update_still_follows(sensor, update, key_file):
    later = next(frames_of(ROWS, SIGNAL, t=700))
    frames = [*pieces(flipped(update(), 99)), later, *pieces(update())]
    sent, outcomes = play(sensor, frames, key_file=key_file)
    assert outcomes == [NOT_AUTHENTIC, INSTALLED]
    (told,) = filter(None, (refusal(decode_report(frame)) for frame in sent))
    assert "damaged on the way" in told


def test_the_gateway_answers_only_the_holder_of_the_key(sensor, models, update, key_file, tmp_path):
    (frame,), _ = play(sensor, [next(frames_of(ROWS, SIGNAL))], key_file=key_file)
    request = decode_report(frame)
    assert answer(KEY, "collar", request, models[0]) is None
    assert answer(KEY, "collar", request, models[1]) == pieces(update())[0]
    inflated = decode_report(frame[:8] + struct.pack("<I", 2**31) + frame[12:])
    for device, asked in (("collar2", request), ("collar", inflated)):
        with pytest.raises(UpdateError, match="wrong key"):
            answer(KEY, device, asked, models[1])
    with pytest.raises(UpdateError, match="cannot run the weights"):
        answer(KEY, "collar", msgspec.structs.replace(request, layout=bytes(8)), models[1])
    (tmp_path / "sensor.bin").write_bytes((models[0].folder / "sensor.bin").read_bytes())
    with pytest.raises(ModelError, match="checksum"):
        read_sensor_weights(tmp_path, models[1].manifest)


def test_the_sketch_keeps_its_update_and_its_version_over_a_restart(
    tiny, models, update, cli, tmp_path
):
    device = "esp32-0a0b0c0d0e0f"
    line, _ = cli("keys", "sensor", device, "--update-key", "secret")
    assert (tmp_path / "secret").stat().st_mode & 0o077 == 0
    key, text = UpdateKey.load(tmp_path / "secret"), sketch("esp32_on_sensor")[-1].read_text()
    (tmp_path / "keyed.cpp").write_text(
        text.replace("const uint8_t KEY[EDGEDA_KEY_SIZE] = {0};", line)
    )
    sources = ["keyed.cpp", tiny / "edgeda_model.c", "-lmbedcrypto"]
    run(
        "c++",
        "-std=c++11",
        *STRICT,
        f"-I{HOST}",
        f"-I{tiny}",
        *sources,
        "-o",
        "board",
        cwd=tmp_path,
    )

    def models_used(update):
        output = run(tmp_path / "board", input=b"".join(map(wrap, pieces(update))), cwd=tmp_path)
        assert f"subscribe|edgeda/{device}/weights|".encode() in output
        return {it.model for it in reports(unwrapped(output))}

    first, second = ({model_id(model.manifest)} for model in models)
    assert models_used(b"") == first
    assert models_used(update(2, 1, device, key)) == second
    assert models_used(update(1, 0, device, key)) == second
    assert models_used(update(3, 0, device, key)) == first


@pytest.mark.parametrize("content", [b"", b"abc", b"\xff" * 64, b"0" * 62, b"0" * 10**6])
def test_a_file_that_is_no_key_is_refused(content, tmp_path):
    (tmp_path / "key").write_bytes(content)
    with pytest.raises(UsageError, match="not an update key"):
        UpdateKey.load(tmp_path / "key")


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.sampled_from(STARTS), st.integers(0, 2), st.binary(min_size=20, max_size=50))
def test_any_bytes_give_a_report_or_a_decode_error(start, count, rest):
    with contextlib.suppress(DecodeError):
        found = decode_report(start + bytes([count]) + rest)
        assert np.isfinite(unpack_window(getattr(found, "window", b""), 1, 2)).all()


def test_a_window_without_movement_survives_packing():
    x = np.full((2, 8), 9.81, np.float32)
    np.testing.assert_array_equal(unpack_window(pack_window(x), 2, 8), x)
