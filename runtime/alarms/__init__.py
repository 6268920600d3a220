"""From one device's windows to its state and its alarm. Nothing here reads or writes anything.

The gateway, `backtest` and `evaluate` all go through this package, so they always agree.
"""

from edgeda.runtime.alarms.assessor import Assessor, AssessorState, StateChange
from edgeda.runtime.alarms.brief_events import score_events
from edgeda.runtime.alarms.lifecycle import Alarm, AlarmChange
from edgeda.runtime.alarms.rules import AlarmRules

__all__ = [
    "Alarm",
    "AlarmChange",
    "AlarmRules",
    "Assessor",
    "AssessorState",
    "StateChange",
    "score_events",
]
