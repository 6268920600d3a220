"""Each tutorial's commands, as they are printed. Only the addresses are the test's own."""

import re
import shlex
from contextlib import ExitStack
from pathlib import Path

import pytest

from support.broker import until
from support.gateway import Process
from support.signals import write_recording

TUTORIALS = Path(__file__).parents[1] / "docs" / "tutorials"


@pytest.fixture
def follow(cli, broker, tmp_path):
    """Returns each command with its output. `awaited` is what a reader would wait to see."""
    tables = (f'[{command}]\nbroker = "{broker.url}"\n' for command in ("serve", "replay"))
    (tmp_path / "edgeda.toml").write_text("".join(tables))

    def run(name, awaited):
        blocks = re.findall(r"```sh\n(.*?)```", (TUTORIALS / name).read_text(), re.DOTALL)
        outputs = []
        with ExitStack() as stack:
            for line in "".join(blocks).splitlines():
                _, command, *arguments = shlex.split(line.replace("--http 8080", "--http 0"))
                if command == "serve":
                    stack.callback(Process(tmp_path, *arguments).ready().kill)
                    continue
                sought = next((text for it, text in awaited.items() if it in line), "")

                def output(words=(command, *arguments), sought=sought):
                    return sought in (text := cli(*words).out) and [text]

                outputs.append((line, *until(output, 240)))
        return outputs

    return run


def test_a_wearable_from_recordings_to_live_adaptation(follow):
    outputs = follow("wearable.md", {"models list": "v2"})
    scored = (text for line, text in outputs if "evaluate" in line)
    before, after = (float(re.search(r"macro-F1 ([\d.]*\d)", text)[1]) for text in scored)
    assert before < 0.8 < 0.9 < after


def test_a_machine_from_healthy_data_to_an_acknowledged_alarm(follow):
    outputs = follow("machine.md", {"alarms list": "danger"})
    (backtest,) = (text for line, text in outputs if "backtest" in line)
    assert re.search(r"warning.*outer race.*\n.*danger", backtest)
    first, last = (text for line, text in outputs if "alarms list" in line)
    assert "outer race" in first
    assert first != last


def test_the_python_page(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("lab.csv", "field.csv", "later.csv")):
        write_recording(Path(name), seed=seed)
    page, names = (TUTORIALS.parent / "python.md").read_text(), {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert float(capsys.readouterr().out) > 0.9
    source = names["source"]
    assert names["labels"] == [source.classes[index] for index in source.y]
