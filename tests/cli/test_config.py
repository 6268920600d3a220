"""edgeda.toml, on a small application with every kind of parameter."""

import os
from pathlib import Path
from typing import Annotated

import pytest
import typer

from edgeda import workspace
from edgeda.cli.config import apply_config
from edgeda.core.errors import UsageError

app, models = typer.Typer(), typer.Typer()
app.add_typer(models, name="models")


@app.callback()
def start(context: typer.Context, config: Path | None = None):
    apply_config(context, config)


@app.command()
def train(source: Path, out: Path | None = None, seed: int = 0, channels: str = ""):
    return locals()


@app.command()
def export(run: Annotated[Path | None, typer.Argument()] = None, out: Path | None = None):
    return locals()


@app.command()
def serve(
    model: Annotated[Path | None, typer.Argument()] = None,
    adapt: bool = True,
    adapt_every: str = "6h",
    serial: list[str] | None = None,
):
    return locals()


@models.command("list")
def list_models(state: str = "", device: str = ""):
    return locals()


@pytest.fixture
def call(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(settings, *arguments):
        Path("edgeda.toml").write_text(settings)
        return app(list(arguments), standalone_mode=False)

    return run


def test_keys_are_flags_and_flags_win(call):
    settings = '\ufeff[train]\nsource = "~/a.csv"\nseed = 4\nchannels = ["x", "y"]'
    wanted = {"source": Path.home() / "a.csv", "out": None, "seed": 4, "channels": "x,y"}
    assert call(settings, "train") == wanted
    assert call(settings, "train", "b", "--seed", "0") == wanted | {"source": Path("b"), "seed": 0}


@pytest.mark.parametrize(
    ("line", "name", "value"),
    [
        ('adapt-every = "5m"', "adapt_every", "5m"),
        ('adapt_every = "5m"', "adapt_every", "5m"),
        ("no-adapt = true", "adapt", False),
        ("adapt = false", "adapt", False),
        ("no-adapt = false", "adapt", True),
        ('serial = "COM1"', "serial", ["COM1"]),
        ('serial = ["COM1", "COM2"]', "serial", ["COM1", "COM2"]),
        ('[serve.serial]\nleft = "COM1"\nboth = [1, 2]', "serial", ["left=COM1", "both=1,2"]),
    ],
)
def test_spellings(call, line, name, value):
    assert call(f"[serve]\n{line}", "serve")[name] == value


def test_a_groups_table_reaches_its_subcommands(call):
    found = call('[models]\nstate = "s"\n[models.list]\ndevice = 7', "models", "list")
    assert found == {"state": "s", "device": "7"}


def test_a_fixed_output_is_the_next_commands_input(call):
    settings = '[train]\nout = "r"\n[export]\nout = "m"'
    assert call(settings, "export")["run"] == Path("r")
    assert call(settings, "serve")["model"] == Path("m")


def test_another_file_replaces_the_default_one(call):
    assert call("[train]\nseed = 4", "--config", os.devnull, "train", "a")["seed"] == 0
    with pytest.raises(UsageError, match=r"Cannot read absent\.toml"):
        call("", "--config", "absent.toml", "serve")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("[serve]\nadapt-evry = '1h'", r"\[serve\] has no setting 'adapt-evry'.*'adapt-every'"),
        ("[trian]\nseed = 1", r"\[trian\] is not a command.*'train'"),
        ("[models]\nseed = 1", r"\[models\] has no setting 'seed'"),
        ("seed = 1", "'seed' is outside any table"),
        ("[train]\nseed = 'many'", r"edgeda.toml: \[train\] seed: "),
        ("[train]\nout = true", "takes a value"),
        ("[serve]\nadapt = 'no'", "true or false"),
        ("[train]\nseed = ", "not valid TOML"),
    ],
)
def test_mistakes_are_named(call, settings, message):
    with pytest.raises(UsageError, match=message):
        call(settings, "train", "a")


def test_a_password_is_refused_and_not_repeated(call):
    with pytest.raises(UsageError, match="environment") as refusal:
        call("[serve]\npassword = 'hunter2'", "serve")
    assert "hunter2" not in str(refusal.value)


def test_the_newest_finished_output_is_taken(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match="Run `edgeda train` first"):
        workspace.newest_run()
    made = []
    for age in (20, 10, 30, 0):
        made.append(workspace.new_output(workspace.RUNS) if age else Path("runs/.partial-x"))
        made[-1].mkdir(parents=True)
        (made[-1] / "run.json").touch()
        os.utime(made[-1] / "run.json", (100 - age, 100 - age))
    assert workspace.newest_run() == made[1]
