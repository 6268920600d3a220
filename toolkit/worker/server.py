"""A worker's side of the broker: it welcomes trusted gateways, and answers what they ask."""

import logging
import secrets
import time
from dataclasses import dataclass, field

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from edgeda.firmware_bridge.transports import wait
from edgeda.firmware_bridge.transports.broker import Broker
from edgeda.firmware_bridge.transports.mqtt_client import MAX_QUEUED_BYTES, MqttClient
from edgeda.runtime.remote import protocol
from edgeda.runtime.remote.keys import Identity, Trusted, UntrustedError
from edgeda.runtime.remote.protocol import Answer, Ask, Bye, Chunk, Cipher, Result, Sealed, Welcome
from edgeda.toolkit.worker.jobs import FORGET_SECONDS, Jobs, RemoteJob
from edgeda.toolkit.worker.pools import Pool

log = logging.getLogger("edgeda.worker")

SESSIONS_PER_GATEWAY = 256
_POLL_SECONDS = 0.05


@dataclass(eq=False)
class _Session:
    """One exchange with a gateway, about one job. `number` is its last question's."""

    gateway: str
    ticket: bytes
    cipher: Cipher
    welcome: bytes
    heard: float = field(default_factory=time.monotonic)
    job: RemoteJob | None = None
    number: int = -1


class Worker:
    """Adapts models in `pool` for `gateways`, and signs them as `identity`."""

    def __init__(self, broker: Broker, identity: Identity, gateways: Trusted, pool: Pool) -> None:
        self._identity, self._gateways = identity, gateways
        self._address = secrets.token_hex(8)
        topics = [protocol.up_topic("+", to) for to in (protocol.ANY_WORKER, self._address)]
        self._client = MqttClient(broker, topics)
        self._jobs = Jobs(pool)
        self._sessions: dict[str, dict[bytes, _Session]] = {name: {} for name in gateways.names}
        self._stopping = False

    def run(self) -> None:
        """Work until `stop`. Gateways offer unfinished jobs to the next worker."""
        log.info("Working as %s for %d gateway key(s).", self._identity.id, len(self._sessions))
        client, polled = self._client, 0.0
        try:
            while not self._stopping:
                for message in client.receive():
                    if message.payload and len(message.payload) <= protocol.LARGEST_MESSAGE:
                        self._receive(message.topic, message.payload)
                if time.monotonic() - polled > _POLL_SECONDS:
                    self._poll()
                    polled = time.monotonic()
                client.flush()
                wait([client], _POLL_SECONDS if self._jobs.running else 0.5)
        finally:
            client.close()

    def stop(self) -> None:
        """Safe from any thread, and from a signal handler."""
        self._stopping = True

    def _receive(self, topic: str, payload: bytes) -> None:
        _, gateway, _, to = topic.split("/")
        if to == protocol.ANY_WORKER:
            try:
                self._welcome(payload)
            except UntrustedError as error:
                log.warning("A gateway's offer was ignored. %s", error)
            return
        ticket, sealed = payload[: protocol.KEY_BYTES], payload[protocol.KEY_BYTES :]
        session = self._sessions.get(gateway, {}).get(ticket)
        if session is None or (message := session.cipher.open(sealed)) is None:
            return
        session.heard = time.monotonic()
        if isinstance(message, Ask):
            self._answer(session, message)
        elif isinstance(message, Chunk) and session.job:
            self._jobs.receive(session.job, message.content)
        elif isinstance(message, Bye):
            del self._sessions[gateway][ticket]
            if session.job:
                self._jobs.drop(gateway, session.job.request)

    def _welcome(self, signed: bytes) -> None:
        gateway, offer = protocol.verified(self._gateways, signed, protocol.Offer)
        sessions, ticket = self._sessions[gateway], offer.ticket
        if ticket not in sessions:
            # Anyone can replay an offer, but only the gateway can go on to ask for a job.
            if len(sessions) >= SESSIONS_PER_GATEWAY:
                if not (idle := [key for key, session in sessions.items() if session.job is None]):
                    return
                del sessions[idle[0]]
            secret = X25519PrivateKey.generate()
            key = secret.public_key().public_bytes_raw()
            welcome = protocol.sign(self._identity, Welcome(ticket, gateway, self._address, key))
            sessions[ticket] = _Session(gateway, ticket, Cipher(secret, ticket), welcome)
        topic = protocol.down_topic(gateway, ticket, protocol.WELCOME)
        self._client.publish(topic, sessions[ticket].welcome)

    def _answer(self, session: _Session, ask: Ask) -> None:
        if ask.number < session.number or (session.job and session.job.request != ask.request):
            return
        name = self._gateways.names[session.gateway]
        job = session.job = self._jobs.ask(session.gateway, name, ask.request)
        # A repeated question gets no chunks: on a slow link, the first ones are still under way.
        if job.model and ask.number > session.number:
            if self._client.unsent > MAX_QUEUED_BYTES // 2:
                return
            for digest in filter(job.model.chunks.__contains__, ask.want):
                self._send(session, Chunk(bytes(job.model.chunks[digest])))
        session.number = ask.number
        self._send(session, self._state(session, job))

    def _state(self, session: _Session, job: RemoteJob) -> Answer:
        if job.assembly:
            return Answer(session.number, "receiving", job.assembly.missing(protocol.LONGEST_BURST))
        if job.reason is None:
            return Answer(session.number, "working" if job.future else "queued")
        if job.failed:
            return Answer(session.number, "failed", error=job.reason)
        label = job.model.label if job.model else None
        result = Result(session.ticket, session.gateway, job.request, job.reason, label)
        return Answer(session.number, "done", result=protocol.sign(self._identity, result))

    def _poll(self) -> None:
        ended, now = self._jobs.poll(), time.monotonic()
        for sessions in filter(None, self._sessions.values()):
            for session in list(sessions.values()):
                if now - session.heard > FORGET_SECONDS:
                    del sessions[session.ticket]
                elif session.job and session.job in ended:
                    self._send(session, self._state(session, session.job))

    def _send(self, session: _Session, message: Sealed) -> None:
        topic = protocol.down_topic(session.gateway, session.ticket, self._address)
        self._client.publish(topic, session.cipher.seal(message))
