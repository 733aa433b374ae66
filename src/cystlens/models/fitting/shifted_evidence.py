"""Estimate a case's evidence under each standard shift, from the few of its tiles that were shifted."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from msgspec.structs import replace

from cystlens.arrays import Floats, softmax
from cystlens.models.evidence import Evidence
from cystlens.models.fitting.tiles import Scored


def _numbers(evidence: Evidence) -> Floats:
    """Tiles x values: each branch's centred logits, then the distance."""
    logits = np.log(evidence.by_branch + 1e-12)
    return np.column_stack(
        [(logits - logits.mean(axis=2, keepdims=True)).reshape(len(logits), -1), evidence.distance]
    )


def changes_under_shifts(cases: Mapping[int, Scored]) -> dict[int, Floats]:
    """For each case, shifts x values: the mean change of its sample, which is to move every tile."""
    samples = {case: scored.sample for case, scored in cases.items() if scored.sample}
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
    usual, tiles = means.mean(axis=0), [len(cases[case].evidence.distance) for case in samples]
    return {
        case: usual + (mean - usual) * np.sqrt((between + within / whole) / (between + within / count))
        for case, mean, count, whole in zip(samples, means, sampled, tiles, strict=True)
    }


def moved(evidence: Evidence, changes: Iterable[Floats]) -> Iterator[Evidence]:
    for change in changes:
        shifted = _numbers(evidence) + change
        yield replace(
            evidence,
            by_branch=softmax(shifted[:, :-1].reshape(evidence.by_branch.shape)),
            distance=shifted[:, -1],
        )
