"""Logs that bad firmware cannot flood or forge: rate-limited, one line a record, plain or JSON."""

import logging
import sys
import time

import msgspec

BURST = 20
PERIOD = 60.0


class RateLimit(logging.Filter):
    """Passes `BURST` records of a kind in each period, then says how many it held back."""

    def __init__(self) -> None:
        super().__init__()
        self._kinds: dict[tuple[object, ...], tuple[float, int]] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        kind, now = (record.pathname, record.lineno, getattr(record, "kind", "")), time.monotonic()
        start, count = self._kinds.get(kind, (now, 0))
        record.suppressed = 0
        if now - start > PERIOD:
            record.suppressed, start, count = max(0, count - BURST), now, 0
        self._kinds[kind] = (start, count + 1)
        return count < BURST


class LineFormatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        message = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in record.getMessage())
        level, suppressed = record.levelname.lower(), getattr(record, "suppressed", 0)
        if self._as_json:
            line = {"t": round(record.created, 3), "level": level, "message": message}
            extras = {"kind": getattr(record, "kind", None), "suppressed": suppressed}
            return msgspec.json.encode(line | {k: v for k, v in extras.items() if v}).decode()
        stamp = self.formatTime(record, "%Y-%m-%d %H:%M:%S")
        note = f" ({suppressed} like it were not logged)" if suppressed else ""
        return f"{stamp} {level}: {message}{note}"


def log_to_stderr(as_json: bool = False) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.addFilter(RateLimit())
    handler.setFormatter(LineFormatter(as_json))
    log = logging.getLogger("edgeda")
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    # A log on a full disk is no reason to write more.
    logging.raiseExceptions = False
