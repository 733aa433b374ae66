"""Fit the case classifier of `histogram-mil`, choosing among the six by inner validation."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import f_oneway
from sklearn.feature_extraction.text import TfidfTransformer

from cystlens.arrays import Floats, Ints, softmax
from cystlens.models.fitting.case_classifiers import grid_of
from cystlens.models.fitting.linear import balancing_weights
from cystlens.models.fitting.ranks import macro_auc
from cystlens.models.recipe import CaseSettings
from cystlens.models.rules import HistogramFeatures, HistogramRule, with_tf_idf

_KEPT_IF_NONE_PASSES = 5


@dataclass(frozen=True)
class Candidate:
    """One kind of classifier at its best grid point."""

    rule: HistogramRule
    settings: str
    inner_auc: float
    inner_scores: Floats  # each from a fit that had not seen the case's patient


def fit_features(histograms: Floats, labels: Ints, significance: float) -> HistogramFeatures:
    idf = TfidfTransformer().fit(histograms).idf_
    features = with_tf_idf(histograms, idf)
    with warnings.catch_warnings(action="ignore"):  # about bins that no tile fell in
        # For two classes, one-way ANOVA is Student's t-test.
        p_values = f_oneway(*(features[labels == label] for label in np.unique(labels))).pvalue
    p_values = np.nan_to_num(p_values, nan=1)
    kept = np.flatnonzero(p_values < significance)
    if not len(kept):
        kept = np.argsort(p_values, kind="stable")[:_KEPT_IF_NONE_PASSES]
    deviations = features[:, kept].std(axis=0)
    return HistogramFeatures(
        idf, kept, features[:, kept].mean(axis=0), np.where(deviations > 1e-9, deviations, 1)
    )


def fit_candidates(
    histograms: Floats, labels: Ints, folds: Sequence[Ints], settings: CaseSettings, decimals: int, seed: int
) -> list[Candidate]:
    """The classifiers, best first."""
    scores: dict[tuple[str, str], Floats] = defaultdict(lambda: np.zeros((len(labels), labels.max() + 1)))
    for fold in folds:
        rest = np.setdiff1d(np.arange(len(labels)), fold)
        features = fit_features(histograms[rest], labels[rest], settings.significance)
        known, unseen = features.of(histograms[rest]), features.of(histograms[fold])
        for name in settings.classifiers:
            for point, classifier in grid_of(name, known, labels[rest], settings, seed):
                scores[name, point][fold] = classifier.logits(unseen)

    def merit(logits: Floats) -> tuple[float, float]:
        probabilities = softmax(logits)
        right = probabilities[np.arange(len(labels)), labels]
        return macro_auc(labels, probabilities), float(np.average(right, weights=balancing_weights(labels)))

    merits = {key: merit(logits) for key, logits in scores.items()}
    features = fit_features(histograms, labels, settings.significance)
    candidates = []
    for name in settings.classifiers:
        best = max((key for key in merits if key[0] == name), key=merits.__getitem__)
        fitted = next(
            c
            for point, c in grid_of(name, features.of(histograms), labels, settings, seed)
            if point == best[1]
        )
        candidates.append(
            Candidate(HistogramRule(decimals, features, name, fitted), best[1], merits[best][0], scores[best])
        )
    return sorted(candidates, key=lambda one: merits[one.rule.name, one.settings], reverse=True)
