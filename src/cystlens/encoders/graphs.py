"""An encoder's ONNX graph, exported on first use and then kept."""

import xxhash
from msgspec import Struct

from cystlens.encoders.cache import Cache
from cystlens.errors import require_train_extra
from cystlens.files import key_of
from cystlens.networks.settings import EncoderRecord
from cystlens.progress import say

# Raise this whenever the same record would export to a graph with other outputs.
_EXPORT_VERSION = 1


class Graph(Struct, frozen=True):
    onnx: bytes

    def digest(self) -> str:
        return xxhash.xxh3_128_hexdigest(self.onnx)


def pretrained_graph(record: EncoderRecord, side: int) -> Graph:
    def export() -> Graph:
        require_train_extra("Preparing an encoder for its first use")
        from cystlens.networks.architectures import Encoder
        from cystlens.networks.export import quantised, to_onnx

        say(f"Preparing the encoder {record.architecture} for {side} px tiles, once.")
        graph = to_onnx(Encoder(record), side)
        return Graph(quantised(graph, side) if record.precision == "int8" else graph)

    return Cache.of("encoders").fetch(key_of(_EXPORT_VERSION, record, side), Graph, export)
