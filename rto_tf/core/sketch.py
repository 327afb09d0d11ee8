"""The sketch: a summary of scored rows that is small, adds up, and is enough to fit and audit."""

import dataclasses
import math
from collections.abc import Mapping

import numpy as np

from rto_tf.core import files, sketch_file, tally
from rto_tf.core.groups import group_order, read_groups
from rto_tf.core.messages import InputError, warn
from rto_tf.core.options import Options, ScoreType
from rto_tf.core.policy import Policy
from rto_tf.core.rule import Rule
from rto_tf.core.sample import Sample, read_sample
from rto_tf.core.types import ArrayLike, Floats, Group

# How far a bucket's coarseness may move a rate before a fit warns; for regression, as a share
# of the score range.
_TOLERANCE = 1e-3


class Sketch:
    """Per group and score bucket: Σ weight, Σ weight·score and Σ weight·label.

    Its size depends on the groups and on the buckets in use, not on the number of rows.

    Args:
        score_type: "probability", "logit", "margin" or "regression".
        score_range: (low, high), over which the buckets are spread. Regression needs it, and
            logits default to (-16, 16); scores outside it go to two overflow buckets.
        buckets: The number of buckets a group, at most 1,000,000.
    """

    def __init__(
        self,
        score_type: ScoreType = Options.score_type,
        score_range: tuple[float, float] | None = None,
        buckets: int = 10_000,
    ) -> None:
        self._tally = tally.Tally(tally.layout_for(score_type, score_range, buckets))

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
        """The number of buckets a group."""
        return self._tally.layout.buckets

    def update(
        self,
        scores: ArrayLike,
        groups: ArrayLike,
        labels: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> None:
        """Adds rows, given as for `rto_tf.fit`. If they are refused, the sketch is as it was."""
        encoded = read_groups(groups, self._tally.features)
        sample = read_sample(scores, encoded, self.score_type, labels, sample_weight)
        self._tally = tally.add(self._tally, tally.tally_of(sample, self._tally.layout))

    def merge(self, other: "Sketch") -> "Sketch":
        """Returns a new sketch of the rows of both."""
        if tally_in(other, "other").layout != self._tally.layout:
            raise InputError(
                "`other` is {other!r}, which does not add to {self!r}. Make both with the same "
                "score_type, score_range and buckets.",
                other=other,
                self=self,
            )
        return _sketch_of(tally.add(self._tally, other._tally))

    def to_bytes(self) -> bytes:
        """Returns the content of the sketch file."""
        return sketch_file.dumps(self._tally)

    @classmethod
    def from_bytes(cls, content: bytes) -> "Sketch":
        """Returns the sketch in the content of a sketch file."""
        return _sketch_of(sketch_file.loads(content, "The sketch"))

    def save(self, path: files.PathLike) -> None:
        """Writes the sketch file. If that fails, what was at `path` is still there."""
        files.write_bytes(path, self.to_bytes())

    @classmethod
    def load(cls, path: files.PathLike) -> "Sketch":
        """Reads a sketch file."""
        content = files.read_bytes(path, sketch_file.MAX_BYTES)
        return _sketch_of(sketch_file.loads(content, str(path)))

    def __reduce__(self) -> tuple[object, tuple[bytes]]:
        # A pickle holds the versioned format, so that it outlives the classes inside a sketch.
        return Sketch.from_bytes, (self.to_bytes(),)

    def __repr__(self) -> str:
        return (
            f"<Sketch of {len(self._tally.groups):,} groups: score_type={self.score_type!r}, "
            f"score_range={self.score_range}, buckets={self.buckets}>"
        )


@dataclasses.dataclass(frozen=True)
class Histogram:
    """One group's ready-made buckets, each with a weight above 0. A size is NaN if unknown."""

    weights: Floats
    mean_scores: Floats
    mean_labels: Floats
    rows: float = math.nan
    weight_squares: float = math.nan


def with_histograms(
    empty: Sketch,
    histograms: Mapping[Group, Histogram],
    features: tuple[str, ...],
    dtypes: tuple[str, ...],
    missing_rows: float = 0.0,
    missing_weight: float = 0.0,
) -> Sketch:
    """Returns a sketch with the layout of `empty` that holds another tool's checked histograms."""
    groups = tuple(sorted(histograms, key=group_order))
    parts = [histograms[group] for group in groups]
    totals = np.array([part.weights.sum() for part in parts])
    sample = Sample(
        scores=np.concatenate([part.mean_scores for part in parts]),
        codes=np.repeat(np.arange(len(parts)), [len(part.weights) for part in parts]),
        weights=np.concatenate([part.weights for part in parts]),
        labels=np.concatenate([part.mean_labels for part in parts]),
        groups=groups,
        rows=np.array([part.rows for part in parts], dtype=np.float64),
        totals=totals,
        effective_rows=totals**2 / np.array([part.weight_squares for part in parts]),
        features=features,
        dtypes=dtypes,
        missing_rows=missing_rows,
        missing_weight=missing_weight,
        bucketed=True,
    )
    return _sketch_of(tally.tally_of(sample, tally_in(empty).layout))


def tally_in(sketch: Sketch, name: str = "sketch") -> tally.Tally:
    """Returns the sums inside a sketch, for the rest of this package."""
    if not isinstance(sketch, Sketch):
        raise InputError(
            "{name!a} must be an rto_tf.Sketch; got {sketch!r}.", name=name, sketch=sketch
        )
    return sketch._tally


def check_score_type(sums: tally.Tally, options: Options) -> None:
    """Refuses a sketch of another type of score."""
    if sums.layout.score_type != options.score_type:
        raise InputError(
            '{@sketch} holds scores of {@score_type:{score_type}}, not "{other_score_type}". Use '
            "the same score_type throughout.",
            score_type=sums.layout.score_type,
            other_score_type=options.score_type,
        )


def coarseness(sums: tally.Tally, policy: Policy) -> Floats:
    """Returns, for each group, the most that its true rate can differ from its buckets' rate.

    Only a bucket that holds an end of the ramp is inexact. h is convex around the lower end and
    concave around the upper one, so there the mean of h lies between h at the mean and the chord.
    """
    rule, sample = Rule.of(policy), tally.sample_of(sums)
    thresholds = sample.spread(policy.thresholds)
    left, right = sums.layout.edges(sums.cells % sums.layout.slots)
    ends = rule.score_ends(thresholds)
    kinks = sum(((left < end) & (end < right)).astype(int) for end in ends)
    with np.errstate(invalid="ignore"):
        at_left, at_mean, at_right = (
            rule.predict(s, thresholds) for s in (left, sample.scores, right)
        )
        chord = at_left + (at_right - at_left) * (sample.scores - left) / (right - left)
        anywhere = np.maximum(at_right - at_mean, at_mean - at_left)
        error = np.where((kinks == 1) & np.isfinite(right - left), abs(chord - at_mean), anywhere)
    return sample.group_means(np.where(kinks == 0, 0.0, error))


def warn_if_coarse(sums: tally.Tally, policy: Policy) -> None:
    """Warns where the buckets at the ramp's ends could move a rate by over 1e-3."""
    errors = coarseness(sums, policy)
    scale = sums.layout.high - sums.layout.low if policy.score_type == "regression" else 1.0
    worst = int(np.argmax(errors))
    if errors[worst] > _TOLERANCE * scale:
        warn(
            "The sketch's buckets could move the rate of group {groups!r} by up to {errors:.2g}. "
            "Use more {@buckets}, a {@score_range} that fits the scores, or a larger {@gamma}.",
            groups=sums.groups[worst],
            errors=errors[worst],
        )


def _sketch_of(sums: tally.Tally) -> Sketch:
    sketch = Sketch.__new__(Sketch)
    sketch._tally = sums
    return sketch
