"""Files as chunks that are named by their SHA-256.

An index lists each file's chunks, and is cut into chunks itself. So a short `ChunkIndex` vouches
for every byte, chunks may come twice or in any order, and those that the receiver holds stay at
home.
"""

import hashlib
import re
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Annotated

import msgspec

from edgeda.core.errors import EdgedaError

MOST_BYTES = 256 * 10**6
MOST_FILES = 64
# With its envelope, a chunk fits a limit of 128 kB on a message; halved, 64, 32, 16 and 8 kB.
LARGEST_CHUNK, SMALLEST_CHUNK = 120_000, 7_500
_INDEX_BYTES = 1_500_000
_NAME = re.compile(r"(\w[\w.-]{0,63}/){0,3}\w[\w.-]{0,63}", re.ASCII)

Digest = Annotated[bytes, msgspec.Meta(min_length=32, max_length=32)]
Files = dict[str, bytes]
Content = bytes | memoryview


class ChunkError(EdgedaError):
    """Files are too many, too large, or wrongly named."""


class ChunkIndex(msgspec.Struct, frozen=True):
    """The size of a chunk, and the chunks of the index."""

    chunk: Annotated[int, msgspec.Meta(ge=SMALLEST_CHUNK, le=LARGEST_CHUNK)]
    index: tuple[Digest, ...]


class ChunkedFiles:
    """Files, cut up for sending."""

    def __init__(self, files: Files, chunk: int = LARGEST_CHUNK) -> None:
        _check({name: len(content) for name, content in files.items()}, MOST_BYTES)
        self.chunks: dict[bytes, Content] = {}
        index = {name: self._cut(files[name], chunk) for name in sorted(files)}
        self.label = ChunkIndex(chunk, self._cut(msgspec.msgpack.encode(index), chunk))

    def _cut(self, content: bytes, size: int) -> tuple[bytes, ...]:
        pieces = [memoryview(content)[at : at + size] for at in range(0, len(content), size)]
        digests = tuple(hashlib.sha256(piece).digest() for piece in pieces)
        self.chunks.update(zip(digests, pieces, strict=True))
        return digests


class Assembly:
    """Files as they arrive. Chunks that are in `known` are not asked for."""

    def __init__(self, label: ChunkIndex, known: Mapping[bytes, Content]) -> None:
        if not 0 < len(label.index) <= _INDEX_BYTES // label.chunk:
            raise ChunkError("The list of files is empty, or too long.")
        self._label, self._known = label, known
        self._index: dict[str, tuple[bytes, ...]] | None = None
        self._held: dict[bytes, Content] = {}
        self._missing = dict.fromkeys(label.index)

    def missing(self, most: int) -> list[bytes]:
        """The next chunks to ask for; none once the files are whole."""
        return list(islice(self._missing, most))

    def add(self, chunk: bytes) -> None:
        """A chunk that is damaged, repeated or not asked for is ignored."""
        digest = hashlib.sha256(chunk).digest()
        if digest in self._missing and len(chunk) <= self._label.chunk:
            self._held[digest] = chunk
            del self._missing[digest]
            if not self._missing and self._index is None:
                self._read_index()

    def files(self) -> Files:
        return {name: self._join(digests) for name, digests in (self._index or {}).items()}

    def chunks_under(self, folder: str) -> dict[bytes, Content]:
        inside = (chunks for name, chunks in (self._index or {}).items() if name.startswith(folder))
        return {digest: self._held[digest] for chunks in inside for digest in chunks}

    def _join(self, digests: tuple[bytes, ...]) -> bytes:
        return b"".join(self._held[digest] for digest in digests)

    def _read_index(self) -> None:
        try:
            index = msgspec.msgpack.decode(
                self._join(self._label.index), type=dict[str, tuple[Digest, ...]]
            )
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise ChunkError(f"The list of files cannot be read: {error}.") from error
        # Each file's last chunk may be nearly empty, and counts as a whole one here.
        chunk = self._label.chunk
        sizes = {name: chunk * len(digests) for name, digests in index.items()}
        _check(sizes, MOST_BYTES + chunk * len(index))
        self._index = index
        for digest in (digest for digests in index.values() for digest in digests):
            if digest in self._known and len(self._known[digest]) <= chunk:
                self._held[digest] = self._known[digest]
            elif digest not in self._held:
                self._missing[digest] = None


def write_files(files: Files, folder: Path) -> None:
    """`files` must come from an `Assembly`, which has checked their names."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def _check(sizes: dict[str, int], limit: int) -> None:
    if len(sizes) > MOST_FILES or sum(sizes.values()) > limit:
        raise ChunkError(
            f"{len(sizes)} files of {sum(sizes.values()) / 1e6:.0f} MB are too much for a remote "
            f"round, which takes {MOST_FILES} files and {MOST_BYTES / 1e6:.0f} MB each way."
        )
    for name in sizes:
        if not _NAME.fullmatch(name):
            raise ChunkError(f"A remote round takes no file named {name[:80]!a}.")
