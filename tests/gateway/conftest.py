from contextlib import ExitStack

import pytest

from edgeda.firmware_bridge.transports.broker import Broker
from edgeda.runtime.gateway import writer
from edgeda.runtime.gateway.rounds import scheduler
from edgeda.runtime.gateway.server import Gateway
from edgeda.runtime.gateway.settings import Settings
from support.broker import until
from support.gateway import Process, Scripted, adaptable, new_version


@pytest.fixture(scope="session")
def model(model_folder, tmp_path_factory):
    return adaptable(model_folder, tmp_path_factory.mktemp("adaptable") / "model")


@pytest.fixture(scope="session")
def machine(model, tmp_path_factory):
    """The same model, as one of vibration: its devices get a baseline, and no brief events."""
    return new_version(model, tmp_path_factory.mktemp("machine") / "model", kind="vibration")


@pytest.fixture
def serve(model, broker, tmp_path):
    """Starts `edgeda serve` as a process, on the test's broker and state."""
    with ExitStack() as stack:

        def start(*flags, url=broker.url, model=model, **options):
            given = [model] if model else []
            process = Process(tmp_path, *given, "--mqtt", "--broker", url, *flags, **options)
            stack.callback(lambda: print(process.log))
            stack.callback(process.kill)
            return process

        yield start


class Live:
    """A gateway on a thread of this process, with a scripted runner. `cli` finds its state."""

    def __init__(self, model, broker, state):
        self.listener = broker.listen("edgeda/#")
        self.runner, self.state = Scripted(), state
        self._model, self._broker, self._stack = model, Broker.from_url(broker.url), ExitStack()

    def start(self, model=None, **settings):
        self.stop()
        settings = Settings(state=self.state, **settings)
        self.gateway = Gateway(
            model or self._model, settings, broker=self._broker, runner=self.runner
        )
        self.control = self.gateway.control
        self._stack.enter_context(self.gateway.in_background())
        self.status(lambda status: all(status.transports.values()))

    def stop(self):
        self._stack.close()

    def status(self, condition=lambda _: True):
        return until(lambda: condition(status := self.gateway.status()) and status)

    def device(self, name):
        return next(device for device in self.status().devices if device.id == name)

    def feed(self, sensor, *what, **how):
        """Send, and wait until the gateway has served it all."""
        before, sent = self.status().samples.received, sensor.sent
        sensor.send(self.listener, *what, **how)
        self.status(lambda status: status.samples.received == before + sensor.sent - sent)
        until(lambda: not self.gateway.call(lambda: self.gateway.fleet.behind))

    def rounds(self, count):
        return self.status(lambda status: len(status.rounds) >= count).rounds

    def let_rounds_be_due(self):
        """Returns once the scheduler has looked again, and so has started whatever was due."""
        looks = []
        self.runner.unavailable = lambda: looks.append(None)
        until(lambda: len(looks) >= 3)
        del self.runner.unavailable


@pytest.fixture
def live(model, broker, tmp_path, monkeypatch):
    monkeypatch.setattr(scheduler, "LOOK_SECONDS", 0.03)
    monkeypatch.setattr(writer, "LISTEN_SECONDS", 0.02)
    running = Live(model, broker, tmp_path / "edgeda-state")
    yield running
    running.stop()
