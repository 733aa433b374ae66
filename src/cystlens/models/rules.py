"""From a case's tile probabilities to its score for each class."""

import numpy as np
from msgspec import Struct

from cystlens.arrays import Floats, Ints
from cystlens.models.classifiers import Dense, Forest, KernelMachine, log_probabilities
from cystlens.models.evidence import Evidence

# Shares are stretched to the range of logits, where calibration expects them.
SHARE_SCALE = 10.0


class MeanRule(Struct, frozen=True, tag="mean"):
    def scores(self, evidence: Evidence) -> Floats:
        return log_probabilities(evidence.probabilities.mean(axis=0))


class ShareRule(Struct, frozen=True, tag="share"):
    """The share of tiles called as each class, on the slide with the most positive ones. Photos count as one."""

    positive: tuple[int, ...]
    of_grid: bool
    threshold: float | None  # for two classes; without it, calibration places the threshold

    def shares(self, evidence: Evidence) -> Floats:
        parts = evidence.by_image()
        groups = [[part] for part in parts if part.images[0].is_slide]
        groups.append([part for part in parts if not part.images[0].is_slide])
        shares = []
        for slide in map(Evidence.joined, filter(None, groups)):
            if len(slide.by_branch):
                counts = np.bincount(slide.probabilities.argmax(axis=1), minlength=slide.by_branch.shape[2])
                shares.append(
                    counts / (sum(image.grid for image in slide.images) if self.of_grid else counts.sum())
                )
        return max(shares, key=lambda share: share[list(self.positive)].sum())

    def scores(self, evidence: Evidence) -> Floats:
        shares = self.shares(evidence)
        if len(shares) == 2:
            # A share of exactly the threshold is positive.
            shares[1 - self.positive[0]] = (self.threshold or 0) - 1e-9
        return SHARE_SCALE * shares


def likelihood_histogram(probabilities: Floats, decimals: int) -> Floats:
    """The share of tiles at each rounded probability, then the share called as each class."""
    steps, classes = 10**decimals, probabilities.shape[1]
    # With two classes, one's histogram is the other's mirror image.
    columns = probabilities.T[1:] if classes == 2 else probabilities.T
    counts = [np.bincount(np.round(column * steps).astype(int), minlength=steps + 1) for column in columns]
    counts.append(np.bincount(probabilities.argmax(axis=1), minlength=classes))
    return np.concatenate(counts) / len(probabilities)


def with_tf_idf(histograms: Floats, idf: Floats) -> Floats:
    weighted = histograms * idf
    return np.hstack([histograms, weighted / np.linalg.norm(weighted, axis=1, keepdims=True)])


class HistogramFeatures(Struct, frozen=True):
    idf: Floats
    kept: Ints
    centre: Floats
    scale: Floats

    def of(self, histograms: Floats) -> Floats:
        standard = (with_tf_idf(histograms, self.idf)[:, self.kept] - self.centre) / self.scale
        # Tree libraries round their input to float32, so every classifier gets values that survive it.
        return standard.astype(np.float32).astype(np.float64)


class HistogramRule(Struct, frozen=True, tag="histogram"):
    decimals: int
    features: HistogramFeatures
    name: str
    classifier: Dense | Forest | KernelMachine

    def scores(self, evidence: Evidence) -> Floats:
        histogram = likelihood_histogram(evidence.probabilities, self.decimals)
        return self.classifier.logits(self.features.of(histogram[None]))[0]


CaseRule = MeanRule | ShareRule | HistogramRule
