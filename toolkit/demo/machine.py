"""A machine from healthy data to an alarm, on a simulated pump."""

from collections.abc import Callable
from pathlib import Path

import msgspec

from edgeda.runtime.data import load_windows
from edgeda.toolkit.backtest.history import backtest
from edgeda.toolkit.backtest.result import Backtest
from edgeda.toolkit.demo import pump
from edgeda.toolkit.monitor import export_monitor, train_monitor


class MachineDemo(msgspec.Struct, frozen=True):
    """`onset` is when the simulated fault began, on the backtest's clock."""

    onset: float
    backtest: Backtest
    simulated: bool = True


def run_machine_demo(folder: Path, say: Callable[[str], object] = lambda _: None) -> MachineDemo:
    """Train a monitor on healthy days, and run the next days past it. Files go in `folder`."""
    healthy, later = pump.write_pump(folder)
    say(f"1/2 Training a monitor on {pump.HEALTHY} healthy hours of a simulated pump.")
    export_monitor(train_monitor(load_windows(healthy)), folder / "monitor")
    say(f"2/2 Watching its next {pump.LATER} hours, in which a simulated bearing fault grows.")
    found = backtest(later, model=folder / "monitor", orders=pump.ORDERS, out=folder / "trend.html")
    return MachineDemo(pump.ONSET * pump.INTERVAL, msgspec.structs.replace(found, report=None))
