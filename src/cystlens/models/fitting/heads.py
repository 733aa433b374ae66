"""What is fitted to tile features by linear algebra: a projection, and the training tissue."""

import numpy as np
from sklearn.decomposition import PCA
from sklearn.utils.extmath import randomized_svd

from cystlens.arrays import Floats, Ints
from cystlens.models.evidence import TrainingTissue
from cystlens.models.fitting.linear import centre_and_scale
from cystlens.models.fitting.relieff import relieff_weights
from cystlens.models.recipe import DenseHead

_TISSUE_AXES = 32


def fit_projection(features: Floats, labels: Ints, head: DenseHead, seed: int) -> tuple[Floats, Floats]:
    """A centre and a matrix that give the principal components, or features, that ReliefF ranks highest."""
    centre = features.mean(axis=0)
    axes = None
    if head.components:
        axes = PCA(min(head.components, *features.shape), random_state=seed).fit(features).components_.T
    values = features - centre if axes is None else (features - centre) @ axes
    best = np.arange(values.shape[1])
    if head.selected:
        best = np.argsort(-relieff_weights(values, labels, head.neighbours), kind="stable")[: head.selected]
    chosen = (np.arange(len(centre))[:, None] == best).astype(np.float32) if axes is None else axes[:, best]
    return centre, chosen / centre_and_scale(values[:, best])[1]


def fit_training_tissue(features: Floats) -> TrainingTissue:
    centre, scale = centre_and_scale(features)
    standard = (features - centre) / scale
    count = max(1, min(_TISSUE_AXES, min(standard.shape) // 4))
    _, singular, axes = randomized_svd(standard, count, n_iter=2, random_state=0)
    variances = singular**2 / len(standard)
    rest = max(float(standard.var(axis=0).sum() - variances.sum()) / max(len(centre) - count, 1), 1e-3)
    return TrainingTissue(centre, scale, axes.T, np.maximum(variances, rest), rest)
