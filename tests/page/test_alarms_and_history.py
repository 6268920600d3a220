"""Alarms, trends, days and labels on the page, in headless Chromium."""

import re
import threading

import pytest

from edgeda.toolkit.demo import pump
from edgeda.toolkit.demo.machine import run_machine_demo
from support.broker import until
from support.browser import PHONE, fits, press
from support.gateway import START, new_version

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=60_000)

HIDE = """() => {
    Object.defineProperty(document, "hidden", { value: true });
    document.dispatchEvent(new Event("visibilitychange"));
}"""


def hue(tab, name):
    swatch = tab.locator(f"#timeline .label[title={name}] .swatch")
    fill = swatch.evaluate("it => getComputedStyle(it).backgroundColor")
    return max(zip(map(int, re.findall(r"\d+", fill)), ("red", "green", "blue"), strict=True))[1]


def test_an_alarm_is_seen_from_every_screen_until_it_is_over_and_acknowledged(open_site, visit):
    site = open_site()
    site.send("fan", "normal")
    site.send("pump", "normal")
    hidden = visit(site.page.link)
    expect(hidden).to_have_title("shed · edgeda")
    hidden.evaluate(HIDE)
    tab = visit(f"{site.page.url}#device=fan", beside=hidden)
    tab.set_viewport_size(PHONE["viewport"])
    site.send("pump", "wobble")
    alarm = tab.locator("#alarms .alarm")
    expect(alarm).to_have_text(re.compile(r"pump.*wobble.*since 1 Jan, \d\d:\d\d.*Acknowledge"))
    tab.locator("#events").scroll_into_view_if_needed()
    expect(alarm).to_be_in_viewport()
    assert fits(tab)
    expect(hidden).to_have_title("(1) shed · edgeda")

    press(tab, "Acknowledge")
    expect(alarm).to_have_text(re.compile("acknowledged$"))
    assert site.device("pump").standing.acknowledged
    site.send("pump", "normal", 80)
    expect(alarm).to_have_count(0)

    site.close()
    tab = visit(f"{(again := open_site()).page.url}#device=pump")
    states = [re.compile(f"^{state}") for state in ("normal", "wobble", "normal")]
    expect(tab.locator("#timeline rect")).to_contain_text(states)
    assert [hue(tab, name) for name in ("wobble", "normal")] == ["red", "green"]
    assert not again.device("pump").alarm


def test_a_machine_shows_its_trend_and_takes_a_healthy_period(open_site, visit, tmp_path, cli):
    run_machine_demo(tmp_path / "pump")
    site = open_site(model=tmp_path / "pump" / "monitor")
    flags = ("--device", "pump", "--speed", 0, "--start", START, "--broker", site.broker.url)
    cli("replay", "pump/later.npz", *flags)
    last = START + (pump.LATER - 1) * pump.INTERVAL
    until(lambda: site.request("/api/trend?id=pump")[1].get("t", [])[-1:] == [last])
    metrics = site.request("/metrics")[1]
    assert 'edgeda_device_alarm_level{device="pump"} 2.0' in metrics
    assert float(re.search(r'health_score{device="pump"} (\S+)', metrics)[1]) > 1
    assert 'measure="kurtosis"' in metrics

    tab = visit(site.page.link, timezone_id="Asia/Kolkata")
    tab.locator("#alarms a").click()
    expect(tab.locator("#reading")).to_have_text(re.compile(r"Health score.*kHz rose \d+ dB"))
    expect(tab.locator("#reading")).not_to_contain_text("healthy, say so")
    expect(tab.locator("#trend .u-label")).to_contain_text(["score", "limit", "danger"])
    expect(tab.locator("#spectrum .u-label")).to_contain_text(["now", "baseline", "limit"])
    expect(tab.locator("#wearer")).to_be_hidden()
    tab.locator("#measure").select_option("rms")
    expect(tab.locator("#trend .u-label")).to_have_text(["time", "vibration"])

    tab.locator("#healthy").scroll_into_view_if_needed()
    box = tab.locator("#trend .u-over").bounding_box()
    tab.mouse.move(box["x"] + 0.02 * box["width"], box["y"] + 50)
    tab.mouse.down()
    tab.mouse.move(box["x"] + 0.25 * box["width"], box["y"] + 50, steps=4)
    tab.mouse.up()
    press(tab, "Set the baseline")
    expect(tab.locator("#confirm-text")).not_to_contain_text("would be hidden")
    press(tab, "It was healthy")
    expect(tab.locator("#labels")).to_contain_text("normal")
    (label,) = site.gateway.control.labels("pump")
    hours = [(end - START) / pump.INTERVAL for end in (label.start, label.stop)]
    assert hours == pytest.approx([0.02 * pump.LATER, 0.25 * pump.LATER], abs=1.5)
    assert site.device("pump").standing.level == "danger"

    tab.set_viewport_size(PHONE["viewport"])
    until(lambda: fits(tab))
    tab.locator("#healthy-from").fill("2026-01-01T06:00")
    tab.locator("#healthy-to").fill("2026-01-08T06:00")
    press(tab, "Set the baseline")
    expect(tab.locator("#confirm-text")).to_contain_text("a fault in it would be hidden")
    press(tab, "Cancel")
    press(tab, "Undo")
    expect(tab.locator("#labels")).to_contain_text("No label")
    assert not site.gateway.control.labels("pump")


