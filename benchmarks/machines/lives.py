"""Bearings run to failure, through `backtest` and a live gateway, beside an RMS rule.

python benchmarks/machines/lives.py DATA [--classifier MODEL] [--live] [LIFE...]
"""

import argparse
import json
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import edgeda
from edgeda.firmware_bridge.encoders import encode_json
from edgeda.firmware_bridge.samples import Samples
from edgeda.firmware_bridge.transports.broker import Broker
from edgeda.runtime.gateway.settings import Settings

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))
from support.broker import LocalBroker, until

PATIENCE = 900


def rms_rule(x, t, commissioned):
    """Any channel over the healthy mean + 3 standard deviations, three bursts in a row."""
    rms, healthy = x.std(axis=2), t <= commissioned
    over = (rms > rms[healthy].mean(axis=0) + 3 * rms[healthy].std(axis=0)).any(axis=1)
    thrice = (np.convolve(over, [1, 1, 1])[: len(t)] == 3) & ~healthy
    return [(t[at], "warning") for at in np.flatnonzero(np.diff(thrice, prepend=0) > 0)]


def live(life, model, commissioned, scratch):
    """Each alarm event after the healthy label, and each round. One is asked for at each third.

    A gateway takes no guess at which channel a model of one wants, so it is named as the model's.
    """
    names, wanted = life["channels"].tolist(), edgeda.Model.load(model).manifest.signal.channels
    names = (*wanted, *names[len(wanted) :])
    start = round(time.time() - life["t"][-1] - 60)
    t = (life["t"] + start).tolist()
    labelled = int(np.searchsorted(life["t"], commissioned, "right"))
    rounds_at = [labelled + part * (len(t) - labelled) // 3 for part in range(3)]
    with ExitStack() as stack:
        broker = stack.enter_context(LocalBroker(scratch))
        listener = broker.listen("edgeda/rig/event")
        settings = Settings(state=Path(tempfile.mkdtemp(dir=scratch)), min_windows=30)
        gateway = edgeda.Gateway(model, settings, broker=Broker.from_url(broker.url))
        stack.enter_context(gateway.in_background())
        until(lambda: all(gateway.status().transports.values()))

        def reading():
            return next((device.reading for device in gateway.status().devices), None) or {}

        for at, burst in enumerate(life["x"].astype(np.float32)):
            samples = Samples(burst.T.copy(), t[at], float(life["rate"]), None, at, at, names)
            listener.client.publish("edgeda/rig/samples", encode_json(samples), qos=1)
            if at + 1 in (*rounds_at, len(t)):
                until(lambda at=at: reading().get("t", 0) >= t[at] - 1, PATIENCE)
            if at + 1 == labelled:
                gateway.control.label("rig", "normal", t[0] - 1, t[at] + 1)
                until(lambda: reading()["vouched"])
            if at + 1 in rounds_at and not edgeda.Model.load(model).is_monitor:
                played = len(gateway.status().rounds)
                gateway.control.adapt_now("rig")
                until(lambda played=played: len(gateway.status().rounds) > played, PATIENCE)
        time.sleep(1)
        outcomes = [played.outcome for played in gateway.status().rounds]
        events = [json.loads(payload) for payload in listener.payloads("edgeda/rig/event")]
    alarms = [(it["t"] - start, it["level"]) for it in events if it["kind"] == "alarm"]
    early = sum(when <= commissioned + 1 for when, _ in alarms)
    return alarms[early:], f"{early} before the label; {', '.join(outcomes) or 'no rounds'}"


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("lives", nargs="*")
    parser.add_argument("--classifier", type=Path, help="A model trained on CWRU.")
    parser.add_argument("--live", action="store_true")
    arguments = parser.parse_intermixed_args()
    periods = json.loads((arguments.data / "lives" / "lives.json").read_text())
    delays = {}
    for name in arguments.lives or sorted(periods):
        path = arguments.data / "lives" / f"{name}.npz"
        life, (commissioned, healthy_until) = dict(np.load(path)), periods[name].values()
        x, t = life["x"].astype(np.float32), life["t"]
        with tempfile.TemporaryDirectory() as folder:
            scratch, healthy = Path(folder), t <= commissioned
            np.savez(scratch / "healthy.npz", **life | {"x": x[healthy], "t": t[healthy]})
            edgeda.export_run(edgeda.train(scratch / "healthy.npz"), scratch / "monitor")
            models = {"no model": None, "monitor": scratch / "monitor"}
            models |= {"classifier": arguments.classifier} if arguments.classifier else {}
            found = {"RMS rule": (rms_rule(x, t, commissioned), "")}
            for title, model in models.items():
                alarms = edgeda.backtest(path, commissioned, model).alarms
                found[f"backtest, {title}"] = [(it.t, it.level) for it in alarms], ""
                if model and arguments.live:
                    found[f"gateway, {title}"] = live(life, model, commissioned, scratch)
        for title, (alarms, remark) in found.items():
            true = [when for when, _ in alarms if when >= healthy_until]
            first = min(true, default=t[-1])
            delay = (first - healthy_until) / (t[-1] - healthy_until)
            delays.setdefault(title, []).append(delay)
            print(
                f"{name:9} {title:21} delay {delay:.2f}, burst {t.searchsorted(first - 1)}, "
                f"{len(alarms) - len(true)} false, {len(alarms)} events, "
                f"{'danger' if 'danger' in dict(alarms).values() else 'no danger'} {remark}",
                flush=True,
            )
    for title, each in delays.items():
        print(f"mean delay, {title}: {np.mean(each):.3f}")


if __name__ == "__main__":
    main()
