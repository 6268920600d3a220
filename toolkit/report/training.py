"""The report of a training or adaptation run. It sees no target label, so shows no such score."""

import copy
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from edgeda.core.outputs import staged
from edgeda.core.signal import Floats, Indices
from edgeda.runtime.scoring import score
from edgeda.toolkit.networks import Network
from edgeda.toolkit.report import charts
from edgeda.toolkit.report.page import facts, paragraph, section, write_page
from edgeda.toolkit.report.sections import summary
from edgeda.toolkit.runs import MARKER, Run
from edgeda.toolkit.trainer import seeded

_DRAWN = 200
_SCORED = 600


def save_with_report(run: Run, out: Path, overwrite: bool, source: str) -> Path:
    """Write the run's folder and its report, both or neither. `source` names the data."""
    with staged(out, overwrite, MARKER) as folder:
        run.save(folder)
        return out / write_report(run, folder, {"source": source}).name


def write_report(run: Run, folder: Path | str, extra: dict[str, str] | None = None) -> Path:
    """Write `folder/report.html`. `extra` rows, such as a gate's verdict, head its summary."""
    signal, spec = run.signal, run.spec
    about = {
        **(extra or {}),
        "method": f"{run.recipe}, seed {run.seed}",
        "signal": f"{', '.join(signal.channels)}; {signal.window} samples at {signal.rate:g} Hz",
        "network": f"{spec.front} front, {spec.encoder} encoder, "
        f"{sum(weights.numel() for weights in run.network.parameters()):,} weights",
    }
    parts = [facts(about), *map(paragraph, run.notes), _source(run), *_domains(run)]
    if curves := {name: charts.curve(values) for name, values in run.history.items() if values}:
        parts.append(section("Losses", charts.figures(curves)))
    return write_page(Path(folder), "edgeda report", parts)


def _some(count: int, limit: int) -> Indices:
    return np.random.default_rng(0).permutation(count)[:limit]


def _source(run: Run) -> str:
    data = run.holdout or run.source
    data = data.take(_some(len(data), _SCORED))
    guess = run.network.for_domain(run.source.windows.x).predict(data.windows.x)[0].argmax(axis=1)
    title = "Source hold-out" if run.holdout else "Source (trained on: there is no hold-out)"
    caveat = "This says nothing of the target. Evaluating the exported model adds that."
    return section(title, summary(score(data.y, guess, run.classes)), paragraph(caveat))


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
