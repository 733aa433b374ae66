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

from cystlens.encoders.extraction import Encoding, Extractor, ImageFeatures
from cystlens.encoders.runtime import Graph, Runner
from cystlens.encoders.stored import FeatureKind, StoredFeatures
from cystlens.errors import InputError, UsageError
from cystlens.files import key_of, written_aside
from cystlens.models.evidence import Evidence, TileCount, TileModel
from cystlens.models.judging import CaseModel, verdict_on
from cystlens.models.recipe import Recipe
from cystlens.models.scale import wrong_scale
from cystlens.models.target import Target
from cystlens.networks.settings import EncoderRecord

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
    encoders: list[EncoderRecord] = []  # one for each branch
    graphs: list[str] = []  # the name of each branch's graph in the file
    stored: FeatureKind | None = None  # for a model of features that another tool made
    # Of the training images, sorted, so that `evaluate` can recognise them.
    digests: list[str]
    fingerprints: list[bytes]


@dataclass(frozen=True)
class Model:
    contents: Contents
    graphs: list[Graph]  # one for each branch
    id: str  # of the file's content

    @cached_property
    def _encodings(self) -> list[Encoding]:
        """For each branch. Those that see tiles in the same way have equal ones."""
        runners = {graph: Runner(graph) for graph in self.graphs}
        return [
            Encoding(runners[graph], b.select_regions)
            for graph, b in zip(self.graphs, self.contents.recipe.branch, strict=False)
        ]

    @cached_property
    def extractor(self) -> Extractor:
        recipe, stored = self.contents.recipe, self.contents.stored
        return (
            StoredFeatures(recipe.tiles, [], stored, 1)
            if stored
            else Extractor(recipe.tiles, list(dict.fromkeys(self._encodings)))
        )

    def evidence(self, found: ImageFeatures, is_slide: bool) -> Evidence:
        assert self.contents.tiles
        positions = [self.extractor.encodings.index(own) for own in self._encodings] or [0] * len(
            self.contents.tiles.heads
        )
        return self.contents.tiles.evidence(
            [found.features[at][:, 0] for at in positions], [TileCount.of(found.layout, is_slide)]
        )

    def unfit_scale(self, mpp: float | None, is_slide: bool) -> str | None:
        return None if self.contents.stored else wrong_scale(self.contents.recipe.tiles, mpp, is_slide)


class _Format(Struct):
    format: int


def load_for_images(path: Path) -> Model:
    if (model := load_model(path)).contents.stored:
        raise UsageError(
            f"{path} learned from another tool's features, so it cannot read images. Use 'cystlens evaluate'."
        )
    return model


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

        names = [f"encoder-{graphs.index(graph)}.onnx" for graph in graphs]
        index = msgspec.json.format(
            msgspec.json.encode(msgspec.structs.replace(contents, graphs=names), enc_hook=store)
        )
        archive.writestr(zipfile.ZipInfo(_INDEX), index)
        for name, graph in dict(zip(names, graphs, strict=True)).items():
            archive.writestr(zipfile.ZipInfo(name), graph.onnx)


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
    if len(contents.graphs) != (len(contents.recipe.branch) if contents.tiles and not contents.stored else 0):
        raise ValueError("a branch has no graph")
    distinct = {name: Graph(archive.read(name)) for name in set(contents.graphs)}
    graphs = [distinct[name] for name in contents.graphs]
    # ONNX lets a tensor lie in another file, under this key.
    if any(b"location" in graph.onnx for graph in distinct.values()):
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
