"""The Chromium on PATH, headless, and kept from calling anywhere by itself."""

import shutil
from contextlib import contextmanager

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
PHONE = {"viewport": {"width": 340, "height": 700}, "is_mobile": True, "has_touch": True}


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)
        try:
            yield browser
        finally:
            browser.close()


def press(tab, name):
    tab.get_by_role("button", name=name, exact=True).last.click()


def fits(tab):
    return tab.evaluate("document.documentElement.scrollWidth") <= tab.viewport_size["width"]
