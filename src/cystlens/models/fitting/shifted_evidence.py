"""Estimate a case's evidence under each standard shift, from the few of its tiles that were shifted."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from cystlens.arrays import Floats, softmax
from cystlens.models.evidence import Evidence


def _numbers(evidence: Evidence) -> Floats:
    """Tiles x values: each branch's centred logits, then the distance."""
    logits = np.log(evidence.by_branch + 1e-12)
    return np.column_stack(
        [(logits - logits.mean(axis=2, keepdims=True)).reshape(len(logits), -1), evidence.distance]
    )


def under_shifts(
    whole: Mapping[int, Evidence], samples: Mapping[int, Sequence[Evidence]]
) -> dict[int, list[Evidence]]:
    """`samples` holds each case's sample as it is, then under each shift. Its mean change moves every tile."""
    if not samples:
        return {}
    # For each case: shifts x tiles x values.
    changes = [
        np.array([_numbers(after) - _numbers(own[0]) for after in own[1:]]) for own in samples.values()
    ]
    means, sampled = (
        np.array([own.mean(axis=1) for own in changes]),
        np.array([own.shape[1] for own in changes]),
    )
    # A small sample's mean scatters more than the whole case's would, so it is drawn toward that of all cases.
    within = sum(own.var(axis=1) * own.shape[1] for own in changes) / max((sampled - 1).sum(), 1)
    between = np.maximum(means.var(axis=0) - within * np.mean(1 / sampled), 1e-9)
    moved = {}
    for case, mean, count in zip(samples, means, sampled, strict=True):
        own, usual = whole[case], means.mean(axis=0)
        change = usual + (mean - usual) * np.sqrt(
            (between + within / len(own.distance)) / (between + within / count)
        )
        moved[case] = [
            replace(
                own, by_branch=softmax(shifted[:, :-1].reshape(own.by_branch.shape)), distance=shifted[:, -1]
            )
            for shifted in _numbers(own) + change[:, None]
        ]
    return moved
