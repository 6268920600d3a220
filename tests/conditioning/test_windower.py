import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeda.core.errors import UsageError
from edgeda.core.signal import Signal
from edgeda.firmware_bridge.samples import Samples
from edgeda.runtime.conditioning import Windower
from support.signals import SIGNAL

ROWS = np.random.default_rng(0).normal(size=(4096, 3)).astype(np.float32)


class Stream:
    """A Windower with everything it has returned, and its books checked after each call."""

    def __init__(self, signal=SIGNAL, **options):
        self.windower = Windower(signal, **options)
        self.x = np.empty((0, len(signal.channels), signal.window), np.float32)
        self.t, self.ends, self.notices = [], [], []

    def take(self, cut):
        if cut is not None:
            self.ends += [(len(self.x) + end.after, end.reason) for end in cut.ends]
            self.x, self.t = np.concatenate([self.x, cut.x]), self.t + cut.t
            self.notices += cut.notices
        assert self.windower.used >= 0 and self.windower.pending >= 0
        return self

    def push(self, messages, arrived=0.0):
        for message in messages:
            self.take(self.windower.push(message, arrived))
        return self

    def poll(self, now):
        return self.take(self.windower.poll(now))

    def flush(self):
        return self.take(self.windower.flush())


def messages(rows, size=64, rate=50.0, t=100.0, seq=0, stated=True, **fields):
    return [
        Samples(
            rows[start : start + size],
            t=None if t is None else t + start / rate,
            rate=rate if stated else None,
            seq=None if seq is None else seq + number,
            **fields,
        )
        for number, start in enumerate(range(0, len(rows), size))
    ]


def windows(*stretches):
    return np.array([s[i : i + 128].T for s in stretches for i in range(0, len(s) - 127, 64)])


def tones(t):
    return np.sin(2 * np.pi * t[:, None] * [1.3, 4.1, 9.7]).astype(np.float32)


@pytest.mark.parametrize("size", [1, 7, 64, 1000])
@pytest.mark.parametrize("fields", [{}, {"t": None}, {"seq": None}, {"stated": False}])
def test_plain_stream_is_cut_at_half_a_window(size, fields):
    stream = Stream().push(messages(ROWS[:1000], size, **fields)).flush()
    np.testing.assert_array_equal(stream.x, windows(ROWS[:1000]))
    np.testing.assert_allclose(np.diff(stream.t), 1.28, atol=1e-5)
    assert stream.ends == [(14, "flush")] and not stream.notices
    assert (stream.windower.used, stream.windower.dropped) == (960, {"tail": 40})


def test_a_window_comes_with_the_message_that_completes_it():
    stream = Stream().push(messages(ROWS[:128]))
    assert stream.t == [100.0]
    assert Stream().push(messages(ROWS[:128], 128)).t == [100.0]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    rate=st.sampled_from([50.0, 25.0, 40.5, 53.5, 100.0, 198.6, None]),
    sizes=st.lists(st.sampled_from([1, 1, 2, 17, 64, 300]), min_size=1, max_size=8),
    invalid=st.lists(st.integers(0, 1199), max_size=3),
)
def test_any_cutting_into_messages_gives_the_same_bits(rate, sizes, invalid):
    rows = ROWS[:1200].copy()
    rows[invalid, 1] = np.nan
    times = np.cumsum(np.random.default_rng(1).uniform(0.008, 0.038, len(rows)))
    times[700:] += 5

    def message(start, stop):
        layout = {"channels": ("z", "y", "x"), "units": ("m/s2",)}
        if rate is None:
            return Samples(rows[start:stop], times[start], times=times[start:stop], **layout)
        return Samples(rows[start:stop], start / rate, rate, **layout)

    edges = np.cumsum([0, *sizes * 1200])
    edges = [*edges[edges < len(rows)], len(rows)]
    whole = Stream().push([message(0, len(rows))]).flush()
    pieces = Stream().push(map(message, edges, edges[1:])).flush()
    np.testing.assert_array_equal(pieces.x, whole.x)
    np.testing.assert_allclose(pieces.t, whole.t, atol=1e-5)
    assert pieces.windower.dropped == whole.windower.dropped
    assert np.isfinite(whole.x).all()


@pytest.mark.parametrize("rate", [25.0, 40.5, 53.5, 100.0, 198.6, 1000.0])
@pytest.mark.parametrize("stated", [True, False])
def test_other_rates_give_the_same_signal(rate, stated):
    rows = tones(np.arange(round(20 * rate)) / rate)
    stream = Stream().push(messages(rows, 32, rate, stated=stated)).flush()
    expected = windows(tones(np.arange(1000) / 50))
    assert stream.windower.rate == rate
    assert bool(stream.notices) == (rate == 25 if stated else rate == 1000)
    np.testing.assert_allclose(stream.x[1:], expected[1:], atol=0.01)
    np.testing.assert_allclose(stream.t, 100 + 1.28 * np.arange(14), atol=1e-4)


