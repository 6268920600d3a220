import json
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from edgeda.core.errors import UsageError
from edgeda.firmware_bridge.decoders import StreamFormat, decode_message
from edgeda.firmware_bridge.files import read_recordings
from edgeda.firmware_bridge.samples import Samples
from edgeda.firmware_bridge.transports import Arrivals
from edgeda.firmware_bridge.transports.replay import ReplayTransport
from edgeda.firmware_bridge.transports.serial import SerialTransport
from edgeda.runtime.data import load_windows, save_windows
from edgeda.runtime.streaming.recorder import Recorder
from edgeda.runtime.streaming.recording_writer import RecordingWriter
from edgeda.runtime.streaming.replay import Playback, read_stretches
from support import forms, signals
from support.broker import until
from support.streams import Reader, rows_of

ROWS = signals.samples("rattle", 500)


def received(listener, topic, count):
    return [part for sent in listener.wait_for(topic, count) for part in decode_message(sent)]


def test_replay_as_many_devices(cli, broker, tmp_path):
    rows = signals.write_recording(tmp_path / "take.csv", rows_each=128)
    listener = broker.listen("edgeda/#")
    out, _ = cli("replay", "take.csv", "--broker", broker.url, "--devices", 3, "--speed", 0)
    assert "1,152 rows in 18 messages" in out
    for number in (1, 2, 3):
        got = received(listener, f"edgeda/take-{number}/samples", 6)
        np.testing.assert_array_equal(rows_of(got), rows)
    assert not any(b"wobble" in payload for payload in listener.payloads())


def test_replay_sends_each_window_of_an_npz_apart(cli, broker, tmp_path):
    windows = signals.labeled_windows(1).windows
    save_windows(tmp_path / "set.npz", windows)
    listener = broker.listen("#")
    cli("replay", "set.npz", "--broker", broker.url, "--speed", 0, "--rows", 128, "--start", 0)
    got = received(listener, "edgeda/set/samples", 3)
    np.testing.assert_array_equal([part.values.T for part in got], windows.x)
    assert [part.t for part in got] == pytest.approx([0, 12.56, 25.12])


def test_replay_makes_its_own_port(edgeda, tmp_path):
    rows = signals.write_recording(tmp_path / "take.csv", rows_each=300)
    with ThreadPoolExecutor() as pool:
        flags = ["--pty", "board", "--form", "lines", "--speed", 0]
        replay = pool.submit(edgeda, "replay", "take.csv", *flags)
        with closing(SerialTransport(str(tmp_path / "board"), StreamFormat(rate=50))) as port:
            np.testing.assert_array_equal(Reader(port).until_rows(len(rows)), rows)
        replay.result()
    assert not (tmp_path / "board").is_symlink()


def test_a_port_that_nobody_reads_is_given_up(pty):
    with pytest.raises(TimeoutError, match="nothing has read it"):
        pty.write(bytes(1 << 20), patience=0.05)


def test_replay_writes_to_a_port(cli, pty, tmp_path):
    rows = signals.write_recording(tmp_path / "take.csv", rows_each=3)
    cli("replay", "take.csv", "--serial", pty.port, "--speed", 0)
    np.testing.assert_array_equal(np.float32(json.loads(pty.read(30))["values"]), rows)


def test_a_message_is_due_when_its_last_row_is_and_devices_take_turns():
    playback = Playback([Samples(ROWS[:100], rate=50.0)], ["a", "b"], speed=2, rows=50, repeat=2)
    due = [(round(due, 3), device, samples.seq) for due, device, samples in playback]
    assert due[:4] == [(0.25, "a", 0), (0.5, "b", 0), (0.75, "a", 1), (1.0, "b", 1)]
    assert due[-1] == (4.5, "b", 3)


def test_uneven_rows_keep_their_times():
    times = np.cumsum(np.random.default_rng(0).uniform(0.008, 0.038, len(ROWS)))
    playback = Playback([Samples(ROWS, times=times)], start=10.0)
    sent = np.concatenate([samples.times for _, _, samples in playback])
    np.testing.assert_allclose(sent, times - times[0] + 10)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("replay missing.csv", "does not exist"),
        ("replay bare.csv", "--rate"),
        ("replay take.csv --form lines", "does not take"),
        ("replay take.csv --mqtt --pty board", "one place"),
        ("replay take.csv --topic a/+", "Cannot publish"),
        ("replay take.csv --topic a --devices 2", "{device}"),
        ("replay take.csv --serial nowhere", "edgeda ports"),
        ("record --serial nowhere", "edgeda ports"),
        ("record --label =1+1", "cannot be a label"),
        ("record --field x", "NAME=PATH"),
        ("record --out take.csv", "--out"),
    ],
)
def test_mistakes(cli, broker, tmp_path, arguments, cause):
    signals.write_recording(tmp_path / "take.csv", rows_each=10)
    (tmp_path / "bare.csv").write_text("x,y,z\n" + "1,2,3\n" * 30)
    assert cause in cli(*arguments.split(), "--broker", broker.url, status=2).err


