"""Saved serial output, JSON lines and JSON documents, through the decoders of live streams."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from edgeda.core.channels import unnamed_channels
from edgeda.core.errors import DataError, DecodeError
from edgeda.firmware_bridge.decoders import ByteStream, decode_message
from edgeda.firmware_bridge.files import edge_impulse
from edgeda.firmware_bridge.files.options import ReadOptions
from edgeda.firmware_bridge.files.sources import Source
from edgeda.firmware_bridge.files.table import Column, Table, TimeColumns
from edgeda.firmware_bridge.files.text import Block, read_text, whole_text
from edgeda.firmware_bridge.samples import Samples

_TOPIC = re.compile(rb"^([^\s{\[]+) (?=[{\[])", re.MULTILINE)  # as mosquitto_sub -v prints it
_HINT = "Save it as CSV, or as one message a line in a form that docs/streams.md lists."

_Form = tuple[int, tuple[str, ...] | None, tuple[str | None, ...] | None, bool]


def read_json(source: Source, options: ReadOptions) -> Iterator[Table]:
    head = source.head(1 << 16)
    if re.match(rb"[^\n]*[}\]]\s*\n\s*[{\[]", head):
        return read_text(source, options)
    if b'"seconds_elapsed"' in head and b'"sensor"' in head:
        raise DataError(
            f"{source.name} is Sensor Logger's JSON export.", "Export it as zipped CSV."
        )
    if edge_impulse.is_sample(source):
        return edge_impulse.read_sample(source, options)
    try:
        messages = decode_message(whole_text(source).encode())
    except DecodeError as error:
        raise DataError(f"{source.name} is no recording. {error.message}", _HINT) from error
    return _tables(source.name, [(messages, 0, 1.0)])


def read_log(name: str, blocks: Iterable[Block], options: ReadOptions) -> Iterator[Table]:
    def decoded() -> Iterator[tuple[list[Samples], int, float]]:
        stream, topics = ByteStream(), set()
        for text, done in blocks:
            topics |= set(_TOPIC.findall(text))
            _check_one(name, {topic.decode(errors="replace") for topic in topics}, "topics")
            batch = stream.push((_TOPIC.sub(b"", text) if topics else text) + b"\n" * (done == 1))
            yield batch.samples, len(batch.rejected), done

    return _tables(name, decoded())


def _tables(name: str, batches: Iterable[tuple[list[Samples], int, float]]) -> Iterator[Table]:
    """Of messages in the form that most of the first have."""
    form, devices, skipped, seq = None, set(), 0, None
    for messages, rejected, done in batches:
        devices |= {message.device for message in messages if message.device}
        _check_one(name, devices, "devices")
        if form is None and messages:
            rows: Counter[_Form] = Counter()
            for message in messages:
                rows[_form(message)] += len(message.values)
            form = rows.most_common(1)[0][0]
        kept = [message for message in messages if _form(message) == form]
        skipped += rejected + len(messages) - len(kept)
        if form is None or not kept:
            continue
        width, channels, units, clocked = form
        values, units = np.concatenate([message.values for message in kept]), units or (None,)
        about = zip(channels or unnamed_channels(width), units * (width // len(units)), strict=True)
        columns = [Column(n, v, unit=u) for (n, u), v in zip(about, values.T, strict=True)]
        sizes, breaks, row = [len(message.values) for message in kept], [], 0
        for message, size in zip(kept, sizes, strict=True):
            if message.restart or (seq is not None and message.seq not in (None, seq + 1)):
                breaks.append(row)
            seq, row = message.seq, row + size
        if any(message.rpm is not None for message in kept):
            columns.append(Column("rpm", np.repeat(np.array([m.rpm for m in kept], float), sizes)))
        if clocked:
            columns.append(Column("t", np.concatenate([_times(message) for message in kept])))
        notes = [f"Lines that hold no sample are left out: {skipped:,}."] * (skipped and done == 1)
        clock = TimeColumns({len(columns) - 1: 1.0}) if clocked else None
        yield Table(
            name, columns, True, kept[0].rate, notes, clock=clock, breaks=tuple(breaks), done=done
        )
    if form is None:
        raise DataError(f"{name} has no rows of numbers, and no lines that hold samples.", _HINT)


def _form(message: Samples) -> _Form:
    return message.values.shape[1], message.channels, message.units, message.t is not None


def _times(message: Samples) -> np.ndarray:
    """With no rate, a message's rows share its time, and are spread out later."""
    if message.times is not None:
        return message.times
    return (message.t or 0.0) + np.arange(len(message.values)) / (message.rate or np.inf)


def _check_one(name: str, senders: set[str], kind: str) -> None:
    if len(senders) > 1:
        raise DataError(
            f"{name} mixes several {kind} ({', '.join(sorted(senders)[:3])}).",
            "Save the lines of each in a file of their own.",
        )
