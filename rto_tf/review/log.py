"""Gathers the rows of a log of decisions: all of them, and those of each period."""

import collections
import datetime

import numpy as np

from rto_tf.base.messages import warn
from rto_tf.base.types import Ints
from rto_tf.data.rows import Rows
from rto_tf.data.sample import members_of
from rto_tf.review.findings import Tallies
from rto_tf.review.measure import MeasureAccumulator
from rto_tf.review.periods import Every, Log, start_of
from rto_tf.review.predicted import MeasureJob
from rto_tf.stats.sums import added

# Stands for the period of the rows that lie after the day on which the log is judged.
_LATER = datetime.date.max


class LogAccumulator:
    """Add `Rows` with their days, merge two, and take the log as of a day: by default, today."""

    def __init__(self, job: MeasureJob, every: Every, as_of: datetime.date | None) -> None:
        self._job = job
        self._every = every
        self._is_dated = as_of is not None
        self._as_of = as_of or datetime.date.today()
        self._whole = MeasureAccumulator(job)
        self._periods: dict[datetime.date, Tallies] = collections.defaultdict(dict)
        self._days: set[datetime.date] = set()

    def add(self, rows: Rows, days: Ints) -> None:
        """Adds a batch. Days count from 1970-01-01."""
        self._whole.add(rows)
        # A day whose counts are all 0 has no rows.
        kept = np.arange(len(rows)) if rows.counts is None else np.flatnonzero(rows.counts)
        numbers, day_of = np.unique(days[kept], return_inverse=True)
        dates = numbers.astype("datetime64[D]").tolist()
        self._days.update(dates)
        firsts = [start_of(day, self._every) if day <= self._as_of else _LATER for day in dates]
        starts, period_of = np.unique(np.array(firsts), return_inverse=True)
        for start, members in zip(starts, members_of(period_of[day_of], len(starts)), strict=True):
            _, tallies = self._job.tally(rows.take(kept[members]))
            self._periods[start] = added(self._periods[start], tallies)

    def merge(self, other: "LogAccumulator") -> None:
        """Adds the rows that another has seen."""
        self._whole.merge(other._whole)
        self._days |= other._days
        for start, tallies in other._periods.items():
            self._periods[start] = added(self._periods[start], tallies)

    def result(self) -> Log:
        """Returns the measurement of the whole log, and of each period."""
        whole = self._whole.result()
        if _LATER in self._periods and not self._is_dated:
            warn(
                "The log runs to {last}, and rows after today count in no period. Correct their "
                "dates, or pass {@as_of}.",
                last=max(self._days),
            )
        periods = {start: each for start, each in self._periods.items() if start != _LATER}
        days = [day for day in self._days if day <= self._as_of]
        return Log.of(whole, self._every, periods, days, self._as_of)
