"""What `fit` and `evaluate` keep of the rows that come in batches, for one policy."""

import collections
import dataclasses

import numpy as np

from rto_tf.base.types import Floats, Group
from rto_tf.data.columns import as_column
from rto_tf.data.people import People
from rto_tf.data.rows import Rows
from rto_tf.data.sample import FEW_ROWS, MeanName, Sample
from rto_tf.data.values import text_of
from rto_tf.policy.accumulator import FitAccumulator
from rto_tf.policy.borrowing import FEWEST_ROWS
from rto_tf.policy.options import Options


def without_weights(rows: Rows) -> Rows | None:
    """Returns the rows with each weight above 0 as 1; None if they have no weights."""
    if rows.weights is None:
        return None
    return dataclasses.replace(_without_keys(rows), weights=np.sign(rows.weights))


def _without_keys(rows: Rows) -> Rows:
    return dataclasses.replace(rows, keys=None, persons=None)


class RowsSeen:
    """A summary of bounded size, with and without the rows' weights.

    Where a fit depends on the number of people, it also keeps the weight of each key, since one
    person's rows may come in any batches.

    Args:
        options: The policy's.
        may_repeat: Whether a row may come more than once.

    Attributes:
        has_keyless_rows: Whether such a fit has met a row that names no person.
    """

    def __init__(self, options: Options, may_repeat: bool) -> None:
        self.has_keyless_rows = False
        self._options = options
        self._weighted = FitAccumulator(options)
        self._unweighted: FitAccumulator | None = None
        counts_people = options.assurance or options.fairness.error_rates
        self._rates: list[MeanName] = (
            ["rate", *options.fairness.error_rates] if counts_people else []
        )
        # Each person's weight toward each of those rates.
        self._keyed: dict[tuple[Group, str | None], Floats] = collections.defaultdict(
            lambda: np.zeros(len(self._rates))
        )
        self._keyless = People()
        self._may_repeat = may_repeat
        # Up to `FEW_ROWS` of each group's distinct scores.
        self._scores: dict[Group, set[bytes]] = collections.defaultdict(set)

    def add(self, rows: Rows) -> Sample:
        """Adds a batch, and returns its own points."""
        sample = self._weighted.add(_without_keys(rows))
        if (unweighted := without_weights(rows)) is not None:
            self._unweighted = self._unweighted or FitAccumulator(self._options)
            self._unweighted.add(unweighted)
        if self._may_repeat:
            self._add_scores(sample)
        if self._rates and sample.groups:
            self._options.fairness.require_labels(sample)
            self._add_people(rows, sample)
        return sample

    def sample(self) -> Sample:
        """Returns the points to fit on."""
        sample = self._with_tiny_groups_counted(self._weighted.result())
        return sample.with_people(self._people()) if self._keyed else sample

    def unweighted(self) -> Sample | None:
        """Returns the points with each row counted once; None if no rows had weights."""
        return self._unweighted.result() if self._unweighted else None

    def _add_scores(self, sample: Sample) -> None:
        for code, group in enumerate(sample.groups):
            if len(self._scores[group]) < FEW_ROWS:
                # A row's score may differ in its last bits from one batch to another.
                scores = sample.scores[sample.codes == code].astype(np.float32)
                rounded = np.unique(scores.view(np.uint32) >> 8, axis=0)[:FEW_ROWS]
                self._scores[group].update(score.tobytes() for score in rounded)

    def _with_tiny_groups_counted(self, sample: Sample) -> Sample:
        """Keeps repeats from making a group of a few people seem large enough to be fitted on.

        Where scores vary enough to tell rows apart, such a group has that few distinct scores.
        """
        distinct = np.array([len(self._scores.get(group, ())) for group in sample.groups])
        if distinct.max(initial=0) < FEW_ROWS:
            return sample
        rows = np.where(distinct < FEWEST_ROWS, distinct, sample.rows)
        return dataclasses.replace(
            sample, rows=rows, effective_rows=np.minimum(sample.effective_rows, rows)
        )

    def _add_people(self, rows: Rows, sample: Sample) -> None:
        weights = np.array([sample.counted(rate) for rate in self._rates])
        is_keyless = np.ones(len(sample.codes), bool)
        if rows.keys is not None:
            keys = np.array(as_column("keys", rows.keys), object)[rows.in_sample]
            absent = (None, text_of("no_key", self._options.no_key))
            for point, key in enumerate(keys.tolist()):
                if (text := text_of("keys", key)) not in absent:
                    self._keyed[sample.groups[sample.codes[point]], text] += weights[:, point]
                    is_keyless[point] = False
        if is_keyless.any():
            self.has_keyless_rows = True
            by_rate = dict(zip(self._rates, weights[:, is_keyless], strict=True))
            self._keyless += People.of(sample.groups, sample.codes[is_keyless], by_rate)

    def _people(self) -> People:
        numbers: dict[Group, int] = {}
        codes = np.array([numbers.setdefault(group, len(numbers)) for group, _ in self._keyed])
        by_rate = dict(zip(self._rates, np.transpose(list(self._keyed.values())), strict=True))
        return People.of(tuple(numbers), codes, by_rate) + self._keyless
