"""The gateway's main loop: read, predict, publish. Disk and adaptation have their own threads."""

import hashlib
import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self, TypeVar

from edgeda.core.errors import UsageError
from edgeda.firmware_bridge.decoders.stream_format import AS_SENT, StreamFormat
from edgeda.firmware_bridge.transports import Transport, wait
from edgeda.firmware_bridge.transports.broker import Broker
from edgeda.firmware_bridge.transports.mqtt import MqttTransport
from edgeda.firmware_bridge.transports.serial import DEFAULT_BAUD, SerialTransport
from edgeda.firmware_bridge.transports.topics import DEFAULT_TOPICS
from edgeda.runtime.conditioning import Windower
from edgeda.runtime.gateway.control import Control
from edgeda.runtime.gateway.records import Counts, Live, Status
from edgeda.runtime.gateway.rounds.runner import LocalRunner, Runner
from edgeda.runtime.gateway.rounds.scheduler import Rounds
from edgeda.runtime.gateway.serving.calls import Calls
from edgeda.runtime.gateway.serving.fleet import Fleet
from edgeda.runtime.gateway.serving.home_assistant import Discovery
from edgeda.runtime.gateway.serving.loaded_models import load_first_models
from edgeda.runtime.gateway.serving.publisher import Listener, Publisher
from edgeda.runtime.gateway.settings import Settings
from edgeda.runtime.gateway.status import complete
from edgeda.runtime.gateway.store.folder import StateFolder
from edgeda.runtime.gateway.store.versions import Versions
from edgeda.runtime.gateway.writer import Writer
from edgeda.runtime.model import Model

log = logging.getLogger("edgeda.gateway")

T = TypeVar("T")

TICK_SECONDS = 0.5
# An idle gateway answers at once. A busy one reads no more often than this, so that messages
# share a batch, unless a read is so large that the broker may be holding more back. A trickle
# gets longer, as waking with cold caches costs ten times what a window does.
CYCLE_SECONDS, TRICKLE_SECONDS = 0.004, 0.008
TRICKLE_READ = 3
FULL_READ = 16


class Gateway:
    """Serves `model` to devices on `broker`, on serial `ports` and on other `transports`.

    Without `model`, the state's own is served. `listener` gets each batch of predictions on the
    serving thread. Call `run`, or enter `in_background`; each gateway runs once.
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
    ) -> None:
        if broker is None and not ports and not transports:
            raise UsageError("There is nothing to listen to.", "Pass --mqtt, or --serial PORT.")
        self.settings = settings = settings or Settings()
        self.control = Control(settings.state)
        self.mqtt: MqttTransport | None = None
        self.transports: list[Transport] = []
        self._stopping = False
        self._connections = 0
        self._failure: BaseException | None = None
        self._started = time.time()
        folder = StateFolder(settings.state)
        given = None if model is None else Model.load(model)
        if given is None:
            folder.require()
        with ExitStack() as stack:
            stack.enter_context(folder.held())
            versions = Versions(folder, settings.keep_versions)
            models, self._problems = load_first_models(versions, given, settings.alarms)
            signal = models.base.model.manifest.signal
            Windower(signal, settings.hop)  # Refuses a bad hop now, not at the first message.
            if broker is not None:
                place = hashlib.sha256(f"{settings.name}:{folder.path.resolve()}".encode())
                self.mqtt = MqttTransport(
                    broker,
                    stream,
                    topics,
                    client_id=f"edgeda-{place.hexdigest()[:16]}",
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
            self.fleet = Fleet(settings, models, self._publisher)
            self._writer = Writer(settings, self.fleet, self._calls, self._report)
            runner = runner or LocalRunner()
            self._rounds = Rounds(settings, self.fleet, self._writer, runner, self._calls)
            self._writer.sync()
            self._cleanup = stack.pop_all()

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
                    self._publisher.send()
                    self.mqtt.close()
                    self._publisher.send()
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
        """A device's latest window and states. They are replaced whole, so any thread may ask."""
        if (device := self.fleet.devices.get(name)) is None:
            return None
        window, manifest = device.latest, device.served.model.manifest
        window = None if window is None else window[0]
        return Live(
            manifest.signal, manifest.classes, window, device.timeline, device.schedule.wanted
        )

    def _serve(self) -> None:
        fleet, transports, calls = self.fleet, self.transports, self._calls
        next_tick, caught_up, usual_read = 0.0, False, 0.0
        while not self._stopping:
            now = time.monotonic()
            read = more = self._read(now)
            # Emptying the broker comes first: its queue is short, and blind to who floods it.
            while more >= FULL_READ and time.monotonic() < now + CYCLE_SECONDS:
                more = self._read(now)
            if fleet.behind:
                fleet.serve(now)
            if now >= next_tick:
                fleet.tick(now, caught_up)
                next_tick = now + TICK_SECONDS
            self._publisher.send()
            calls.answer()
            # After a long stall the next read may show that nobody was silent after all.
            caught_up = time.monotonic() - now < TICK_SECONDS
            usual_read += (min(read, FULL_READ) - usual_read) / 8
            if fleet.behind or read >= FULL_READ:
                continue
            wait(transports, next_tick - time.monotonic(), [calls.doorbell])
            cycle = CYCLE_SECONDS if usual_read > TRICKLE_READ else TRICKLE_SECONDS
            if read and (rest := now + cycle - time.monotonic()) > 0:
                time.sleep(rest)

    def _read(self, now: float) -> int:
        """Move what has arrived to the devices' backlogs. Returns the count of messages."""
        fleet, count = self.fleet, 0
        for transport in self.transports if fleet.accepting else ():
            batch = transport.read()
            count += len(batch.samples) + len(batch.rejected)
            fleet.receive(batch.samples, now)
            fleet.reject(batch.rejected)
        if self.mqtt and self._connections != self.mqtt.client.connections:
            self._connections = self.mqtt.client.connections
            self._publisher.republish(fleet.devices.values())
        return count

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

    def _report(self) -> Status:
        fleet, now, publisher = self.fleet, time.monotonic(), self._publisher
        devices = [device.status(now) for device in fleet.devices.values()]
        samples = Counts()
        for counts in (fleet.departed, *(device.samples for device in devices)):
            samples.add(counts)
        outages = [getattr(transport, "problem", None) for transport in self.transports]
        outages.append(self.mqtt.client.problem if self.mqtt else None)
        base = fleet.models.base
        return Status(
            running=True,
            name=self.settings.name,
            started=self._started,
            model=base.name,
            precision=base.model.precision,
            classes=base.classes,
            transports={transport.name: transport.connected for transport in self.transports},
            problems=[*self._problems, *self._writer.problems.values(), *filter(None, outages)],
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