def test_a_wearer_shows_a_day_and_cards_that_can_be_recognised(
    open_site, visit, model_folder, tmp_path
):
    site = open_site(model=new_version(model_folder, tmp_path / "worn", normal=None))
    for activity, hops in (("normal", 48), ("wobble", 96), ("rattle", 24)):
        site.send("cow", activity, hops)
    tab = visit(site.page.link, timezone_id="America/New_York", **PHONE)
    tab.locator("a.row").tap()
    expect(tab.locator("#date")).to_have_value("2025-12-31")
    expect(tab.locator("#day tr")).to_contain_text(["Bouts", "wobble2 min1", "normal1 min1"])
    expect(tab.locator("#machine")).to_be_hidden()
    tab.locator("#date").fill("2026-01-01")
    expect(tab.locator("#day")).to_contain_text("Nothing was recorded")

    press(tab, "Find windows")
    expect(tab.locator("#examples figure .label")).to_have_text(["normal", "rattle", "wobble"])
    cards = tab.locator("#questions figure")
    times = cards.locator("b").all_inner_texts()
    assert times == sorted(times) and len(set(times)) == 6
    expect(cards.last).to_contain_text(re.compile(r"Before it: (wobble|rattle)\. After it"))
    expect(cards.nth(3).locator(".scale")).to_contain_text("g")
    expect(cards.nth(3).locator(".ticks span")).to_have_text(["-2.56 s", "5.12 s"])
    assert fits(tab)
    cards.first.locator("select").select_option("normal")
    press(tab, "Save labels")
    expect(tab.locator("#labels")).to_contain_text(f"the window at {times[0]}")
    press(tab, "Undo")
    expect(tab.locator("#labels")).to_contain_text("No label")


def test_a_hung_gateway_shows_and_lock_clears_every_tab(open_site, visit):
    site = open_site(hosts=["gw.example.org"])
    site.send("pump", "normal")
    tab = visit(site.page.link)
    other = visit(site.page.url, beside=tab)
    expect(other.locator("a.row")).to_have_count(1)

    release = threading.Event()
    stall = threading.Thread(target=site.gateway.call, args=[release.wait])
    stall.start()
    # The page must notice by itself: no error answer gets through.
    tab.route("**/api/status*", lambda _: None)
    try:
        expect(tab.locator("#banners")).to_contain_text("does not answer", timeout=25_000)
        expect(tab).to_have_title(re.compile("No answer"))
    finally:
        release.set()
        stall.join()

    other.route("**/api/status*", lambda _: None)
    press(tab, "Lock")
    expect(other.locator("a.row")).to_have_count(0)


def test_ending_one_pause_does_not_promise_rounds_while_all_are_paused(site):
    site.send("pump", "normal")
    site.change(do="pause", paused=True)
    assert (
        "all rounds are paused"
        in site.change(do="pause", device="pump", paused=False)[1]["message"]
    )
    assert "may start again" in site.change(do="pause", paused=False)[1]["message"]


@pytest.mark.parametrize(
    "path",
    ["day?date=9999-12-31", "day?date=0001-01-01", "day?date=x", "day?zone=../x", "trend?span=-1"],
)
def test_a_bad_period_is_refused(site, path):
    site.send("pump", "normal")
    assert site.request(f"/api/{path}&id=pump")[0] in (400, 409)
