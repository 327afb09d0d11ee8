"""Gathers any number of batches into one sample, in bounded memory."""

from rto_tf.buckets.reservoir import Reservoir
from rto_tf.buckets.summary import Pieces, Summary
from rto_tf.data.outcomes import Outcome
from rto_tf.data.sample import Sample


class SampleAccumulator:
    """One batch stays as it is. Several become buckets or, where none can hold them, a reservoir.

    No bucket holds rows with several scores, or with a vector of membership. `pieces` and `lean`
    are as for `Summary`.

    Attributes:
        store: What holds the rows, once there is more than one batch.
    """

    def __init__(self, outcome: Outcome, pieces: Pieces | None = None, lean: bool = False) -> None:
        self._outcome = outcome
        self._pieces = pieces
        self._is_lean = lean
        self._needs_rows = outcome.scale.needs_all_rows
        self._only_batch: Sample | None = None
        self.store: Summary | Reservoir | None = None

    def add(self, batch: Sample) -> None:
        """Adds a batch."""
        self._needs_rows |= batch.membership is not None
        if self._only_batch is None and self.store is None:
            self._only_batch = batch
        else:
            self._stored().add(batch)

    def merge(self, other: "SampleAccumulator") -> None:
        """Adds the batches that another has seen."""
        self._needs_rows |= other._needs_rows
        if other._only_batch is not None:
            self.add(other._only_batch)
        elif other.store is not None:
            self._stored().merge(other.store)  # type: ignore[arg-type]

    def result(self) -> Sample:
        """Returns points that stand for all the batches so far."""
        return self._only_batch or self._stored().as_sample()

    def _stored(self) -> Summary | Reservoir:
        if self.store is None and self._needs_rows:
            self.store = Reservoir()
        elif self.store is None:
            self.store = Summary(self._outcome, self._pieces, self._is_lean)
        if self._only_batch is not None:
            self.store.add(self._only_batch)
            self._only_batch = None
        return self.store
