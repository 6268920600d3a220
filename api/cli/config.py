"""`edgeda.toml`: a table for each command, whose keys are defaults for that command's flags."""

import difflib
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import typer

from edgeda.core.errors import UsageError

DEFAULT_FILE = Path("edgeda.toml")
SECRETS = ("password", "token")
# (command, argument) takes the `out` of another command, where the file fixes that.
CHAIN = {("export", "run"): "train", ("serve", "model"): "export"}

Table = dict[str, Any]


def apply_config(context: typer.Context, path: Path | None) -> None:
    """Make the file's settings the defaults of the commands under `context`."""
    if path is None and not DEFAULT_FILE.is_file():
        return
    path = path or DEFAULT_FILE
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", "Check --config.") from error
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.", "Correct the file.") from error
    defaults = _Reader(path, context).group(context.command, tables, ())
    for (command, argument), previous in CHAIN.items():
        if out := defaults.get(previous, {}).get("out"):
            defaults.setdefault(command, {}).setdefault(argument, out)
    context.default_map = defaults


class _Reader:
    """Commands and parameters are click's, whose types typer does not publish."""

    def __init__(self, path: Path, context: typer.Context) -> None:
        self._path = path
        self._context = context

    def group(self, group: Any, table: Table, names: tuple[str, ...]) -> Table:
        """Under a group such as [models], a plain key goes to every subcommand that takes it."""
        shared = {key: value for key, value in table.items() if not isinstance(value, dict)}
        keys = {name: _keys(command) for name, command in group.commands.items()}
        for key in shared:
            if not names:
                raise UsageError(
                    f"{self._path}: '{key}' is outside any table.",
                    "Put it under its command's name, such as [train] or [serve].",
                )
            if not any(_spelled(key) in known for known in keys.values()):
                raise self._unknown_key(key, names, set().union(*keys.values()))
        for name in table.keys() - shared.keys() - keys.keys():
            raise UsageError(
                f"{self._path}: [{'.'.join((*names, name))}] is not a command.",
                _suggest(name, keys),
            )
        defaults = {}
        for name, command in group.commands.items():
            own = {key: value for key, value in shared.items() if _spelled(key) in keys[name]}
            read = self.group if hasattr(command, "commands") else self.command
            defaults[name] = read(command, own | table.get(name, {}), (*names, name))
        return defaults

    def command(self, command: Any, table: Table, names: tuple[str, ...]) -> Table:
        keys, defaults = _keys(command), {}
        for key, value in table.items():
            if _spelled(key) not in keys:
                raise self._unknown_key(key, names, keys)
            parameter = keys[_spelled(key)]
            try:
                defaults[parameter.name] = _as_typed(parameter, _spelled(key), value)
                if names[0] == self._context.invoked_subcommand:
                    parameter.process_value(self._context, defaults[parameter.name])
            except typer.BadParameter as error:
                raise UsageError(
                    f"{self._path}: [{'.'.join(names)}] {key}: {error.message.rstrip('.')}.",
                    f"See `edgeda {' '.join(names)} --help`.",
                ) from error
        return defaults

    def _unknown_key(self, key: str, names: tuple[str, ...], known: Iterable[str]) -> UsageError:
        hint = _suggest(_spelled(key), known)
        if key in SECRETS:
            hint = f"Secrets come from the environment or a file: see `edgeda {names[0]} --help`."
        return UsageError(f"{self._path}: [{'.'.join(names)}] has no setting '{key}'.", hint)


def _spelled(key: str) -> str:
    return key.lstrip("-").replace("_", "-").lower()


def _keys(command: Any) -> dict[str, Any]:
    """Each parameter under its long flags; an argument under its name."""
    return {
        _spelled(flag): parameter
        for parameter in command.params
        for flag in (*parameter.opts, *parameter.secondary_opts)
        if flag.startswith("--") or not flag.startswith("-")
    }


def _as_typed(parameter: Any, key: str, value: object) -> bool | str | list[str]:
    """The value as it would be typed after the flag, so that both are parsed alike."""
    if getattr(parameter, "is_flag", False):
        if not isinstance(value, bool):
            raise typer.BadParameter("write true or false, without quotes")
        return value != (f"--{key}" in parameter.secondary_opts)
    if isinstance(value, bool):
        raise typer.BadParameter("this takes a value, not true or false")
    if isinstance(value, dict):
        value = [f"{name}={_text(entry)}" for name, entry in value.items()]
    if parameter.multiple or parameter.nargs != 1:
        return [_text(entry) for entry in (value if isinstance(value, list) else [value])]
    return _text(value)


def _text(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value))
    # No shell is there to expand it.
    return (
        str(Path(value).expanduser())
        if isinstance(value, str) and value[:2] == "~/"
        else str(value)
    )


def _suggest(word: str, known: Iterable[str]) -> str:
    choices = sorted(known)
    if close := difflib.get_close_matches(word.lower(), choices, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(choices)}."
