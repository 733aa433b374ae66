"""A trained model, and its file: a zip of JSON, NumPy arrays and ONNX graphs, with nothing that can run."""

import io
import zipfile
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from cystlens.encoders.extraction import Encoding, Extractor
from cystlens.encoders.graphs import Graph
from cystlens.encoders.runtime import Runner
from cystlens.errors import InputError
from cystlens.files import key_of, written_aside
from cystlens.models.evidence import TileCount, TileModel
from cystlens.models.judging import CaseModel, verdict_on
from cystlens.models.recipe import Recipe
from cystlens.models.target import Target

FORMAT = 1
MAX_UNPACKED_BYTES = 4_000_000_000
_MAX_JSON_BYTES = 200_000_000
_INDEX = "model.json"


class Validated(Struct, frozen=True, kw_only=True):
    """How the model's recipe did on patients that it had not seen."""

    method: str
    patients: int
    cases: int
    measure: str
    value: float | None
    interval: tuple[float, float] | None


class Contents(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    version: str  # of cystlens
    synthetic: bool
    recipe: Recipe  # with the tiling that was really used
    target: Target
    validated: Validated
    tiles: TileModel | None  # None for a model of covariates alone
    case: CaseModel
    # Of the training images, sorted, so that `evaluate` can recognise them.
    digests: list[str]
    fingerprints: list[bytes]


@dataclass(frozen=True)
class Model:
    contents: Contents
    graphs: list[Graph]  # one for each branch
    id: str  # of the file's content

    @cached_property
    def extractor(self) -> Extractor:
        recipe = self.contents.recipe
        runners = {graph: Runner(graph) for graph in self.graphs}
        pairs = zip(self.graphs, recipe.branch, strict=False)
        return Extractor(
            recipe.tiles, [Encoding(runners[graph], branch.select_regions) for graph, branch in pairs]
        )


class _Format(Struct):
    format: int


def save_model(path: Path, contents: Contents, graphs: list[Graph]) -> None:
    with written_aside(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:

        def store(array: Any) -> object:
            if isinstance(array, np.generic):
                return array.item()
            name = f"arrays/{len(archive.filelist)}.npy"
            # A bare ZipInfo has a fixed date, so the same model gives the same bytes.
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as entry:
                np.save(entry, array, allow_pickle=False)
            return name

        index = msgspec.json.format(msgspec.json.encode(contents, enc_hook=store))
        archive.writestr(zipfile.ZipInfo(_INDEX), index)
        for number, graph in enumerate(graphs):
            archive.writestr(zipfile.ZipInfo(f"encoder-{number}.onnx"), graph.onnx)


def load_model(path: Path) -> Model:
    path = path / "model.cystlens" if path.is_dir() else path
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(
            f"Cannot open the model {path}: {error.strerror}. Check the name and your access."
        ) from error
    try:
        with file, zipfile.ZipFile(file) as archive:
            model = _unpacked(archive, path)
        _try_out(model.contents)
    except (
        zipfile.BadZipFile,
        zlib.error,
        OSError,
        EOFError,
        ValueError,
        LookupError,
        TypeError,
        RuntimeError,
        MemoryError,
        msgspec.DecodeError,
    ) as error:
        raise InputError(
            f"Cannot use {path}: it is damaged, or is not a cystlens model. Copy it again from its source."
        ) from error
    return model


def _unpacked(archive: zipfile.ZipFile, path: Path) -> Model:
    entries = archive.infolist()
    if (
        sum(entry.file_size for entry in entries) > MAX_UNPACKED_BYTES
        or archive.getinfo(_INDEX).file_size > _MAX_JSON_BYTES
    ):
        raise InputError(
            f"Cannot use {path}: it unpacks to more than the limit of {MAX_UNPACKED_BYTES // 10**9} GB, "
            f"or {_MAX_JSON_BYTES // 10**6} MB for its index. Ask for the file that 'cystlens train' wrote."
        )
    index = archive.read(_INDEX)
    if (found := msgspec.json.decode(index, type=_Format).format) > FORMAT:
        raise InputError(f"Cannot use {path}: it has the newer model format {found}. Upgrade cystlens.")
    unread = {entry.filename for entry in entries}

    def fetch(_: type, name: Any) -> object:
        unread.remove(name)  # once each, or a small file could name one array without end
        return np.lib.format.read_array(io.BytesIO(archive.read(name)), allow_pickle=False)

    contents = msgspec.json.decode(index, type=Contents, dec_hook=fetch)
    count = len(contents.recipe.branch) if contents.tiles else 0
    graphs = [Graph(archive.read(f"encoder-{number}.onnx")) for number in range(count)]
    # ONNX lets a tensor lie in another file, under this key.
    if any(b"location" in graph.onnx for graph in graphs):
        raise InputError(f"Cannot use {path}: its graph refers to files outside it. Do not trust its source.")
    return Model(contents, graphs, key_of([(entry.filename, entry.CRC) for entry in entries])[:12])


def _try_out(contents: Contents) -> None:
    """Arrays that do not fit together fail here, and not in the middle of someone's case."""
    evidence = None
    if contents.tiles:
        features = [np.zeros((1, len(head.layers[0][0])), np.float32) for head in contents.tiles.heads]
        evidence = contents.tiles.evidence(features, [TileCount(1, 0, 1, False)])
    if not (contents.case.risk or contents.case.calibration):
        raise ValueError("the model has no last stage")
    verdict_on(contents.case.read(evidence, {}), contents.target)
