"""Opens a state's database, and upgrades one that an earlier release wrote."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from edgeda.runtime.gateway.store.database import OlderFormatError, connect, explained
from edgeda.runtime.gateway.store.folder import StateFolder


def connect_as_holder(folder: StateFolder) -> sqlite3.Connection:
    """For whoever holds the folder, as no earlier gateway can be writing then."""
    try:
        return connect(folder)
    except OlderFormatError:
        from edgeda.runtime.gateway.store.format_1 import migrate

        migrate(folder)
        return connect(folder)


@contextmanager
def opened(folder: StateFolder) -> Iterator[sqlite3.Connection]:
    """A connection for one command, whose failures become one clear message."""
    folder.require()
    with explained(folder):
        try:
            db = connect(folder)
        except OlderFormatError:
            if folder.is_held():
                raise
            with folder.held():
                db = connect_as_holder(folder)
        with closing(db):
            yield db
