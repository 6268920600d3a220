"""The main job from end to end, on real smartwatch recordings and a broker of its own."""

import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from edgeda.core.errors import EdgedaError
from edgeda.firmware_bridge.transports.broker import Broker
from edgeda.firmware_bridge.transports.embedded import EmbeddedBroker
from edgeda.runtime.data import load_labeled, load_windows
from edgeda.runtime.gateway.records import Round, Status
from edgeda.runtime.gateway.server import Gateway
from edgeda.runtime.gateway.settings import Settings
from edgeda.runtime.gateway.store.folder import StateFolder
from edgeda.runtime.model_folder.manifest import GRAPHS
from edgeda.runtime.prediction import evaluate
from edgeda.runtime.scoring import Scores
from edgeda.runtime.streaming.replay import Playback, play_to_mqtt, read_stretches
from edgeda.toolkit.demo.exercises import SOURCE, TARGET, write_wearers
from edgeda.toolkit.exporting import export_run
from edgeda.toolkit.training import train

HOP = 32
DEVICE = "watch"
PATIENCE = 600.0


class DemoResult(msgspec.Struct, frozen=True):
    """`before` and `after` are on the end of each recording, which the gateway never saw."""

    source: str
    target: str
    round: Round
    before: Scores
    after: Scores


def run_demo(folder: Path, say: Callable[[str], object] = lambda _: None) -> DemoResult:
    """Train on one person, serve another, and let the gateway re-adapt. Files go in `folder`."""
    source, stream, test = write_wearers(folder / "data")
    say(f"1/4 Training on {SOURCE}: seven shoulder exercises, with labels.")
    run = train(load_labeled(source, hop=HOP), progress=True)

    model, state = folder / "model", folder / "state"
    checks = export_run(run, model).checks
    assert checks is not None
    size = (model / GRAPHS["int8"]).stat().st_size / 1000
    say(f"2/4 Exported: int8, {size:.0f} KB, {checks.agreement:.1%} agreement with float.")

    played = _serve(model, state, stream, say)
    adapted = StateFolder(state).models / played.model
    before, after = (evaluate(each, test, hop=HOP) for each in (model, adapted))
    return DemoResult(str(SOURCE), str(TARGET), played, before, after)


def _serve(model: Path, state: Path, stream: Path, say: Callable[[str], object]) -> Round:
    """Stream to a real gateway, and wait for the round that its schedule starts."""
    stretches = read_stretches(stream)
    windows = len(load_windows(stream, hop=HOP))
    # The round is due as soon as nearly the whole stream has been buffered.
    settings = Settings(
        state=state, name="demo", hop=HOP, adapt_every=4, min_windows=int(0.9 * windows)
    )
    with EmbeddedBroker() as embedded:
        broker = Broker.from_url(embedded.url)
        with Gateway(model, settings, broker=broker).in_background() as gateway:
            _wait(gateway, lambda status: all(status.transports.values()))
            say(f"3/4 Streaming {TARGET}, without labels, to a gateway on {embedded.url}.")
            play_to_mqtt(Playback(stretches, [DEVICE], speed=100), broker)
            status = _wait(gateway, lambda status: status.adapting or status.rounds)
            say(f"4/4 It has served {status.windows} windows, and is re-adapting from its buffer.")
            played = _wait(gateway, lambda status: status.rounds).rounds[0]
    if played.outcome == "failed":
        raise EdgedaError(f"The round of adaptation failed. {played.reason}")
    return played


def _wait(gateway: Gateway, reached: Callable[[Status], object]) -> Status:
    deadline = time.monotonic() + PATIENCE
    while not reached(status := gateway.status()):
        if time.monotonic() > deadline:
            raise EdgedaError("The demo's gateway has stalled.", " ".join(status.problems) or None)
        time.sleep(0.1)
    return status
