"""The one way into the serving thread, which owns all live state and so needs no locks."""

import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class Calls:
    """The serving thread sleeps on `doorbell` too, and runs `answer` between batches."""

    def __init__(self) -> None:
        self.doorbell, self._button = socket.socketpair()
        self.doorbell.setblocking(False)
        self._button.setblocking(False)
        self._queue: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
        self._owner: int | None = None
        self._handover = threading.RLock()

    def open(self) -> None:
        """From now on, this thread runs the calls. Before and after, callers run their own."""
        with self._handover:
            self._owner = threading.get_ident()

    def close(self) -> None:
        with self._handover:
            self._owner = None
            self.answer()
        self.doorbell.close()
        self._button.close()

    def call(self, function: Callable[[], T]) -> T:
        """Run `function` on the serving thread, and wait for its result."""
        result: Future[T] = Future()
        with self._handover:
            if self._owner in (None, threading.get_ident()):
                return function()
            self._queue.put((function, result))
            self.ring()
        return result.result()

    def ring(self) -> None:
        with suppress(OSError):
            self._button.send(b"!")

    def answer(self) -> None:
        if self._queue.empty():
            return
        with self._handover, suppress(BlockingIOError):
            calls = [self._queue.get() for _ in range(self._queue.qsize())]
            self.doorbell.recv(4096)
        for function, result in calls:
            try:
                result.set_result(function())
            except BaseException as error:
                result.set_exception(error)
