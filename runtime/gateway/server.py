"""The gateway's main loop: read, predict, publish. Disk and adaptation have their own threads."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self, TypeVar

from edgeda.core.errors import EdgedaError, UsageError
from edgeda.firmware_bridge.decoders.stream_format import AS_SENT, StreamFormat
from edgeda.firmware_bridge.transports import Transport, wait
from edgeda.firmware_bridge.transports.broker import Broker
from edgeda.firmware_bridge.transports.mqtt import MqttTransport
from edgeda.firmware_bridge.transports.mqtt_session import KeptSession
from edgeda.firmware_bridge.transports.serial import DEFAULT_BAUD, SerialTransport
from edgeda.firmware_bridge.transports.topics import DEFAULT_TOPICS
from edgeda.firmware_bridge.updates import UpdateKey
from edgeda.runtime.conditioning import Windower
from edgeda.runtime.gateway.control import Control
from edgeda.runtime.gateway.notifier import Notifier
from edgeda.runtime.gateway.records import Counts, Live, Status
from edgeda.runtime.gateway.rounds.runner import LocalRunner, Runner
from edgeda.runtime.gateway.rounds.scheduler import Rounds
from edgeda.runtime.gateway.serving.calls import Calls
from edgeda.runtime.gateway.serving.fleet import Fleet
from edgeda.runtime.gateway.serving.home_assistant import Discovery
from edgeda.runtime.gateway.serving.loaded_models import load_first_models
from edgeda.runtime.gateway.serving.on_sensor import OnSensor
from edgeda.runtime.gateway.serving.publisher import Listener, Publisher
from edgeda.runtime.gateway.settings import Settings
from edgeda.runtime.gateway.status import complete
from edgeda.runtime.gateway.store.folder import StateFolder
from edgeda.runtime.gateway.store.versions import BASE, Versions
from edgeda.runtime.gateway.writer import Writer
from edgeda.runtime.model import Model
from edgeda.runtime.model_folder.manifest import Manifest, read_manifest

log = logging.getLogger("edgeda.gateway")

T = TypeVar("T")

TICK_SECONDS = 0.5
# An idle gateway answers at once. A busy one rests between reads, so that messages share a batch:
# waking with cold caches costs ten times what a window does. It rests until about GATHERED have
# come, which is under the 20 that Mosquitto sends unacknowledged. A few devices cost little anyway.
SHORTEST_CYCLE, LONGEST_CYCLE = 0.004, 0.045
GATHERED, FULL_READ, FEW_DEVICES = 12, 16, 16
# How long a broker may take to send more, once its messages are acknowledged.
REFILL_SECONDS = 0.002
# After connecting, messages count as the broker's backlog for this long, and until the load eases.
BACKLOG_SECONDS = 3.0


class Gateway:
    """Predicts for live devices, raises their alarms, and adapts to each.

    Call `run`, or enter `in_background`; each gateway runs once.

    Args:
        model: A model folder. With None, the state's own base model serves.
        settings: The state folder, the schedule of rounds, the alarms and the limits.
        broker: The MQTT broker to read samples from and to publish to.
        topics: The topics on which devices send samples.
        ports: Serial ports to read, each as `PORT` or `NAME=PORT`.
        transports: Other sources of samples. The gateway closes them when it ends. Without
            `broker`, it publishes through the first `MqttTransport` among them.
        baud: The speed of the serial ports.
        stream: What the senders leave unsaid, such as their rate or units.
        runner: Where rounds run. The default is a process on this machine.
        listener: Gets each batch of predictions, on the serving thread.
        newest_export: A model folder that the status mentions if it is newer than the base.

    Example:
        ```python
        with Gateway("model", broker=Broker(), listener=print).in_background() as gateway:
            time.sleep(60)
            print(gateway.status().devices)
        ```
    """

    def __init__(
        self,
        model: Path | str | None,
        settings: Settings | None = None,
        *,
        broker: Broker | None = None,
        topics: Sequence[str] = DEFAULT_TOPICS,
        ports: Sequence[str] = (),
        transports: Sequence[Transport] = (),
        baud: int = DEFAULT_BAUD,
        stream: StreamFormat = AS_SENT,
        runner: Runner | None = None,
        listener: Listener | None = None,
        newest_export: Path | None = None,
    ) -> None:
        if broker is None and not ports and not transports:
            raise UsageError("There is nothing to listen to.", "Pass --mqtt, or --serial PORT.")
        self.settings = settings = settings or Settings()
        self.control = Control(settings.state)
        self.mqtt: MqttTransport | None = None
        self.transports: list[Transport] = []
        self._stopping = False
        self._connections = 0
        self._backlog_until = 0.0
        self._failure: BaseException | None = None
        self._started = time.time()
        key = UpdateKey.load(settings.update_key) if settings.update_key else None
        folder = StateFolder(settings.state)
        given = None if model is None else Model.load(model)
        if given is None:
            folder.require()
        with ExitStack() as stack:
            stack.enter_context(folder.held())
            versions = Versions(folder, settings.keep_versions)
            models, self._problems = load_first_models(versions, given, settings.alarms)
            self._export = _described(newest_export)
            signal = models.base.model.manifest.signal
            Windower(signal, settings.hop)  # Refuses a bad hop now, not at the first message.
            if broker is not None:
                self.mqtt = MqttTransport(
                    broker,
                    stream,
                    topics,
                    session=KeptSession(folder.path / "mqtt-session.json", settings.name),
                    status_topic=f"edgeda/gateway/{settings.name}/status",
                )
                self.transports.append(self.mqtt)
            self.transports += _open_ports(ports, stream, baud, signal.rate, stack)
            for transport in transports:
                stack.callback(transport.close)
                self.transports.append(transport)
                if self.mqtt is None and isinstance(transport, MqttTransport):
                    self.mqtt = transport
            self._calls = Calls()
            stack.callback(self._calls.close)
            self._publisher = Publisher(self.mqtt.client if self.mqtt else None, listener)
            if settings.home_assistant:
                self._publisher.discovery = Discovery(settings.name)
            if settings.notify:
                self._publisher.notifier = Notifier(
                    settings.notify, settings.notify_on, settings.name
                )
            self.fleet = Fleet(settings, models, self._publisher)
            self._on_sensor = OnSensor(self.fleet, key)
            self._writer = Writer(settings, self.fleet, self._calls, self._report)
            runner = runner or LocalRunner()
            self._rounds = Rounds(settings, self.fleet, self._writer, runner, self._calls)
            self._writer.sync()
            self._cleanup = stack.pop_all()
        # The wall time since when messages may have been waiting at the broker.
        heard = (device.presence.last_seen for device in self.fleet.devices.values())
        self._unheard_since = max(heard, default=None)

    def run(self) -> None:
        """Serve until `stop`. If any of the gateway's threads dies, its error is raised here."""
        with self._cleanup:
            self._calls.open()
            base, obstacle = self.fleet.models.base, self._rounds.obstacle()
            log.info(
                "Serving %s (%s) from %s.", base.name, base.model.precision, self.settings.state
            )
            if obstacle and self.settings.adapt:
                log.warning("Adaptation is %s", obstacle)
            for problem in self._model_problems():
                log.warning("%s", problem)
            writer = self._spawn("writer", self._writer.run)
            rounds = self._spawn("rounds", self._rounds.run)
            try:
                self._serve()
                self.fleet.finish(time.monotonic())
                self._publisher.send()
            finally:
                for thread, owner in ((rounds, self._rounds), (writer, self._writer)):
                    owner.stopping.set()
                    self.fleet.collector.urgent.set()
                    while thread.is_alive():
                        self._calls.answer()
                        thread.join(0.005)
                if self.mqtt:
                    # The last write follows, so no alarm need wait for it.
                    self._publisher.note_stored(self._publisher.unsent)
                    self._publisher.send()
                    self.mqtt.close()
                    self._publisher.send()
                if self._publisher.notifier:
                    self._publisher.notifier.close()
                    self.fleet.note_delivered()
                self._writer.sync(last=True)
        if self._failure is not None:
            raise self._failure

    def stop(self) -> None:
        """End `run` with nothing lost. Safe from any thread, and from a signal handler."""
        self._stopping = True
        self._calls.ring()

    @contextmanager
    def in_background(self) -> Iterator[Self]:
        """Serve on another thread for the length of a `with` block."""
        thread = self._spawn("gateway", self.run)
        try:
            yield self
        finally:
            self.stop()
            thread.join()
        if self._failure is not None:
            raise self._failure

    def call(self, function: Callable[[], T]) -> T:
        """Run `function` on the serving thread, the only one that may touch `fleet` and `mqtt`."""
        return self._calls.call(function)

    def status(self) -> Status:
        """The snapshot that `edgeda status` prints. From any thread."""
        return complete(self.call(self._report), StateFolder(self.settings.state))

    def live(self, name: str) -> Live | None:
        """A device's latest window and states. From any thread."""

        def look() -> Live | None:
            if (device := self.fleet.devices.get(name)) is None:
                return None
            manifest, timeline = device.served.model.manifest, device.published.timeline
            window = None if device.latest is None else device.latest[0]
            spectra = device.health.spectra() if device.health else None
            wanted = device.schedule.wanted
            return Live(manifest.signal, manifest.classes, window, timeline, wanted, spectra)

        return self.call(look)

    def _serve(self) -> None:
        fleet, transports, calls = self.fleet, self.transports, self._calls
        next_tick, caught_up, cycle = 0.0, False, SHORTEST_CYCLE
        messages, busy, serving = 0, 0.0, 0.0
        while not self._stopping:
            now = time.monotonic()
            read = more = self._read(now)
            # Emptying the broker comes first: its queue is short, and blind to who floods it. So
            # under load, reading may take as long as serving did.
            while more and (read >= FULL_READ or serving > LONGEST_CYCLE):
                if time.monotonic() > now + max(SHORTEST_CYCLE, serving):
                    break
                wait(transports, REFILL_SECONDS)
                read += (more := self._read(now))
            messages, began = messages + read, time.monotonic()
            if fleet.behind:
                fleet.serve(now)
            serving = time.monotonic() - began
            if now >= next_tick:
                fleet.tick(now, caught_up)
                self._watch_backlog(now, busy / TICK_SECONDS)
                cycle = min(LONGEST_CYCLE, GATHERED * TICK_SECONDS / max(messages, 1))
                if cycle < SHORTEST_CYCLE or len(fleet.devices) < FEW_DEVICES:
                    cycle = SHORTEST_CYCLE
                next_tick, messages, busy = now + TICK_SECONDS, 0, 0.0
            self._publisher.send()
            calls.answer()
            spent = time.monotonic() - now
            # After a long stall the next read may show that nobody was silent after all.
            caught_up, busy = spent < TICK_SECONDS, busy + spent
            if fleet.behind or read >= FULL_READ:
                continue
            if read:
                wait((), cycle - spent, [calls.doorbell])
            wait(transports, next_tick - time.monotonic(), [calls.doorbell])

    def _read(self, now: float) -> int:
        """Move what has arrived to the devices' backlogs. Returns the count of messages."""
        fleet, count, since = self.fleet, 0, self._unheard_since
        for transport in self.transports if fleet.accepting else ():
            batch = transport.read()
            count += len(batch.samples) + len(batch.reports) + len(batch.rejected)
            queued = since is not None and transport is self.mqtt
            waited = time.time() - since if since and queued else 0.0
            fleet.receive(batch.samples, now, waited)
            if batch.reports:
                self._on_sensor.receive(batch.reports, transport, now, waited)
            fleet.reject(batch.rejected)
        if self.mqtt and self._connections != self.mqtt.client.connections:
            self._connections, self._backlog_until = (
                self.mqtt.client.connections,
                now + BACKLOG_SECONDS,
            )
            self._publisher.republish(fleet.devices.values())
        return count

    def _watch_backlog(self, now: float, load: float) -> None:
        if self.mqtt is None or not self._connections:
            return
        if not (self.mqtt.connected and self.fleet.accepting):
            # A dead link is noticed only after its keep-alive, so go back to the last message.
            heard = (device.presence.last_seen for device in self.fleet.devices.values())
            self._unheard_since = self._unheard_since or max(heard, default=time.time())
        elif now > self._backlog_until and load < 0.5:
            self._unheard_since = None

    def _spawn(self, name: str, work: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                work()
            except BaseException as error:
                self._failure = self._failure or error
                self.stop()

        thread = threading.Thread(target=guarded, name=name, daemon=True)
        thread.start()
        return thread

    def _model_problems(self) -> list[str]:
        if self._export is None:
            return []
        (path, export), models = self._export, self.fleet.models
        tried = {version.digest for version in models.index.line(BASE).versions}
        if export.version in tried or export.created <= models.base.model.manifest.created:
            return []
        return [
            f"A newer export is in {path}, but {models.base.name} stays the base. "
            f"To serve it, run `edgeda models install {path}`."
        ]

    def _report(self) -> Status:
        fleet, now, publisher = self.fleet, time.monotonic(), self._publisher
        devices = [device.status(now) for device in fleet.devices.values()]
        samples = Counts()
        for counts in (fleet.departed, *(device.samples for device in devices)):
            samples.add(counts)
        outages = self._model_problems()
        outages += [transport.problem for transport in self.transports if transport.problem]
        outages += fleet.unreadable.problems(now)
        outages += publisher.notifier.problems if publisher.notifier else ()
        base = fleet.models.base
        return Status(
            running=True,
            name=self.settings.name,
            started=self._started,
            model=base.name,
            precision=base.model.precision,
            classes=base.classes,
            normal=base.normal,
            alarm_classes=tuple(name for name in base.classes if name in base.alarms),
            transports={transport.name: transport.connected for transport in self.transports},
            problems=[*self._problems, *self._writer.problems.values(), *outages],
            adaptation=self._rounds.obstacle() or "on",
            adapting=self._rounds.adapting,
            outcomes=dict(self._rounds.outcomes),
            windows=fleet.inference.windows,
            samples=samples,
            rejected=dict(fleet.rejected),
            unbuffered=dict(+fleet.collector.unbuffered),
            unsent=len(publisher.unsent),
            unpublished=publisher.overflowed
            + (publisher.client.dropped if publisher.client else 0),
            devices=devices,
        )


def _described(export: Path | None) -> tuple[Path, Manifest] | None:
    with suppress(EdgedaError):
        return None if export is None else (export, read_manifest(export))
    return None


def _open_ports(
    ports: Sequence[str], stream: StreamFormat, baud: int, rate: float, stack: ExitStack
) -> list[SerialTransport]:
    opened: list[SerialTransport] = []
    for port in ports:
        transport = SerialTransport(port, stream, baud, rate)
        stack.callback(transport.close)
        if any(other.device == transport.device for other in opened):
            raise UsageError(f"Two ports are both {transport.device}.", "Name each: NAME=PORT.")
        opened.append(transport)
    return opened
