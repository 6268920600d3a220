"""One try at a remote job, from the gateway's side, on a connection of its own."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from edgeda.firmware_bridge.transports import wait
from edgeda.firmware_bridge.transports.broker import Broker
from edgeda.firmware_bridge.transports.mqtt_client import MqttClient
from edgeda.runtime.gateway.rounds.child import RoundError
from edgeda.runtime.remote import protocol
from edgeda.runtime.remote.chunks import Assembly, ChunkedFiles, ChunkIndex, Files
from edgeda.runtime.remote.keys import Identity, Trusted, UntrustedError
from edgeda.runtime.remote.protocol import Answer, Ask, Bye, Chunk, Cipher, Request, Result, Sealed

log = logging.getLogger("edgeda.remote")

REPEAT_SECONDS = 1.0
_FRUITLESS_BURSTS = 3


class LostError(RoundError):
    """The worker went silent."""


class StalledError(RoundError):
    """The worker answers, but chunks do not get through."""


@dataclass(frozen=True)
class Link:
    """How a gateway reaches its workers. One that is silent for `patience` seconds is lost."""

    broker: Broker
    identity: Identity
    workers: Trusted
    patience: float = 30.0


class Exchange:
    """`check` is called often, and ends the exchange by raising.

    `heard` is called whenever a worker speaks, with True if it says that the job is in its queue.
    """

    def __init__(
        self, link: Link, check: Callable[[], None], heard: Callable[[bool], None]
    ) -> None:
        self._link, self._check, self._heard = link, check, heard
        self._gateway = link.identity.id
        self._secret = X25519PrivateKey.generate()
        self._ticket = self._secret.public_key().public_bytes_raw()
        self._offer = protocol.sign(link.identity, protocol.Offer(self._ticket))
        replies = protocol.down_topic(self._gateway, self._ticket, "+")
        self._client = MqttClient(link.broker, [replies])
        self._ciphers: dict[str, Cipher] = {}
        self._worker = ""
        self._number = 0
        self._burst = 1
        self._fruitless = 0

    def close(self) -> None:
        self._dismiss(list(self._ciphers))
        self._client.close()

    def greet(self, seconds: float) -> None:
        """Return once a trusted worker has answered. Nothing of any job is sent."""
        while not self._ciphers:
            self._send_offer()
            for _ in self._messages(seconds):
                break

    def run(self, request: Request, upload: ChunkedFiles) -> tuple[str, Files | None]:
        """The worker's reason, and the new model unless it was refused."""
        answer = self._find_worker(request)
        while answer.state != "done":
            began, sent = time.monotonic(), answer.need[: self._burst]
            for digest in filter(upload.chunks.__contains__, sent):
                self._send(self._worker, Chunk(bytes(upload.chunks[digest])))
            answer = self._ask(request)
            self._pace(began, bool(set(sent) - set(answer.need)) or answer.state == "done")
        result = self._verified(answer.result, request)
        return result.reason, self._fetch(request, result.model, upload) if result.model else None

    def _find_worker(self, request: Request) -> Answer:
        """Queue at every worker that answers, and stay with the first that has room."""
        while True:
            self._send_offer()
            for worker, message in self._messages(REPEAT_SECONDS):
                if message is None:
                    self._send(worker, Ask(self._number, request))
                elif isinstance(message, Answer) and message.state != "queued":
                    self._worker = worker
                    self._dismiss([other for other in self._ciphers if other != worker])
                    return _unless_failed(message)

    def _ask(self, request: Request, assembly: Assembly | None = None) -> Answer:
        """Repeat a question until its answer calls for an action. Chunks go to `assembly`."""
        self._number += 1
        ask = Ask(self._number, request, assembly.missing(self._burst) if assembly else [])
        heard = time.monotonic()
        while time.monotonic() - heard < self._link.patience:
            self._send(self._worker, ask)
            for _, message in self._messages(REPEAT_SECONDS):
                if isinstance(message, Chunk) and assembly:
                    assembly.add(message.content)
                    heard = time.monotonic()
                elif isinstance(message, Answer) and message.number == ask.number:
                    if message.state not in ("queued", "working"):
                        return _unless_failed(message)
                    heard = time.monotonic()
        # No Bye: if it was only the network, the worker still has the job for the next try.
        self._ciphers.clear()
        raise LostError(f"Its worker was silent for {self._link.patience:g} s.")

    def _verified(self, signed: bytes, request: Request) -> Result:
        try:
            _, result = protocol.verified(self._link.workers, signed, Result)
            if (result.gateway, result.request) != (self._gateway, request):
                raise UntrustedError("It is for another device, parent version or buffer.")
            if result.ticket != self._ticket:
                raise UntrustedError("It is a replay from an earlier round.")
        except UntrustedError as error:
            raise RoundError(f"The worker's result was refused. {error}") from error
        return result

    def _fetch(self, request: Request, label: ChunkIndex, sent: ChunkedFiles) -> Files:
        assembly = Assembly(label, sent.chunks)
        while wanted := assembly.missing(self._burst):
            began = time.monotonic()
            if self._ask(request, assembly).state != "done":
                raise LostError("Its worker no longer had the result.")
            self._pace(began, assembly.missing(len(wanted)) != wanted)
        return assembly.files()

    def _pace(self, began: float, progressed: bool) -> None:
        """Bursts grow on a fast link, and shrink on a slow one, so that no answer waits long."""
        quick = progressed and time.monotonic() - began < REPEAT_SECONDS
        self._burst = (
            min(2 * self._burst, protocol.LONGEST_BURST) if quick else -(-self._burst // 2)
        )
        self._fruitless = 0 if progressed else self._fruitless + 1
        if self._fruitless >= _FRUITLESS_BURSTS:
            raise StalledError("Its chunks do not get through the broker.")

    def _messages(self, seconds: float) -> Iterator[tuple[str, Sealed | None]]:
        """What trusted workers say for `seconds`, or until we connect. None is a welcome."""
        client, deadline = self._client, time.monotonic() + seconds
        connections = client.connections
        while client.connections == connections and (left := deadline - time.monotonic()) > 0:
            self._check()
            client.flush()
            wait([client], min(left, 0.2))
            for message in client.receive():
                worker = message.topic.rpartition("/")[2]
                if not message.payload or len(message.payload) > protocol.LARGEST_MESSAGE:
                    continue
                if worker == protocol.WELCOME and not self._worker:
                    if address := self._welcome(message.payload):
                        yield address, None
                elif worker in self._ciphers and (
                    opened := self._ciphers[worker].open(message.payload)
                ):
                    self._heard(isinstance(opened, Answer) and opened.state == "queued")
                    yield worker, opened

    def _welcome(self, signed: bytes) -> str | None:
        try:
            _, welcome = protocol.verified(self._link.workers, signed, protocol.Welcome)
            if (welcome.gateway, welcome.ticket) != (self._gateway, self._ticket):
                raise UntrustedError("It is a replay from an earlier round.")
            self._ciphers[welcome.address] = Cipher(self._secret, welcome.key)
        except UntrustedError as error:
            log.warning("A worker's answer was ignored. %s", error)
            return None
        self._heard(False)
        return welcome.address

    def _send_offer(self) -> None:
        self._client.publish(protocol.up_topic(self._gateway, protocol.ANY_WORKER), self._offer)

    def _send(self, worker: str, message: Sealed) -> None:
        sealed = self._ticket + self._ciphers[worker].seal(message)
        self._client.publish(protocol.up_topic(self._gateway, worker), sealed)

    def _dismiss(self, workers: list[str]) -> None:
        for worker in workers:
            self._send(worker, Bye())
            del self._ciphers[worker]


def _unless_failed(answer: Answer) -> Answer:
    if answer.state == "failed":
        raise RoundError(f"On the worker: {answer.error}")
    return answer
