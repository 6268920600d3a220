"""A real gateway with its page, on a broker of its own. Only the training is scripted."""

import http.client
import json
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest

from edgeda.firmware_bridge.transports.broker import Broker
from edgeda.runtime.gateway.server import Gateway
from edgeda.runtime.gateway.settings import Settings
from edgeda.runtime.web.access import TOKEN_VARIABLE
from edgeda.runtime.web.server import serve_page
from support.broker import until
from support.browser import CHROMIUM, chromium
from support.gateway import Scripted, Sensor, adaptable


class Site:
    def __init__(self, stack, model, state, broker, hosts=(), **settings):
        self.state, self.runner, self.close = state, Scripted(), stack.close
        settings = Settings(state=state, name="shed", offline_after=3600, **settings)
        self.gateway = Gateway(
            model, settings, broker=Broker.from_url(broker.url), runner=self.runner
        )
        self.page = stack.enter_context(serve_page(self.gateway, "0", hosts))
        stack.enter_context(self.gateway.in_background())
        until(lambda: all(self.gateway.status().transports.values()))
        self.listener, self.sensors, self.broker = broker.listen(), {}, broker

    def send(self, name, what, hops=12, wait=True):
        sensor = self.sensors.setdefault(name, Sensor(name))
        sensor.send(self.listener, what, hops, size=64 if wait else 64 * hops)
        if wait:
            until(lambda: (found := self.device(name)) and found.windows == sensor.windows)
            self.gateway.control.domain(name)  # Returns once the buffer is on disk.

    def device(self, name):
        return next((d for d in self.gateway.status().devices if d.id == name), None)

    def request(self, path, body=None, token=False, **headers):
        """The status, the content (parsed, if it is JSON) and the headers."""
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        if token:
            headers["authorization"] = f"Bearer {self.page.token if token is True else token}"
        link = http.client.HTTPConnection(urlsplit(self.page.url).netloc, timeout=60)
        content = json.dumps(body) if isinstance(body, dict) else body
        link.request("GET" if body is None else "POST", path, content, headers)
        with link.getresponse() as answer:
            content = answer.read()
        link.close()
        parse = json.loads if answer.headers["content-type"] == "application/json" else bytes.decode
        return answer.status, parse(content), answer.headers

    def change(self, **wish):
        return self.request("/api/change", wish, token=True)[:2]


@pytest.fixture
def open_site(model_folder, broker, tmp_path, monkeypatch):
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)
    model = adaptable(model_folder, tmp_path / "model")
    with ExitStack() as stack:
        yield lambda model=model, **options: Site(
            stack.enter_context(ExitStack()), model, tmp_path / "edgeda-state", broker, **options
        )


@pytest.fixture
def site(open_site):
    return open_site()


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("no chromium is on PATH")
    with chromium() as launched:
        yield launched


@pytest.fixture
def visit(browser):
    """Opens a tab. Any script error, breach of the policy or request elsewhere fails the test."""
    tabs, errors, requests, sites = [], [], [], set()

    def open_tab(url, beside=None, **options):
        context = beside.context if beside else browser.new_context(locale="en-GB", **options)
        tabs.append(tab := context.new_page())
        tab.set_default_timeout(60_000)
        tab.on("pageerror", lambda error: errors.append(error))
        tab.on("console", lambda m: m.type == "error" and errors.append(m.text))
        tab.on("request", lambda request: requests.append(request.url))
        sites.add(urlsplit(url).netloc)
        tab.goto(url)
        return tab

    yield open_tab
    for tab in tabs:
        tab.context.close()
    assert not [error for error in errors if "Failed to load resource" not in str(error)]
    assert {urlsplit(url).netloc for url in requests if not url.startswith("data:")} == sites
