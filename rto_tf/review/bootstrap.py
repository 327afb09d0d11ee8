"""How much a policy's gap and cost would vary over other samples of the same size."""

from typing import Any

import numpy as np

from rto_tf.base.types import Ints
from rto_tf.data.sample import Sample, members_of
from rto_tf.policy.policy import Policy

RESAMPLES = 200
_CHUNK = 8192


def bands(
    policies: list[Policy], sample: Sample, strata: Ints, seed: int, confidence: float
) -> list[dict[str, Any]]:
    """Returns each policy's bands, under the names that `FrontierPoint` uses.

    A resample multiplies each row's weight by an exponential draw (the Bayesian bootstrap), so
    that rows can be taken a chunk at a time and no group is ever empty. A gap between whole
    distributions gets no band: resampling pushes a largest distance up, so it would mislead.
    """
    options, random = policies[0].options, np.random.default_rng(seed)
    rules = [policy.rule_for(sample.groups) for policy in policies]
    counted = [sample.counted(name) for name in options.fairness.compares if name != "distribution"]
    row_weights = sample.counted("rate" if sample.labelled is None else "labelled")
    members, shape = members_of(sample.codes, len(sample.groups)), (RESAMPLES, len(policies))
    gaps, qualities, overall = np.zeros(shape), np.zeros(shape), np.zeros((RESAMPLES, 1))
    for groups in members_of(strata, int(strata.max()) + 1):
        highest, lowest = np.full((2, len(counted), *shape), np.nan)
        for group in groups.tolist():
            sums, totals = np.zeros((len(counted), *shape)), np.zeros((len(counted), RESAMPLES, 1))
            own = [rule.take(np.array([group])) for rule in rules]
            for rows in np.split(members[group], range(_CHUNK, len(members[group]), _CHUNK)):
                draws = random.standard_exponential((RESAMPLES, len(rows)))
                h = np.stack([rule.predict(sample.scores[rows], 0 * rows) for rule in own], axis=1)
                for k, weights in enumerate(counted):
                    sums[k] += draws @ (h * weights[rows, None])
                    totals[k] += draws @ weights[rows, None]
                if sample.labels is not None:
                    each = options.scale.quality(h, sample.labels[rows, None])
                    qualities += draws @ (each * row_weights[rows, None])
                overall += draws @ row_weights[rows, None]
            # A group with no rows of a label has no such rate, and fmax and fmin pass over it.
            rates = sums / np.where(totals > 0, totals, np.nan)
            highest, lowest = np.fmax(highest, rates), np.fmin(lowest, rates)
        gaps = np.fmax(gaps, np.fmax.reduce(highest - lowest, initial=0))
    found = {"gap_band": gaps} if counted else {}
    if sample.labels is not None:
        found["accuracy_band" if options.scale.decides else "error_band"] = qualities / overall
    tails = [(1 - confidence) / 2, (1 + confidence) / 2]
    return [
        {name: tuple(np.quantile(each[:, k], tails).tolist()) for name, each in found.items()}
        for k in range(len(policies))
    ]
