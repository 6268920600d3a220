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
    data_only: Annotated[
        bool, typer.Option("--data-only", help="Only write the recordings, to --out.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Watch a gateway re-adapt to a new person, and a simulated pump wear out."""
    import tempfile

    import msgspec

    from edgeda.core.errors import require_extra
    from edgeda.core.outputs import staged

    if data_only:
        print(*_write_data(out, only), sep="\n")
        return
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


def _write_data(out: Path | None, only: str | None) -> list[Path]:
    from edgeda.core.errors import UsageError, require_extra
    from edgeda.core.outputs import staged
    from edgeda.toolkit.demo.pump import write_pump

    if out is None:
        raise UsageError("--data-only needs a folder to write to.", "Give one with --out.")
    written: list[Path] = []
    with staged(out) as folder:
        if only != "machine":
            require_extra("demo", "seglearn")
            from edgeda.toolkit.demo.exercises import CREDIT, write_wearers

            print(CREDIT, file=sys.stderr)
            written += write_wearers(folder / "data")
        if only != "wearable":
            written += write_pump(folder / ("" if only else "pump"))
    return [out / path.relative_to(folder) for path in written]


def _machine_summary(outcome: "MachineDemo") -> str:
    from edgeda.toolkit.backtest.result import moment

    return (
        f"A simulated pump, whose fault begins at {moment(outcome.onset)}:\n"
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
