"""How much a policy's gap and cost would vary over other samples of the same size."""

import numpy as np

from rto_tf.core.data.sample import Sample
from rto_tf.core.policy import Policy
from rto_tf.core.types import Floats

RESAMPLES = 200
_CHUNK = 8192


def resample(policies: list[Policy], sample: Sample, seed: int) -> tuple[Floats, Floats]:
    """Returns the gap, and the accuracy or error, of each policy (columns) in each resample (rows).

    A resample multiplies each row's weight by an exponential draw (the Bayesian bootstrap), so
    that rows can be taken a chunk at a time and no group is ever empty.
    """
    scale, random = policies[0].options.scale, np.random.default_rng(seed)
    rules = [policy.rule_for(sample.groups) for policy in policies]
    shape = (RESAMPLES, len(policies))
    highest, lowest, qualities = np.full(shape, -np.inf), np.full(shape, np.inf), np.zeros(shape)
    overall = np.zeros((RESAMPLES, 1))
    members = np.split(
        np.argsort(sample.codes, kind="stable"), np.cumsum(np.bincount(sample.codes))[:-1]
    )
    for all_rows in members:
        sums, total = np.zeros(shape), np.zeros((RESAMPLES, 1))
        for rows in np.split(all_rows, range(_CHUNK, len(all_rows), _CHUNK)):
            weights = random.standard_exponential((RESAMPLES, len(rows)))
            if sample.weights is not None:
                weights *= sample.weights[rows]
            scores, codes = sample.scores[rows], sample.codes[rows]
            h = np.stack([rule.predict(scores, codes) for rule in rules], axis=1)
            sums += weights @ h
            total += weights.sum(axis=1, keepdims=True)
            if sample.labels is not None:
                qualities += weights @ scale.quality(h, sample.labels[rows, None])
        highest, lowest = np.maximum(highest, sums / total), np.minimum(lowest, sums / total)
        overall += total
    return highest - lowest, qualities / overall
