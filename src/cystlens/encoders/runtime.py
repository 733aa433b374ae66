"""Run a graph with OpenVINO, one tile per thread."""

import sys
import threading
from functools import cache
from io import BytesIO
from typing import Any

import xxhash
from msgspec import Struct

from cystlens.arrays import Floats, Pixels
from cystlens.errors import InputError
from cystlens.parallel import CORES
from cystlens.slides.slide import resized

_STARTING = threading.Lock()


class Graph(Struct, frozen=True):
    onnx: bytes

    def digest(self) -> str:
        return xxhash.xxh3_128_hexdigest(self.onnx)


@cache
def _openvino() -> Any:
    # OpenVINO imports its model converter if it can, and the converter reports every import to its maker.
    converter = "openvino.tools.ovc"
    hidden = sys.modules.setdefault(converter, None) is None  # type: ignore[arg-type]
    try:
        import openvino
        import openvino.frontend
    finally:
        if hidden:
            del sys.modules[converter]
    return openvino


class Runner:
    """Callable from many threads at once. The graph is compiled when the first tile arrives."""

    def __init__(self, graph: Graph) -> None:
        self.digest = graph.digest()
        self._graph = graph
        self._compiled: Any = None
        self._thread = threading.local()

    def __call__(self, tile: Pixels) -> Floats:
        if not hasattr(self._thread, "request"):
            self._thread.request = self.compiled().create_infer_request()
            self._thread.side = self._thread.request.get_input_tensor().shape[1]
        # A branch may see the tile at a scale of its own.
        return _infer(self._thread.request, resized(tile, self._thread.side, self._thread.side))

    def compiled(self) -> Any:
        with _STARTING:
            if self._compiled is None:
                compiled = _compile(self._graph)
                # OpenVINO's binding deadlocks if two threads make its first call at once.
                _infer(compiled.create_infer_request(), 0)
                self._compiled = compiled
        return self._compiled


def _infer(request: Any, tile: Pixels | int) -> Floats:
    request.get_input_tensor().data[0] = tile
    request.infer(share_outputs=True)
    return request.get_output_tensor().data[0].copy()


def _compile(graph: Graph) -> Any:
    openvino = _openvino()
    settings = {
        # Left alone, OpenVINO picks bfloat16 where it can, and features would differ between computers.
        "INFERENCE_PRECISION_HINT": "f32",
        "NUM_STREAMS": CORES,
        "INFERENCE_NUM_THREADS": CORES,
        "ENABLE_CPU_PINNING": False,
    }
    try:
        # Only the ONNX reader: a model file must not choose among the others.
        reader = openvino.frontend.FrontEndManager().load_by_framework("onnx")
        return openvino.Core().compile_model(
            reader.convert(reader.load(BytesIO(graph.onnx))), "CPU", settings
        )
    except Exception as error:  # the reader's errors share no narrower base
        raise InputError(
            "Cannot run the encoder's graph: it is damaged, or needs a newer cystlens."
        ) from error
