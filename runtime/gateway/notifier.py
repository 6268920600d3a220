"""Tells people of alarms through Apprise. Each service has a thread, so that none holds up another.

A URL often holds a token, so logs and the status name a service only by its kind and its place.
"""

import logging
import os
import threading
import time
from collections import Counter, deque
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, urlencode

from edgeda.core.errors import UsageError
from edgeda.runtime.gateway.records import Event
from edgeda.runtime.gateway.settings import spell_time

if TYPE_CHECKING:
    from apprise import NotifyBase

log = logging.getLogger("edgeda.gateway")

URLS_VARIABLE = "EDGEDA_NOTIFY"
# After a burst of messages, a service gets one in each pause, which tells of all that waited.
BURST, PAUSE_SECONDS = 10, 60.0
FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 1.0, 300.0
MAX_WAITING, MAX_LINES = 1000, 20
CLOSING_SECONDS = 3.0


def notify_urls(given: Sequence[str], file: Path | None) -> tuple[str, ...]:
    """The URLs that were given, those on the lines of `file`, and those in the environment."""
    try:
        lines = file.read_text(encoding="utf-8-sig").splitlines() if file else []
    except (OSError, UnicodeDecodeError) as error:
        cause = getattr(error, "strerror", None) or "it is not UTF-8 text"
        raise UsageError(f"Cannot read {file}: {cause}.", "Give one URL a line.") from None
    stored = [line.strip() for line in lines if line.strip() and not line.lstrip().startswith("#")]
    if file and not stored:
        raise UsageError(f"{file} holds no URL.", "Give one URL a line.")
    for number, url in enumerate(given, 1):
        service = _open(url, number)
        if service.url(privacy=True) != service.url():  # type: ignore[no-untyped-call]
            log.warning(
                "A --notify URL holds a secret, which other users of this machine can read. "
                "Move it to --notify-file or %s.",
                URLS_VARIABLE,
            )
    return (*given, *stored, *os.environ.get(URLS_VARIABLE, "").split())


class Notifier:
    """Used from the serving thread. It tries until each event is delivered."""

    def __init__(self, urls: Sequence[str], kinds: Sequence[str], gateway: str) -> None:
        self._kinds = kinds
        numbered = enumerate(dict.fromkeys(urls), 1)
        self._channels = [_Channel(_open(url, number), number, gateway) for number, url in numbered]
        self._undelivered: Counter[str] = Counter()

    @property
    def problems(self) -> list[str]:
        return [channel.problem for channel in self._channels if channel.problem]

    def tell(self, event: Event) -> bool:
        """Returns whether it is of a kind that people are told of."""
        if event.kind not in self._kinds:
            return False
        self._undelivered[event.device] += len(self._channels)
        for channel in self._channels:
            channel.add(event)
        return True

    def delivered(self) -> list[str]:
        """The devices of which all has been told since the last call."""
        done = []
        for channel in self._channels:
            while channel.done:
                name = channel.done.popleft()
                self._undelivered[name] -= 1
                if not self._undelivered[name]:
                    del self._undelivered[name]
                    done.append(name)
        return done

    def close(self) -> None:
        deadline = time.monotonic() + CLOSING_SECONDS
        for channel in self._channels:
            channel.close(deadline)


class _Channel:
    """One service. `done` names the device of each event that it has finished with."""

    def __init__(self, service: "NotifyBase", number: int, gateway: str) -> None:
        self.problem: str | None = None
        self.done: deque[str] = deque()
        self._service, self._gateway = service, gateway
        self._name = f"notification {number} ({service.service_name})"
        self._waiting: deque[Event] = deque()
        self._woken, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="notify", daemon=True)

    def add(self, event: Event) -> None:
        if len(self._waiting) >= MAX_WAITING:
            self.done.append(event.device)
            log.warning("Too many events await %s, so new ones are not sent there.", self._name)
            return
        self._waiting.append(event)
        self._woken.set()
        if self._thread.ident is None:
            self._thread.start()

    def close(self, deadline: float) -> None:
        self._closing.set()
        self._woken.set()
        if self._thread.is_alive():
            self._thread.join(max(0, deadline - time.monotonic()))

    def _run(self) -> None:
        allowance, counted, retry = float(BURST), time.monotonic(), FIRST_RETRY_SECONDS
        while self._waiting or not self._closing.is_set():
            if not self._waiting:
                self._woken.wait()
                self._woken.clear()
                continue
            now = time.monotonic()
            allowance, counted = min(BURST, allowance + (now - counted) / PAUSE_SECONDS), now
            if allowance < 1 and not self._closing.is_set():
                self._closing.wait((1 - allowance) * PAUSE_SECONDS)
                continue
            count = 1 if len(self._waiting) <= allowance else len(self._waiting)
            if self._send([self._waiting[index] for index in range(count)]):
                self.done += [self._waiting.popleft().device for _ in range(count)]
                self.problem, allowance, retry = None, allowance - 1, FIRST_RETRY_SECONDS
                continue
            if self.problem is None:
                self.problem = f"Cannot deliver {self._name}. Check its URL and the network."
                log.error("%s Retrying.", self.problem)
            if self._closing.wait(retry):
                return
            retry = min(2 * retry, LAST_RETRY_SECONDS)

    def _send(self, events: list[Event]) -> bool:
        from apprise import Apprise, NotifyFormat, NotifyType

        # The worst come first, as a service may cut a long message short.
        events = sorted(events, key=lambda event: event.level != "danger")
        first = events[0]
        title = f"{first.device}: {first.level if first.kind == 'alarm' else first.kind}"
        lines = [f"{e.device}, {spell_time(e.date)}: {e.message}" for e in events[:MAX_LINES]]
        if len(events) > 1:
            title = f"{len(events)} events on {self._gateway}"
        if len(events) > MAX_LINES:
            lines.append(f"And {len(events) - MAX_LINES} more; see `edgeda alarms list`.")
        kind = NotifyType.FAILURE if first.level == "danger" else NotifyType.WARNING
        body = "\n".join(lines)
        return bool(Apprise(self._service).notify(body, title, kind, NotifyFormat.TEXT))


def _open(url: str, number: int) -> "NotifyBase":
    """A web address of no service that Apprise knows is a webhook, which gets JSON."""
    from apprise import Apprise

    # Its messages may quote a URL.
    logging.getLogger("apprise").disabled = True
    service = Apprise.instantiate(url)
    if service is None and url.lower().startswith(("http://", "https://")):
        address, _, query = url.partition("?")
        parameters = urlencode([(f"-{key}", value) for key, value in parse_qsl(query, True)])
        service = Apprise.instantiate(f"json{address[4:]}?{parameters}")
    if service is None:
        raise UsageError(
            f"Apprise cannot use notification URL {number}.",
            "Give a web address, or a URL such as ntfy://host/topic or mailtos://user:key@host.",
        )
    return service