def test_resampling_agrees_with_soxr_and_does_not_alias():
    soxr = pytest.importorskip("soxr")
    t = np.arange(4000) / 200
    rows = tones(t) + np.sin(2 * np.pi * t[:, None] * [29, 45, 80]).astype(np.float32)
    stream = Stream().push(messages(rows, rate=200.0)).flush()
    np.testing.assert_allclose(stream.x[1:], windows(soxr.resample(rows, 200, 50))[1:], atol=0.01)


def test_resampling_lags_by_under_half_a_second():
    assert len(Stream().push(messages(ROWS[: 256 + 50], 1, 100.0)).x) == 1


def test_uneven_times_are_followed():
    times = np.cumsum(np.random.default_rng(0).uniform(0.008, 0.03, 1100))
    stream = Stream().push([Samples(tones(times), times=times)]).flush()
    expected = windows(tones(times[0] + np.arange(1000) / 50))
    assert np.abs(stream.x[:14, :2] - expected[:, :2]).mean() < 0.02


def test_jitter_in_message_times_breaks_nothing():
    sent = messages(ROWS, 16, stated=False)
    for message, jitter in zip(sent, np.random.default_rng(0).uniform(0, 0.06, 999), strict=False):
        message.t += jitter
    np.testing.assert_array_equal(Stream().push(sent).x, windows(ROWS))


