"""Guesses, for `edgeda init`, where a study's paths name the person and the label."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from edgeda.firmware_bridge.files.labelling import SPLITS, is_set_aside, layout_pattern
from edgeda.firmware_bridge.files.sensor_files import sensor_in_path

_DOMAIN = re.compile(
    r"(s|p|u|id|s[ae]|sub|subj|subject|user|person|participant|patient|wearer|volunteer|proband"
    r"|animal|cow|dog|sheep|horse|machine|unit|bearing|pump|motor|fan)[-_ ]?\d+",
    re.IGNORECASE,
)
_COUNTED = re.compile(r"(|r|t|trial|take|run|rep|session|day|exp|rec|part)[-_ ]?\d+", re.IGNORECASE)
# Parts of a file's name. A person's number stays with its word, as in sub-01.
_TOKEN = re.compile(rf"(?<![^\W_]){_DOMAIN.pattern}(?![^\W_])|[^\W_]+", re.IGNORECASE)


def guess_layout(paths: Sequence[PurePosixPath], labelled: bool) -> str | None:
    """None if the paths name nobody. `labelled` says that the files have labels of their own."""
    paths = [path for path in paths if not is_set_aside(path)]
    if len({len(path.parts) for path in paths}) != 1:
        return None
    folders = [list(level) for level in zip(*(path.parent.parts for path in paths), strict=True)]
    words = [[token[0] for token in _TOKEN.finditer(path.stem)] for path in paths]
    tokens = [list(place) for place in zip(*words, strict=False)]
    # Where the label has a varying number of words, the person may be counted from the end.
    backwards = [list(place) for place in zip(*map(reversed, words), strict=False)]
    places = [*folders, *tokens]
    named = [i for i, names in enumerate(places) if _varies(names) and _all(_DOMAIN, names)]
    worded = [i for i, names in enumerate(places) if i not in named and _may_label(names)]
    late = [i for i, names in enumerate(backwards) if _varies(names) and _all(_DOMAIN, names)]
    if not named and late and not labelled and len(folders) in worded:
        mark = _separator(paths[0].stem)
        return _fitting(paths, folders, {}, mark.join(["{label}", "{domain}", *"*" * late[0]]))
    if not named and len(worded) > 1 and worded[1] < len(folders):
        named = [worded.pop(0)]  # folders with people's own names, around the labels
    if not named or not (labelled or worded):
        return None
    fields = {named[0]: "{domain}"} | ({} if labelled else {worded[0]: "{label}"})
    used = [i for i in fields if i >= len(folders)]
    parts = [fields.get(i, "*") for i in range(len(folders), max(used, default=0) + 1)]
    if used and min(map(len, words)) > len(parts):
        parts.append("*")
    return _fitting(paths, folders, fields, _separator(paths[0].stem).join(parts) or "*")


def _fitting(
    paths: Sequence[PurePosixPath], folders: list[list[str]], fields: dict[int, str], name: str
) -> str | None:
    suffixes = {path.suffix for path in paths}
    suffix = suffixes.pop() if len(suffixes) == 1 else ".*"
    levels = [fields.get(level, "*") for level in range(len(folders))]
    layout = "/".join([*levels, name if name == "*" else name + suffix])
    pattern = layout_pattern(layout)
    return layout if all(pattern.search(str(path)) for path in paths) else None


def _may_label(names: list[str]) -> bool:
    sensors = all(sensor_in_path(PurePosixPath(name)) for name in names)
    splits = {name.lower() for name in names} <= SPLITS
    return _varies(names) and not (
        sensors or splits or _all(_COUNTED, names) or _all(_DOMAIN, names)
    )


def _varies(names: list[str]) -> bool:
    return len({name.lower() for name in names}) > 1


def _all(pattern: re.Pattern[str], names: list[str]) -> bool:
    return all(map(pattern.fullmatch, names))


def _separator(stem: str) -> str:
    return max("_-. ", key=_DOMAIN.sub("", stem).count)
