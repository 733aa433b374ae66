"""Fit a tile model on some cases, and score others with it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from msgspec import Struct

from cystlens.arrays import Flags, Floats
from cystlens.encoders.extraction import Encoding, Extractor
from cystlens.encoders.graphs import Graph, pretrained_graph
from cystlens.encoders.records import encoder_record
from cystlens.encoders.runtime import Runner
from cystlens.errors import InputError
from cystlens.models.classifiers import Dense
from cystlens.models.evidence import Evidence, TileModel
from cystlens.models.fitting.heads import fit_logistic, fit_projection, fit_training_tissue
from cystlens.models.fitting.material import (
    FeatureExamples,
    Material,
    Pick,
    TileExamples,
    labels_of,
    owners_of,
)
from cystlens.models.recipe import Branch, DenseHead, Recipe
from cystlens.models.target import Target
from cystlens.networks.settings import Epoch

if TYPE_CHECKING:
    from cystlens.networks.architectures import Classifier

_WATCHED_TILES = 256
_DESCRIBING_TILES = 20_000  # for the training tissue and the lining detector
_LINING_STRENGTH = 0.01


def frozen_graph(branch: Branch, recipe: Recipe) -> Graph:
    return pretrained_graph(encoder_record(branch.encoder), recipe.tiles.input)


def frozen_extractor(recipe: Recipe) -> Extractor:
    """For the branches whose encoders do not learn, and whose features can therefore be cached."""
    graphs = [(branch, frozen_graph(branch, recipe)) for branch in recipe.branch if not branch.network]
    runners = {graph: Runner(graph) for _, graph in graphs}
    encodings = [Encoding(runners[graph], b.select_regions, recipe.augment, b.views) for b, graph in graphs]
    return Extractor(recipe.tiles, encodings)


class TileFit(Struct, frozen=True):
    evidence: dict[int, Evidence]  # of the cases that were scored
    curves: dict[str, list[Epoch]]
    # Only the last fit, on everyone, keeps these.
    model: TileModel | None = None
    graphs: list[Graph] = []


@dataclass(frozen=True)
class Job:
    train: tuple[int, ...]
    scored: tuple[int, ...]
    watched: bool = False  # the curves follow the scored cases too


@dataclass(frozen=True)
class TileTrainer:
    material: Material
    recipe: Recipe
    target: Target
    seed: int
    outcomes: tuple[Floats, Flags] | None  # times and events, for time to recurrence

    def taught(self, job: Job) -> list[Pick]:
        cases = np.array(job.train)
        if self.outcomes:
            # A patient who left before half of the recurrences had come is no example of "no recurrence".
            times, events = (own[cases] for own in self.outcomes)
            followed = min(np.median(times[events]), np.median(times[~events]))
            cases = cases[events | (times >= followed)]
        return self.material.picks(cases.tolist(), self.recipe.tiles_per_case)

    def run(self, job: Job, checkpoints: Path, advance: Callable[[int], object]) -> TileFit:
        taught = self.taught(job)
        if absent := set(range(len(self.target.classes))) - set(labels_of(taught).tolist() if taught else ()):
            raise InputError(
                f"In one fold, no training tile is labelled '{self.target.classes[min(absent)]}'. "
                "Add patients of that class, or check the annotations and the image labels."
            )
        watched = (
            self.material.picks(job.scored, -(-_WATCHED_TILES // len(job.scored))) if job.watched else []
        )
        branches = [_BranchFit(self, at, checkpoints, advance) for at in range(len(self.recipe.branch))]
        heads = [branch.fit(taught, watched) for branch in branches]
        most = min(-(-_DESCRIBING_TILES // len(job.train)), self.recipe.tiles_per_case or _DESCRIBING_TILES)
        tissue = fit_training_tissue(branches[0].features(self.material.picks(job.train, most, "all"))[:, 0])
        model = TileModel(
            heads, tissue, _fit_lining(branches[0], self.material.picks(job.train, most, "marked"))
        )
        evidence = {}
        for case in job.scored:
            picks = self.material.picks([case], None, "all")
            counts = [image.count for image in self.material.cases[case]]
            evidence[case] = model.evidence([branch.features(picks)[:, 0] for branch in branches], counts)
        curves = {name: history for branch in branches for name, history in branch.curves.items()}
        return (
            TileFit(evidence, curves)
            if job.scored
            else TileFit({}, curves, model, [b.graph() for b in branches])
        )


def _fit_lining(branch: "_BranchFit", picks: Sequence[Pick]) -> Dense | None:
    marks = [pick.source.lining[pick.tiles] for pick in picks if pick.source.lining is not None]
    if not marks or len(np.unique(labels := np.concatenate(marks).astype(int))) < 2:
        return None
    return fit_logistic(branch.features(picks)[:, 0], labels, owners_of(picks), _LINING_STRENGTH)


class _BranchFit:
    def __init__(
        self, trainer: TileTrainer, index: int, checkpoints: Path, advance: Callable[[int], object]
    ) -> None:
        self._trainer, self._advance = trainer, advance
        self._checkpoints = checkpoints / str(index)
        self._branch = trainer.recipe.branch[index]
        self._encoding = sum(not branch.network for branch in trainer.recipe.branch[:index])
        self._network: Classifier | None = None
        self.curves: dict[str, list[Epoch]] = {}

    def fit(self, taught: Sequence[Pick], watched: Sequence[Pick]) -> Dense:
        branch = self._branch
        if branch.network:
            from cystlens.networks import training

            trainer, classes = self._trainer, len(self._trainer.target.classes)
            side = trainer.recipe.tiles.input
            self._network = training.new_network(
                encoder_record(branch.encoder), side, classes, branch.network, trainer.seed
            )
            self.curves[f"{branch.name}: network"] = training.fit(
                self._network,
                self._tiles(taught),
                self._tiles(watched) if watched else None,
                branch.network,
                seed=trainer.seed,
                checkpoint=self._checkpoints / "network.pt",
                advance=self._advance,
            )
            if not branch.dense:
                return Dense(list(self._network.dense_arrays()))
        if branch.dense:
            return self._fit_dense(branch.dense, taught, watched)
        features = self.features(taught)
        labels, owners = (
            np.repeat(values, features.shape[1]) for values in (labels_of(taught), owners_of(taught))
        )
        return fit_logistic(features.reshape(len(labels), -1), labels, owners, branch.logistic_c)

    def _fit_dense(self, head: DenseHead, taught: Sequence[Pick], watched: Sequence[Pick]) -> Dense:
        from cystlens.networks import training

        seed, features, projection = self._trainer.seed, self.features(taught), None
        if head.components or head.selected:
            projection = fit_projection(features[:, 0], labels_of(taught), head, seed)

        def examples(values: Floats, picks: Sequence[Pick]) -> FeatureExamples:
            values = (values - projection[0]) @ projection[1] if projection else values
            return FeatureExamples(values.astype(np.float32, copy=False), labels_of(picks))

        known = examples(features, taught)
        network = training.new_head(known.features.shape[2], len(self._trainer.target.classes), head, seed)
        self.curves[f"{self._branch.name}: dense layers"] = training.fit(
            network,
            known,
            examples(self.features(watched), watched) if watched else None,
            head,
            seed=seed,
            checkpoint=self._checkpoints / "dense.pt",
            # Beside a network's epochs, these take no time worth showing.
            advance=int if self._network else self._advance,
        )
        dense = Dense(list(network.dense_arrays()))
        return dense.after(*projection) if projection else dense

    def _tiles(self, picks: Sequence[Pick]) -> TileExamples:
        return TileExamples(
            self._trainer.material, picks, self._branch.select_regions, self._trainer.recipe.augment
        )

    def features(self, picks: Sequence[Pick]) -> Floats:
        """Tiles x (1 + views) x features."""
        if self._network:
            from cystlens.networks.training import predict

            return predict(
                self._network.encoder, (tiles for tiles, _ in self._tiles(picks).batches(64, None))
            )[:, None]
        return np.concatenate(
            [self._trainer.material.features(p.source, self._encoding)[p.tiles] for p in picks]
        )

    def graph(self) -> Graph:
        if not self._network:
            return frozen_graph(self._branch, self._trainer.recipe)
        from cystlens.networks.export import to_onnx

        return Graph(to_onnx(self._network.encoder, self._trainer.recipe.tiles.input))
