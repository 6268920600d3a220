import inspect

import pytest

import edgeda

CONTRACT = """
    train export_run evaluate predict adapt validate backtest load_labeled load_windows
    Model Gateway Signal Windows LabeledWindows EdgedaError __version__
"""
FUNCTIONS = [name for name in edgeda.__all__ if name.islower() and name[0] != "_"]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_documents_its_parameters_its_result_and_an_example(name):
    function = getattr(edgeda, name)
    text = inspect.getdoc(function)
    assert all(f"{part}:\n" in text for part in ("Args", "Returns", "Example"))
    assert not [it for it in inspect.signature(function).parameters if f" {it}: " not in text]


def test_every_name_of_the_contract_is_there():
    assert all(getattr(edgeda, name) for name in CONTRACT.split())
    assert set(CONTRACT.split()) <= set(edgeda.__all__) <= set(dir(edgeda))
    assert not hasattr(edgeda, "trian")
