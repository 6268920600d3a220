"""Activity and fault classifiers that adapt to a new person or machine without labels.

Each name loads on first use, so `import edgeda` is instant and never imports torch.

Example:
    ```python
    import edgeda

    run = edgeda.train("lab/", target="field/")
    edgeda.export_run(run, "model")
    print(edgeda.evaluate("model", "later.csv").macro_f1)
    ```
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from edgeda.core.errors import EdgedaError
    from edgeda.core.signal import Signal
    from edgeda.export.c import export_c
    from edgeda.runtime.comparison import compare
    from edgeda.runtime.data import load_labeled, load_windows
    from edgeda.runtime.gateway.server import Gateway
    from edgeda.runtime.model import Model
    from edgeda.runtime.prediction import evaluate, predict
    from edgeda.runtime.windows import LabeledWindows, Windows
    from edgeda.toolkit.adaptation.models import adapt
    from edgeda.toolkit.adaptation.validation import validate
    from edgeda.toolkit.backtest.history import backtest
    from edgeda.toolkit.exporting import export_run
    from edgeda.toolkit.training import train

    __version__: str

_HOMES = {
    "EdgedaError": "core.errors",
    "Gateway": "runtime.gateway.server",
    "LabeledWindows": "runtime.windows",
    "Model": "runtime.model",
    "Signal": "core.signal",
    "Windows": "runtime.windows",
    "adapt": "toolkit.adaptation.models",
    "compare": "runtime.comparison",
    "backtest": "toolkit.backtest.history",
    "evaluate": "runtime.prediction",
    "export_c": "export.c",
    "export_run": "toolkit.exporting",
    "load_labeled": "runtime.data",
    "load_windows": "runtime.data",
    "predict": "runtime.prediction",
    "train": "toolkit.training",
    "validate": "toolkit.adaptation.validation",
}

__all__ = [
    "EdgedaError",
    "Gateway",
    "LabeledWindows",
    "Model",
    "Signal",
    "Windows",
    "__version__",
    "adapt",
    "backtest",
    "compare",
    "evaluate",
    "export_c",
    "export_run",
    "load_labeled",
    "load_windows",
    "predict",
    "train",
    "validate",
]


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version("edgeda")
    if name not in _HOMES:
        raise AttributeError(f"module 'edgeda' has no attribute {name!r}")
    if _HOMES[name].startswith(("toolkit", "export")) and name != "backtest":
        from edgeda.core.errors import require_extra

        require_extra("train", "torch", "onnx", "safetensors", "scipy")
    value = globals()[name] = getattr(import_module(f"edgeda.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
