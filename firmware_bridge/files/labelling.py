"""What paths say of recordings: their label, whose they are, and when they were taken."""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from edgeda.core.channels import class_key, class_name
from edgeda.core.errors import DataError, UsageError
from edgeda.firmware_bridge.files.options import ReadOptions

UNLABELED_FOLDERS = ("target", "unlabeled", "unlabelled")
SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation"}

_SERIAL_NUMBERS = re.compile(r"([-_ ]+[^-_ ]*\d[^-_ ]*|[-_ ]*\(?\d+\)?)$")
_DATE = re.compile(
    r"(?<!\d)(?:((?:19|20)\d\d)[-._]?(\d\d)[-._]?(\d\d)[-._T ]*(\d\d)[-._:h]?(\d\d)"
    r"(?:[-._:m]?(\d\d))?|(1\d{9})(\d{3})?)(?!\d)"
)
# A label takes in the words that follow it, so `{label}_*` finds stairs_up in stairs_up_07.
_WILDCARDS = {
    "{label}": r"(?P<label>[^/]+?(?:[-_ ][^\W\d_]+)*)",
    "{domain}": r"(?P<domain>[^/]+?)",
    "**/": r"(?:[^/]+/)*",
    "*": r"[^/]*?",
    "?": r"[^/]",
}


def layout_pattern(layout: str) -> re.Pattern[str]:
    """Matches the end of a path."""
    parts = re.split(r"(\{[^}]*\}|\*\*/|\*+|\?)", layout.replace("\\", "/").removeprefix("./"))
    fields = [part for part in parts if part.startswith("{")]
    if not set(fields) <= _WILDCARDS.keys() or len(set(fields)) < len(fields):
        raise UsageError(
            f"--layout {layout} cannot be used.",
            "It may hold {domain} and {label}, once each, as in '{domain}/{label}_*.csv'.",
        )
    pattern = "".join(_WILDCARDS.get(re.sub(r"\*+$", "*", p), re.escape(p)) for p in parts)
    return re.compile(f"(?:^|/){pattern}$", re.IGNORECASE)


def time_in_name(path: PurePosixPath) -> float | None:
    """The Unix time in a name such as `2004.02.12.10.32.39` or `data-20130307T015746Z.mat`."""
    if (found := _DATE.search(path.name)) is None:
        return None
    if found[7]:
        return int(found[7]) + int(found[8] or 0) / 1000
    year, month, day, hour, minute, second = (int(number or 0) for number in found.groups()[:6])
    try:
        return datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp()
    except ValueError:
        return None


def is_set_aside(path: PurePosixPath) -> bool:
    """A target kept beside the source must not be trained on, even if it has labels."""
    return any(part.lower() in UNLABELED_FOLDERS for part in path.parent.parts)


class ClassNames:
    """Applies --rename-class and --drop-class, and knows which of their entries fitted nothing."""

    def __init__(self, options: ReadOptions) -> None:
        dropped = [(old, "") for old in options.drop_class or ()]
        renamed = [entry.partition("=")[::2] for entry in options.rename_class or ()]
        self._rules = [(class_key(old), class_name(new)) for old, new in dropped + renamed]
        self.used: set[str] = set()

    @property
    def unused(self) -> list[str]:
        return [old for old, _ in self._rules if old not in self.used]

    def __bool__(self) -> bool:
        return bool(self._rules)

    def __call__(self, classes: Sequence[str]) -> list[str]:
        """The new names; "" for a class that is dropped."""
        names = []
        for name in classes:
            key = class_key(name)
            fitting = [rule for rule in self._rules if key == rule[0] or fnmatchcase(key, rule[0])]
            self.used |= {old for old, _ in fitting}
            names.append(fitting[0][1] if fitting else name)
        return names


def labels_in_paths(
    where: str, paths: list[PurePosixPath], origin: str | None, any_labelled: Callable[[], bool]
) -> list[str]:
    """A label or "" for each. `origin` is --labels-from."""
    folders = [[p for p in path.parent.parts if p.lower() not in SPLITS] for path in paths]
    folders = [[] if is_set_aside(path) else f for path, f in zip(paths, folders, strict=True)]
    names = [parts[-1] if parts else "" for parts in folders]
    prefixes = [name_prefix(path) for path in paths]
    if origin == "top-folder":
        names = [parts[0] if parts else "" for parts in folders]
    elif origin is None and any(folders) and (level := _class_level(where, folders)) is not None:
        names = [parts[level] if len(parts) > level else "" for parts in folders]
    elif origin == "name" or (
        origin is None and len(set(map(class_key, prefixes))) > 1 and not any_labelled()
    ):
        names = prefixes
    return ["" if name.lower() in UNLABELED_FOLDERS else name for name in names]


def _class_level(where: str, folders: list[list[str]]) -> int | None:
    """The one depth at which folder names differ, if there is one."""
    depth = max(map(len, folders))
    levels = [sorted({f[level] for f in folders if len(f) > level}) for level in range(depth)]
    varied = [level for level, names in enumerate(levels) if len(set(map(class_key, names))) > 1]
    if len(varied) > 1:
        outer, inner = (", ".join(levels[varied[end]][:3]) for end in (0, -1))
        raise DataError(
            f"In {where}, the classes may be the outer folders ({outer}) or the inner ({inner}).",
            "Pass --layout '{domain}/{label}/*' if the outer are people or machines; else "
            "--labels-from top-folder or --labels-from folder.",
        )
    return varied[0] if varied else None


def name_prefix(path: PurePosixPath) -> str:
    """`walking.3f2a.csv`, `walking_07.csv` and `walking_user2.csv` all give walking."""
    name, dot, _ = PurePosixPath(_DATE.sub("0", path.name)).stem.partition(".")
    while not dot and (shorter := _SERIAL_NUMBERS.sub("", name)) != name:
        name = shorter
    return name
