"""Take the manual's pictures of the page, from the demo's data: python scripts/pictures.py OUT

It needs the dev extra and Chromium. With --all it also takes whole screens, at a phone's size too.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import edgeda
from edgeda.firmware_bridge.transports.broker import Broker
from edgeda.firmware_bridge.transports.embedded import EmbeddedBroker
from edgeda.runtime.gateway.settings import Settings
from edgeda.runtime.web.server import serve_page

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.browser import PHONE, chromium, press

DESK = {"viewport": {"width": 1280, "height": 900}}


def command(*arguments):
    subprocess.run([sys.executable, "-m", "edgeda.cli", *map(str, arguments)], check=True)


@contextmanager
def serving(model, state, plays):
    """A page, once each of `plays` (a device and its data) has been served."""
    with EmbeddedBroker() as embedded:
        settings = Settings(state=state, name="workshop", offline_after=3600)
        gateway = edgeda.Gateway(model, settings, broker=Broker.from_url(embedded.url))
        with serve_page(gateway, "0") as page, gateway.in_background():
            while not all(gateway.status().transports.values()):
                time.sleep(0.1)
            for device, data in plays.items():
                command("replay", data, "--device", device, "--speed", 0, "--broker", embedded.url)
            time.sleep(6)
            yield page


def take(browser, page, device, part, out):
    screens = {"": DESK}
    if "--all" in sys.argv:
        screens |= {"-whole": {"viewport": {"width": 1280, "height": 2600}}, "-phone": PHONE}
    for suffix, screen in screens.items():
        tab = browser.new_page(locale="en-GB", **screen)
        tab.goto(f"{page.url}#device={device}")
        tab.wait_for_selector(f"{part} :is(canvas, table)")
        if suffix:
            press(tab, "Find windows")
        else:
            tab.locator(part).evaluate("it => it.scrollIntoView({block: 'end'})")
        tab.wait_for_timeout(3000)
        tab.screenshot(path=f"{out}{suffix}.png", full_page=True)


def main(out, scratch):
    command("demo", "--out", demo := scratch / "demo")
    healthy, later = demo / "pump" / "healthy.npz", demo / "pump" / "later.npz"
    pumps = {"pump-1": later, "pump-2": healthy, "pump-3": healthy}
    with chromium() as browser:
        with serving(demo / "pump" / "monitor", scratch / "pumps", pumps) as page:
            take(browser, page, "pump-1", "#machine", out / "machine")
        with serving(demo / "model", scratch / "watch", {"watch": demo / "data/stream"}) as page:
            take(browser, page, "watch", "#wearer", out / "wearer")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder))
