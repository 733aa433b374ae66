"""Encoders as ONNX graphs, in float32 or int8."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx
import torch

from cystlens.arrays import Pixels
from cystlens.synthetic.calibration import calibration_tiles

MAX_GRAPH_BYTES = 2_000_000_000
_INPUT = "tiles"


def to_onnx(encoder: torch.nn.Module, side: int) -> bytes:
    """A graph for one tile at a time, which is as fast as a batch and cannot depend on a tile's neighbours."""
    _shrink_to_fit(encoder)
    tile = torch.zeros(1, side, side, 3, dtype=torch.uint8)
    with _quietly():
        program = torch.onnx.export(
            encoder.cpu().eval(), (tile,), input_names=[_INPUT], opset_version=18, dynamo=True, verbose=False
        )
    assert program is not None
    return _serialised(program.model_proto)


class _StoredSmall(torch.nn.Module):
    """A linear layer whose weights are stored in fewer bits, with a scale for each row, and computed in float32."""

    def __init__(self, layer: torch.nn.Linear, as_bytes: bool) -> None:
        super().__init__()
        self.bias, weight = layer.bias, layer.weight.detach()
        self.scale = torch.nn.Buffer(weight.abs().amax(1, keepdim=True).clamp(min=1e-12) / 127)
        self.stored = torch.nn.Buffer(
            (weight / self.scale).round().to(torch.int8) if as_bytes else (weight / self.scale).half()
        )

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.linear(values, self.stored.float() * self.scale, self.bias)


def _shrink_to_fit(encoder: torch.nn.Module) -> None:
    """The largest foundation models are past what one ONNX file can hold."""
    size = 4 * sum(parameter.numel() for parameter in encoder.parameters())
    for name, layer in list(encoder.named_modules()) if size > MAX_GRAPH_BYTES else ():
        if isinstance(layer, torch.nn.Linear):
            encoder.set_submodule(name, _StoredSmall(layer, as_bytes=size / 2 > MAX_GRAPH_BYTES))


def quantised(graph: bytes, side: int) -> bytes:
    """The graph in int8, with ranges from fixed synthetic tiles, so that no user's images shape it."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import
    from onnxruntime.quantization import QuantType, quantize_static

    class Tiles:
        remaining = iter(calibration_tiles(side))

        def get_next(self) -> dict[str, Pixels] | None:
            tile = next(self.remaining, None)
            return None if tile is None else {_INPUT: tile[None]}

    with TemporaryDirectory() as folder, _quietly():
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        source.write_bytes(graph)
        quantize_static(
            source,
            target,
            Tiles(),
            op_types_to_quantize=["Conv", "Add", "MaxPool", "Relu", "MatMul", "Gemm"],
            activation_type=QuantType.QUInt8,
            per_channel=True,
            # Seven-bit weights cannot overflow on processors without VNNI, so all of them agree.
            reduce_range=True,
        )
        return _serialised(onnx.load(target))


def _serialised(model: onnx.ModelProto) -> bytes:
    # The exporter notes each node's source file, which would mail this computer's paths along with a model.
    graph = model.graph
    parts: list[Any] = [
        model,
        graph,
        *graph.node,
        *graph.input,
        *graph.output,
        *graph.value_info,
        *graph.initializer,
    ]
    for part in parts:
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    return model.SerializeToString()


@contextmanager
def _quietly() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
