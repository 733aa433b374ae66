"""Fit one branch of a recipe: its network if that learns, and its tile head."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cystlens.arrays import Floats
from cystlens.encoders.graphs import pretrained_graph
from cystlens.encoders.runtime import Graph
from cystlens.models.classifiers import Attention, Dense
from cystlens.models.fitting.heads import fit_projection
from cystlens.models.fitting.linear import LEAST_TO_FOCUS, Space, Tiles, balancing_weights, focused, logistic
from cystlens.models.fitting.marks import UNUSED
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
from cystlens.networks.settings import AttentionTraining, EncoderRecord, Epoch

if TYPE_CHECKING:
    from cystlens.networks.architectures import Classifier


@dataclass
class BranchFit:
    branch: Branch
    record: EncoderRecord | None  # None for features that another tool made
    encoding: int  # among the extractor's, if its encoder is frozen
    material: Material
    recipe: Recipe
    target: Target
    seed: int
    checkpoints: Path
    advance: Callable[[int], object]
    shared: dict[Any, Any]  # between the branches of one fit
    curves: dict[str, list[Epoch]] = field(default_factory=dict)
    attention: Attention | None = None
    _network: "Classifier | None" = None

    @property
    def _side(self) -> int:
        return self.recipe.tiles.input

    def fit(self, taught: Sequence[Pick], watched: Sequence[Pick]) -> Dense:
        branch = self.branch
        if branch.network and self.record:
            from cystlens.networks import training

            self._network = training.new_network(
                self.record, self._side, len(self.target.classes), branch.network, self.seed
            )
            self.curves[f"{branch.name}: network"] = training.fit(
                self._network,
                self._tiles(taught),
                self._tiles(watched) if watched else None,
                branch.network,
                seed=self.seed,
                checkpoint=self.checkpoints / "network.pt",
                advance=self.advance,
            )
            if not branch.dense:
                return Dense(list(self._network.dense_arrays()))
        return self._fit_dense(branch.dense, taught, watched) if branch.dense else self._fit_linear(taught)

    def _fit_linear(self, taught: Sequence[Pick]) -> Dense:
        branch = self.branch
        if (key := (self.encoding, branch.invariance, branch.logistic_c)) not in self.shared:
            tiles = _as_tiles(self.features(taught), taught)
            shifted, changes = self.shifted_tiles(sorted({pick.case for pick in taught}))
            space = Space.fitted(tiles.features, changes, branch.invariance)
            tiles, shifted = space.of(tiles), shifted and space.of(shifted.where(shifted.labels != UNUSED))
            self.shared[key] = space, tiles, logistic(tiles, branch.logistic_c, shifted)
        space, tiles, head = self.shared[key]
        if branch.focus:
            # Marks already say which tiles count, and a negative case is negative throughout.
            marked = [
                pick.case for pick in taught if pick.source.lining is not None or pick.source.image.label
            ]
            positive = np.isin(tiles.labels, self.target.watched) if self.target.positive else True
            large = np.bincount(tiles.owners)[tiles.owners] >= LEAST_TO_FOCUS
            head = focused(
                head,
                tiles,
                large & positive & ~np.isin(tiles.owners, marked),
                branch.focus,
                branch.logistic_c,
            )
        return space.raw(
            self._fit_attention(branch.attention, tiles, head, space) if branch.attention else head
        )

    def _fit_attention(self, how: AttentionTraining, tiles: Tiles, start: Dense, space: Space) -> Dense:
        from cystlens.networks.attention import fit_attention

        members = [tiles.owners == case for case in np.unique(tiles.owners)]
        labels = np.array([np.bincount(tiles.labels[own]).argmax() for own in members])
        bags = [tiles.features[own].astype(np.float32) for own in members]
        head, content, gate, score = fit_attention(
            bags, labels, balancing_weights(labels), start.layers[0], how, self.seed
        )
        self.attention = Attention(space.raw(Dense([content])), space.raw(Dense([gate])), score[0][:, 0])
        return Dense([head])

    def _fit_dense(self, head: DenseHead, taught: Sequence[Pick], watched: Sequence[Pick]) -> Dense:
        from cystlens.networks import training

        features, projection = self.features(taught), None
        if head.components or head.selected:
            projection = fit_projection(features[:, 0], labels_of(taught), head, self.seed)

        def examples(values: Floats, picks: Sequence[Pick]) -> FeatureExamples:
            values = (values - projection[0]) @ projection[1] if projection else values
            return FeatureExamples(values.astype(np.float32, copy=False), labels_of(picks))

        known = examples(features, taught)
        network = training.new_head(known.features.shape[2], len(self.target.classes), head, self.seed)
        self.curves[f"{self.branch.name}: dense layers"] = training.fit(
            network,
            known,
            examples(self.features(watched), watched) if watched else None,
            head,
            seed=self.seed,
            checkpoint=self.checkpoints / "dense.pt",
            # Beside a network's epochs, these take no time worth showing.
            advance=int if self._network else self.advance,
        )
        dense = Dense(list(network.dense_arrays()))
        return dense.after(*projection) if projection else dense

    def _tiles(self, picks: Sequence[Pick]) -> TileExamples:
        return TileExamples(self.material, picks, self.branch.select_regions, self.recipe.augment)

    def features(self, picks: Sequence[Pick]) -> Floats:
        """Tiles x (1 + views) x features."""
        if self._network:
            from cystlens.networks.training import predict

            return predict(
                self._network.encoder, (tiles for tiles, _ in self._tiles(picks).batches(64, None))
            )[:, None]
        return np.concatenate(
            [self.material.features(pick.source, self.encoding)[pick.tiles] for pick in picks]
        )

    def shifted_tiles(self, cases: Sequence[int]) -> tuple[Tiles, Floats] | tuple[None, None]:
        """Randomly shifted copies of some of these cases' tiles, and how far each copy's features moved."""
        if self._network or not (picks := self.material.shifting.training_picks(cases)):
            return None, None
        copies = np.concatenate([self.material.shifting.random(pick, self.encoding) for pick in picks])
        return _as_tiles(copies, picks), (copies - self.features(picks)[:, :1]).reshape(-1, copies.shape[2])

    def under_standard_shifts(self, picks: Sequence[Pick]) -> Floats:
        """Tiles x shifts x features."""
        shifting = self.material.shifting
        if not self._network:
            return np.concatenate([shifting.standard(pick, self.encoding) for pick in picks])
        from cystlens.networks.training import predict

        pixels = np.concatenate(
            [shifting.standard_pixels(pick, self.branch.select_regions) for pick in picks]
        )
        return predict(self._network.encoder, [pixels.reshape(-1, *pixels.shape[2:])]).reshape(
            *pixels.shape[:2], -1
        )

    def graph(self) -> Graph:
        assert self.record
        if not self._network:
            return pretrained_graph(self.record, self.branch.input or self._side)
        from cystlens.networks.export import to_onnx

        return Graph(to_onnx(self._network.encoder, self._side))


def _as_tiles(features: Floats, picks: Sequence[Pick]) -> Tiles:
    """Each view of a tile as a tile of its own."""
    labels, owners = (np.repeat(values, features.shape[1]) for values in (labels_of(picks), owners_of(picks)))
    return Tiles(features.reshape(len(labels), -1), labels, owners)
