"""What the owner of a gateway can set, and how it is spelled."""

import re
import socket
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, tzinfo
from fnmatch import fnmatchcase
from pathlib import Path

from edgeda.core.errors import UsageError

DEFAULT_STATE = Path("edgeda-state")
SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
BYTES = {"b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
# No device id holds a slash, so a group's domain cannot be a device's.
GROUP_PREFIX = "group/"
EVENT_KINDS = (
    *("alarm", "cleared", "acknowledged", "withdrawn", "sensor_fault", "unknown", "drift"),
    *("promotion", "refusal", "failure", "rollback", "install", "pin", "update", "forget"),
)


@dataclass(frozen=True)
class Group:
    """Devices whose ids match `patterns`.

    They share one model if `shared`. If not, each has its own, adapted by way of the others' data.
    """

    name: str
    patterns: tuple[str, ...]
    shared: bool = True


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Times are in seconds and sizes in bytes. docs/gateway.md explains each."""

    state: Path = DEFAULT_STATE
    name: str = field(default_factory=socket.gethostname)
    hop: int | None = None
    home_assistant: bool = False

    adapt: bool = True
    adapt_every: float = 6 * 3600
    min_windows: int = 200
    drift_cooldown: float = 1800
    rollback_hold: float = 24 * 3600
    round_timeout: float = 1800
    round_memory: int = 4 * 10**9
    keep_versions: int = 5
    groups: tuple[Group, ...] = ()
    method: str = "auto"

    alarms: tuple[str, ...] | None = None
    stopped_below: float = 0.2
    offline_after: float = 10
    notify: tuple[str, ...] = field(default=(), repr=False)
    notify_on: tuple[str, ...] = ("alarm",)
    update_key: Path | None = None
    rpm: float | None = None
    orders: Mapping[str, float] | None = None

    device_buffer: int = 8 * 10**6
    total_buffer: int = 2 * 10**9
    history: int = 500 * 10**6
    max_devices: int = 5000

    def __post_init__(self) -> None:
        if not self.name or not self.name.isprintable() or set(self.name) & set("/+#"):
            raise UsageError(
                f"{self.name!r} cannot name a gateway.", "Give a --name without / + or #."
            )
        if unknown := set(self.notify_on) - set(EVENT_KINDS):
            raise UsageError(
                f"There is no event of the kind {min(unknown)!r}.",
                f"Choose --notify-on from: {', '.join(EVENT_KINDS)}.",
            )

    def group_of(self, device: str) -> Group | None:
        for group in self.groups:
            if any(fnmatchcase(device, pattern) for pattern in group.patterns):
                return group
        return None

    def domain_of(self, device: str) -> str:
        """Whose model serves `device`: its own, or its group's."""
        group = self.group_of(device)
        return GROUP_PREFIX + group.name if group and group.shared else device


def parse_duration(text: str, flag: str) -> float:
    """`30s`, `15m`, `6h` or `1h30m` in seconds."""
    return _quantity(text, SECONDS, f"Give {flag} a time with its unit, such as 30s, 15m or 6h.")


def parse_size(text: str, flag: str) -> int:
    """`8MB` or `2GiB` in bytes."""
    return int(_quantity(text, BYTES, f"Give {flag} a size with its unit, such as 8MB or 2GB."))


def parse_time(text: str, flag: str, zone: tzinfo | None = None) -> float:
    """A Unix time from a date, `now`, `10m ago`, or seconds.

    A date with no offset is in `zone`, or else in local time.
    """
    text = text.strip()
    if text.lower() == "now":
        return time.time()
    if text.lower().endswith("ago"):
        return time.time() - parse_duration(text[:-3], flag)
    if re.fullmatch(r"\d{1,12}(\.\d*)?", text):
        return float(text)
    try:
        if re.fullmatch(r"\d?\d:\d\d(:\d\d(\.\d+)?)?", text):
            text = f"{datetime.now(zone).date()} {'0' * (text[1] == ':')}{text}"
        moment = datetime.fromisoformat(text.upper())
        return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()
    except (ValueError, OverflowError):
        raise UsageError(
            f"Cannot read {text!r} as a time.",
            f"Give {flag} as '2026-03-01 14:30', 14:30, '10m ago', now, or a prediction's t.",
        ) from None


def spell_time(seconds: float) -> str:
    """Local time, as `parse_time` reads it."""
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def parse_group(text: str, shared: bool) -> Group:
    """`NAME=PATTERN[,PATTERN...]`."""
    name, _, rest = text.partition("=")
    patterns = tuple(pattern.strip() for pattern in rest.split(",") if pattern.strip())
    if not name.strip() or not patterns:
        raise UsageError(f"{text!r} is not a group.", "Write it as pumps=pump-*,spare.")
    return Group(name.strip(), patterns, shared)


def _quantity(text: str, units: dict[str, int], hint: str) -> float:
    compact = "".join(text.lower().split())
    terms = re.findall(r"(\d{1,15}(?:\.\d{1,15})?)([a-z]+)", compact)
    if (
        not terms
        or "".join(map("".join, terms)) != compact
        or any(u not in units for _, u in terms)
    ):
        raise UsageError(f"Cannot read {text!r}.", hint)
    return sum(float(number) * units[unit] for number, unit in terms)
