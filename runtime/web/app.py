"""The routes. The serving thread only ever takes a snapshot; all else is done here."""

import time
import zlib
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import TypeVar

import msgspec
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from edgeda.core.errors import EdgedaError
from edgeda.runtime.gateway.records import DeviceStatus
from edgeda.runtime.gateway.server import Gateway
from edgeda.runtime.gateway.store.folder import StateFolder
from edgeda.runtime.web.access import Access
from edgeda.runtime.web.changes import decode_change
from edgeda.runtime.web.detail import find_device, read_detail, unknown_device
from edgeda.runtime.web.metrics import CONTENT_TYPE, metrics_text
from edgeda.runtime.web.past import DayQuery, TrendQuery, read_day, read_machine
from edgeda.runtime.web.pictures import plain
from edgeda.runtime.web.questions import read_examples, read_questions
from edgeda.runtime.web.sharing import Shared

STATIC = Path(__file__).with_name("static")
MAX_BODY = 64_000
HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}

Query = TypeVar("Query")
Endpoint = Callable[[Request], Awaitable[Response]]


def make_app(gateway: Gateway, access: Access) -> ASGIApp:
    views = _Views(gateway)

    def route(path: str, endpoint: Endpoint, method: str = "GET") -> Route:
        async def guarded(request: Request) -> Response:
            if not ((method == "GET" and access.open_to_read) or access.has_token(request.headers)):
                raise HTTPException(401, "This needs the token.", {"www-authenticate": "Bearer"})
            return await endpoint(request)

        return Route(path, guarded, methods=[method])

    routes = [
        Route("/healthz", views.health),
        route("/metrics", views.metrics),
        route("/api/status", views.status),
        route("/api/device", views.stored(read_detail)),
        route("/api/live", views.live),
        route("/api/questions", views.stored(read_questions)),
        route("/api/examples", views.stored(read_examples)),
        route("/api/trend", views.past(read_machine, TrendQuery)),
        route("/api/day", views.past(read_day, DayQuery)),
        route("/api/token", _accept, "POST"),
        route("/api/change", views.change, "POST"),
        Mount("/", StaticFiles(directory=STATIC, html=True, follow_symlink=True)),
    ]
    expected = (
        HTTPException,
        EdgedaError,
        msgspec.DecodeError,
        UnicodeError,
        OSError,
    )
    app = Starlette(
        routes=routes,
        middleware=[Middleware(GZipMiddleware, compresslevel=1, minimum_size=4096)],
        exception_handlers=dict.fromkeys((*expected, ClientDisconnect), _explain),
    )

    async def screened(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        refusal = access.refusal(Headers(scope=scope), scope["server"][0])
        answer = app if refusal is None else _json({"error": refusal[1]}, refusal[0])
        await answer(scope, receive, send_marked)

    return screened


class _Views:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._folder = StateFolder(gateway.settings.state)
        self._status = Shared(gateway.status)
        self._metrics = Shared(lambda: metrics_text(gateway.status()))

    async def health(self, _: Request) -> Response:
        """It needs no token, so it tells nothing but the verdict."""
        status = await self._status.get()
        if not any(status.transports.values()):
            return _json({"status": "disconnected"}, 503)
        whole = all(status.transports.values()) and not status.problems
        return _json({"status": "ok" if whole else "degraded"})

    async def metrics(self, _: Request) -> Response:
        return Response(await self._metrics.get(), media_type=CONTENT_TYPE)

    async def status(self, _: Request) -> Response:
        return _json(await self._status.get())

    def stored(self, read: Callable[[StateFolder, DeviceStatus], object]) -> Endpoint:
        async def answer(request: Request) -> Response:
            return _json(await run_in_threadpool(read, self._folder, await self._device(request)))

        return answer

    def past(
        self, read: Callable[[Gateway, DeviceStatus, Query], object], kind: type[Query]
    ) -> Endpoint:
        async def answer(request: Request) -> Response:
            given = {key: value for key, value in request.query_params.items() if value}
            query, device = msgspec.convert(given, kind, strict=False), await self._device(request)
            return _json(await run_in_threadpool(read, self._gateway, device, query))

        return answer

    async def _device(self, request: Request) -> DeviceStatus:
        return find_device(await self._status.get(), request.query_params.get("id", ""))

    async def live(self, request: Request) -> Response:
        name = request.query_params.get("id", "")
        await self._status.get()  # A stuck gateway then holds one thread, not one a request.
        if (device := await run_in_threadpool(self._gateway.live, name)) is None:
            raise unknown_device(name)
        window = device.window
        tag = "" if window is None else str(zlib.crc32(window.tobytes()))
        unchanged = request.query_params.get("unless") == tag
        return _json(
            {
                "now": time.time(),
                "signal": device.signal,
                "classes": device.classes,
                "tag": tag,
                "x": None if window is None or unchanged else plain(window),
                "timeline": device.timeline,
                "wanted": device.wanted,
            }
        )

    async def change(self, request: Request) -> Response:
        body = b""
        async for chunk in request.stream():
            if len(body := body + chunk) > MAX_BODY:
                raise HTTPException(413, f"A change is at most {MAX_BODY} bytes.")
        message = await run_in_threadpool(decode_change(body).apply, self._gateway)
        self._status.forget()
        self._metrics.forget()
        return _json({"message": message})


async def _accept(_: Request) -> Response:
    return _json({"message": "The token is right."})


async def _explain(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _json({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, OSError):
        return _json({"error": error.strerror or "The gateway does not answer."}, 503)
    return _json({"error": str(error)}, 409 if isinstance(error, EdgedaError) else 400)


def _json(value: object, code: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(value), code, headers, "application/json")
