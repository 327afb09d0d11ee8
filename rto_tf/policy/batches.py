"""Fits and audits on rows that come in batches, with the results of all rows at once.

Classes do not come this way, as no bucket can stand for their rows.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable

import numpy as np

from rto_tf.base.messages import silenced
from rto_tf.base.types import Ints
from rto_tf.buckets.row_buckets import Refining
from rto_tf.buckets.summary import Reread, Summary
from rto_tf.data.sample import Sample
from rto_tf.policy.fitter import fitter_for
from rto_tf.policy.options import Options
from rto_tf.policy.policy import Policy
from rto_tf.policy.validation import validate_fit
from rto_tf.solvers.problem import OutOfReachError


def sample_to_fit(read: Callable[[], Iterable[Sample]], options: Options) -> Sample:
    """Returns points on which a fit is that on all the rows, which need not fit in memory.

    `read` yields the same batches each time.
    """
    buckets = Reread(read, options.outcome)
    # Its warnings, and its refusal of ε, come again with the fit itself.
    with silenced(), contextlib.suppress(OutOfReachError):
        validate_fit(buckets.sample(), options)
        Refining(buckets, lambda points: fitter_for(points, options)).solve(options.epsilon)
    return buckets.sample()


def with_people(sample: Sample, batches: Iterable[Sample], options: Options) -> Sample:
    """Returns points to fit on, with the sizes of their keyed rows. A person is in one batch."""
    options.fairness.require_labels(sample)
    rates, numbers = options.fairness.rates, {group: k for k, group in enumerate(sample.groups)}
    totals, squares = np.zeros((2, len(rates), len(numbers)))
    for batch in batches:
        places = [numbers[group] for group in batch.groups]
        for row, rate in enumerate(rates if places else ()):
            totals[row, places] += np.nan_to_num(batch.totals_of(rate))
            squares[row, places] += np.nan_to_num(batch.totals_of(rate) ** 2 / batch.sizes(rate))
    sizes = totals**2 / np.where(squares > 0, squares, np.nan)
    return dataclasses.replace(sample, persons=None, people=dict(zip(rates, sizes, strict=True)))


def sample_to_audit(batches: Iterable[Sample], policy: Policy) -> Sample:
    """Returns points on which an audit is that on all the rows, which need not fit in memory."""

    def pieces(batch: Sample) -> Ints:
        return policy.rule_for(batch.groups).pieces(batch.scores, batch.codes)

    summary = Summary(policy.options.outcome, pieces, lean=policy.options.outcome.decides)
    for batch in batches:
        summary.add(batch)
    return summary.as_sample()
