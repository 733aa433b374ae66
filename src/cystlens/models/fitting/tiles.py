"""Fit a tile model on some cases, and score others with it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec import Struct

from cystlens.arrays import Flags, Floats
from cystlens.encoders.extraction import Encoding, Extractor
from cystlens.encoders.graphs import pretrained_graph
from cystlens.encoders.runtime import Graph, Runner
from cystlens.errors import InputError
from cystlens.models.classifiers import Dense
from cystlens.models.evidence import Evidence, TileCount, TileModel
from cystlens.models.fitting.branches import BranchFit
from cystlens.models.fitting.heads import fit_training_tissue
from cystlens.models.fitting.linear import fit_logistic
from cystlens.models.fitting.material import Material, Pick, labels_of, owners_of
from cystlens.models.fitting.shifted_evidence import under_shifts
from cystlens.models.recipe import Branch, Recipe
from cystlens.models.target import Target
from cystlens.networks.settings import EncoderRecord, Epoch

_WATCHED_TILES = 256
_DESCRIBING_TILES = 20_000  # for the training tissue and the lining detector
_LINING_STRENGTH = 0.01

Records = Mapping[str, EncoderRecord]  # by the name that the recipe gives


def _frozen_encodings(recipe: Recipe) -> dict[object, Branch]:
    """Branches that see tiles in the same way share their features."""
    return {_encoding_key(branch): branch for branch in recipe.branch if not branch.network}


def _encoding_key(branch: Branch) -> object:
    return branch.encoder, branch.input, branch.select_regions, branch.views


def frozen_extractor(recipe: Recipe, records: Records) -> Extractor:
    """For the branches whose encoders do not learn, and whose features can therefore be cached."""
    branches = _frozen_encodings(recipe).values()
    graphs = [
        pretrained_graph(records[branch.encoder], branch.input or recipe.tiles.input) for branch in branches
    ]
    runners = {graph: Runner(graph) for graph in graphs}
    return Extractor(
        recipe.tiles,
        [
            Encoding(runners[graph], b.select_regions, recipe.augment, b.views)
            for b, graph in zip(branches, graphs, strict=True)
        ],
    )


class TileFit(Struct, frozen=True):
    evidence: dict[int, Evidence]  # of the cases that were scored
    curves: dict[str, list[Epoch]]
    shifted: dict[int, list[Evidence]] = {}  # of the same cases, under each of the standard shifts
    # Only the last fit, on everyone, keeps these.
    model: TileModel | None = None
    graphs: list[Graph] = []


@dataclass(frozen=True)
class Job:
    train: tuple[int, ...]
    scored: tuple[int, ...]
    watched: bool = False  # the scored cases are also followed in the curves, and tested under shifts


@dataclass(frozen=True)
class TileTrainer:
    material: Material
    recipe: Recipe
    records: Records  # empty for features that another tool made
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
        taught, material = self.taught(job), self.material
        if absent := set(range(len(self.target.classes))) - set(labels_of(taught).tolist() if taught else ()):
            raise InputError(
                f"In one fold, no training tile is labelled '{self.target.classes[min(absent)]}'. "
                "Add patients of that class, or check the annotations and the image labels."
            )
        watched = material.picks(job.scored, -(-_WATCHED_TILES // len(job.scored))) if job.watched else []
        branches = self._branches(checkpoints, advance)
        heads, first = [branch.fit(taught, watched) for branch in branches], branches[0]
        most = min(-(-_DESCRIBING_TILES // len(job.train)), self.recipe.tiles_per_case or _DESCRIBING_TILES)
        known, shifted = (
            first.features(material.picks(job.train, most, "all"))[:, 0],
            first.shifted_tiles(job.train)[0],
        )
        # Tissue that a model has been taught to read under other stains and light is not unfamiliar there.
        tissue = fit_training_tissue(np.concatenate([known, shifted.features]) if shifted else known)
        lining = _fit_lining(first, material.picks(job.train, most, "marked"))
        model = TileModel(heads, tissue, lining, [branch.attention for branch in branches])
        curves = {name: history for branch in branches for name, history in branch.curves.items()}
        if not job.scored:
            return TileFit({}, curves, {}, model, [branch.graph() for branch in branches if branch.record])
        evidence, samples = {}, {}
        for case in job.scored:
            picks, counts = (
                material.picks([case], None, "all"),
                [image.count for image in material.cases[case]],
            )
            evidence[case] = model.evidence([branch.features(picks)[:, 0] for branch in branches], counts)
            if job.watched and (picks := material.shifting.tested_picks([case])):
                views = [
                    np.concatenate([b.features(picks)[:, :1], b.under_standard_shifts(picks)], axis=1)
                    for b in branches
                ]
                count = [TileCount(len(views[0]), 0, 0, False)]
                samples[case] = [
                    model.evidence([own[:, at] for own in views], count) for at in range(views[0].shape[1])
                ]
        return TileFit(evidence, curves, under_shifts(evidence, samples))

    def _branches(self, checkpoints: Path, advance: Callable[[int], object]) -> list[BranchFit]:
        encodings, shared = list(_frozen_encodings(self.recipe)), dict[object, object]()
        return [
            BranchFit(
                branch,
                self.records.get(branch.encoder),
                -1 if branch.network else encodings.index(_encoding_key(branch)),
                self.material,
                self.recipe,
                self.target,
                self.seed,
                checkpoints / str(number),
                advance,
                shared,
            )
            for number, branch in enumerate(self.recipe.branch)
        ]


def _fit_lining(branch: BranchFit, picks: Sequence[Pick]) -> Dense | None:
    marks = [pick.source.lining[pick.tiles] for pick in picks if pick.source.lining is not None]
    if not marks or len(np.unique(labels := np.concatenate(marks).astype(int))) < 2:
        return None
    return fit_logistic(branch.features(picks)[:, 0], labels, owners_of(picks), _LINING_STRENGTH)
