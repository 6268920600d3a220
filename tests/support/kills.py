"""Kills a gateway again and again, and checks its state folder after each time.

python -m support.kills MODEL BROKER_URL STATE KILLS LONGEST_LIFE

Each gateway is forked from this process, so that a life costs no imports. Prints one JSON object.
"""

import itertools
import json
import logging
import os
import random
import signal
import sys
import time
import traceback
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from edgeda.firmware_bridge.encoders import encode_frame
from edgeda.firmware_bridge.transports import wait
from edgeda.firmware_bridge.transports.broker import Broker
from edgeda.firmware_bridge.transports.mqtt_client import MqttClient
from edgeda.runtime.gateway import writer
from edgeda.runtime.gateway.rounds import scheduler
from edgeda.runtime.gateway.server import Gateway
from edgeda.runtime.gateway.settings import Settings
from edgeda.runtime.gateway.status import read_status
from edgeda.runtime.gateway.store.buffer import read_buffer
from edgeda.runtime.gateway.store.folder import StateFolder
from edgeda.runtime.gateway.store.opening import opened
from edgeda.runtime.gateway.store.versions import Versions
from edgeda.runtime.model_folder.manifest import read_manifest, read_verified
from support.gateway import Scripted, Sensor

# While starting; while only serving; among rounds that never pause; at one step of a promotion.
MOMENTS = ("starting", "serving", "adapting", "promoting")
STEPS_OF_A_PROMOTION = 11
LONGEST_START = 0.04
MESSAGE_SECONDS = 0.02


def live(model, broker, state, moment, step):
    adapt = moment in ("adapting", "promoting")
    settings = Settings(
        state=state, adapt=adapt, adapt_every=0, min_windows=1, device_buffer=10**8, keep_versions=3
    )
    # Under its old name it would wait some seconds, in case a clone has that name.
    settings = replace(settings, name=f"life{os.getpid()}")
    if adapt:
        scheduler.LOOK_SECONDS = writer.LISTEN_SECONDS = writer.WRITE_SECONDS = 0.01
    gateway = Gateway(model, settings, broker=broker, runner=Scripted())
    if moment == "promoting":
        steps, fsync = itertools.count(), os.fsync
        os.fsync = lambda file: die() if next(steps) == step else fsync(file)
    gateway.run()


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def watch(child, client, sensor, moment, seconds):
    """Stream until the gateway is dead. Returns its predictions, each with its age by then."""
    heard, due = [], 0.0
    deadline = time.monotonic() + (seconds if moment == "starting" else 120)
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        if (now := time.monotonic()) >= deadline:
            os.kill(child, signal.SIGKILL)
            ended = os.waitpid(child, 0)
            break
        if now >= due:
            due = now + MESSAGE_SECONDS
            client.publish_confirmed(sensor.topic, encode_frame(next(sensor.messages("normal"))))
            client.flush()
        wait([client], min(due, deadline) - now)
        for message in client.receive():
            if message.topic == f"edgeda/{sensor.name}/prediction":
                heard.append((time.monotonic(), json.loads(message.payload)))
        if heard and moment in ("serving", "adapting"):
            deadline = heard[0][0] + seconds
    assert os.waitstatus_to_exitcode(ended[1]) == -signal.SIGKILL, "it ended by itself"
    assert heard or moment in ("starting", "promoting"), "it served nothing"
    return [(now - at, prediction) for at, prediction in heard]


def check(folder, device, heard):
    """Returns the age of the oldest window that was served but is not on disk."""
    status = read_status(folder.path)
    assert not (status.running or status.problems), status.problems
    assert all(each.outcome == "promoted" for each in status.rounds), status.rounds
    with opened(folder) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    buffer = read_buffer(folder, device)
    times = set(buffer.t.tolist()) if buffer else set()
    believed = next((each.buffered for each in status.devices if each.id == device), 0)
    # The database is written first, and the next start sets its count right.
    assert len(times) <= believed
    versions = Versions(folder)
    index = versions.read()
    for version in (version for line in index.lines.values() for version in line.versions):
        manifest = read_manifest(versions.path(version))
        assert manifest.version == version.digest
        assert read_verified(versions.path(version), manifest)
    if heard:
        # The one that last answered, or one that was promoted since.
        assert int(index.current(device).name[1:]) >= int(heard[-1][1]["model"][1:])
    return max((age for age, prediction in heard if prediction["t"] not in times), default=0)


def main(model, url, state, kills, longest):
    rng, broker, folder = random.Random(0), Broker.from_url(url), StateFolder(Path(state))
    sensors = [Sensor(f"pump{number}", number) for number in range(7)]
    lost, half_made = 0.0, 0
    logging.disable()
    with closing(MqttClient(broker, ["edgeda/+/prediction"])) as client:
        client.connect()
        for number in range(int(kills)):
            moment, sensor = MOMENTS[number % len(MOMENTS)], sensors[number % len(sensors)]
            step = rng.randrange(STEPS_OF_A_PROMOTION)
            if not (child := os.fork()):
                try:
                    live(model, broker, folder.path, moment, step)
                except BaseException:
                    traceback.print_exc()
                os._exit(1)
            seconds = rng.uniform(0, LONGEST_START if moment == "starting" else float(longest))
            heard = watch(child, client, sensor, moment, seconds)
            if folder.exists():
                lost = max(lost, check(folder, sensor.name, heard))
                newest = f"v{Versions(folder).read().issued + 1}"
                half_made += moment != "starting" and (folder.models / newest).exists()
    promotions = Versions(folder).read().issued - 1
    print(json.dumps({"lost": round(lost, 2), "half_made": half_made, "promotions": promotions}))


if __name__ == "__main__":
    main(*sys.argv[1:])
