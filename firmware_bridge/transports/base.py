"""The interface of a transport. One thread drives any number of them: `wait`, then `read`."""

import logging
import select
import socket
import time
from collections.abc import Iterable
from typing import Protocol

from edgeda.firmware_bridge.batch import Arrivals

_STEADY = 10.0

log = logging.getLogger("edgeda.transports")


class Waitable(Protocol):
    def fileno(self) -> int | None:
        """What to wait on, if anything is open."""

    def patience(self) -> float:
        """Seconds until this needs attention even if nothing arrives."""


class Transport(Waitable, Protocol):
    @property
    def name(self) -> str:
        """The broker or port, fit for a log."""

    @property
    def connected(self) -> bool: ...

    @property
    def problem(self) -> str | None:
        """What keeps samples from arriving or results from leaving, for the owner to read."""

    def read(self) -> Arrivals:
        """What has arrived. Does not wait, and reconnects when it has to."""

    def close(self) -> None: ...


def wait(
    transports: Iterable[Waitable], timeout: float, also: Iterable[int | socket.socket] = ()
) -> None:
    """Sleep until a transport should be read, one of `also` is readable, or `timeout` passes."""
    readers = list(also)
    for transport in transports:
        timeout = min(timeout, transport.patience())
        if (descriptor := transport.fileno()) is not None:
            readers.append(descriptor)
    if timeout <= 0:
        return
    if readers:
        select.select(readers, [], [], timeout)
    else:
        time.sleep(timeout)


class Outage:
    """Paces attempts to connect, and reports each cause of failure once."""

    def __init__(self, name: str, longest_pause: float) -> None:
        self._name = name
        self._longest_pause = longest_pause
        self._pause = 0.0
        self._next_try = 0.0
        self._reported: set[str] = set()
        self.problem: str | None = None

    def time_to_retry(self) -> float:
        return self._next_try - time.monotonic()

    def failed(self, problem: str, kind: str = "unreachable") -> None:
        self.problem = problem
        now = time.monotonic()
        # A link that fails as soon as it is made keeps its longer pause.
        fresh = now - self._next_try > _STEADY and not self._reported
        self._pause = min(max(0 if fresh else 2 * self._pause, 0.1), self._longest_pause)
        self._next_try = now + self._pause
        if kind not in self._reported:
            self._reported.add(kind)
            log.warning("%s Retrying.", problem)

    def ended(self) -> None:
        log.info("Connected to %s%s.", self._name, " again" if self._reported else "")
        self._reported.clear()
        self.problem = None
