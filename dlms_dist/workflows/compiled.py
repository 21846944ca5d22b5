"""A network compiled by OpenVINO, which on a processor is several times as fast as PyTorch."""

import queue
import sys
import warnings
from typing import Any

import torch
lazy import openvino

from dlms_dist.workflows.network import Network

# Importing OpenVINO would report to a web analytics service, unless this module is out of reach.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

#: Parallelism comes from the tasks. The precision is OpenVINO's choice for the processor.
ONE_THREAD = {"INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False}


class HiddenState(torch.nn.Module):
    """A Transformers ``model`` as a function from pixels to its last hidden state."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Any) -> Any:
        return self.model(pixel_values=pixels).last_hidden_state


def convert(module: HiddenState, size: tuple[int, int]) -> Any:
    """OpenVINO's graph for one image of this height and width."""
    example = torch.zeros(1, 3, *size)
    with warnings.catch_warnings(action="ignore"):  # about PyTorch's own internals
        graph = openvino.convert_model(torch.export.export(module, (example,)))
    graph.reshape(list(example.shape))
    return graph


class CompiledNetwork(Network):
    """The same rows to within rounding, which is to bfloat16 on a processor that has it.

    It takes one image at a time, so that a row does not depend on those beside it.
    """

    _graph: Any = None

    def __init__(self, name: str, revision: str | None, size: tuple[int, int]) -> None:
        super().__init__(name, revision, size)  # which tries the weights out in PyTorch
        self._graph, self._core = convert(HiddenState(self._model), size), openvino.Core()
        self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def _hidden(self, inputs: dict[str, Any]) -> Any:
        if self._graph is None:
            return super()._hidden(inputs)
        try:
            run = self._idle.get_nowait()
        except queue.Empty:  # each thread that is at work needs its own
            run = self._core.compile_model(self._graph, "CPU", ONE_THREAD)
        try:
            images = inputs["pixel_values"].split(1)
            return torch.cat([torch.from_numpy(run(image.numpy())[0]) for image in images])
        finally:
            self._idle.put(run)
