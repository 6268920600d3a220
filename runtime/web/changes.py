"""What the page's buttons ask for. Each is one command of `Control`, and says what happened."""

from typing import Annotated

import msgspec

from edgeda.core.errors import UsageError
from edgeda.runtime.gateway.server import Gateway

Name = Annotated[str, msgspec.Meta(min_length=1)]


class _Change(msgspec.Struct, tag_field="do", tag=str.lower, forbid_unknown_fields=True):
    pass


class Adapt(_Change):
    device: Name

    def apply(self, gateway: Gateway) -> str:
        if (adaptation := gateway.status().adaptation) != "on":
            raise UsageError(f"Adaptation is {adaptation}")
        gateway.control.adapt_now(self.device)
        return "A round is first in line. Its verdict will show here."


class Pause(_Change):
    """Without a device, for all."""

    paused: bool
    device: Name | None = None

    def apply(self, gateway: Gateway) -> str:
        held = gateway.control.pause(self.device, self.paused)
        if self.paused:
            return "Rounds are paused. Serving goes on."
        if held is None:
            return "Rounds may start again."
        why = "all rounds are paused" if held == "paused" else "the version is pinned"
        return f"That pause has ended, but no round starts while {why}."


class Rollback(_Change):
    """`version` is the one that the user saw, so a second click cannot retire another."""

    device: Name
    version: str

    def apply(self, gateway: Gateway) -> str:
        return f"Rolled back to {gateway.control.rollback(self.device, self.version).name}."


class WindowLabel(msgspec.Struct):
    serial: Annotated[int, msgspec.Meta(ge=0, lt=2**62)]
    t: float
    label: str


class Label(_Change):
    device: Name
    answers: Annotated[list[WindowLabel], msgspec.Meta(min_length=1, max_length=100)]

    def apply(self, gateway: Gateway) -> str:
        labels = {(answer.serial, answer.t): answer.label for answer in self.answers}
        count = gateway.control.label_windows(self.device, labels)
        gone = " The others have left the buffer." if count < len(labels) else ""
        return f"Labelled {count} of {len(labels)}, for the next round to learn from.{gone}"


class Unlabel(_Change):
    device: Name
    id: Annotated[int, msgspec.Meta(ge=0, lt=2**62)]

    def apply(self, gateway: Gateway) -> str:
        gateway.control.unlabel(self.device, self.id)
        return "The label is undone. If a model has learned from it, roll that back too."


class Healthy(_Change):
    """The times are dates as the device's trend has them."""

    device: Name
    start: float
    stop: float

    def apply(self, gateway: Gateway) -> str:
        gateway.control.label(self.device, "healthy", self.start, self.stop, device_clock=True)
        return "That period now counts as healthy."


class Acknowledge(_Change):
    device: Name

    def apply(self, gateway: Gateway) -> str:
        gateway.control.acknowledge(self.device)
        return "Acknowledged. The alarm ends once its cause has gone."


Change = Adapt | Pause | Rollback | Label | Unlabel | Healthy | Acknowledge
decode_change = msgspec.json.Decoder(Change).decode
