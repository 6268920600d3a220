"""Metrics, the health check, Home Assistant, and the same facts in a terminal."""

import asyncio
import json
import re
import threading

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from edgeda.runtime.gateway.control import Control
from edgeda.runtime.web import sharing
from support.broker import until

ODD = 'a "b" \\ {c}'


def scrape(site):
    families = text_string_to_metric_families(site.request("/metrics")[1])
    return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}


def test_metrics_match_the_status(site):
    site.send("pump", "normal")
    site.send(ODD, "rattle", 8)
    site.send("stuck", np.full((640, 3), 0.5))
    site.listener.publish("edgeda/pump/samples", b"not samples")
    site.change(do="adapt", device="pump")
    until(lambda: site.gateway.status().rounds)
    found = scrape(site)
    assert all(name.startswith("edgeda_") for name, *_ in found)
    assert found["edgeda_windows_total",] == 11 + 7 + 9
    assert found["edgeda_samples_received_total",] == 30 * 64
    assert found["edgeda_messages_rejected_total", "undecodable"] == 1
    assert found["edgeda_rounds_total", "promoted"] == 1
    assert found["edgeda_rounds_total", "failed"] == 0
    assert [found["edgeda_devices", word] for word in ("ok", "alarm", "fault")] == [1, 1, 1]
    assert (found["edgeda_device_alarm", ODD], found["edgeda_device_alarm", "pump"]) == (1, 0)
    assert found["edgeda_device_info", "pump", "v2"] == 1


def test_the_health_check_follows_the_broker(site, broker):
    assert site.request("/healthz")[:2] == (200, {"status": "ok"})
    broker.stop()
    until(lambda: site.request("/healthz")[:2] == (503, {"status": "disconnected"}))
    broker.start()
    until(lambda: site.request("/healthz")[0] == 200)


def test_a_stuck_gateway_is_unhealthy(site, monkeypatch):
    monkeypatch.setattr(sharing, "PATIENCE", 0.05)
    stuck, release = threading.Event(), threading.Event()
    stall = threading.Thread(target=site.gateway.call, args=[lambda: stuck.set() or release.wait()])
    stall.start()
    try:
        assert stuck.wait(60)
        assert site.request("/healthz")[:2] == (503, {"error": "The gateway does not answer."})
    finally:
        release.set()
        stall.join()
    until(lambda: site.request("/healthz")[0] == 200)


def test_many_viewers_share_one_snapshot():
    made = iter(range(100))

    async def watch():
        shared = sharing.Shared(lambda: next(made))
        together = await asyncio.gather(*(shared.get() for _ in range(50)))
        shared.forget()
        return set(together), await shared.get()

    # Not on this thread, where the browser tests may have a loop running.
    results = []
    thread = threading.Thread(target=lambda: results.append(asyncio.run(watch())))
    thread.start()
    thread.join()
    assert results == [({0}, 1)]


def test_home_assistant_learns_of_a_device_and_of_its_end(open_site, broker):
    site = open_site()
    site.send(ODD, "rattle")
    site.close()
    early = broker.listen("homeassistant/#", "edgeda/#")
    early.wait_for("edgeda/+/state")
    assert not early.payloads("homeassistant/#"), "it is off by default"

    site = open_site(home_assistant=True)
    early.wait_for("homeassistant/#")
    late = broker.listen("homeassistant/#", "edgeda/#")
    config = json.loads(late.wait_for("homeassistant/#")[0])
    (topic,) = {m.topic for m in late.messages if m.topic.startswith("homeassistant")}
    assert re.fullmatch(r"homeassistant/device/[\w-]+/config", topic, re.ASCII)
    assert config["device"]["name"] == ODD
    for entry in config["availability"]:
        until(lambda: late.payloads(entry["topic"])[-1:] == [b"online"])  # noqa: B023
    assert late.wait_for(config["components"]["state"]["state_topic"])[0] == b"rattle"
    assert len({entity["unique_id"] for entity in config["components"].values()}) == 3

    site.close()
    Control(site.state).forget(ODD)
    open_site(home_assistant=True)
    until(lambda: late.payloads(topic)[-1] == b"")


def test_the_terminal_has_the_same_facts_and_commands(site, cli):
    site.send("pump", "normal")
    site.send("pump", "rattle")
    cli("device", "pause", "pump")
    assert "paused" in cli("device", "adapt", "pump", status=2).err
    cli("device", "resume", "pump")
    cli("device", "adapt", "pump")
    until(lambda: site.gateway.status().rounds)
    cli("device", "pause")

    printed = json.loads(cli("status", "--json").out)
    assert printed["paused"]
    until(lambda: site.request("/api/status")[1] == json.loads(cli("status", "--json").out))
    one = json.loads(cli("status", "--device", "pump", "--json").out)
    assert one.pop("questions") == site.request("/api/questions?id=pump")[1]
    assert one == site.request("/api/device?id=pump")[1]
    assert [state for _, state in one["device"]["timeline"]] == ["normal", "rattle"]

    site.close()
    assert re.search(r"pump +alarm .* v2 ", cli("status").out)
    text = cli("status", "--device", "pump").out
    assert re.search(r"promoted +v2 +As scripted", text)
    assert "worth a label" in text
    assert "Rolled back to v1" in cli("models", "rollback", "pump").out
    cli("device", "resume")
    assert "no gateway is running" in cli("device", "adapt", "pump").err
    assert "knows no device" in cli("status", "--device", "fan", status=2).err
