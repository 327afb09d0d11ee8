"""Gathers the rows of a fit, which may come in any number of batches."""

import dataclasses
from collections.abc import Callable, Iterable

from rto_tf.buckets.summary import Summary
from rto_tf.data.people import People
from rto_tf.data.rows import Rows
from rto_tf.data.sample import Sample
from rto_tf.policy.fitter import points_for_a_fit, refined
from rto_tf.policy.options import Options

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
        self._points = points_for_a_fit(options, read_again is not None)
        self._people = People()

    def add(self, rows: Rows) -> Sample:
        """Adds a batch, and returns its own points."""
        batch = rows.sample_to_fit()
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
        store = self._points.store
        read_again = self._read_again
        if read_again and isinstance(store, Summary):
            sample = refined(store, lambda: map(Rows.sample, read_again()), self._options)
        else:
            sample = self._points.result()
        if not self._people.groups:
            return sample
        # A lone batch keeps its persons, by which the margins of `assurance` are exact.
        return dataclasses.replace(sample.with_people(self._people), persons=sample.persons)
