"""A gateway's status as Prometheus metrics. docs/http.md lists them."""

from collections import Counter
from collections.abc import Iterable, Iterator

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from edgeda.runtime.gateway.records import HEALTHS, OUTCOMES, Status

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
LEVELS = ("none", "warning", "danger")


def metrics_text(status: Status) -> bytes:
    return generate_latest(_Snapshot(status))


class _Snapshot(Collector):
    def __init__(self, status: Status) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        s, samples = self._status, self._status.samples
        health = Counter(device.health for device in s.devices)
        about = (s.name, s.model or "", s.precision or "", 1)
        yield _family("info{gateway,model,precision}", "The gateway and its base model.", [about])
        for name, text, value in (
            ("start_time_seconds", "When the gateway started.", s.started or 0),
            ("problems", "Problems that its status lists.", len(s.problems)),
            ("adapting", "Whether a round is running.", bool(s.adapting)),
            ("windows_total", "Windows predicted.", s.windows),
            ("buffered_windows", "Windows in the buffer.", s.buffered),
            ("samples_received_total", "Samples received.", samples.received),
            ("samples_pending", "Samples that wait for a whole window.", samples.pending),
            ("message_gaps_total", "Times that seq showed messages lost on the way.", samples.gaps),
            ("messages_unsent", "States and events that wait for the broker.", s.unsent),
            ("messages_dropped_total", "Outgoing messages that were given up.", s.unpublished),
        ):
            yield _family(name, text, [(value,)])
        rounds = {outcome: s.outcomes.get(outcome, 0) for outcome in OUTCOMES}
        for name, text, counts in (
            ("transport_up{transport}", "Whether it is connected.", s.transports),
            ("devices{health}", "Devices, by health.", {word: health[word] for word in HEALTHS}),
            ("rounds_total{outcome}", "Rounds of adaptation.", rounds),
            ("samples_dropped_total{reason}", "Samples that reached no window.", samples.dropped),
            ("messages_rejected_total{reason}", "Messages that gave no samples.", s.rejected),
        ):
            yield _family(name, text, counts.items())
        for name, text, field in (
            ("online", "Whether it is sending.", "online"),
            ("alarm", "Whether an alarm stands.", "alarm"),
            ("drift", "Its mean novelty; near 1, the model no longer knows its data.", "drift"),
            ("last_seen_timestamp_seconds", "When its last message came.", "last_seen"),
            ("windows_total", "Its windows predicted.", "windows"),
        ):
            rows = [(device.id, getattr(device, field)) for device in s.devices]
            yield _family(f"device_{name}{{device}}", text, rows)
        levels = [(d.id, LEVELS.index(d.standing.level) if d.standing else 0) for d in s.devices]
        yield _family("device_alarm_level{device}", "0 none, 1 warning, 2 danger.", levels)
        readings = {device.id: device.reading for device in s.devices if device.reading}
        scores = [(name, it["score"]) for name, it in readings.items() if it["score"] is not None]
        yield _family("device_health_score{device}", "Over 1 is worse than healthy.", scores)
        trends = [
            (name, channel, measure, value)
            for name, reading in readings.items()
            for channel, measures in reading["trend"].items()
            for measure, value in measures.items()
            if value is not None
        ]
        yield _family("device_trend{device,channel,measure}", "A machine's latest.", trends)
        models = [(device.id, device.model, 1) for device in s.devices]
        yield _family("device_info{device,model}", "The version that serves it.", models)


def _family(pattern: str, text: str, rows: Iterable[tuple[*tuple[str, ...], float]]) -> Metric:
    """`pattern` is `name{label,...}`; each row has the labels' values, then the number."""
    name, _, labels = pattern.rstrip("}").partition("{")
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"edgeda_{name}", text, labels=labels.split(",") if labels else [])
    for *values, number in rows:
        family.add_metric(values, float(number))
    return family
