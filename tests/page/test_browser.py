"""The page in headless Chromium."""

import re

import pytest

from support.broker import until
from support.browser import PHONE, fits, press

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=60_000)

MARKUP = '<img src=x onerror="document.title=1">&amp;=%41 ..'


def test_an_owner_watches_adapts_labels_pauses_and_rolls_back(site, visit):
    tab = visit(site.page.url)
    expect(tab.locator("#no-devices")).to_contain_text("No device has sent data yet")
    site.send("pump", "normal", 20)
    row = tab.locator("a.row")
    expect(row).to_have_text(re.compile(r"pump.*ok.*normal.*\d\.\d\d.*v1"))
    row.click()
    lines = tab.locator("#waveform polyline")
    expect(lines).to_have_count(3)
    before = lines.first.get_attribute("points")
    assert len(before.split()) == 128

    site.send("pump", "rattle")
    expect(lines.first).not_to_have_attribute("points", before)
    expect(tab.locator("#timeline rect")).to_have_text([re.compile("^normal"), re.compile("^rat")])
    expect(tab.locator("#health")).to_have_text("alarm")
    expect(tab).to_have_title("(1) shed · edgeda")
    expect(tab.locator("#rollback")).to_be_disabled()

    press(tab, "Adapt now")
    tab.get_by_label("Token", exact=True).fill("not-the-token")
    tab.keyboard.press("Enter")
    expect(tab.locator("#token-wrong")).to_be_visible()
    assert not site.runner.jobs
    tab.get_by_label("Token", exact=True).fill(f" {site.page.token} ")
    tab.keyboard.press("Enter")
    expect(tab.locator("#rounds")).to_have_text(re.compile("promoted.*now v2.*As scripted"))

    site.runner.promotes = False
    press(tab, "Find windows")
    expect(tab.locator("#save")).to_be_disabled()
    for index in (0, 2):
        tab.locator("#questions select").nth(index).select_option("wobble")
    press(tab, "Save labels")
    expect(tab.locator("#rounds")).to_have_text(re.compile("^refused.*v2 stays.*labels"))
    assert len(site.runner.jobs[-1][1]["labels"]["x"]) == 2

    press(tab, "Pause rounds")
    expect(tab.locator("#adapt")).to_be_disabled()
    assert site.device("pump").held == "paused"
    press(tab, "Resume rounds")
    expect(tab.locator("#adapt")).to_be_enabled()

    press(tab, "Roll back")
    press(tab, "Cancel")
    assert site.change(do="rollback", device="pump", version="v7")[0] == 409
    assert site.device("pump").model == "v2"
    tab.locator("#rollback").click()
    press(tab, "Roll back")
    expect(tab.locator("#versions")).to_have_text(re.compile("rolled back.*v2.*serving.*v1"))
    assert site.device("pump").model == "v1"
    expect(tab.locator("#timeline line")).to_have_count(2)

    site.close()
    expect(tab.locator("#banners")).to_contain_text("does not answer")


def test_device_text_stays_text_and_fits_a_phone(open_site, visit):
    site = open_site(hosts=["gw.example.org"])
    site.send(MARKUP, "wobble")
    site.send("W" * 64, "normal")
    tab = visit(site.page.url, **PHONE)
    expect(tab.locator("#token-dialog")).to_be_visible()
    expect(tab.locator("a.row")).to_have_count(0)
    press(tab, "Cancel")
    tab.goto(site.page.link)
    expect(tab.locator("a.row > b")).to_have_text([MARKUP, "W" * 64])
    assert site.page.token not in tab.url

    for name in (MARKUP, "W" * 64):
        assert fits(tab)
        tab.locator("a.row", has_text=name).tap()
        expect(tab.locator("#name")).to_have_text(name)
        expect(tab.locator("#fleet")).to_be_hidden()
        expect(tab.locator("#waveform svg")).to_be_visible()
        tab.locator("#pause").tap()
        expect(tab.locator("#pause")).to_have_text("Resume rounds")
        assert site.device(name).held == "paused"
        assert fits(tab)
        assert all(b.bounding_box()["height"] >= 40 for b in tab.locator("#actions button").all())
        tab.go_back()
    expect(tab.locator("#all-events a").last).to_have_text(MARKUP)
    assert tab.locator("main img").count() == 0


def test_the_one_in_trouble_is_found_among_500(site, visit):
    for number in range(500):
        site.send(f"pump-{number}", "rattle" if number == 437 else "normal", 7, wait=False)
    until(lambda: site.gateway.status().windows == 500 * 6)
    tab = visit(site.page.link)
    names = tab.locator("a.row > b")
    expect(names).to_have_count(100)
    assert names.all_inner_texts()[:4] == ["pump-437", "pump-0", "pump-1", "pump-2"]
    tab.locator("#more").click()
    expect(names).to_have_count(500)

    link = tab.locator("a.row").nth(300)
    link.focus()
    site.send("pump-9", "wobble")
    expect(names.first).to_have_text("pump-9")
    assert tab.evaluate("document.activeElement.firstChild.textContent") == "pump-299"

    press(tab, "2 alarm")
    expect(names).to_have_text(["pump-9", "pump-437"])
    press(tab, "500 all")
    tab.get_by_role("searchbox").fill("P-49")
    expect(names).to_have_count(11)
    press(tab, "Pause all rounds")
    expect(tab.locator("a.row small").first).to_have_text("paused")
