import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest

from edgeda.runtime.scoring import score
from edgeda.toolkit.exporting import export_run
from edgeda.toolkit.report.sections import add_export, add_scores
from edgeda.toolkit.report.training import write_report
from edgeda.toolkit.training import train
from edgeda.toolkit.verdict import ClassChange, Verdict
from support.signals import labeled_windows

NAMES = ("<b>größer</b>", "</main></section>", 'a & "b" \\1')


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.links = [], [], set()
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links |= {value for name, value in attributes if name in ("src", "href")}

    def handle_data(self, data):
        self.texts.append(data.strip())


def read(folder):
    return Page((folder / "report.html").read_text("utf-8"))


@pytest.fixture(scope="module")
def run():
    source = replace(labeled_windows(10), classes=NAMES)
    return train(source, labeled_windows(10, seed=1).windows, method="darsd:steps=5,batch=6")


def test_the_page_is_whole_and_users_text_stays_text(run, tmp_path):
    write_report(run, tmp_path, {"verdict": "<i>kept</i>"})
    page = read(tmp_path)
    headings = {"Source hold-out", "Embedding", "Before adaptation", "Class shares", "Losses"}
    assert {*headings, *NAMES, *run.history, "<i>kept</i>"} <= set(page.texts)
    assert not {"b", "i", "script"} & set(page.tags)
    assert page.links == {"data:,"}
    assert page.tags.count("svg") == 2 + len(run.history)
    assert not any(text.startswith(("Scores on", "Export")) for text in page.texts)


def test_the_page_opens_with_the_verdict(run, tmp_path):
    def opening(verdict):
        write_report(replace(run, verdict=verdict), tmp_path)
        texts = read(tmp_path).texts
        assert [text for text in texts if text][3] == "Verdict"
        return texts[texts.index("Verdict") + 1 : texts.index("Training")]

    assert "unchecked" in opening(run.verdict)[0]
    assert opening(None)[0].startswith("Not adapted")
    changes = (ClassChange(NAMES[0], 30, 12), ClassChange(NAMES[1], 0, 18))
    verdict = Verdict(True, "Why.", "new", "old", 1.7e9, 30, 4, ("Because.",), changes)
    texts = opening(verdict)
    assert texts[:3] == [verdict.advice, "Why.", "Because."]
    assert {NAMES[0], "-18", "+18", "old", "30 windows, 4 labelled by you"} <= set(texts)
    assert any(text.startswith("2023-11-1") for text in texts)


def test_the_source_is_scored_with_its_own_normalisation(tmp_path):
    source, target = labeled_windows(20), labeled_windows(20, seed=1, gain=30).windows
    run = train(source, target, method="coral:paper,steps=40,batch=12")
    held = run.holdout
    assert (run.network.predict(held.windows.x)[0].argmax(axis=1) == held.y).mean() < 0.7
    kept = run.network.predict(target.x)[0]
    write_report(run, tmp_path)
    assert f"Macro-F1 1.000 and accuracy 1.000, on {len(held)} windows." in read(tmp_path).texts
    assert np.array_equal(run.network.predict(target.x)[0], kept)


def test_an_adaptation_is_drawn_beside_its_parent(run, tmp_path):
    write_report(replace(run, before=None), tmp_path)
    assert "Before training" in read(tmp_path).texts
    write_report(run, tmp_path)
    assert {"Before adaptation", "target, before"} <= set(read(tmp_path).texts)


def test_export_and_evaluate_add_their_sections_once(run, tmp_path):
    write_report(run, tmp_path)
    model = tmp_path / "model"
    manifest = export_run(run, model)
    add_export(model, manifest, tmp_path)
    y = np.array([0, 1, 2, 2])
    add_scores(model, "<b>.csv", score(y, np.zeros(4, int), NAMES))
    add_scores(model, "other.csv", score(y, y[::-1], NAMES))
    add_scores(model, "<b>.csv", score(y, y, NAMES))
    texts = read(model).texts
    assert f"{manifest.checks.agreement:.1%} of {manifest.checks.windows} windows" in texts
    assert texts.count("Scores on <b>.csv") == texts.count("Scores on other.csv") == 1
    assert "Macro-F1 1.000 and accuracy 1.000, on 4 windows." in texts
    assert "Export" not in read(tmp_path).texts


def test_a_browser_builds_the_same_page(run, tmp_path):
    if not (browser := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    flags = ["--headless", "--no-sandbox", "--disable-background-networking", "--dump-dom"]
    page = write_report(run, tmp_path).as_uri()
    command = [browser, *flags, f"--user-data-dir={tmp_path / 'profile'}", page]
    shown = Page(subprocess.run(command, capture_output=True, check=True).stdout.decode())
    assert shown.tags == read(tmp_path).tags
    assert set(NAMES) <= set(shown.texts)
