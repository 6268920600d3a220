"""The report of a training or adaptation run. It sees no target label, so shows no such score."""

import copy
import time
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from edgeda.core.outputs import staged
from edgeda.core.signal import Floats, Indices
from edgeda.runtime.scoring import score
from edgeda.toolkit.monitor import MonitorRun
from edgeda.toolkit.networks import Network
from edgeda.toolkit.report import charts
from edgeda.toolkit.report.page import cells, facts, headline, paragraph, section, table, write_page
from edgeda.toolkit.report.sections import summary
from edgeda.toolkit.runs import Run, marker
from edgeda.toolkit.trainer import seeded

_DRAWN = 200
_SCORED = 600


def save_with_report(run: Run | MonitorRun, out: Path, overwrite: bool, source: str) -> Path:
    """Write the run's folder and its report, both or neither. `source` names the data."""
    with staged(out, overwrite, marker(out)) as folder:
        run.save(folder)
        if isinstance(run, Run):
            return out / write_report(run, folder, {"source": source}).name
        advice = headline("A monitor. Deploy it only if the machine was healthy throughout.")
        verdict = section("Verdict", advice, *map(paragraph, run.notes), facts({"source": source}))
        return out / write_page(folder, "edgeda report", [verdict]).name


def write_report(run: Run, folder: Path | str, extra: dict[str, str] | None = None) -> Path:
    """Write `folder/report.html`. It opens with the verdict; `extra` rows head the facts."""
    signal, spec = run.signal, run.spec
    about = {
        **(extra or {}),
        "method": f"{run.recipe}, seed {run.seed}",
        "signal": f"{', '.join(signal.channels)}; {signal.window} samples at {signal.rate:g} Hz",
        "network": f"{spec.front} front, {spec.encoder} encoder, "
        f"{sum(weights.numel() for weights in run.network.parameters()):,} weights",
    }
    training = section("Training", facts(about), *map(paragraph, run.notes))
    parts = [section("Verdict", *_verdict(run)), training, _source(run), *_domains(run)]
    if curves := {name: charts.curve(values) for name, values in run.history.items() if values}:
        parts.append(section("Losses", charts.figures(curves)))
    return write_page(Path(folder), "edgeda report", parts)


def _some(count: int, limit: int) -> Indices:
    return np.random.default_rng(0).permutation(count)[:limit]


def _verdict(run: Run) -> list[str]:
    """Did it help, and should the model be deployed?"""
    verdict = run.verdict
    if verdict is None:
        advice = "Not adapted. Expect less on a new person or machine until it has adapted there."
        if not (scores := run.holdout_scores):
            return [headline(advice), paragraph("It has not been scored on any held-out window.")]
        found = f"Macro-F1 is {scores.macro_f1:.3f} on {scores.windows} held-out source windows."
        return [headline(advice), paragraph(found)]
    about = {"data": f"{verdict.windows} windows, {verdict.labelled or 'none'} labelled by you"}
    about["parent"] = verdict.parent or "the source model of this run"
    about["date"] = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(verdict.created))
    html = [headline(verdict.advice), *map(paragraph, (verdict.reason, *verdict.evidence))]
    if verdict.classes:
        rows = (
            (it.name, cells(str(it.before), str(it.after), f"{it.after - it.before:+}"))
            for it in verdict.classes
        )
        html.append(table(("windows labelled", "before", "after", "change"), rows))
    return [*html, facts(about)]


def _source(run: Run) -> str:
    scores = run.holdout_scores
    if scores is None:
        data = run.holdout or run.source
        data = data.take(_some(len(data), _SCORED))
        found = run.network.for_domain(run.source.windows.x).predict(data.windows.x)[0]
        scores = score(data.y, found.argmax(axis=1), run.classes)
    title = "Source hold-out" if run.holdout else "Source (trained on: there is no hold-out)"
    caveat = "This says nothing of the target. Evaluating the exported model adds that."
    return section(title, summary(scores), paragraph(caveat))


def _domains(run: Run) -> list[str]:
    source = run.source.take(_some(len(run.source), _DRAWN))
    chain = [(f"via {n + 1}", charts.VIA, windows) for n, windows in enumerate(run.via)]
    if run.target is not None:
        chain.append(("target", charts.TARGET, run.target))
    earlier = run.before or _untrained(run.network)
    before: list[tuple[str, Floats, Indices]] = []
    after: list[tuple[str, Floats, Indices]] = []
    columns = {"source, labelled": run.source.y}
    for network, drawn in ((earlier, before), (run.network, after)):
        embedding = network.for_domain(source.windows.x).predict(source.windows.x)[1]
        drawn.append((charts.SOURCE, embedding, source.y))
    for name, mark, windows in chain:
        x = windows.x[_some(len(windows), _DRAWN)]
        # The target is shown exactly as the models see it.
        later = run.network if windows is run.target else run.network.for_domain(x)
        (old, old_embedding), (new, new_embedding) = earlier.predict(x), later.predict(x)
        if run.before is not None:
            columns[f"{name}, before"] = old.argmax(axis=1)
        guess = columns[f"{name}, predicted"] = new.argmax(axis=1)
        before.append((mark, old_embedding, guess))
        after.append((mark, new_embedding, guess))
    first = "Before training" if run.before is None else "Before adaptation"
    key = (
        "Dots are the source, coloured by label. Crosses are the target and triangles any domain "
        "between, coloured in both pictures by the final prediction. Axes are principal components."
    )
    pictures = charts.figures({first: charts.scatter(before), "After": charts.scatter(after)})
    sampled = (
        f"Predicted on up to {_DRAWN} windows a domain. The target's true shares are not known."
    )
    return [
        section("Embedding", pictures, charts.legend(run.classes), paragraph(key)),
        section("Class shares", charts.shares(run.classes, columns), paragraph(sampled)),
    ]


def _untrained(network: Network) -> Network:
    """Random features: they show how far apart the domains lie as they come."""
    network = copy.deepcopy(network)
    network.spec = replace(network.spec, calibrated=False)
    with seeded(0):
        for module in network.encoder.modules():
            if callable(reset := getattr(module, "reset_parameters", None)):
                reset()
    return network
