"""The loaded models, and which of them serves whom."""

import logging
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field

from edgeda.core.errors import EdgedaError, StateError, UsageError
from edgeda.runtime.alarms.rules import AlarmRules, unknown_alarms
from edgeda.runtime.gateway.store.versions import BASE, DamagedIndexError, Index, Versions
from edgeda.runtime.model import Model
from edgeda.runtime.model_folder.manifest import read_manifest

log = logging.getLogger("edgeda.gateway")


class Served:
    """A model under its version's name. `inherited` are the alarm classes of earlier models."""

    __slots__ = ("alarms", "classes", "indices", "machine", "model", "name", "normal", "rules")

    def __init__(
        self,
        name: str,
        model: Model,
        alarms: tuple[str, ...] | None,
        inherited: Collection[str] = (),
    ) -> None:
        manifest = model.manifest
        self.name, self.model, self.classes = name, model, manifest.classes
        self.indices = {label: index for index, label in enumerate(self.classes)}
        self.machine = manifest.is_machine
        self.rules = AlarmRules.of(manifest, alarms, inherited=inherited, strict=False)
        self.normal, self.alarms = self.rules.normal, self.rules.classes


@dataclass(frozen=True)
class LoadedModels:
    """One consistent view, replaced whole. `own` has the domains that the base does not serve."""

    index: Index
    base: Served
    own: dict[str, Served] = field(default_factory=dict)
    problems: tuple[str, ...] = ()
    inherited: frozenset[str] = frozenset()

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
    inherited = _alarm_classes_of_bases(versions, index, alarms, before)
    if given is not None:
        fallback = Served(given.manifest.version, given, alarms, inherited)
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
            loaded[version.name] = Served(version.name, model, alarms, inherited)
        chosen[domain] = loaded[version.name]
    base = chosen.pop(BASE, fallback)
    if base is None:
        raise UsageError("There is no model to serve.", "Give MODEL, as `edgeda export` wrote it.")
    own = {domain: served for domain, served in chosen.items() if served is not base}
    unarmed = (_why_unarmed(served, alarms, inherited) for served in (base, *own.values()))
    return LoadedModels(index, base, own, (*problems.values(), *filter(None, unarmed)), inherited)


def load_first_models(
    versions: Versions, given: Model | None, alarms: tuple[str, ...] | None
) -> tuple[LoadedModels, list[str]]:
    """Adopt `serve`'s MODEL and load every version. Also returns what went wrong on the way."""
    problems = []
    if given is not None:
        # A slip is refused at the first start. Later, a class may have left with an old model.
        AlarmRules.of(given.manifest, alarms, strict=not versions.index_path.exists())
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
    if given is not None and given.manifest.version != models.base.model.manifest.version:
        log.warning(
            "The base model stays %s, as `edgeda models` left it, and not %s.",
            *(models.base.name, given.folder),
        )
    return models, problems


def _alarm_classes_of_bases(
    versions: Versions, index: Index, alarms: tuple[str, ...] | None, before: LoadedModels | None
) -> frozenset[str]:
    """What was an alarm under any base that is still kept."""
    classes = before.inherited if before else frozenset()
    for version in index.line(BASE).versions:
        with suppress(EdgedaError):
            manifest = read_manifest(versions.path(version))
            classes |= AlarmRules.of(manifest, alarms, inherited=classes, strict=False).classes
    return classes


def _why_unarmed(
    served: Served, alarms: tuple[str, ...] | None, inherited: Collection[str]
) -> str | None:
    """A change of model must never turn alarms off unnoticed."""
    manifest = served.model.manifest
    if manifest.is_monitor:
        return None
    armed = f"Alarms are raised by: {', '.join(sorted(served.alarms)) or 'no class'}"
    if missing := unknown_alarms(manifest, alarms):
        return f"{served.name} has no class '{missing[0]}', which --alarm names. {armed}."
    if inherited and not served.alarms:
        return (
            f"No class of {served.name} raises an alarm, though earlier models' did. "
            "Export it with --normal CLASS, or serve it with --alarm CLASS."
        )
    return None
