"""Checked rows, for the tests of what lies behind the public names."""

from rto_tf.data.groups import read_groups
from rto_tf.data.rows import Rows
from rto_tf.policy.accumulator import FitAccumulator


def rows_of(options, scores, groups, labels=None, weights=None, **more):
    groups = read_groups(groups)
    return Rows.read(scores, groups, options.outcome, labels=labels, sample_weight=weights, **more)


def sample_to_fit(batches, options):
    accumulator = FitAccumulator(options, lambda: batches)
    for rows in batches:
        accumulator.add(rows)
    return accumulator.result()
