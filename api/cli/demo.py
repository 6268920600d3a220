"""`edgeda demo`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from edgeda.toolkit.demo.wearable import DemoResult


def demo(
    out: Annotated[
        Path | None, typer.Option(help="Keep the recordings, model and gateway state here.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Train on one person, serve another, and watch the gateway re-adapt."""
    import tempfile

    import msgspec

    from edgeda.core.errors import require_extra
    from edgeda.core.outputs import staged

    require_extra("demo", "torch", "onnx", "amqtt", "seglearn")

    from edgeda.toolkit.demo.exercises import CREDIT
    from edgeda.toolkit.demo.wearable import run_demo

    def say(text: str) -> None:
        print(text, file=sys.stderr)

    say(CREDIT)
    with staged(out) if out else tempfile.TemporaryDirectory(prefix="edgeda-demo-") as folder:
        outcome = run_demo(Path(folder), say)
    print(msgspec.json.encode(outcome).decode() if as_json else _summary(outcome))


def _summary(outcome: "DemoResult") -> str:
    before, after, played = outcome.before, outcome.after, outcome.round
    rows = {
        name: (it.f1, after.per_class[name].f1)
        for name, it in before.per_class.items()
        if it.support
    }
    rows["macro-F1"] = before.macro_f1, after.macro_f1
    return "\n".join(
        [
            f"The round took {played.seconds:.0f} s and was {played.outcome}. {played.reason}",
            f"\nF1 on {before.windows} windows of {outcome.target} that the gateway never saw:",
            f"{'':<20}{'before':>8}{'after':>8}",
            *(f"{name:<20}{old:>8.3f}{new:>8.3f}" for name, (old, new) in rows.items()),
            "\nThis pair was picked to show a shift. Other people gain more, less or nothing.",
        ]
    )
