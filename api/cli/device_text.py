"""`edgeda status --device`: what the page shows of one device, for a terminal."""

from pathlib import Path

import msgspec

from edgeda.cli.status_text import tables, versions_text
from edgeda.cli.tables import table
from edgeda.runtime.gateway.records import Status
from edgeda.runtime.gateway.settings import spell_time
from edgeda.runtime.gateway.store.folder import StateFolder
from edgeda.runtime.web.detail import find_device, read_detail
from edgeda.runtime.web.questions import read_questions


def device_report(status: Status, state: Path, name: str, as_json: bool) -> str:
    folder, device = StateFolder(state), find_device(status, name)
    detail, questions = read_detail(folder, device), read_questions(folder, device)
    if as_json:
        report = msgspec.structs.asdict(detail) | {"questions": questions}
        return msgspec.json.encode(report).decode()
    changes = [(spell_time(t), label) for t, label in device.timeline]
    asked = [
        (spell_time(q.at), f"{q.t:.2f}", q.label, f"{q.confidence:.0%}", f"{q.share:.0%}")
        for q in questions
    ]
    parts = [
        *tables([device], detail.rounds, detail.events),
        table(("since", "state"), changes),
        versions_text(detail.versions),
        table(("worth a label", "t", "guess", "confidence", "share of the buffer"), asked),
    ]
    return "\n\n".join(filter(None, parts))
