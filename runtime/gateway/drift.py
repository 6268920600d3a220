"""How far one device's windows lie from what its model knows, lately and over a longer run."""

import msgspec

# A drift score is the mean novelty of about this many windows, so 1 means typically unknown.
DRIFT_WINDOWS = 64
DRIFTED, SETTLED = 0.9, 0.75
STRANGE_RUN = 5


class Drift(msgspec.Struct, gc=False):
    score: float = 0.0
    windows: int = 0
    drifting: bool = False
    strangeness: int = 0
    strange: bool = False
    recognised: bool = False

    def follow(self, novelty: float) -> tuple[str, str] | None:
        """Take a window's novelty. Returns the kind and the message of an event, if one is due."""
        event = None
        if novelty <= 1:
            if self.strangeness:
                self.strangeness -= 1
                self.strange = self.strange and self.strangeness > 0
        else:
            novelty = novelty if novelty < 2 else 2.0
            self.strangeness = min(self.strangeness + 1, 2 * STRANGE_RUN)
            if self.strangeness >= STRANGE_RUN and not self.strange:
                self.strange = True
                event = "unknown", "The signal is unlike any class that the model knows."
        if self.windows < DRIFT_WINDOWS:
            self.windows += 1
            self.score += (novelty - self.score) / self.windows
            return event
        self.score = score = self.score + (novelty - self.score) / DRIFT_WINDOWS
        if score < SETTLED:
            self.drifting = False
        elif score > DRIFTED and not (self.drifting or event):
            self.drifting = True
            return (
                "drift",
                f"The data has moved away from what the model knows (drift {score:.2f}).",
            )
        return event

    def recognise(self) -> None:
        """The device's state is normal."""
        self.recognised = True

    def turns_strange(self) -> bool:
        """Its state is unknown. A burst may be too short for a run of strange windows.

        A device that has looked unknown from its first day has shifted, not changed.
        """
        if self.strange or not self.recognised:
            return False
        self.strange = True
        return True
