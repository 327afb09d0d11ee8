"""The sketch: a summary of scored rows that is small, adds up, and is enough to fit and audit."""

import dataclasses
import math
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from rto_tf.base import files
from rto_tf.base.messages import InputError
from rto_tf.base.types import ArrayLike, Floats, Group
from rto_tf.buckets.groups_seen import effective_rows
from rto_tf.buckets.tally import (
    RunningTally,
    Tally,
    add,
    bucket_points,
    layout_for,
    regrouped,
    tally_of,
    with_features,
)
from rto_tf.data.groups import (
    group_order,
    read_groups,
)
from rto_tf.data.missing_values import PLAIN_MISSING_VALUES, MissingValuesOption
from rto_tf.data.outcomes import Outcome
from rto_tf.data.regrouping import NOTHING_NOTED, Noted, Regrouping
from rto_tf.data.rows import Rows
from rto_tf.data.sample import Bucketing, Sample
from rto_tf.data.scales import ScoreType
from rto_tf.policy import sketch_file
from rto_tf.policy.options import Options


@dataclasses.dataclass(frozen=True)
class Histogram:
    """One group's ready-made buckets, each with a weight above 0. A size is NaN if unknown."""

    weights: Floats
    mean_scores: Floats
    mean_labels: Floats
    rows: float = math.nan
    weight_squares: float = math.nan


