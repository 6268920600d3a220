"""One whole message, of any form, to samples."""

import re
from codecs import BOM_UTF8
from collections import defaultdict
from typing import Any, NoReturn

import cbor2
import msgspec

from edgeda.core.errors import DecodeError
from edgeda.firmware_bridge.decoders.frame import MAGIC, decode_frame
from edgeda.firmware_bridge.decoders.limits import MAX_MESSAGE, MAX_NESTING
from edgeda.firmware_bridge.decoders.named import complete_from_keys, decode_named
from edgeda.firmware_bridge.decoders.native import Header, decode_edge_impulse, decode_native
from edgeda.firmware_bridge.decoders.rows import decode_text
from edgeda.firmware_bridge.decoders.senml import decode_senml, is_senml
from edgeda.firmware_bridge.decoders.sensor_logger import decode_sensor_logger
from edgeda.firmware_bridge.decoders.stream_format import AS_SENT, StreamFormat
from edgeda.firmware_bridge.samples import Samples

TOO_LARGE = f"The message is larger than {MAX_MESSAGE >> 20} MiB."
_TOO_DEEP = f"The message is nested more than {MAX_NESTING} levels deep."
# An array, a map or a tag.
_CBOR_STARTS = range(0x80, 0xDC)
_BRACKETS = bytes.maketrans(b"{}", b"[]"), bytes(set(range(256)) - set(b"[]{}"))
_NATIVE = {*Header.__struct_fields__, "values", "times"}
_LONGEST_ROW = 12  # a longer bare list of numbers is one channel
_SENDER = re.compile(rb'"device(?:_id|Id|_name)?"\s*:\s*"([^"\\]{1,128})"')
_parse_json = msgspec.json.Decoder().decode


def decode_message(payload: bytes, stream: StreamFormat = AS_SENT) -> list[Samples]:
    """The samples in `payload`, whose form is told from its content. None of them is empty."""
    return [stream.complete(samples) for samples in parse_message(payload, stream)]


def parse_message(payload: bytes, stream: StreamFormat) -> list[Samples]:
    """The same, before `stream` has filled in what the message leaves out."""
    if not payload:
        raise DecodeError("The message is empty.")
    if len(payload) > MAX_MESSAGE:
        raise DecodeError(TOO_LARGE)
    try:
        found = [decode_frame(payload)] if payload[0] == MAGIC else _decode(payload, stream)
    except msgspec.ValidationError as error:
        raise DecodeError(f"The message has a wrong field: {str(error)[:200]}.") from None
    except (msgspec.DecodeError, cbor2.CBORDecodeError, UnicodeError) as error:
        raise DecodeError(f"The message cannot be parsed: {str(error)[:200]}.") from None
    except RecursionError:
        raise DecodeError(_TOO_DEEP) from None
    return [samples for samples in found if len(samples.values)]


def _decode(payload: bytes, stream: StreamFormat) -> list[Samples]:
    is_json = payload[0] not in _CBOR_STARTS
    if is_json and not payload.startswith((b"{", b"[")):
        payload = payload.removeprefix(BOM_UTF8).lstrip()
        if not payload.startswith((b"{", b"[")):
            return [decode_text(payload, stream.columns)]
    document = _parse_json(payload) if is_json else parse_cbor(payload)
    if stream.mapping and (samples := stream.mapping.decode(document)):
        return [samples]
    has_rows = type(document) is dict and type(document.get("values", {})) is not dict
    # Every field of the usual message is checked by its type, which leaves no room for nesting.
    if has_rows and document.keys() <= _NATIVE and not _is_records(document["values"]):
        return [decode_native(document)]
    if is_json and len(payload) > 2 * MAX_NESTING:
        _check_nesting(payload)
    if has_rows and "interval_ms" in document and "sensors" in document:
        return [decode_edge_impulse(document)]
    if has_rows and not _is_records(document["values"]):
        return [complete_from_keys(decode_native(document), document)]
    if isinstance(document, list):
        if document and isinstance(document[0], list):
            return [decode_native({"values": document})]
        if document and not isinstance(document[0], dict):
            one_row = len(document) <= _LONGEST_ROW
            return [decode_native({"values": [document] if one_row else document})]
        if is_senml(document):
            return decode_senml(document)
    elif isinstance(document, dict):
        inner = document.get("payload")
        if isinstance(inner, dict) and "interval_ms" in inner:
            return [decode_edge_impulse(inner)]
        if isinstance(inner, list) and "messageId" in document:
            return [decode_sensor_logger(document)]
    return decode_named(document)


def _is_records(values: Any) -> bool:
    return type(values) is list and bool(values) and type(values[0]) is dict


def sender_of(payload: bytes) -> str | None:
    """The device that a message names, even if it cannot be decoded."""
    named = _SENDER.search(payload, 0, 4096)
    return named[1].decode(errors="replace") if named else None


def _refuse_tag(*_: object) -> NoReturn:
    raise DecodeError("CBOR tags are not supported.")


def parse_cbor(payload: bytes) -> Any:
    # Tags can share values, so that a short message unfolds into a huge one.
    no_tags: defaultdict[int, Any] = defaultdict(lambda: _refuse_tag)
    return cbor2.loads(payload, max_depth=MAX_NESTING, semantic_decoders=no_tags)


def _check_nesting(payload: bytes) -> None:
    brackets = payload.translate(*_BRACKETS)
    for _ in range(MAX_NESTING + 1):
        if b"[]" not in brackets:
            return
        brackets = brackets.replace(b"[]", b"")
    raise DecodeError(_TOO_DEEP)
