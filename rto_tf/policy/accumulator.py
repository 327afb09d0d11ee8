"""Gathers the rows of a fit, which may come in any number of batches."""

import contextlib
from collections.abc import Callable, Iterable

from rto_tf.base.messages import silenced
from rto_tf.buckets.accumulator import SampleAccumulator
from rto_tf.buckets.row_buckets import Refining
from rto_tf.buckets.summary import Reread, Summary
from rto_tf.data.people import People
from rto_tf.data.rows import Rows
from rto_tf.data.sample import Sample
from rto_tf.policy.fitter import fitter_for
from rto_tf.policy.options import Options
from rto_tf.policy.validation import validate_fit
from rto_tf.solvers.problem import OutOfReachError

# Yields the same batches each time that it is called.
ReadAgain = Callable[[], Iterable[Rows]]


class FitAccumulator:
    """Add `Rows`, merge two, and take the points on which a fit is that on all the rows.

    Where rows have keys, all the rows of one person must come in one batch. Given `read_again`,
    the buckets are coarser, and those at the ends of the ramps are opened by reading again.
    """

    def __init__(self, options: Options, read_again: ReadAgain | None = None) -> None:
        self._options = options
        self._read_again = read_again
        is_lean = read_again is not None and options.outcome.decides
        self._points = SampleAccumulator(options.outcome, lean=is_lean)
        self._people = People()

    def add(self, rows: Rows) -> Sample:
        """Adds a batch, and returns its own points."""
        batch = rows.sample()
        self._points.add(batch)
        if rows.persons is not None:
            self._people += batch.count_people()
        return batch

    def merge(self, other: "FitAccumulator") -> None:
        """Adds the rows that another has seen."""
        self._points.merge(other._points)
        self._people += other._people

    def result(self) -> Sample:
        """Returns the points to fit on."""
        if self._read_again and isinstance(self._points.store, Summary):
            sample = self._refined(self._points.store, self._read_again)
        else:
            sample = self._points.result()
        return sample.with_people(self._people) if self._people.groups else sample

    def _refined(self, summary: Summary, read_again: ReadAgain) -> Sample:
        options = self._options
        buckets = Reread(summary, lambda: (rows.sample() for rows in read_again()))
        # Its warnings, and its refusal of ε, come again with the fit itself.
        with silenced(), contextlib.suppress(OutOfReachError):
            validate_fit(buckets.sample(), options)
            Refining(buckets, lambda points: fitter_for(points, options)).solve(options.epsilon)
        return buckets.sample()