class Sketch:
    """Per group and score bucket: Σ weight, Σ weight·score and Σ weight·label.

    Its size depends on the groups and on the buckets in use, not on the number of rows. A bucket
    with one row holds that row's score and label, so guard a sketch as you would the rows. Several
    threads may update one sketch.

    >>> sketch = rto_tf.Sketch()
    >>> sketch.update([0.2, 0.4], ["a", "a"])
    >>> sketch.update([0.6, 0.8], ["b", "b"])
    >>> sketch
    <Sketch of 2 groups: score_type='probability', score_range=(0.0, 1.0), buckets=10000>

    Args:
        score_type: "probability", "logit", "margin", "points" or "regression".
        score_range: (low, high), over which the buckets are spread. Points and regression need
            it, and logits default to (-16, 16). Logits and a regression's scores outside it go
            to two overflow buckets.
        buckets: The number of buckets per group, at most 1,000,000.
        regroup: As for `rto_tf.fit`. Only bands of a feature with fractions need it here; any
            other regrouping can wait until `fit_sketch`.
        missing_values: As for `rto_tf.fit`. They too can wait, unless they are numbers in bands.
    """

    def __init__(
        self,
        score_type: ScoreType = Options.score_type,
        score_range: tuple[float, float] | None = None,
        buckets: int = 10_000,
        *,
        regroup: Mapping[str, Any] | None = None,
        missing_values: MissingValuesOption = Options.missing_values,
    ) -> None:
        layout = layout_for(score_type, score_range, buckets)
        self._hold(Tally(layout, regrouping=Regrouping(regroup, missing_values)))

    def _hold(self, tally: Tally) -> None:
        self._sums = RunningTally(tally)
        # Held from reading `_sums` to replacing it, or one thread would undo another's update.
        self._lock = threading.Lock()

    @property
    def _tally(self) -> Tally:
        with self._lock:
            self._sums = self._sums.flushed()
            return self._sums.first

    @property
    def score_type(self) -> ScoreType:
        """The type of the scores."""
        return self._tally.layout.score_type

    @property
    def score_range(self) -> tuple[float, float]:
        """The range over which the buckets are spread."""
        return self._tally.layout.low, self._tally.layout.high

    @property
    def buckets(self) -> int:
        """The number of buckets per group."""
        return self._tally.layout.buckets

    @property
    def regroup(self) -> Mapping[str, Any] | None:
        """How raw values become groups, if they are not groups already."""
        return self._tally.regrouping or None

    @property
    def missing_values(self) -> MissingValuesOption:
        """The group values that mean "not known"; None for the usual ones."""
        return self._tally.regrouping.missing_values.option

    def implied_options(self) -> dict[str, Any]:
        """Returns the options of a fit that follow from the sketch."""
        options = {
            name: getattr(self, name) for name in ("score_type", "regroup", "missing_values")
        }
        if self._tally.layout.outcome.scale.ranged:
            options["score_range"] = self.score_range
        return options

    def update(
        self,
        scores: ArrayLike,
        groups: ArrayLike,
        labels: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> None:
        """Adds rows, given as for `rto_tf.fit`. If they are refused, the sketch is as it was."""
        layout = self._sums.first.layout
        regrouping = self._sums.first.regrouping
        encoded = read_groups(groups, self._sums.first.features, regrouping.bands_alone())
        features = regrouping.features_among(encoded.features)
        encoded = dataclasses.replace(encoded, features=features)
        rows = Rows.read(
            scores, encoded, layout.outcome, labels=labels, sample_weight=sample_weight
        )
        tally = tally_of(rows.sample(), layout, regrouping)
        with self._lock:
            self._sums = self._sums.plus(tally)

    def merge(self, other: "Sketch") -> "Sketch":
        """Returns a new sketch of the rows of both."""
        check_sketch(other, "other")
        tallies = [self._tally, other._tally]
        if {self.missing_values, other.missing_values} == {None, PLAIN_MISSING_VALUES}:
            # A stored sketch that was given no list has this one, and adds to a new one given none.
            regroupings = (Regrouping(each.regrouping, PLAIN_MISSING_VALUES) for each in tallies)
            pairs = zip(tallies, regroupings, strict=True)
            tallies = [dataclasses.replace(tally, regrouping=listed) for tally, listed in pairs]
        ours, theirs = (
            (each.layout, each.regrouping, each.regrouping.missing_values.option)
            for each in tallies
        )
        if ours != theirs:
            raise InputError(
                "`other` is {other!r}, which does not add to {sketch!r}. Make both with the same "
                "score_type, score_range, buckets, regroup and missing_values.",
                sketch=self,
            )
        return Sketch._holding(add(*tallies))

    def as_sample(
        self, outcome: Outcome, features: tuple[str, ...] = (), regrouping: Regrouping | None = None
    ) -> Sample:
        """Returns each bucket as one point, for the rest of this package.

        It refuses scores of another scale. Given `features`, groups have them in that order.
        With no `regrouping`, the sketch's own applies.
        """
        if self.score_type != outcome.scale.name:
            raise InputError(
                '{@sketch} holds scores of {@score_type:{held}}, not "{wanted}". Use the same '
                "score_type throughout.",
                held=self.score_type,
                wanted=outcome.scale.name,
            )
        if outcome.scale.ranged and self.score_range != outcome.scale.domain:
            raise InputError(
                "{@sketch} holds points in the range {held}, not {wanted}. Use the same "
                "{@score_range} throughout.",
                held=self.score_range,
                wanted=outcome.scale.domain,
            )
        tally = with_features(self._tally, features)
        return bucket_points(
            regrouped(tally, tally.regrouping if regrouping is None else regrouping)
        )

    def with_histograms(
        self,
        histograms: Mapping[Group, Histogram],
        features: tuple[str, ...],
        dtypes: tuple[str, ...],
        missing_rows: float = 0.0,
        missing_weight: float = 0.0,
        noted: Noted = NOTHING_NOTED,
    ) -> "Sketch":
        """Returns a sketch of this layout that holds another tool's checked histograms alone.

        `noted` is from reading that tool's values into bands.
        """
        groups = tuple(sorted(histograms, key=group_order))
        parts = [histograms[group] for group in groups]
        totals = np.array([part.weights.sum() for part in parts])
        squares = np.array([part.weight_squares for part in parts])
        scores = np.concatenate([part.mean_scores for part in parts])
        sample = Sample(
            scores=scores,
            codes=np.repeat(np.arange(len(parts)), [len(part.weights) for part in parts]),
            weights=np.concatenate([part.weights for part in parts]),
            labels=np.concatenate([part.mean_labels for part in parts]),
            groups=groups,
            rows=np.array([part.rows for part in parts], dtype=np.float64),
            totals=totals,
            effective_rows=effective_rows(totals, squares),
            features=features,
            dtypes=dtypes,
            missing_rows=missing_rows,
            missing_weight=missing_weight,
            bucketing=Bucketing(least=scores, most=scores),
            **noted._asdict(),
        )
        return Sketch._holding(tally_of(sample, self._tally.layout, self._tally.regrouping))

    def to_bytes(self) -> bytes:
        """Returns the content of the sketch file."""
        return sketch_file.dumps(self._tally)

    @classmethod
    def from_bytes(cls, content: bytes) -> "Sketch":
        """Returns the sketch in the content of a sketch file."""
        return Sketch._holding(sketch_file.loads(content, "The sketch"))

    def save(self, path: files.PathLike) -> None:
        """Writes the sketch file. If that fails, what was at `path` is still there."""
        files.write_bytes(path, self.to_bytes())

    @classmethod
    def load(cls, path: files.PathLike) -> "Sketch":
        """Reads a sketch file."""
        content = files.read_bytes(path, sketch_file.MAX_BYTES)
        return Sketch._holding(sketch_file.loads(content, str(path)))

    @staticmethod
    def _holding(sums: Tally) -> "Sketch":
        sketch = Sketch.__new__(Sketch)
        sketch._hold(sums)
        return sketch

    def __reduce__(self) -> tuple[object, tuple[bytes]]:
        # A pickle holds the versioned format, so that it outlives the classes inside a sketch.
        return Sketch.from_bytes, (self.to_bytes(),)

    def __repr__(self) -> str:
        regroup = f", regroup={self.regroup}" if self.regroup else ""
        return (
            f"<Sketch of {len(self._tally.groups):,} groups: score_type={self.score_type!r}, "
            f"score_range={self.score_range}, buckets={self.buckets}{regroup}>"
        )


# A pickle names this public path, which stays when the file moves.
Sketch.__module__ = "rto_tf"


def check_sketch(sketch: Any, name: str = "sketch") -> None:
    """Refuses what is not a sketch, such as the path of one."""
    if not isinstance(sketch, Sketch):
        raise InputError("{name!a} must be an rto_tf.Sketch; got {sketch!r}.")
