"""The session that a broker keeps for a gateway, and what the gateway remembers of it."""

import hashlib
import secrets
from contextlib import suppress
from pathlib import Path

import msgspec

from edgeda.firmware_bridge.transports.base import log


class _Stored(msgspec.Struct):
    format: int = 1
    salt: str = ""
    filters: list[str] | None = None
    one_link: bool = False


class KeptSession:
    """Named after `owner` and the folder of `file`, until that name turns out to be another's too.

    `filters` are its subscriptions, or None if they are not known.
    """

    def __init__(self, file: Path, owner: str) -> None:
        self._file, self._place = file, f"{owner}:{file.parent.resolve()}"
        self._stored = _Stored()
        self.renamed = False
        with suppress(OSError, msgspec.DecodeError):
            self._stored = msgspec.json.decode(file.read_bytes(), type=_Stored)
        self._first_salt = self._stored.salt

    @property
    def name(self) -> str:
        digest = hashlib.sha256((self._place + self._stored.salt).encode())
        return f"edgeda-{digest.hexdigest()[:16]}"

    @property
    def filters(self) -> list[str] | None:
        return self._stored.filters

    @property
    def one_link(self) -> bool:
        """Whether the broker allows us only one connection at a time."""
        return self._stored.one_link

    def subscribed(self, filters: list[str]) -> None:
        if filters != self._stored.filters:
            self._stored.filters = filters
            self._save()

    def give_way(self) -> None:
        """Somebody keeps taking the session over. If a new name does not help, it is ourselves."""
        if self.renamed:
            self._stored.salt, self._stored.one_link = self._first_salt, True
        else:
            self._stored.salt = secrets.token_hex(8)
        self.renamed = not self.renamed
        self._save()

    def _save(self) -> None:
        draft = self._file.with_suffix(".new")
        try:
            draft.write_bytes(msgspec.json.encode(self._stored))
            draft.replace(self._file)
        except OSError as error:
            log.warning("Cannot write %s: %s.", self._file, error.strerror)
