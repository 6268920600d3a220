"""Which of a model's classes raise an alarm, and how sure the model must be."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from edgeda.core.channels import class_key
from edgeda.core.errors import UsageError
from edgeda.runtime.model_folder.manifest import Manifest, normal_class

# Classes that say nothing of a machine's condition, and so neither raise nor clear an alarm.
AT_REST = frozenset({"stopped", "off", "idle"})
# Classes that are an alarm even where no class is the normal one.
ALWAYS = frozenset({"fall", "falls", "falling"})
# The confidence at which one window fires. docs/results/alarms.md shows what others cost.
SURE = 0.6


@dataclass(frozen=True)
class AlarmRules:
    """`classes` raise an alarm. Those in `brief` do so on one window of that confidence."""

    normal: str | None = None
    classes: frozenset[str] = frozenset()
    brief: Mapping[str, float] = field(default_factory=dict)
    at_rest: frozenset[str] = frozenset()

    @classmethod
    def of(
        cls,
        manifest: Manifest,
        alarms: Sequence[str] | None = None,
        *,
        inherited: Collection[str] = (),
        strict: bool = True,
    ) -> Self:
        """The rules for a model.

        Args:
            manifest: The model's description.
            alarms: The owner's choice, each as `CLASS` or `CLASS=THRESHOLD`. By default every
                class but the normal one is an alarm.
            inherited: The alarm classes of the model that this one replaces. They stay alarms
                if this one has no normal class.
            strict: Whether to refuse a choice that the model lacks. If not, the defaults are
                added in its place.
        """
        known = {class_key(name): name for name in manifest.classes}
        chosen = parse_alarms(alarms or ())
        if (missing := unknown_alarms(manifest, alarms)) and strict:
            raise UsageError(
                f"The model has no class '{missing[0]}' to raise an alarm on.",
                f"Choose from: {', '.join(manifest.classes)}.",
            )
        normal, keys = manifest.normal, chosen.keys() & known.keys()
        if normal is None and inherited:
            normal = normal_class(manifest.classes)
        if normal is None:
            armed = known.keys() & {class_key(name) for name in inherited}
            others = known.keys() - armed - AT_REST
            normal = known[others.pop()] if armed and len(others) == 1 else None
        else:
            armed = known.keys() - {class_key(normal)} - AT_REST
        if missing or not chosen:
            keys |= armed | (known.keys() & ALWAYS)
        if manifest.is_monitor:
            keys = set()  # Its baseline raises the alarm.
        default = None if manifest.is_machine else SURE
        sure = {known[key]: default if chosen.get(key) is None else chosen[key] for key in keys}
        brief = {name: threshold for name, threshold in sure.items() if threshold is not None}
        at_rest = frozenset(known[key] for key in known.keys() & AT_REST - keys)
        return cls(normal, frozenset(sure), brief, at_rest)


def parse_alarms(alarms: Sequence[str]) -> dict[str, float | None]:
    """Each class's key, and its threshold if one was given."""
    chosen: dict[str, float | None] = {}
    for text in alarms:
        name, equals, number = text.partition("=")
        try:
            threshold = float(number) if equals else None
        except ValueError:
            threshold = -1
        if threshold is not None and not 0 <= threshold <= 1:
            raise UsageError(
                f"Cannot read the threshold in {text!r}.",
                f"Give a confidence from 0 to 1, as in --alarm {name}=0.9.",
            )
        chosen[class_key(name)] = threshold
    return chosen


def unknown_alarms(manifest: Manifest, alarms: Sequence[str] | None) -> list[str]:
    """The chosen classes that the model lacks."""
    known = {class_key(name) for name in manifest.classes}
    names = (text.partition("=")[0] for text in alarms or ())
    return [name for name in names if class_key(name) not in known]