@pytest.mark.parametrize("stated", [True, False])
def test_a_clock_of_whole_seconds_breaks_nothing(stated):
    sent = [msgspec.structs.replace(m, t=m.t // 1) for m in messages(ROWS, 8, stated=stated)]
    stream = Stream().push(sent)
    np.testing.assert_array_equal(stream.x, windows(ROWS))
    np.testing.assert_allclose(np.diff(stream.t), 1.28, atol=1e-5)


@pytest.mark.parametrize("true_rate", [100.0, 25.0])
def test_a_clock_that_contradicts_the_stated_rate_is_followed_and_named(true_rate):
    rows = tones(np.arange(round(20 * true_rate)) / true_rate)
    sent = [msgspec.structs.replace(m, rate=50.0) for m in messages(rows, 32, true_rate)]
    stream = Stream().push(sent).flush()
    assert "stated as 50 Hz" in stream.notices[0].message
    np.testing.assert_allclose(stream.x[1:], windows(tones(np.arange(1000) / 50))[1:], atol=0.01)


def test_a_rate_that_changes_later_is_measured():
    stream = Stream().push(messages(ROWS[:640], stated=False))
    stream.push(messages(ROWS, rate=100.0, t=112.8, seq=10, stated=False))
    assert stream.windower.rate == 100


def test_regular_holes_are_not_taken_for_a_slower_rate():
    takes = np.split(ROWS, 16)
    sent = [m for i, rows in enumerate(takes) for m in messages(rows, t=8.0 * i, seq=4 * i)]
    stream = Stream().push(sent)
    np.testing.assert_array_equal(stream.x, windows(*takes))
    assert not stream.notices


def test_steady_arrival_at_another_rate_is_named_but_a_backlog_is_not():
    def notices(seconds_apart):
        stream = Stream()
        for number in range(80):
            stream.push([Samples(ROWS[:64])], arrived=number * seconds_apart)
        assert len(stream.x) == 79
        return [notice.message for notice in stream.notices]

    assert "about 100 Hz" in notices(0.64)[0]
    assert notices(1.28) == notices(0.001) == []


@pytest.mark.parametrize(
    ("second", "reason"),
    [
        ({"t": 130.0, "seq": 5}, "gap"),
        ({"t": 3.0, "seq": 5}, "reset"),
        ({"t": 0.0, "seq": 0}, "reset"),
        ({"t": None, "seq": 0}, "reset"),
        ({"t": None, "seq": 6}, "lost"),
        ({"t": None, "seq": 900}, "lost"),
        ({"t": 106.0, "seq": 5, "burst": 2}, "burst"),
        ({"t": 3.0, "seq": None}, "reset"),
    ],
)
def test_no_window_spans_a_break(second, reason):
    first = {key: None for key in ("t", "seq") if second[key] is None}
    stream = Stream().push(messages(ROWS[:300], **first))
    stream.push(messages(ROWS[1000:1300], **second)).flush()
    np.testing.assert_array_equal(stream.x, windows(ROWS[:300], ROWS[1000:1300]))
    assert stream.ends == [(3, reason), (6, "flush")]


def test_a_restarted_board_begins_a_segment():
    stream = Stream().push([Samples(ROWS[:300]), Samples(ROWS[300:600], restart=True)])
    np.testing.assert_array_equal(stream.x, windows(ROWS[:300], ROWS[300:600]))
    assert stream.ends == [(3, "reset")] and np.diff(stream.t).min() > 0


@pytest.mark.parametrize("fields", [{}, {"t": None}, {"seq": None}])
def test_duplicates_are_not_new_data(fields):
    sent = messages(ROWS[:1280], **fields)
    stream = Stream().push([*sent[:12], sent[11], *sent[3:12], *sent[12:]])
    np.testing.assert_array_equal(stream.x, windows(ROWS[:1280]))
    assert stream.windower.dropped == {"duplicate": 640}


@pytest.mark.parametrize("size", [1, 64])
@pytest.mark.parametrize("t", [100.0, None])
def test_messages_out_of_order_are_put_back(size, t):
    sent = messages(ROWS[:1280], size, t=t)
    rng = np.random.default_rng(0)
    order = 1 + np.argsort(np.arange(len(sent) - 1) + rng.uniform(0, 5, len(sent) - 1))
    stream = Stream().push([sent[0], *(sent[i] for i in order)])
    np.testing.assert_array_equal(stream.x, windows(ROWS[:1280]))


def test_a_missing_message_is_given_up_and_dropped_if_it_comes():
    sent = messages(ROWS[:640])
    stream = Stream().push(sent[:4] + sent[5:8]).poll(1.0)
    assert len(stream.x) == 3 and stream.windower.pending == 192
    stream.poll(2.5).push([sent[4], *sent[8:]], arrived=2.6)
    np.testing.assert_array_equal(stream.x, windows(ROWS[:256], ROWS[320:640]))
    assert stream.windower.dropped == {"late": 64}


def test_a_counter_may_wrap():
    sent = messages(ROWS[:640], t=None, seq=65531)
    for message in sent:
        message.seq %= 65536
    np.testing.assert_array_equal(Stream().push(sent).x, windows(ROWS[:640]))


def test_silence_ends_a_burst_that_has_no_clock():
    stream = Stream().push([Samples(ROWS[:300])]).poll(3.0)
    assert not stream.ends
    stream.poll(60.0).push([Samples(ROWS[300:600])], 3600).push([Samples(ROWS[600:900])], 7200)
    np.testing.assert_array_equal(stream.x, windows(*np.split(ROWS[:900], 3)))
    assert stream.ends == [(3, "silence"), (6, "silence")]


def test_silence_gives_a_verdict_but_keeps_a_stream_whose_clock_goes_on():
    sent = messages(ROWS[:640], 32)
    stream = Stream().push(sent[:9]).poll(60.0).poll(120.0)
    assert stream.ends == [(3, "silence")]
    np.testing.assert_array_equal(stream.push(sent[9:], 130.0).x, windows(ROWS[:640]))


def test_a_resampled_burst_gives_its_last_window_and_one_end():
    stream = Stream(Signal(("vibration",), 20_000.0, 2048))
    rows = np.resize(ROWS, (5243, 1))  # 4,096 samples at the model's rate
    for burst in range(3):
        stream.push(
            messages(rows, 512, 25_600.0, 3600.0 * burst, 11 * burst, burst=burst), burst * 9
        )
        stream.poll(burst * 9 + 5)
    assert stream.ends == [(3, "silence"), (6, "silence"), (9, "silence")]


def test_bursts_shorter_than_a_window_are_named():
    stream = Stream().push(Samples(ROWS[:100], burst=number) for number in range(9))
    assert [notice.kind for notice in stream.notices] == ["short"]
    assert stream.windower.dropped == {"short": 800}


def test_channels_match_by_name_and_units_are_converted():
    rows = np.column_stack([ROWS[:256, ::-1] * 9.80665, np.full(256, np.nan)]).astype(np.float32)
    fields = {"channels": ("accZ", "ACC_Y", "ax", "temp"), "units": ("m/s²",) * 3 + ("C",)}
    np.testing.assert_allclose(Stream().push(messages(rows, **fields)).x, windows(ROWS[:256]), 1e-6)
    np.testing.assert_allclose(Stream(**fields).push(messages(rows)).x, windows(ROWS[:256]), 1e-6)


@pytest.mark.parametrize(
    ("bad", "kind", "words"),
    [
        (Samples(ROWS[:64, :2]), "channels", "2 channels"),
        (Samples(ROWS[:64], channels=("gx", "gy", "gz")), "channels", "gyro_x"),
        (Samples(ROWS[:64], channels=("x", "y")), "channels", "2 channel names"),
        (Samples(ROWS[:64], units=("deg/s",)), "units", "deg/s"),
        (Samples(ROWS[:64], rate=2.0), "rate", "2 Hz"),
        (Samples(ROWS[:64], rate=float("nan")), "rate", "nan Hz"),
        (Samples(ROWS[:64] * np.inf), "invalid", "NaN"),
    ],
)
def test_unusable_messages_are_counted_named_once_and_survived(bad, kind, words):
    stream = Stream().push([bad, bad, Samples(ROWS[:128])])
    assert stream.windower.dropped == {kind: 128}
    assert [(n.kind, words in n.message) for n in stream.notices] == [(kind, True)]
    np.testing.assert_array_equal(stream.x, windows(ROWS[:128]))


def test_hop_must_fit():
    assert len(Stream(hop=32).push(messages(ROWS[:256])).x) == 5
    with pytest.raises(UsageError):
        Windower(SIGNAL, 0)


def test_disorder_of_every_kind_never_raises_and_memory_stays_bounded():
    rng = np.random.default_rng(0)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    for _ in range(30):
        stream, t, seq, now = Stream(), 0.0, 0, 0.0
        message = Samples(ROWS[:0])
        for _ in range(150):
            rows = ROWS[rng.integers(3000) :][: pick(0, 1, 1, 30, 64, 200)]
            message = msgspec.structs.replace(message, values=rows)
            if rng.random() < 0.15:
                message.rate, message.burst = pick(None, 50.0, 107.0, 0.0, 1e9), pick(None, 1, 2)
                t, seq = t + pick(0, 0, -3, 0.1, 50), seq + pick(0, 0, -2, 3, 500)
                message.t, message.seq = pick(None, t, t, np.nan, np.inf), pick(None, seq)
                message.times = pick(None, None, ())
            if message.t is not None and np.isfinite(message.t):
                message.t = t
            if message.seq is not None:
                message.seq = seq
            if message.times is not None:
                message.times = t + np.arange(len(rows)) * pick(0.02, 0.02, 0.02, 0, 1e-9, -0.02)
            t, seq, now = t + len(rows) / 50, seq + 1, now + pick(0, 0, 0.5, 0.5, 9)
            stream.push([message], now).poll(now + pick(0, 0, 0, 5))
            assert stream.windower.pending < 10_000
        stream.flush()
        assert stream.windower.pending == 0
        assert len(stream.x) == len(stream.t) and np.isfinite(stream.t).all()


def lossy(share, size=1, jitter=0.0, longest=3, **fields):
    """A minute of slow tones, without `share` of its messages; and the count of holes."""
    rng = np.random.default_rng(0)
    rows = tones(np.arange(3000) / 500)
    sent = messages(rows, size, t=fields.pop("t", 1.8e9), **fields)
    kept = rng.random(len(sent)) >= share
    kept[:: longest + 1] = kept[-1] = True
    for message in sent if jitter else ():
        message.t += rng.uniform(0, jitter)
    holes = np.count_nonzero(kept[:-1] & ~kept[1:])
    return [m for m, keep in zip(sent, kept, strict=True) if keep], windows(rows), holes


@pytest.mark.parametrize("share", [0.01, 0.1, 0.3])
@pytest.mark.parametrize(
    "fields",
    [
        {"stated": False},
        {"t": None},
        {"seq": None},
        {"seq": None, "stated": False},
        {"seq": None, "stated": False, "jitter": 0.004},
        {"seq": None, "size": 2},
        {"size": 4, "longest": 2},
    ],
    ids=str,
)
def test_a_few_lost_rows_are_filled_in_and_counted(share, fields):
    sent, expected, holes = lossy(share, **fields)
    stream = Stream().push(sent).flush()
    np.testing.assert_allclose(stream.x, expected, atol=0.16)
    np.testing.assert_allclose(np.diff(stream.t), 1.28, atol=0.005)
    assert stream.windower.gaps == holes > 0
    assert [notice.kind for notice in stream.notices] == ["lost"] * (share > 0.05)
    assert stream.windower.used + stream.windower.dropped["tail"] == stream.windower.received


@pytest.mark.parametrize("share", [0.0, 0.03, 0.1])
@pytest.mark.parametrize("stated", [True, False])
def test_a_clock_that_jitters_by_a_whole_row_still_keeps_time(share, stated):
    sent, _, holes = lossy(share, jitter=0.019, seq=None, stated=stated)
    stream = Stream().push(sent).flush()
    assert np.median(np.diff(stream.t)) == pytest.approx(1.28, rel=0.015)
    assert stream.windower.gaps <= 1.3 * holes + 2


@pytest.mark.parametrize("fields", [{}, {"t": None}, {"seq": None}])
def test_a_long_loss_is_counted_but_not_filled_in(fields):
    sent = messages(ROWS[:640], 1, **fields)
    stream = Stream().push(sent[:300] + sent[320:]).flush()
    np.testing.assert_array_equal(stream.x, windows(ROWS[:300], ROWS[320:640]))
    assert stream.windower.gaps == 1


def test_the_time_between_bursts_is_no_gap():
    stream = Stream().push(Samples(ROWS[i : i + 256], 3600.0 * i, 50.0) for i in range(5))
    assert stream.windower.gaps == 0 and len(stream.x) == 15


def test_a_seq_that_counts_in_twos_does_not_make_up_half_the_rows():
    stream = Stream().push(Samples(ROWS[i : i + 2], seq=i) for i in range(0, 2000, 2)).flush()
    assert not len(stream.x) and "short" in [notice.kind for notice in stream.notices]


@pytest.mark.parametrize("counts", [False, True], ids=["whole message", "values only"])
def test_a_sender_that_repeats_its_last_message_is_frozen(counts):
    windower, sent = Windower(SIGNAL), messages(ROWS[:1280])

    def frozen(number, message):
        cut = windower.push(message, 1.28 * number)
        return bool(cut and cut.frozen)

    stuck = [msgspec.structs.replace(m, values=sent[4].values) for m in sent[5:15]]
    played = [*sent[:5], *(stuck if counts else [sent[4]] * 10), *sent[15:]]
    flags = [frozen(*pair) for pair in enumerate(played)]
    assert not any(flags[:6]) and all(flags[7:15]) and not any(flags[17:])


def test_a_message_that_is_resent_at_once_is_not_frozen():
    windower = Windower(SIGNAL)
    cuts = [windower.push(m, m.t) for m in messages(ROWS[:640]) for _ in range(4)]
    assert not any(cut and cut.frozen for cut in cuts)


@pytest.mark.parametrize("polled", [False, True])
@pytest.mark.parametrize("times", [[0.5, 0.5, 0.5], [0.5, 0.503, 0.498], [0.0, 0.0, 0.0]])
def test_a_sensor_that_boots_for_each_burst_joins_none(times, polled):
    stream, bursts = Stream(), np.split(ROWS[:900], 3)
    for hour, (t, rows) in enumerate(zip(times, bursts, strict=True)):
        stream.push([Samples(rows, t, 50.0)], 3600 * hour).poll(3600 * hour + 60 * polled)
    np.testing.assert_array_equal(stream.x, windows(*bursts))


@pytest.mark.parametrize("size", [1, 50])
@pytest.mark.parametrize("rate", [50.0, None])
def test_rows_with_their_own_times_keep_their_places_when_some_are_lost(size, rate):
    singles, expected, _ = lossy(0.1)
    rows, times = np.concatenate([m.values for m in singles]), np.array([m.t for m in singles])
    parts = [slice(i, i + size) for i in range(0, len(rows), size)]
    stream = Stream().push(Samples(rows[p], times[p][0], rate, times[p]) for p in parts).flush()
    np.testing.assert_allclose(stream.x, expected, atol=0.16)
    np.testing.assert_allclose(np.diff(stream.t), 1.28, atol=0.005)


@pytest.mark.parametrize("rate", [40.0, 104.0, 400.0])
@pytest.mark.parametrize("fields", [{"seq": None, "stated": False}, {"t": None}], ids=str)
def test_a_lossy_stream_at_another_rate_keeps_time(rate, fields):
    stream = Stream().push(lossy(0.1, rate=rate, **fields)[0]).flush()
    assert len(stream.x) == int(3000 * 50 / rate) // 64 - 1
    np.testing.assert_allclose(np.diff(stream.t), 1.28, atol=0.005)


@pytest.mark.parametrize("rate", [40.5, 53.27, 53.5, 100.78])
def test_a_clock_in_milliseconds_gives_the_rate_closely(rate):
    sent = messages(ROWS[:400], 1, rate, seq=None, stated=False)
    stream = Stream().push(msgspec.structs.replace(m, t=round(m.t, 3)) for m in sent)
    assert stream.windower.rate == pytest.approx(rate, rel=5e-5)
