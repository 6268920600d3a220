"""What a round of adaptation decided, and on what evidence."""

import msgspec


class ClassChange(msgspec.Struct, frozen=True):
    """How many of the round's windows had this label `before` the round, and have it `after`."""

    name: str
    before: int
    after: int


class Verdict(msgspec.Struct, frozen=True):
    """`reason` is a sentence or two, and `evidence` the findings behind it, in plain words.

    `version` is that of the model to use: `parent`, unless `promoted`. Both are empty where
    training ran the round. It had `windows` usable windows, of which the owner `labelled` some;
    each column of `classes` sums to `windows`. `created` is a Unix time. A round that no gate
    stood behind is not `checked`.
    """

    promoted: bool
    reason: str
    version: str = ""
    parent: str = ""
    created: float = 0.0
    windows: int = 0
    labelled: int = 0
    evidence: tuple[str, ...] = ()
    classes: tuple[ClassChange, ...] = ()
    checked: bool = True

    @property
    def advice(self) -> str:
        """The answer to: should I deploy it?"""
        if not self.checked:
            return "Adapted, but unchecked: score it on labelled data before you deploy it."
        if self.promoted:
            return "Adapted. It passed every check, so deploy the new model."
        return "Not changed. Keep the model that you have."
