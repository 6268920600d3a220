"""A text file as blocks of whole lines in UTF-8, and which reader they go to."""

import codecs
import re
from collections.abc import Iterator
from itertools import chain
from math import inf
from typing import NamedTuple

from edgeda.core.errors import DataError
from edgeda.firmware_bridge.files import sources
from edgeda.firmware_bridge.files.options import ReadOptions
from edgeda.firmware_bridge.files.sources import Source, reading
from edgeda.firmware_bridge.files.table import Table

# Latin-1 takes any byte, such as the noise that a board prints as it resets.
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]
# Arduino's Serial Monitor stamps each line with its arrival, which is no sample time.
_MONITOR_STAMP = re.compile(rb"\d\d:\d\d:\d\d\.\d{3} -> ")
# JSON, perhaps after its MQTT topic; or `ax:1`, `>ax:1`, `X=1g`, `Acceleration X: 1`.
_LOG_LINE = re.compile(
    rb'\s*((\S+ )?(\{\s*"|\[\s*[-\d\[{])|>?[A-Za-z]([\w/]*|[\w /]*[A-Za-z])(\([^:)]*\))?\s*[:=])'
)
_CONTROL_CODES = bytes([*range(9), *range(14, 26), *range(28, 32)])


class Block(NamedTuple):
    """`done` is the share of the file that ends with it, which is 1 only for the last."""

    text: bytes
    done: float


def read_text(source: Source, options: ReadOptions) -> Iterator[Table]:
    """A text's content tells its format better than its name does."""
    from edgeda.firmware_bridge.files import delimited, instruments, logs

    blocks = read_blocks(source)
    first = next(blocks)
    head = first.text[: 1 << 16]
    if head.startswith(b"LabVIEW Measurement"):
        return instruments.read_labview(source, options)
    if re.match(rb"\s*-1\s*[\r\n] +\d+b?\s", head) and re.search(rb"[\r\n] +58b?\s", head):
        return instruments.read_uff(source, options)
    if 16 * (len(head) - len(head.translate(None, _CONTROL_CODES))) > max(len(head), 256):
        raise DataError(
            f"{source.name} is in a binary format that edgeda does not read.",
            "Export it as CSV, WAV or MATLAB from the program that wrote it.",
        )
    lines = [line for line in head.splitlines()[:512] if line.strip()][-48:]
    if 2 * sum(_LOG_LINE.match(line) is not None for line in lines) > len(lines):
        return logs.read_log(source.name, chain([first], blocks), options)
    return delimited.read_delimited(source.name, first, blocks, options)


def decode(head: bytes) -> str:
    """The first bytes of a file, up to the end of its last whole line."""
    head = head[: (head.rfind(b"\n") + 1) & ~1] or head
    return head.decode(_encoding(head), "replace").removeprefix("\ufeff")


def whole_text(source: Source) -> str:
    sources.check_size(source.name, source.size)
    return b"".join(block.text for block in read_blocks(source)).decode(errors="replace")


def read_blocks(source: Source) -> Iterator[Block]:
    """At least one. A line longer than a block is cut, and so refused by its reader."""
    with reading(source.name), source.open() as file:
        data = file.read(sources.BLOCK_BYTES)
        encoding = _encoding(data)
        decoder = codecs.getincrementaldecoder(encoding)("replace")
        data, rest, stamped = data.removeprefix(codecs.BOM_UTF8), b"", None
        while True:
            done = min(file.tell() / (source.size or 1), 0.999)
            following = file.read(sources.BLOCK_BYTES)
            text = rest + (data if encoding == "utf_8" else decoder.decode(data).encode())
            if following:
                end = text.rfind(b"\n") + 1 or text.rfind(b"\r") + 1 or len(text)
                text, rest = text[:end], text[end:]
            if stamped is None:
                stamped = _MONITOR_STAMP.search(text, 0, 1024) is not None
            yield Block(
                _MONITOR_STAMP.sub(b"", text) if stamped else text, done if following else 1
            )
            if not (data := following):
                return


def _encoding(head: bytes) -> str:
    if head.isascii():
        return "utf_8"  # and the library need not be loaded
    from charset_normalizer import from_bytes

    if len(head) == sources.BLOCK_BYTES:  # end between characters, in UTF-16 too
        head = head[: (head.rfind(b"\n") + 1) & ~1] or head
    # Judged on one character, the first encoding in which all is valid wins. Judged on more, a
    # table of numbers with Unicode minus signs looks more like prose in Windows-1252.
    found = from_bytes(head, 1, 1, inf, _ENCODINGS, preemptive_behaviour=False).best()
    return found.encoding if found else _ENCODINGS[-1]
