"""The loaded models, and which of them serves whom."""

import logging
from dataclasses import dataclass, field

from edgeda.core.channels import class_key
from edgeda.core.errors import EdgedaError, StateError, UsageError
from edgeda.runtime.gateway.store.versions import BASE, DamagedIndexError, Index, Versions
from edgeda.runtime.model import Model

log = logging.getLogger("edgeda.gateway")

AT_REST = ("stopped", "off", "idle")


class Served:
    """A model under its version's name. With a normal class it watches a machine."""

    __slots__ = ("alarms", "classes", "model", "name", "normal")

    def __init__(self, name: str, model: Model, alarms: tuple[str, ...] | None) -> None:
        self.name, self.model = name, model
        self.classes, self.normal = model.manifest.classes, model.manifest.normal
        if alarms is not None:
            keys = {class_key(name) for name in alarms}
        elif self.normal is not None:
            keys = {class_key(c) for c in self.classes if c != self.normal} - set(AT_REST)
        else:
            keys = set()
        self.alarms = frozenset(name for name in self.classes if class_key(name) in keys)


@dataclass(frozen=True)
class LoadedModels:
    """One consistent view, replaced whole. `own` has the domains that the base does not serve."""

    index: Index
    base: Served
    own: dict[str, Served] = field(default_factory=dict)
    problems: tuple[str, ...] = ()

    def serving(self, domain: str) -> Served:
        return self.own.get(domain, self.base)

    def last_change(self, domain: str) -> tuple[int, str, str]:
        return max(self.index.line(domain).change, self.index.line(BASE).change)


def load_models(
    versions: Versions,
    before: LoadedModels | None,
    alarms: tuple[str, ...] | None,
    given: Model | None,
) -> LoadedModels:
    """Load what the index names, reusing what is loaded. A damaged version never stops serving."""
    index = versions.read()
    loaded = {s.name: s for s in (before.base, *before.own.values())} if before else {}
    fallback = before.base if before else None
    if given is not None:
        fallback = Served(given.manifest.version, given, alarms)
    chosen: dict[str, Served] = {}
    problems: dict[str, str] = {}
    for domain in index.lines:
        if (version := index.current(domain)) is None or version.name in problems:
            continue
        if version.name not in loaded:
            try:
                model = Model.load(versions.path(version))
            except EdgedaError as error:
                if domain == BASE and fallback is None:
                    raise
                problems[version.name] = f"{error.message} Another model serves in its place."
                continue
            if model.notice and domain == BASE:
                log.warning("%s", model.notice)
            loaded[version.name] = Served(version.name, model, alarms)
        chosen[domain] = loaded[version.name]
    base = chosen.pop(BASE, fallback)
    if base is None:
        raise UsageError("There is no model to serve.", "Give MODEL, as `edgeda export` wrote it.")
    own = {domain: served for domain, served in chosen.items() if served is not base}
    return LoadedModels(index, base, own, tuple(problems.values()))


def load_first_models(
    versions: Versions, given: Model | None, alarms: tuple[str, ...] | None
) -> tuple[LoadedModels, list[str]]:
    """Adopt `serve`'s MODEL and load every version. Also returns what went wrong on the way."""
    problems = []
    if given is not None:
        _check_alarms(given.manifest.classes, alarms)
        try:
            try:
                versions.adopt(given.folder)
            except DamagedIndexError:
                log.error(
                    "The list of versions was damaged. It is kept in %s.", versions.set_aside()
                )
                versions.adopt(given.folder)
        except StateError as error:
            if not isinstance(error.__cause__, OSError):
                raise
            problems.append(
                f"{error.message} {given.folder} serves, but cannot be adapted until a restart."
            )
            log.error("%s", problems[-1])
    models = load_models(versions, None, alarms, given)
    _check_alarms(models.base.classes, alarms)
    if given is not None and given.manifest.version != models.base.model.manifest.version:
        log.warning(
            "The base model stays %s, as `edgeda models` left it, and not %s.",
            *(models.base.name, given.folder),
        )
    return models, problems


def _check_alarms(classes: tuple[str, ...], alarms: tuple[str, ...] | None) -> None:
    known = {class_key(name) for name in classes}
    for name in alarms or ():
        if class_key(name) not in known:
            raise UsageError(
                f"The model has no class '{name}' to raise an alarm on.",
                f"Choose from: {', '.join(classes)}.",
            )