def test_record_reads_its_mapping_from_the_settings_and_ends_on_ctrl_c(broker, tmp_path):
    (tmp_path / "edgeda.toml").write_text(
        f'[record]\nbroker = "{broker.url}"\ntopic = "lab/{{device}}"\nrate = 50\nunits = "g"\n'
        '[record.field]\nacc_x = "d.0"\nacc_y = "d.1"\nacc_z = "d.2"\n'
    )
    command = [sys.executable, "-m", "edgeda.cli", "record"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, text=True, **pipes) as process:
        try:
            assert "Recording from" in process.stderr.readline()
            broker.listen().publish("lab/..", json.dumps({"d": ROWS.T.tolist()}))
            until(lambda: list(tmp_path.glob("recordings/unlabeled/*.csv")))
        finally:
            process.send_signal(signal.SIGINT)
        path = tmp_path / process.stdout.read().strip()
    assert process.returncode == 0
    windows = load_windows(path, hop=128)
    assert windows.signal == signals.SIGNAL
    np.testing.assert_array_equal(windows.x[2], ROWS[256:384].T)


class Script:
    """A transport that gives these messages, all at once."""

    def __init__(self, payloads):
        self._samples = [part for payload in payloads for part in decode_message(payload)]

    def read(self):
        for samples in self._samples:
            samples.device = "board"
        return Arrivals(self._samples)

    def fileno(self):
        return None

    def patience(self):
        return 0


def record(payloads, folder):
    with closing(Recorder(folder)) as recorder:
        recorder.step([Script(payloads)])
    return recorder.writers["board"].path


@pytest.mark.parametrize("form", forms.MESSAGES)
def test_every_form_is_recorded_whole_at_its_own_rate(form, tmp_path):
    (recording,) = read_recordings(record(forms.MESSAGES[form](ROWS, 40), tmp_path))
    assert (recording.rate, recording.breaks) == (40, ())
    scale = forms.GRAVITY if recording.units[0] == "m/s^2" else 1
    np.testing.assert_allclose(recording.values[:, :3] / scale, ROWS, atol=1e-3)


def test_a_label_is_not_put_on_devices_that_were_not_named(tmp_path):
    playback = Playback([Samples(ROWS, rate=50.0)], ["pump", "fan"], speed=0)
    with closing(Recorder(tmp_path, "worn")) as recorder, pytest.raises(UsageError, match="Both"):
        recorder.step([ReplayTransport(playback)])
    with closing(Recorder(tmp_path, "worn", devices=["fan"])) as recorder:
        recorder.step([ReplayTransport(playback)])
    assert [path.name[:9] for path in tmp_path.iterdir()] == ["worn_fan_"]


def test_repeats_and_disorder_do_not_reach_the_file_and_no_file_is_replaced(tmp_path):
    sent = forms.native(ROWS, 50)
    first = record([*sent[:3], sent[2], sent[4], sent[3], *sent[5:]], tmp_path)
    assert record(sent, tmp_path) != first
    np.testing.assert_array_equal(read_recordings(first)[0].values, ROWS)


@pytest.mark.parametrize(("speed", "repeat"), [(0, 1), (0, 3), (100, 2), (1, 1)])
def test_a_finite_playback_ends_at_the_present(speed, repeat):
    takes = [Samples(np.ones((500, 3), np.float32), t, 50.0) for t in (0.0, 86_400.0)]
    began = time.time()
    *_, (due, _, last) = Playback(takes, speed=speed, repeat=repeat)
    assert began - 1.01 < last.t + len(last.values) / 50 - due < time.time() + 0.01


def test_stored_bursts_keep_their_times_and_go_as_bursts(tmp_path):
    t, x = [0.0, 600.0, 660.0], np.random.default_rng(0).normal(size=(3, 1, 2560))
    np.savez(
        tmp_path / "life.npz",
        x=x.astype(np.float16),
        t=t,
        rpm=[900, 950, 990],
        rate=25_600,
        channels=["vib"],
    )
    playback = Playback(read_stretches(tmp_path / "life.npz"), speed=0, repeat=2, start=1000.0)
    sent = [samples for _, _, samples in playback]
    assert [samples.burst for samples in sent] == list(range(6))
    assert [samples.rpm for samples in sent] == [900, 950, 990] * 2
    assert [samples.t for samples in sent[:3]] == pytest.approx([1000, 1600, 1660])


def test_a_lossy_link_is_recorded_at_the_sensors_rate(tmp_path):
    writer = RecordingWriter("pump", tmp_path, None, None)
    for row in (row for row in range(500) if row % 10 != 5):
        writer.push(Samples(ROWS[row : row + 1], 7.3 + row / 50), row / 50)
    writer.save(10.0, last=True)
    assert (writer.signal.rate, writer.rows) == (50, 500)


def test_a_long_recording_is_played_as_one_stream_and_not_as_bursts(tmp_path):
    rows = np.column_stack([np.arange(70_000) / 100, np.resize(ROWS, (70_000, 3))])
    np.savetxt(tmp_path / "long.csv", rows, "%.2f", ",", header="t,x,y,z", comments="")
    sent = [s for _, _, s in Playback(read_stretches(tmp_path / "long.csv"), speed=0, start=0.0)]
    assert {samples.burst for samples in sent} == {None}
    assert sent[-1].t + len(sent[-1].values) / 100 == pytest.approx(700)
