"""Flags that several commands share, declared once and handed over as one object."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

Command = Callable[..., None]


def flag_group(name: str, build: Callable[..., Any]) -> Callable[[Command], Command]:
    """A decorator: the command's keyword parameter `name` becomes the parameters of `build`."""
    flags = inspect.signature(build).parameters

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            built = build(**{flag: arguments.pop(flag) for flag in flags})
            command(**arguments, **{name: built})

        own = [p for p in inspect.signature(command).parameters.values() if p.name != name]
        parameters = own + [flag.replace(kind=flag.KEYWORD_ONLY) for flag in flags.values()]
        run.__dict__["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def split_commas(entries: list[str] | None) -> tuple[str, ...]:
    """The items of a flag that may be repeated, hold a list with commas, or both."""
    parts = (part.strip() for entry in entries or () for part in entry.split(","))
    return tuple(filter(None, parts))
