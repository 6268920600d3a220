"""A torch module to a float ONNX graph with a free batch size."""

import copy
import io
import tempfile
import warnings
from pathlib import Path

import onnx
import onnxruntime
import torch
from torch import nn
from torch.nn.utils import parametrize

from edgeda.core.signal import Floats
from edgeda.runtime.model_folder.graph import INPUT, LOG_FATAL_ONLY, OUTPUTS

OPSET = 18


class _Fixed(nn.Module):
    def __init__(self, value: torch.Tensor) -> None:
        super().__init__()
        self.value = nn.Parameter(value.detach(), requires_grad=False)

    def forward(self) -> torch.Tensor:
        return self.value


def frozen_copy(module: nn.Module) -> nn.Module:
    """A CPU copy in evaluation mode, with each parametrised weight worked out once."""
    frozen = copy.deepcopy(module).cpu().eval()
    for part in list(frozen.modules()):
        if parametrize.is_parametrized(part):
            # remove_parametrizations would edit the class, which the original shares.
            recipes = part.get_submodule("parametrizations")
            for name, _ in list(recipes.named_children()):
                setattr(recipes, name, _Fixed(getattr(part, name)))
    return frozen.eval()


def trace(module: nn.Module, example: Floats) -> onnx.ModelProto:
    """Trace `module` on `example`. Node names keep the path of the submodule that made them."""
    traced = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        # Its warnings are of deprecation and of baked-in shapes; the result is checked anyway.
        warnings.simplefilter("ignore")
        # This exporter takes a fiftieth of the time of the default one.
        torch.onnx.export(
            module,
            (torch.tensor(example),),
            traced,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=OPSET,
            input_names=[INPUT],
            output_names=OUTPUTS,
            dynamic_axes={name: {0: "batch"} for name in (INPUT, *OUTPUTS)},
        )
    model = onnx.load_from_string(traced.getvalue())
    for node in model.graph.node:
        # onnxruntime folds a Pad into its convolution only if the unused input is absent.
        while node.input and not node.input[-1]:
            node.input.pop()
    return _simplified(model.SerializeToString())


def _simplified(content: bytes) -> onnx.ModelProto:
    """Fold constants and batch norms. The basic level writes standard operators only."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = LOG_FATAL_ONLY
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder) / "simplified.onnx")
        onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        model = onnx.load(options.optimized_model_filepath)
    del model.opset_import[:]
    model.opset_import.append(onnx.helper.make_opsetid("", OPSET))
    del model.graph.value_info[:]
    return model
