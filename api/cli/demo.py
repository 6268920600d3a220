"""`edgeda demo`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from edgeda.cli.backtesting import describe
from edgeda.cli.tables import table

if TYPE_CHECKING:
    from edgeda.toolkit.demo.machine import MachineDemo
    from edgeda.toolkit.demo.wearable import DemoResult


def demo(
    out: Annotated[
        Path | None, typer.Option(help="Keep the recordings, model and gateway state here.")
    ] = None,
    only: Annotated[
        Literal["wearable", "machine"] | None, typer.Option(help="Show one of the two.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Watch a gateway re-adapt to a new person, and a simulated pump wear out."""
    import tempfile

    import msgspec

    from edgeda.core.errors import require_extra
    from edgeda.core.outputs import staged

    if only != "machine":
        require_extra("demo", "torch", "onnx", "amqtt", "seglearn")

    def say(text: str) -> None:
        print(text, file=sys.stderr)

    facts: dict[str, object] = {}
    texts = []
    with staged(out) if out else tempfile.TemporaryDirectory(prefix="edgeda-demo-") as folder:
        if only != "machine":
            from edgeda.toolkit.demo.exercises import CREDIT
            from edgeda.toolkit.demo.wearable import run_demo

            say(CREDIT)
            wearable = run_demo(Path(folder), say)
            facts |= msgspec.structs.asdict(wearable)
            texts.append(_summary(wearable))
        if only != "wearable":
            from edgeda.toolkit.demo.machine import run_machine_demo

            facts["machine"] = machine = run_machine_demo(Path(folder, "" if only else "pump"), say)
            texts.append(_machine_summary(machine))
    print(msgspec.json.encode(facts).decode() if as_json else "\n\n".join(texts))


def _machine_summary(outcome: "MachineDemo") -> str:
    return (
        f"A simulated pump, whose fault begins at {outcome.onset:.0f} s:\n"
        f"{describe(outcome.backtest)}\n\n"
        "This fault is simulated, and tidier than a real one. Try `edgeda backtest` on your data."
    )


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
            table(("", "before", "after"), ((name, *scores) for name, scores in rows.items())),
            "\nThis pair was picked to show a shift. Other people gain more, less or nothing.",
        ]
    )
