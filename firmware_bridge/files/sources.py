"""The files under a path, whether it is a file, a folder or a zip, within limits of size."""

import gzip
import io
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, cast

from edgeda.core.errors import DataError

MAX_BYTES = 2 << 30  # of anything that must be read whole
MAX_FILES = 100_000
MAX_PACKING = 200  # past MAX_BYTES. Sensor data packs 3 to 20 times; only a bomb packs so well.
BLOCK_BYTES = 4 << 20  # of text that is read at a time
BLOCK_CELLS = 1 << 20  # of numbers


@dataclass(frozen=True)
class Source:
    """One file of `size` bytes. `path` is relative to what the user gave."""

    name: str
    path: PurePosixPath
    suffix: str
    size: int
    open: Callable[[], IO[bytes]]
    archive: PurePosixPath | None = None  # the zip or workbook that holds it
    file: Path | None = None  # where it lies, if it is not packed

    def head(self, size: int = 4096) -> bytes:
        with reading(self.name), self.open() as file:
            return file.read(size)

    def read(self) -> bytes:
        check_size(self.name, self.size)
        return self.head(-1)

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        """A path for libraries that need one."""
        if self.file:
            yield self.file
            return
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"recording{self.suffix}")
            with reading(self.name), self.open() as file, path.open("wb") as copy:
                shutil.copyfileobj(file, copy)
            yield path


def check_size(name: str, size: int) -> None:
    if size > MAX_BYTES:
        raise DataError(
            f"{name} holds {size / 2**30:.1f} GiB, over the limit of {MAX_BYTES >> 30} GiB.",
            "Split it into several files, or save it as CSV or Parquet, which may have any size.",
        )


@contextmanager
def reading(name: str, *damage: type[Exception]) -> Iterator[None]:
    """Report the failures of reading a file, and `damage` as its library signals it."""
    damage += (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)
    try:
        yield
    except OSError as error:
        raise DataError(f"Cannot read {name}: {error.strerror or error}.") from error
    except damage as error:
        cause = str(error).partition("\n")[0].rstrip(".")[:200]
        raise DataError(
            f"{name} is damaged, or is not what its name says: {cause}.", "Save or copy it again."
        ) from error


def open_zip(name: str, file: Path) -> zipfile.ZipFile:
    """zipfile never yields more than an entry declares, so the declared sizes are a true limit."""
    with reading(name, ValueError):
        archive = zipfile.ZipFile(file)
    size = sum(entry.file_size for entry in archive.infolist())
    if size > MAX_PACKING * file.stat().st_size:
        check_size(f"Unzipped, {name}", size)
    _check_count(name, len(archive.infolist()))
    return archive


def list_sources(path: Path) -> list[Source]:
    """In the order that people number files. A zip counts as a folder, unless it is in a zip."""
    with reading(str(path)):
        if not path.exists():
            raise DataError(f"{path} does not exist.", "Give a recording, a folder or an npz.")
        if not path.is_dir():
            return _sources_in(path, PurePosixPath(path.name))
        sources = []
        for file, relative in _walk(path, PurePosixPath(), {path.resolve()}):
            sources += _sources_in(file, relative)
            _check_count(str(path), len(sources))
    return sources


def _walk(
    folder: Path, relative: PurePosixPath, seen: set[Path]
) -> Iterator[tuple[Path, PurePosixPath]]:
    for child in sorted(folder.iterdir(), key=lambda child: _natural(child.name)):
        if _hidden(child.name):
            continue
        if child.is_file():
            yield child, relative / child.name
        elif child.is_dir() and child.resolve() not in seen:
            yield from _walk(child, relative / child.name, seen | {child.resolve()})


def _sources_in(file: Path, relative: PurePosixPath) -> list[Source]:
    name, suffix = str(file), file.suffix.lower()
    if not file.is_file():  # a pipe has no size, and can be read only once
        with file.open("rb") as pipe:
            check_size(name, len(data := pipe.read(MAX_BYTES + 1)))
        return [Source(name, relative, suffix, len(data), partial(io.BytesIO, data))]
    if suffix != ".zip":
        size = file.stat().st_size
        source = Source(name, relative, suffix, size, lambda: file.open("rb"), file=file)
        return [_unpacked(source, file) if suffix == ".gz" else source]
    archive = open_zip(name, file)
    sizes = {entry.filename: entry.file_size for entry in archive.infolist() if not entry.is_dir()}
    # A large zip stays open, as its index is slow to read again.
    member = archive.open if len(sizes) > 100 else partial(_open_member, file)
    if len(sizes) <= 100:
        archive.close()
    sources = []
    for entry in sorted(sizes, key=_natural):
        inner = PurePosixPath(entry.replace("\\", "/").lstrip("/"))
        if not any(map(_hidden, inner.parts)):
            about = (relative / inner, inner.suffix.lower(), sizes[entry])
            sources.append(Source(f"{file}/{inner}", *about, partial(member, entry), relative))
    return sources


def _open_member(file: Path, entry: str) -> IO[bytes]:
    with zipfile.ZipFile(file) as archive:
        return archive.open(entry)


class _Gzip(gzip.GzipFile):
    """A gzip does not declare its size, so the limit is checked as it is read."""

    def __init__(self, file: Path) -> None:
        super().__init__(file)
        self._most = max(MAX_BYTES, MAX_PACKING * file.stat().st_size)

    def read(self, size: int | None = -1) -> bytes:
        whole = size is None or size < 0
        data = super().read(MAX_BYTES + 1 if whole else size)
        if whole or self.tell() > self._most:
            check_size(f"Unzipped, {self.name}", self.tell())
        return data


def _unpacked(source: Source, file: Path) -> Source:
    """`a.csv.gz` is `a.csv`, of about five times the size."""
    path = source.path.with_suffix("")
    opener = cast(Callable[[], IO[bytes]], partial(_Gzip, file))
    return Source(source.name, path, path.suffix.lower(), 5 * source.size, opener)


def _check_count(name: str, count: int) -> None:
    if count > MAX_FILES:
        raise DataError(f"{name} holds more than {MAX_FILES:,} files.", "Give a part of it.")


def _hidden(name: str) -> bool:
    return name.startswith((".", "~$", "__MACOSX"))


def _natural(name: str) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name.lower())]
